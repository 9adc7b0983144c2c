"""Declaring a promise, and saying how it broke."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .lab import Lab

Check = Callable[["Lab"], None]

MAX_FAULTS_SHOWN = 12


class Broken(Exception):
    """A promise was not kept, or could not be checked."""


@dataclass(frozen=True)
class Promise:
    name: str
    claim: str
    check: Check
    store: str


PROMISES: list[Promise] = []


def promise(claim: str, *, each_store: bool = False) -> Callable[[Check], Check]:
    """Adds a check to the net. It runs on SQLite, and with `each_store` again on Postgres."""

    def add(check: Check) -> Check:
        name = f"{check.__module__.rpartition('.')[2]}.{check.__name__}"
        for store in ("sqlite", "postgres") if each_store else ("sqlite",):
            PROMISES.append(Promise(f"{name}[{store}]" if each_store else name, claim, check, store))
        return check

    return add


@contextmanager
def step(claim: str) -> Iterator[None]:
    """Names the part of a promise that the block checks, for any failure inside it."""
    try:
        yield
    except Exception as error:
        error.add_note(f"while checking that {claim}")
        raise


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def expect_equal(what: str, found: object, wanted: object) -> None:
    expect(found == wanted, f"{what}: expected {wanted!r:.300}, found {found!r:.300}")


def expect_none(faults: Iterable[str]) -> None:
    found = list(dict.fromkeys(faults))
    more = [f"and {len(found) - MAX_FAULTS_SHOWN} more"] if len(found) > MAX_FAULTS_SHOWN else []
    expect(not found, "\n".join(found[:MAX_FAULTS_SHOWN] + more))
