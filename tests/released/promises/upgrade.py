"""The upgrade, in the order that CHANGELOG.md gives."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from harness import release
from harness.api import Api, Json
from harness.build import NEW, RELEASED
from harness.lab import Lab
from harness.ledger import Ledger
from harness.load import Load
from harness.pipeline import Pipeline
from harness.promise import expect, expect_equal, expect_none, promise, step

SETTINGS = "[queues.default]\nbackoff = ['500ms']"
RUNS_PER_STAGE = 30


@promise("The upgrade works under load, and every job runs exactly once.", each_store=True)
def under_load(lab: Lab) -> None:
    ledger = Ledger(lab)
    pipeline = Pipeline(lab, RELEASED, SETTINGS)

    def jobs_keep_running(*workers: str) -> None:
        """Waits until each of these workers has run more jobs, and so have the jobs of each source."""
        earlier = len(ledger.runs())

        def have_run() -> bool:
            load.check()
            runs = ledger.runs()[earlier:]
            counts = Counter(run.worker for run in runs) + Counter(run.name.split("-")[0] for run in runs)
            return counts["tick"] > 0 and all(
                counts[who] >= RUNS_PER_STAGE for who in (*workers, *load.flows)
            )

        lab.until(f"the workers {', '.join(workers)} have run more jobs, from every source", have_run)

    with step("the release runs the load"):
        dispatchers = [pipeline.start(RELEASED, "dispatcher") for _ in range(2)]
        collectors = [pipeline.start(RELEASED, "collector") for _ in range(2)]
        old_worker = pipeline.start(RELEASED, "worker", ledger.handler("released"))
        variables = {"NATS_URL": pipeline.broker.url("worker"), "LEDGER": str(ledger.file)}
        lab.start("released Rust worker", [RELEASED / "ledger-worker"], variables)
        tick = {"kind": "ledger", "payload": {"name": "tick", "text": "tick"}}
        dispatchers[0].api.call("PUT", "/v1/schedules/beat", {"cron": "@every 1s", "job": tick})
        load = Load(pipeline, [dispatcher.api for dispatcher in dispatchers])
        jobs_keep_running("released", "rust")

    with step("step 1: the released services run under the new permissions.conf"):
        pipeline.broker.reload(NEW)
        jobs_keep_running("released", "rust")

    with step("step 2: jobs keep running while every collector is stopped"):
        for collector in collectors:
            collector.process.stop()
        jobs_keep_running("released", "rust")

    with step("step 2: new collectors serve the released dispatchers and workers"):
        for _ in collectors:
            pipeline.start(NEW, "collector")
        dispatchers[0].api.reaches(list(load.accepted)[-1], "succeeded")
        jobs_keep_running("released", "rust")

    with step("step 3: a new worker runs beside the released ones"):
        pipeline.start(NEW, "worker", ledger.handler("new"))
        jobs_keep_running("released", "rust", "new")

    with step("step 3: the dispatchers are replaced one by one"):
        for dispatcher in dispatchers:
            api = pipeline.start(NEW, "dispatcher").api
            expect(release.MARK not in api.get("/v1/info")["version"], "the new dispatcher is the release's")
            load.apis = [*load.apis[1:], api]
            dispatcher.process.stop()
            jobs_keep_running("released", "rust", "new")

    with step("step 3: the released worker leaves, and the user's own stays"):
        old_worker.process.stop()
        jobs_keep_running("rust", "new")

    with step("every job ends"):
        load.stop()
        api.call("DELETE", "/v1/schedules/beat")
        for id, payload in load.accepted.items():
            job = api.reaches(id, "succeeded")
            expect_equal(f"the result of {payload['name']}", job["result"], payload["text"])
        jobs = lab.until("the counts by state match the jobs, and the queue is empty", lambda: at_rest(api))

    with step("every job ran exactly once"):
        expect_none(wrong_runs(ledger, jobs, load.accepted))
        expect_equal("the events set aside", api.get("/v1/stats")["set_aside"], 0)


def at_rest(api: Api) -> list[Json] | None:
    jobs = api.jobs("limit=1000")
    counts = {state: count for state, count in api.get("/v1/stats")["counts"].items() if count}
    is_settled = counts == {"succeeded": len(jobs)} and api.queues()["default"]["depth"] == 0
    return jobs if is_settled else None


def wrong_runs(ledger: Ledger, jobs: list[Json], accepted: dict[str, Json]) -> Iterator[str]:
    """A job runs once for each attempt that it needs: two if it was told to fail the first, else one."""
    attempts, names = defaultdict(list), {}
    for run in ledger.runs():
        attempts[run.id].append(run.attempt)
        names[run.id] = run.name

    for job in jobs:
        name, payload = names.get(job["id"], job["id"]), accepted.get(job["id"])
        if payload is None and not (job["key"] or "").startswith("cron:beat:"):
            yield f"{name} is job {job['id']}, which no submitter was told of"
        needed = [1, 2] if payload and payload["fail_first"] else [1]
        ran, shown = attempts.pop(job["id"], []), [run["number"] for run in job["attempts"]]
        if not ran == shown == needed:
            yield f"{name} needed attempts {needed}: the handler ran {ran}, the API shows {shown}"

    yield from (f"{names[id]} ran as job {id}, which the API does not list" for id in attempts)
    keys = Counter(job["key"] for job in jobs if job["key"])
    yield from (f"{count} jobs have the key {key}" for key, count in keys.items() if count > 1)
