-- For both databases: SQLite reads BYTEA as BLOB, and Postgres leaves out WITHOUT ROWID.
-- Times are microseconds since the Unix epoch. States are the numbers of jetjobs.v1.State.

-- `record` is a jetjobs.v1.Record. The other columns repeat what the indexes need.
CREATE TABLE jobs (
    id         BYTEA  NOT NULL PRIMARY KEY,
    lane       BIGINT NOT NULL,
    state      BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    -- Which rule removes the row, if any, and the time from which that rule counts.
    keep       BIGINT NOT NULL,
    since      BIGINT NOT NULL,
    record     BYTEA  NOT NULL
);
-- Every index costs every job. This one serves all lists, each a merge of some lanes.
-- It holds `since` so that a search by time need not read the rows.
CREATE INDEX jobs_by_lane ON jobs (lane, state, created_at, id, since);
CREATE INDEX jobs_by_age ON jobs (keep, since) WHERE keep > 0;

-- A lane is the jobs of one queue and kind, numbered by a digest of the two.
CREATE TABLE lanes (
    lane  BIGINT NOT NULL,
    state BIGINT NOT NULL,
    queue TEXT   NOT NULL,
    kind  TEXT   NOT NULL,
    jobs  BIGINT NOT NULL,
    PRIMARY KEY (lane, state)
) WITHOUT ROWID;

-- Apart from `lanes`, since kinds are without number and queues are few.
CREATE TABLE counts (
    queue TEXT   NOT NULL,
    state BIGINT NOT NULL,
    jobs  BIGINT NOT NULL,
    total BIGINT NOT NULL,
    PRIMARY KEY (queue, state)
) WITHOUT ROWID;

-- The jobs that are dead or have an error, without their bodies, so that searching them is quick.
CREATE TABLE failures (
    id          BYTEA  NOT NULL PRIMARY KEY,
    state       BIGINT NOT NULL,
    queue       TEXT   NOT NULL,
    kind        TEXT   NOT NULL,
    created_at  BIGINT NOT NULL,
    finished_at BIGINT NOT NULL,
    pattern     TEXT   NOT NULL,
    -- In lower case.
    error       TEXT   NOT NULL
);
CREATE INDEX failures_by_age ON failures (created_at, id);

-- What the broker must still be told after a commit. `job` is a jetjobs.v1.Job without its payload.
CREATE TABLE chores (
    ticket  BYTEA  NOT NULL PRIMARY KEY,
    letter  BIGINT NOT NULL,
    objects BIGINT NOT NULL,
    job     BYTEA  NOT NULL
);

-- The latest events that could not be stored, by their place in job-results.
CREATE TABLE set_aside (
    stored_at BIGINT NOT NULL,
    batch     BIGINT NOT NULL,
    event     BIGINT NOT NULL,
    reason    TEXT   NOT NULL,
    bytes     BYTEA  NOT NULL,
    PRIMARY KEY (stored_at, batch, event)
);

CREATE TABLE tallies (
    name  TEXT   NOT NULL PRIMARY KEY,
    total BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO tallies VALUES ('set_aside', 0);
