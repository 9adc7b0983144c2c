"""What the release puts in a store and a broker: a job in every state, and all that goes with jobs."""

from .api import Api, Json
from .build import RELEASED
from .ledger import Ledger
from .pipeline import Pipeline

# `default` and `paused` stand still until a worker comes. The jobs in `soon` fall due meanwhile,
# and those in `unstored` have run while no collector did.
QUEUES = "[queues.default]\n[queues.paused]\n[queues.soon]\n[queues.unstored]\n"
LIVE_SETTINGS = {
    "paused": True,
    "rate": "50/s",
    "concurrency": 7,
    "lease": "20s",
    "timeout": "2h",
    "max_attempts": 9,
    "backoff": {"initial": "1s", "factor": 3, "max": "1m"},
}
TEXT = 'Zoë "said" \\ 日本\n'
LARGE = TEXT * 40_000
PICTURE = bytes(range(256)) * 1200

# Each job by its name: the state in which the release leaves it, its payload and its options.
JOBS: dict[str, tuple[str, Json, Json]] = {
    "succeeded": ("succeeded", {}, {}),
    "keyed": ("succeeded", {}, {"key": "order-17"}),
    "large": ("succeeded", {"text": LARGE}, {}),
    "retried": ("succeeded", {"fail_first": True}, {"backoff": ["50ms"]}),
    "refused": ("dead", {"refuse_on": "released", "text": LARGE}, {}),
    "exhausted": ("dead", {"fail_on": "released"}, {"max_attempts": 2, "backoff": ["50ms"]}),
    "replayed": ("dead", {"refuse_on": "released"}, {}),
    "timed-out": ("dead", {"hang_on": "released"}, {"max_attempts": 1, "timeout": "500ms"}),
    "tomorrow": ("scheduled", {}, {"delay": "1d"}),
    "retry-tomorrow": ("retrying", {"fail_on": "released"}, {"backoff": ["1d"]}),
    "queued": ("queued", {}, {"queue": "paused", "key": "waiting"}),
    "queued-large": ("queued", {"text": LARGE}, {"queue": "paused"}),
    "cancel-queued": ("queued", {}, {"queue": "paused"}),
    "cancel-scheduled": ("scheduled", {}, {"queue": "paused", "delay": "8s"}),
    "running": ("running", {"hang_on": "released"}, {}),
    "delayed": ("scheduled", {}, {"queue": "soon", "delay": "10s"}),
    "snoozed": ("scheduled", {"snooze_on": "released", "seconds": 10}, {"queue": "soon"}),
    "retrying": (
        "retrying",
        {"fail_on": "released"},
        {"queue": "soon", "backoff": ["10s"], "max_attempts": 99},
    ),
}
FALLING_DUE = ["delayed", "snoozed", "retrying"]
UNFINISHED = [*FALLING_DUE, "running", "queued", "queued-large"]


def submit(api: Api, name: str) -> str:
    _, payload, options = JOBS[name]
    return api.submit("ledger", {"name": name, "text": TEXT, **payload}, **options)


def fill(pipeline: Pipeline, api: Api, ledger: Ledger) -> dict[str, str]:
    """Gives each job's id by its name."""
    lab, ids = pipeline.lab, {}
    api.call("PATCH", "/v1/queues/paused", LIVE_SETTINGS)
    leap_day = {"cron": "30 2 29 2 *", "time_zone": "Europe/Berlin", "overlap": "skip"}
    api.call("PUT", "/v1/schedules/leap-day", {**leap_day, "job": {"kind": "echo", "payload": [TEXT]}})

    for name, (state, _, _) in JOBS.items():
        ids[name] = submit(api, name)
        api.reaches(ids[name], state)
        if name.startswith("cancel-"):
            api.call("POST", f"/v1/jobs/{ids[name]}/cancel")
    api.call("POST", f"/v1/jobs/{ids['replayed']}/replay")
    api.reaches(ids["replayed"], "dead")
    lab.until(
        "the job has snoozed", lambda: any(run["outcome"] for run in api.job(ids["snoozed"])["attempts"])
    )
    lab.until("progress is stored", lambda: api.job(ids["running"])["progress"])

    raw = api.call("POST", "/v1/jobs/raw?kind=ledger", PICTURE, {"Content-Type": "image/png"})
    ids["raw"] = api.reaches(raw.json()["id"], "succeeded")["id"]
    pipeline.publisher().ask("this is no job")
    letters = lab.until("a message that is no job is dead", lambda: api.jobs("state=dead&kind=undecodable"))
    ids["undecodable"] = letters[0]["id"]
    return ids


def leave_events_in_broker(pipeline: Pipeline, api: Api, ledger: Ledger) -> str:
    worker = pipeline.start(
        RELEASED, "worker", f"[worker]\nqueues = ['unstored']\n{ledger.handler('released')}"
    )
    id = api.submit("ledger", {"name": "unstored", "text": LARGE}, queue="unstored")
    pipeline.lab.until("the job has run", lambda: ledger.workers_of(id))
    worker.process.stop()
    api.call(
        "PUT",
        "/v1/schedules/beat",
        {"cron": "@every 1s", "job": {"kind": "sha256", "queue": "unstored", "payload": {"text": ""}}},
    )
    return id
