"""The commands of the released manual, run against a pipeline."""

import json
import re

from harness import manual
from harness.api import Json
from harness.build import NEW, RELEASED, Build
from harness.compare import changes, shape
from harness.lab import Lab, environment
from harness.pipeline import Pipeline
from harness.promise import expect_equal, expect_none, promise, step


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
                manual.run_line(lab, re.sub(r"\$?\bID\b", id, line), pipeline.addresses())

    finished = api.reaches(api.submit("echo", 1), "succeeded")["id"]
    run_page("docs/cli.md", finished, "^$")
    run_page("docs/api.md", finished, r"\btokens\b")
    run_page("docs/troubleshooting.md", api.submit("echo", delay="1h"), "^$")
    expect_equal("copy.png", (lab.folder / "copy.png").read_text(), "1")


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
                lines = manual.run_line(lab, f"jetjobs --json {command}", variables, status).splitlines()
                shapes[command] = {f"line {n}": shape(json.loads(line)) for n, line in enumerate(lines, 1)}
        return shapes

    expect_none(changes(outputs(RELEASED), outputs(NEW), "jetjobs --json"))
