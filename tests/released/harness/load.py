"""A steady flow of `ledger` jobs, by every way that users have of submitting them."""

import itertools
import json
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from .api import Api, Json
from .build import RELEASED
from .pipeline import Pipeline

# Both are for each source.
JOBS_PER_SECOND = 30
MAX_JOBS = 20_000
LARGE = "large " * 30_000


def nth_job(source: str, number: int) -> Json:
    """Some fail once, some wait, and some are too large for a message of their own."""
    name = f"{source}-{number}"
    text = name + (LARGE if number % 11 == 0 else "")
    # It takes a moment, so that some job is running whenever a service stops.
    payload = {"name": name, "text": text, "fail_first": number % 5 == 0, "takes": 0.03}
    return {"kind": "ledger", "payload": payload} | ({"delay": "700ms"} if number % 3 == 0 else {})


class Load:
    """`accepted` has the payload of each job that was confirmed, by its id."""

    def __init__(self, pipeline: Pipeline, apis: list[Api]) -> None:
        lab, broker = pipeline.lab, pipeline.broker
        self.accepted: dict[str, Json] = {}
        self.apis = apis
        self.turns = itertools.count()
        self.client = lab.start(
            "released Rust client",
            [RELEASED / "ledger-submitter"],
            {"NATS_URL": broker.url("submitter")},
            talk=True,
        )
        self.publisher = pipeline.publisher()
        self.stopping = Event()
        pool = lab.enter_context(ThreadPoolExecutor())
        lab.callback(self.stopping.set)
        sources = {"http": self.by_http, "sdk": self.by_sdk, "nats": self.by_nats}
        self.flows = {name: pool.submit(self.flow, name, submit) for name, submit in sources.items()}

    def flow(self, source: str, submit: Callable[[Json], str]) -> None:
        for number in range(MAX_JOBS):
            if self.stopping.wait(1 / JOBS_PER_SECOND):
                return
            job = nth_job(source, number)
            self.accepted[submit(job)] = job["payload"]

    def by_http(self, job: Json) -> str:
        """As the manual advises: with a key, and again to another dispatcher if this one has gone."""
        keyed = {**job, "key": job["payload"]["name"]}
        turn = next(self.turns)
        try:
            return self.apis[turn % len(self.apis)].submit(**keyed)
        except ConnectionError:
            return self.apis[-1].submit(**keyed)

    def by_sdk(self, job: Json) -> str:
        return self.client.ask(json.dumps(job))

    def by_nats(self, job: Json) -> str:
        id = str(uuid.uuid4())
        self.publisher.ask(json.dumps({**job, "id": id}))
        return id

    def check(self) -> None:
        """Raises what has stopped a flow, if anything has."""
        for flow in self.flows.values():
            if flow.done():
                flow.result()

    def stop(self) -> None:
        self.stopping.set()
        for flow in self.flows.values():
            flow.result()
