"""A user's HTTP client."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from .lab import PATIENCE_SECONDS, Lab
from .promise import expect

Json = Any


@dataclass(frozen=True)
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes

    def json(self) -> Json:
        """JSON Lines become a list."""
        if "ndjson" in self.headers.get("content-type", ""):
            return [json.loads(line) for line in self.body.splitlines()]
        return json.loads(self.body)


@dataclass(frozen=True)
class Api:
    lab: Lab
    port: int
    token: str | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def request(self, method: str, path: str, body: Json = None, headers: Mapping[str, str] = {}) -> Answer:
        """Sends bytes as they are, and any other body as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        login = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)) as connection:
            connection.request(method, path, data, {**login, **headers})
            answer = connection.getresponse()
            names = {name.lower(): value for name, value in answer.getheaders()}
            return Answer(answer.status, names, answer.read())

    def call(self, method: str, path: str, body: Json = None, headers: Mapping[str, str] = {}) -> Answer:
        """A request that must succeed."""
        answer = self.request(method, path, body, headers)
        expect(answer.status < 300, f"{method} {path} answered {answer.status}: {answer.body[:300]!r}")
        return answer

    def get(self, path: str) -> Json:
        return self.call("GET", path).json()

    def is_ready(self) -> bool:
        try:
            return self.request("GET", "/readyz").status == 200
        except ConnectionError:
            return False

    def submit(self, kind: str, payload: Json = None, **options: Json) -> str:
        return str(self.call("POST", "/v1/jobs", {"kind": kind, "payload": payload, **options}).json()["id"])

    def job(self, id: str) -> Json:
        return self.get(f"/v1/jobs/{id}")

    def jobs(self, query: str = "") -> list[Json]:
        page = self.get(f"/v1/jobs?{query}")
        jobs: list[Json] = page["jobs"]
        while page["next"]:
            page = self.get(f"/v1/jobs?{query}&cursor={page['next']}")
            jobs += page["jobs"]
        return jobs

    def queues(self) -> dict[str, Json]:
        return {queue["name"]: queue for queue in self.get("/v1/queues")["queues"]}

    def reaches(self, id: str, state: str) -> Json:
        """Waits for a job to be in this state, and fails at once if it ends in another."""

        def look() -> Json:
            answer = self.request("GET", f"/v1/jobs/{id}")
            job = answer.json() if answer.status == 200 else {}
            has_gone_wrong = job.get("finished_at") and job["state"] != state
            expect(not has_gone_wrong, f"a job is {job.get('state')} instead of {state}: {job!r:.900}")
            return job if job.get("state") == state else None

        return self.lab.until(f"job {id} is {state}", look)
