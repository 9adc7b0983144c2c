"""The commands of the released manual."""

import json
import re
import shlex
import sys
from collections.abc import Iterator

from harness import manual, release
from harness.api import Json
from harness.build import NEW, PRODUCT, RELEASED, Build
from harness.compare import changes, shape
from harness.lab import Lab, environment
from harness.pipeline import Pipeline
from harness.promise import expect, expect_equal, expect_none, promise, step
from harness.servers import Broker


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


@promise("The commands on the released pages about the command line and the API still run.", each_store=True)
def run(lab: Lab) -> None:
    pipeline = Pipeline(lab, NEW)
    api = pipeline.start_all(NEW)
    lab.write("photo.png", "not really a picture")
    lab.write("jobs.jsonl", '{"kind": "echo", "payload": 1}\n')
    lab.write("users.csv", "email,name\nada@example.com,Ada\n")
    api.reaches(api.submit("fail", {}, max_attempts=1), "dead")

    def run_page(page: str, id: str, leave_out: str) -> None:
        lines = [line for line in manual.shell_lines(page) if not re.search(leave_out, line)]
        for line in lines:
            with step(f"this line of {page} works: {line}"):
                shell(lab, re.sub(r"\$?\bID\b", id, line), pipeline.addresses())

    finished = api.reaches(api.submit("echo", 1), "succeeded")["id"]
    run_page("docs/cli.md", finished, "^$")
    run_page("docs/api.md", finished, r"\btokens\b")
    run_page("docs/troubleshooting.md", api.submit("echo", delay="1h"), "^$")
    expect_equal("copy.png", (lab.folder / "copy.png").read_text(), "1")


def shell(lab: Lab, line: str, addresses: dict[str, str], status: int = 0) -> str:
    """Runs a line of the manual, with the default addresses changed to those of our own servers."""
    line = re.sub(r"(http://)?(localhost|127\.0\.0\.1):8080", addresses.get("JETJOBS_URL", ""), line)
    line = line.replace("nats://127.0.0.1:4222", addresses["NATS_URL"])
    strict_curl = 'curl() { command curl --silent --show-error --fail-with-body "$@"; }'
    return lab.run(["bash", "-euo", "pipefail", "-c", f"{strict_curl}; {line}"], addresses, status=status)


@promise("The README's first command runs clean.")
def demo(lab: Lab) -> None:
    lab.run([NEW / "jetjobs", "demo"])


# Commands in the order of their running, with the exit status of each. $DEAD is a dead job's id.
JSON_COMMANDS = {
    "submit echo '[1]' --wait": 0,
    "submit echo 1 --key once --delay 1h": 0,
    "submit fail '{}' --max-attempts 1 --wait": 1,
    "submit --file rows.jsonl --wait": 1,
    "job get $DEAD": 0,
    "job list --state dead": 0,
    "dlq groups": 0,
    "dlq list": 0,
    "dlq show $DEAD": 0,
    "dlq replay --kind fail --dry-run": 0,
    "dlq purge --kind fail --yes": 0,
    "queue set default --rate 50/s": 0,
    "queue list": 0,
    "schedule add nightly @daily echo": 0,
    "schedule list": 0,
    "status": 0,
    "doctor": 0,
}


@promise("What the commands print with --json has every field that it had, and they exit as they did.")
def json_output(lab: Lab) -> None:
    lab.write("rows.jsonl", '{"kind": "echo", "payload": 1}\n{"kind": "echo", "delay": "soon"}\n')

    def outputs(build: Build) -> Json:
        pipeline = Pipeline(lab, build)
        api = pipeline.start_all(build)
        dead = api.reaches(api.submit("fail", {}, max_attempts=1), "dead")["id"]
        variables = {**environment(build), **pipeline.addresses(), "DEAD": dead}
        shapes = {}
        for command, status in JSON_COMMANDS.items():
            with step(f"the {build.name} `jetjobs {command}` works"):
                lines = shell(lab, f"jetjobs --json {command}", variables, status).splitlines()
                shapes[command] = {f"line {n}": shape(json.loads(line)) for n, line in enumerate(lines, 1)}
        return shapes

    expect_none(changes(outputs(RELEASED), outputs(NEW), "jetjobs --json"))


@promise("The healing commands still mend a stream that is not the pipeline's.")
def healing(lab: Lab) -> None:
    addresses = {"NATS_URL": Broker(lab, NEW).url()}
    lab.run([sys.executable, release.PROGRAMS / "foreign_streams.py"], addresses)

    def stuck() -> int:
        _, output, _ = lab.attempt([NEW / "jetjobs", "doctor", "RESULTS", "billing", "--json"], addresses)
        return sum(
            each["count"] for each in json.loads(output)["findings"] if each["code"] == "stuck-messages"
        )

    shell(lab, "jetjobs doctor RESULTS billing", addresses, status=1)
    for line, left in [
        ("jetjobs rescue RESULTS billing", 5),
        ("jetjobs rescue RESULTS billing --replay --only 1 --yes", 4),
        ("jetjobs rescue RESULTS billing --dead-letter --only 2,4 --yes", 2),
        ("jetjobs rescue RESULTS billing --replay --yes", 0),
    ]:
        with step(f"`{line}` works"):
            shell(lab, line, addresses)
            expect_equal("the stuck messages", stuck(), left)

    with step("a dead letter can be shown and replayed"):
        expect("invoice" in shell(lab, 'jetjobs dlq show 1 --nats "$NATS_URL"', addresses), "it has no body")
        shell(lab, 'jetjobs dlq replay 1 --nats "$NATS_URL"', addresses)
        letters = shell(lab, 'jetjobs dlq list --nats "$NATS_URL" --json', addresses)
        expect_equal("the letters left", len(letters.splitlines()), 1)

    with step("a consumer can be rewound"):
        shell(lab, "jetjobs rewind EVENTS indexer --from 1 --yes", addresses)
