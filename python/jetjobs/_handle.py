"""A job that has been submitted."""

from __future__ import annotations

import json
import math
import time
import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._errands import is_on_shared_loop
from ._exceptions import JobFailed, Refused, Unavailable
from ._job import Raw
from ._transport import Steps

if TYPE_CHECKING:
    from ._app import App
    from ._shape import Shape

R_co = TypeVar("R_co", covariant=True)

# Under the usual timeout of a proxy.
_LONGEST_WAIT_SECONDS = 25.0


@dataclass(frozen=True)
class Status:
    """Where a job stands."""

    id: str
    #: `scheduled`, `waiting`, `queued`, `running`, `retrying`, `succeeded`, `dead` or `cancelled`.
    state: str
    #: What its handler last reported, from 0 to 1, and in what words.
    progress: float | None
    message: str | None
    #: What made it dead or has it retrying, with the traceback.
    error: str | None
    dead_reason: str | None
    #: What it is waiting for, while it is held.
    waiting_for: str | None
    #: The later job of its burst, for which it was cancelled.
    replaced_by: str | None

    @property
    def has_ended(self) -> bool:
        return self.state in ("succeeded", "dead", "cancelled")


class Handle(Generic[R_co]):
    """A job, by its id. Each method has a twin for async code, whose name begins with `a`."""

    __slots__ = ("_app", "_shape", "id")

    def __init__(self, app: App, id: str, shape: Shape | None) -> None:
        self.id = id
        self._app = app
        self._shape = shape

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"

    def result(self, timeout: float | None = None) -> R_co:
        """Waits for it. Raises `JobFailed` if there is none, and `TimeoutError` after `timeout` seconds."""
        if is_on_shared_loop():
            raise RuntimeError("an async job must `await handle.aresult()`, or the job may never get to run")
        return self._app._run(self._result(timeout))

    async def aresult(self, timeout: float | None = None) -> R_co:
        return await self._app._arun(self._result(timeout))

    def status(self) -> Status:
        """Where the job stands now."""
        return _status(self._app._run(self._app._api.look(self.id)))

    async def astatus(self) -> Status:
        return _status(await self._app._arun(self._app._api.look(self.id)))

    def cancel(self) -> bool:
        """Cancels the job. Gives False if it had succeeded or died already."""
        return self._app._run(self._app._api.cancel(self.id))

    async def acancel(self) -> bool:
        return await self._app._arun(self._app._api.cancel(self.id))

    def _result(self, timeout: float | None) -> Steps[R_co]:
        job = yield from self._end(timeout)
        if job["state"] != "succeeded":
            raise JobFailed(_status(job))
        result: Any = job["result"]
        if job.get("result_body"):
            raw: Raw = yield from self._app._api.download(self.id)
            result = raw if self._shape and self._shape.is_raw else raw.data
        elif self._shape:
            result = self._shape.result.decode(json.dumps(result))
        return result  # type: ignore[no-any-return]

    def _end(self, timeout: float | None) -> Steps[dict[str, Any]]:
        """It outlasts any outage for which there is time."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left = max(0.0, deadline - time.monotonic())
            try:
                patience = None if timeout is None else left
                job = yield from self._app._api.look(self.id, min(left, _LONGEST_WAIT_SECONDS), patience)
            except Unavailable as error:
                if timeout is None:
                    raise
                raise TimeoutError(
                    f"job {self.id} could not be looked up within {timeout} s: {error}"
                ) from None
            if _status(job).has_ended:
                return job
            if time.monotonic() >= deadline:
                why = job.get("warning") or (job.get("waiting_for") and f"it waits for {job['waiting_for']}")
                warning = f": {why}" if why else ""
                raise TimeoutError(f"job {self.id} is still {job['state']} after {timeout} s{warning}")


def checked_id(id: str | uuid.UUID) -> str:
    """It may come from a web request, and must not choose another route."""
    try:
        return str(uuid.UUID(str(id)))
    except ValueError:
        raise Refused("a job's id is a UUID", "id") from None


def _status(job: dict[str, Any]) -> Status:
    progress = job.get("progress") or {}
    return Status(
        job["id"],
        job["state"],
        progress.get("fraction"),
        progress.get("message"),
        job["error"],
        job["dead_reason"],
        job.get("waiting_for"),
        job.get("replaced_by"),
    )
