"""The arguments that the released programs took."""

import re
import shlex
from collections.abc import Iterator

from harness import manual, release
from harness.api import Json
from harness.build import NEW, PRODUCT, RELEASED
from harness.compare import changes
from harness.lab import Lab
from harness.promise import expect_none, promise


@promise("Every command and flag in the release's --help is still there.")
def flags(lab: Lab) -> None:
    expect_none(fault for program in PRODUCT for fault in lost_flags(lab, program))


def lost_flags(lab: Lab, program: str, *command: str) -> Iterator[str]:
    name = " ".join([program, *command])
    then = lab.run([RELEASED / program, *command, "-h"])
    status, now, _ = lab.attempt([NEW / program, *command, "-h"])
    if status != 0:
        yield f"`{name}` is gone"
        return
    yield from changes(flags_in(then), flags_in(now), f"`{name}`")
    listed = then.partition("Commands:\n")[2].partition("\n\n")[0]
    for word in re.findall(r"^  (?!help )(\S+)", listed, re.MULTILINE):
        yield from lost_flags(lab, program, *command, word)


def flags_in(help: str) -> Json:
    """What a script relies on. A default counts only if it is a value, not a description of one."""
    flags = {}
    for short, long, value, rest in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)( <\S+>)?(.*)", help, re.MULTILINE):
        choices = "".join(re.findall(r"\[possible values: (.*?)\]", rest)).split(", ")
        facts = {
            "short form": short,
            "variable": "".join(re.findall(r"\[env: (\w+)", rest)),
            "default": "".join(re.findall(r"\[default: (\S*[\d.]\S*)\]", rest)),
            "values": dict.fromkeys(filter(None, choices), True),
        }
        flags[long] = {"takes a value": bool(value)} | {fact: found for fact, found in facts.items() if found}
    return flags


PLACEHOLDERS = {"ID": "00000000-0000-0000-0000-000000000001", "SHELL": "bash"}


@promise("Every call of `jetjobs` in the released manual still parses.")
def parse(lab: Lab) -> None:
    def faults() -> Iterator[str]:
        for page in release.paths(manual.PAGES):
            for call in manual.jetjobs_calls(page):
                # The arguments are read in order, so --help stops the command only if they are right.
                words = [PLACEHOLDERS.get(word, word) for word in call]
                status, _, messages = lab.attempt([NEW / "jetjobs", *words, "--help"])
                if status != 0:
                    yield f"{page}: `jetjobs {shlex.join(call)}`: {messages.splitlines()[0]}"

    expect_none(faults())
