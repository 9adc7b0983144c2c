"""Resident handlers for jetjobs. This one file needs only Python 3.9 or later.

    import jetjobs

    def shout(job: jetjobs.Job) -> str:
        return str(job.payload["text"]).upper()

    jetjobs.serve(shout)

Load models before calling `serve`: the worker sends no job until then.
"""

from __future__ import annotations

import asyncio
import base64
import inspect
import io
import json
import os
import queue
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

__all__ = ["Cancelled", "Job", "Permanent", "Raw", "Retry", "Snooze", "serve"]

_FROM_WORKER = 3
_TO_WORKER = 4
_MAX_MESSAGE_CHARS = 4096


class Retry(Exception):
    """Fails the attempt, as any exception does. The next comes in `after` seconds, if given."""

    def __init__(self, message: str, *, after: float | None = None) -> None:
        super().__init__(message)
        self.after = None if after is None else float(after)


class Permanent(Exception):
    """Fails the job for good: no attempt can succeed."""


class Snooze(Exception):
    """Runs the job again in `seconds`, and uses no attempt."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = float(seconds)


class Cancelled(BaseException):
    """Unwinds a job that was cancelled, timed out or handed back. `except Exception` lets it by."""


@dataclass(frozen=True)
class Raw:
    """A result that is not JSON. Plain `bytes` are taken as application/octet-stream."""

    data: bytes
    content_type: str = "application/octet-stream"


class Job:
    """One attempt at a job. `payload` is what its JSON holds, or `bytes` if it is not JSON.

    A job that is stopped has 0.6 s to return or raise before its process is replaced, so long
    work should call `progress`, `sleep` or `raise_if_cancelled` often.
    """

    def __init__(self, fields: dict[str, Any], send: Callable[[bytes], None]) -> None:
        self.id: str = fields["id"]
        self.kind: str = fields["kind"]
        self.queue: str = fields["queue"]
        self.attempt: int = fields["attempt"]
        self.traceparent: str | None = fields["traceparent"]
        self.tracestate: str | None = fields["tracestate"]
        self.content_type: str = fields["content_type"]
        self.payload: Any = None
        self._send = send
        self._cancelled = threading.Event()
        self._interrupt: Callable[[], object] = lambda: None

    @property
    def cancelled(self) -> bool:
        """Whether the job should stop. What it returns after that is ignored."""
        return self._cancelled.is_set()

    def raise_if_cancelled(self) -> None:
        """Raises `Cancelled` if the job should stop."""
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        """Waits, but raises `Cancelled` as soon as the job should stop."""
        self._cancelled.wait(seconds)
        self.raise_if_cancelled()

    def progress(self, fraction: float, message: str = "") -> None:
        """Reports how far the job has come, from 0 to 1. Raises `Cancelled` if it should stop."""
        self.raise_if_cancelled()
        fields = {"fraction": float(fraction), "message": _printable(message)}
        self._send(_line({"type": "progress", "id": self.id, **fields}))


def serve(handler: Callable[[Job], object]) -> None:
    """Calls `handler`, which may be `async`, for job after job until the worker stops."""
    if os.environ.pop("JETJOBS_PROTOCOL", None) != "1":
        sys.exit('This is a resident handler: name it in a jetjobs worker\'s `resident = ["..."]`.')
    for descriptor in (_FROM_WORKER, _TO_WORKER):
        os.set_inheritable(descriptor, False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    _Server(handler).run()


class _Server:
    """Runs jobs on the main thread, while another listens for cancellations."""

    def __init__(self, handler: Callable[[Job], object]) -> None:
        self._handler = handler
        self._jobs: queue.SimpleQueue[tuple[Job, Callable[[], object]] | None] = queue.SimpleQueue()
        self._output = os.fdopen(_TO_WORKER, "wb")
        self._sending = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self) -> None:
        threading.Thread(target=self._listen, name="jetjobs", daemon=True).start()
        self._send(_line({"type": "ready"}))
        for job, decode in iter(self._jobs.get, None):
            try:
                answer = self._attempt(job, decode)
            except (Exception, Cancelled, asyncio.CancelledError) as error:
                answer = _line({"id": job.id, **_failure(error)})
            self._send(answer)

    def _listen(self) -> None:
        try:
            job = None
            for line in os.fdopen(_FROM_WORKER, "rb"):
                fields, decode = _split(line)
                if fields["type"] == "job":
                    job = Job(fields, self._send)
                    self._jobs.put((job, decode))
                elif fields["type"] == "cancel" and job is not None and job.id == fields["id"]:
                    job._cancelled.set()
                    job._interrupt()
        finally:
            self._jobs.put(None)

    def _send(self, line: bytes) -> None:
        with self._sending:
            self._output.write(line)
            self._output.flush()

    def _attempt(self, job: Job, decode: Callable[[], object]) -> bytes:
        try:
            job.payload = decode()
        except (ValueError, RecursionError) as error:
            raise Permanent(f"Python cannot read the payload: {error}") from error
        result = self._handler(job)
        if inspect.isawaitable(result):
            result = self._await(job, result)
        try:
            return _line({"type": "result", "id": job.id, **_result(result)})
        except (TypeError, ValueError, RecursionError) as error:
            raise Permanent(f"the result is not JSON: {error}") from error

    def _await(self, job: Job, pending: Awaitable[object]) -> object:
        # One loop for all jobs, so that they can share connections.
        loop = self._loop = self._loop or asyncio.new_event_loop()
        task = asyncio.ensure_future(pending, loop=loop)
        job._interrupt = lambda: loop.call_soon_threadsafe(task.cancel)
        if job.cancelled:
            task.cancel()
        return loop.run_until_complete(task)


def _split(line: bytes) -> tuple[dict[str, Any], Callable[[], object]]:
    """Leaves the payload for later, so that one which Python cannot read fails only its job."""
    head, found, rest = line.partition(b',"payload":')
    if found:
        return json.loads(head + b"}"), lambda: json.loads(rest[: -len(b"}\n")])
    fields = json.loads(line)
    return fields, lambda: base64.b64decode(fields["payload_base64"])


def _result(result: object) -> dict[str, object]:
    if isinstance(result, (bytes, bytearray, memoryview)):
        result = Raw(bytes(result))
    if isinstance(result, Raw):
        encoded = base64.b64encode(result.data).decode()
        return {"result_base64": encoded, "content_type": result.content_type}
    return {"result": result}


def _failure(error: BaseException) -> dict[str, object]:
    if isinstance(error, Snooze):
        return {"type": "snooze", "seconds": error.seconds}
    if isinstance(error, Permanent):
        return {"type": "error", "message": _printable(error), "permanent": True}
    if isinstance(error, Retry):
        return {"type": "error", "message": _printable(error), "retry_after": error.after}
    if not isinstance(error, Exception):
        return {"type": "error", "message": "cancelled"}
    # The cause goes first: lists show an error's start, and dead letters are grouped by it.
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    where = "".join(traceback.format_list(frames[-8:]))
    return {"type": "error", "message": _printable(f"{type(error).__name__}: {error}\n{where}".rstrip())}


def _printable(text: object) -> str:
    """Bounded, and without the lone surrogates by which Python keeps undecodable file names."""
    return str(text)[:_MAX_MESSAGE_CHARS].encode(errors="backslashreplace").decode()


def _line(message: dict[str, object]) -> bytes:
    text = json.dumps(message, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
    return text.encode(errors="backslashreplace") + b"\n"


def _plain(value: object) -> object:
    """NumPy's and PyTorch's arrays and numbers, without importing either."""
    to_list = getattr(value, "tolist", None)
    if callable(to_list):
        return to_list()
    raise TypeError(f"it holds a {type(value).__name__}")
