"""Submits a job by publishing plain JSON to NATS, and reads its result over HTTP."""

import asyncio
import json
import os
import sys
import time
import uuid
from http import HTTPStatus
from typing import Any
from urllib.error import HTTPError
from urllib.request import urlopen

import nats

NATS_URL = os.environ.get("NATS_URL", "nats://127.0.0.1:4222")
JETJOBS_URL = os.environ.get("JETJOBS_URL", "http://127.0.0.1:8080")
PATIENCE_SECONDS = 60


async def submit(kind: str, payload: object) -> str:
    # Choosing the id is how the sender can look the job up later.
    job_id = str(uuid.uuid4())
    job = json.dumps({"id": job_id, "kind": kind, "payload": payload}).encode()
    connection = await nats.connect(NATS_URL)
    # Through JetStream, which confirms that the job is stored and drops a repeat of the same Nats-Msg-Id.
    await connection.jetstream().publish("jobs.inbox.default", job, headers={"Nats-Msg-Id": job_id})
    await connection.close()
    return job_id


def ended(job_id: str) -> dict[str, Any]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            with urlopen(f"{JETJOBS_URL}/v1/jobs/{job_id}?wait=10s") as response:
                job: dict[str, Any] = json.load(response)
            if job["finished_at"]:
                return job
        except HTTPError as error:
            # A job that bypasses the dispatcher is unknown to it until a worker has taken it.
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            time.sleep(0.2)
    sys.exit(f"job {job_id} has not ended: is a worker running?")


job = ended(asyncio.run(submit("sha256", {"text": " ".join(sys.argv[1:])})))
print(job["state"], json.dumps(job["result"]))
