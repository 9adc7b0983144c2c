"""Jobs that wait their turn at the gate."""

import json
import statistics
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .pipeline import Pipeline
from .processes import RUN_SECONDS, BenchError
from .spread import run_all, submit

NEWCOMERS = 300
SHARED_SECONDS = 10


@dataclass(frozen=True)
class Mix:
    """Over how many tenants and ordering keys the jobs are spread. With tenants, the queue is fair."""

    tenants: int = 0
    keys: int = 0

    def lines(self, jobs: int, kind: str, payload: str) -> Iterable[str]:
        for number in range(jobs):
            tenant = f',"tenant":"tenant-{number % self.tenants}"' if self.tenants else ""
            key = f',"ordering_key":"key-{number % self.keys}"' if self.keys else ""
            yield f'{{"kind":"{kind}","payload":{payload}{tenant}{key}}}\n'


def ask(pipeline: Pipeline, method: str, path: str, body: object = None) -> Any:  # noqa: ANN401 - It is JSON.
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{pipeline.url}/v1/{path}", data, method=method)
    with urllib.request.urlopen(request, timeout=RUN_SECONDS) as answer:
        return json.load(answer)


def seconds(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def prepare(pipeline: Pipeline, mix: Mix, lines: Iterable[str]) -> Callable[[], dict[str, float]]:
    """Gives what submits the jobs while they are worked, and times that."""
    ask(pipeline, "PATCH", "queues/default", {"fair": mix.tenants > 0})
    body = "".join(lines).encode()
    return lambda: run_all(pipeline, body)


def hold(pipeline: Pipeline, lines: Iterable[str]) -> None:
    """Has the workers begin on these jobs once the gate holds them all."""
    ask(pipeline, "PATCH", "queues/default", {"fair": True, "paused": True})
    submit(pipeline, "".join(lines).encode())
    while pipeline.stats("collector_lag")["batches"]:
        time.sleep(0.05)
    ask(pipeline, "PATCH", "queues/default", {"paused": False})


def newcomers(pipeline: Pipeline, lines: Iterable[str]) -> dict[str, float]:
    """From acceptance to start, for one new tenant after another, while the backlog lasts."""
    hold(pipeline, lines)
    waits: list[float] = []
    while len(waits) < NEWCOMERS and pipeline.stats("counts")["queued"] > 0:
        job = ask(pipeline, "POST", "jobs?wait=30s", {"kind": "echo", "tenant": f"new-{len(waits)}"})
        if job["state"] != "succeeded":
            raise BenchError(f"a newcomer's job is still {job['state']}")
        waits.append(1000 * seconds(job["created_at"], job["attempts"][0]["started_at"]))
    if len(waits) < 2:
        raise BenchError("the backlog was gone before two newcomers had come")
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    return {"newcomers": len(waits), "median_ms": statistics.median(waits), "p99_ms": p99}


def shares(pipeline: Pipeline, short_ms: int, slots: int) -> dict[str, float]:
    """The part of all slot time that each of two tenants gets. One's jobs take ten times as long."""
    lengths = {"short": short_ms, "long": 10 * short_ms}
    hold(
        pipeline,
        (
            json.dumps({"kind": "sleep", "payload": {"for": f"{ms}ms"}, "tenant": tenant}) + "\n"
            for tenant, ms in lengths.items()
            for _ in range(2 * SHARED_SECONDS * 1000 * slots // ms)
        ),
    )
    time.sleep(SHARED_SECONDS)
    runs, cursor = [], ""
    ask(pipeline, "PATCH", "queues/default", {"paused": True})
    while cursor is not None:
        page = ask(pipeline, "GET", f"jobs?state=succeeded&limit=1000&cursor={cursor}")
        runs += [(job["tenant"], job["attempts"][0]) for job in page["jobs"]]
        cursor = page["next"]
    used: Counter[str] = Counter()
    for tenant, run in runs:
        used[tenant] += round(1e6 * seconds(run["started_at"], run["finished_at"]))
    return {f"share.{tenant}": 100 * used[tenant] / used.total() for tenant in lengths}


def memory(pipeline: Pipeline, lines: Iterable[str]) -> dict[str, float]:
    """The peak, through admitting the jobs and some seconds of working them."""
    hold(pipeline, lines)
    time.sleep(SHARED_SECONDS)
    return pipeline.megabytes("VmHWM")
