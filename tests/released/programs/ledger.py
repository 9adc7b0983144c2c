"""A user's resident handler. It writes down every run, and answers with the job's text."""

import os
from typing import Any

import jetjobs

WORKER = os.environ["WORKER"]
LEDGER = os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND)


def record(job: jetjobs.Job) -> object:
    is_raw = isinstance(job.payload, bytes)
    entry: dict[str, Any] = {"name": "raw"} if is_raw else job.payload
    # One write of one line, so that processes can share the file.
    os.write(LEDGER, f"{entry['name']} {job.id} {job.attempt} {WORKER}\n".encode())
    job.progress(0.5, "halfway")
    job.sleep(entry.get("takes", 0))

    if entry.get("fail_first") and job.attempt == 1:
        raise jetjobs.Retry("the first attempt fails", after=entry.get("retry_after"))
    if entry.get("fail_on") == WORKER:
        raise RuntimeError(f"it fails on the {WORKER} worker")
    if entry.get("refuse_on") == WORKER:
        raise jetjobs.Permanent(f"the {WORKER} worker refuses it")
    if entry.get("snooze_on") == WORKER:
        raise jetjobs.Snooze(entry["seconds"])
    if entry.get("hang_on") == WORKER:
        try:
            job.sleep(3600)
        except jetjobs.Cancelled:
            os.write(LEDGER, f"{entry['name']} {job.id} {job.attempt} interrupted\n".encode())
            raise
    return jetjobs.Raw(job.payload[::-1], job.content_type) if is_raw else entry.get("text")


jetjobs.serve(record)
