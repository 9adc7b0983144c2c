//! The counts, kept in the same transaction as the jobs.

use std::collections::{BTreeMap, BTreeSet};

use jetjobs_core::model::wire::{Record, State};
use sha2::{Digest, Sha256};

use super::Result;
use super::activity::Activity;
use super::effects::Track;
use super::session::Session;
use super::sql::Sql;

/// How one transaction changes the counts, by queue and kind.
#[derive(Default)]
pub struct Tally {
    lanes: BTreeMap<String, BTreeMap<String, Lane>>,
    lost: i64,
    /// Those of the effects that it has caused.
    pub tracks: BTreeSet<Track>,
    pub activity: Activity,
}

struct Lane {
    number: i64,
    states: BTreeMap<(State, Site), Change>,
}

/// Where a job is. The numbers are stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    /// Or it has ended.
    Broker = 0,
    Gate = 1,
    /// At the gate too, but no worker would be of any use to it yet.
    Aside = 2,
}

#[derive(Clone, Copy, Default, derive_more::AddAssign)]
struct Change {
    jobs: i64,
    ended: i64,
    at_gate: i64,
}

impl Lane {
    fn number(&self, site: Site) -> i64 {
        match site {
            Site::Broker => self.number,
            Site::Gate => !self.number,
            Site::Aside => !self.number ^ 1,
        }
    }
}

impl Tally {
    /// Counts `jobs` more like `record`. Gives their lane.
    pub fn add(&mut self, record: &Record, jobs: i64) -> i64 {
        self.lost += if record.is_lost() { jobs } else { 0 };
        self.change(record, Change { jobs, ended: 0, at_gate: if record.at_gate { jobs } else { 0 } })
    }

    /// Counts that the job of `record` has just ended.
    pub fn end(&mut self, record: &Record) {
        self.change(record, Change { ended: 1, ..Change::default() });
        record
            .job
            .iter()
            .for_each(|job| self.activity.count_end(&job.queue, record.finished_at, record.state()));
    }

    fn change(&mut self, record: &Record, change: Change) -> i64 {
        let Some(job) = &record.job else { return 0 };
        let site = match (record.at_gate, record.awaits || record.suspension.is_some()) {
            (false, _) => Site::Broker,
            (true, false) => Site::Gate,
            (true, true) => Site::Aside,
        };
        loop {
            // Not `entry`, which would copy both names for every job.
            if let Some(lane) = self.lanes.get_mut(&job.queue).and_then(|kinds| kinds.get_mut(&job.kind)) {
                *lane.states.entry((record.state(), site)).or_default() += change;
                return lane.number(site);
            }
            let lane = Lane { number: lane_number(&job.queue, &job.kind), states: BTreeMap::new() };
            self.lanes.entry(job.queue.clone()).or_default().insert(job.kind.clone(), lane);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.lanes.is_empty()
    }

    /// How many jobs have ended, by queue and state.
    pub fn endings(&self) -> impl Iterator<Item = (&str, State, u64)> {
        let ended = self.by_queue().into_iter().filter(|(_, change)| change.ended > 0);
        ended.map(|((queue, state), change)| (queue, state, change.ended.unsigned_abs()))
    }

    fn changes(&self) -> impl Iterator<Item = (i64, State, &str, &str, Site, Change)> {
        let lanes = self.lanes.iter().flat_map(|(queue, kinds)| kinds.iter().map(move |lane| (queue, lane)));
        let all = lanes.flat_map(|(queue, (kind, lane))| {
            lane.states.iter().map(move |((state, site), change)| {
                (lane.number(*site), *state, &**queue, &**kind, *site, *change)
            })
        });
        all.filter(|(.., change)| change.jobs != 0 || change.ended != 0)
    }

    fn by_queue(&self) -> BTreeMap<(&str, State), Change> {
        let mut sums = BTreeMap::<_, Change>::new();
        for (_, state, queue, _, _, change) in self.changes() {
            *sums.entry((queue, state)).or_default() += change;
        }
        sums
    }

    pub async fn write(&self, session: &mut Session) -> Result<()> {
        if self.lost != 0 {
            let add = Sql::new("UPDATE tallies SET total = total + ? WHERE name = 'lost'");
            session.execute(add.bind(self.lost)).await?;
        }
        let lanes = Vec::from_iter(self.changes().map(|(lane, state, queue, kind, site, change)| {
            [lane.into(), state.into(), queue.into(), kind.into(), change.jobs.into(), (site as i64).into()]
        }));
        let add = "ON CONFLICT (lane, state) DO UPDATE SET jobs = lanes.jobs + excluded.jobs";
        session.insert("INSERT INTO lanes VALUES", lanes, add).await?;

        let counts = Vec::from_iter(self.by_queue().into_iter().map(|((queue, state), change)| {
            [queue.into(), state.into(), change.jobs.into(), change.ended.into(), change.at_gate.into()]
        }));
        let add = "ON CONFLICT (queue, state)
            DO UPDATE SET jobs = queue_counts.jobs + excluded.jobs, total = queue_counts.total + excluded.total,
                at_gate = queue_counts.at_gate + excluded.at_gate";
        session.insert("INSERT INTO queue_counts VALUES", counts, add).await.map(drop)
    }
}

/// A digest, so that collectors agree on it without asking. It is stored, and must never change.
fn lane_number(queue: &str, kind: &str) -> i64 {
    let digest = Sha256::new().chain_update(queue).chain_update([0]).chain_update(kind).finalize();
    i64::from_be_bytes(std::array::from_fn(|at| digest[at]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn lane_numbers_stay_as_stored_databases_have_them() {
        assert_eq!(super::lane_number("default", "echo"), 6545940926080839807);
    }
}
