"""The manual's pages and examples, and the examples that the `test_manual_*` files leave to others."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(?P<language>\w*).*\n(?P<text>(?s:.*?))^ *```$", re.MULTILINE)
HEADING = re.compile(r"^#+ (?P<heading>.*)", re.MULTILINE)
# Diagrams, and what a program prints.
NOT_EXAMPLES = {"", "mermaid", "text"}

CLI = "crates/cli/tests/cli"
EVERY = "the_examples_of_the_manual_run"
# A page, what its blocks hold, and the test that runs those. Name a language only if the test takes them all.
RUN_ELSEWHERE = [
    ("docs/applications.md", "```sh", f"{CLI}/batches.rs", "the_manuals_example_of_live_progress_runs"),
    ("docs/batches.md", "[handlers.report]", f"{CLI}/batches.rs", EVERY),
    ("docs/batches.md", "```sh", f"{CLI}/batches.rs", EVERY),
    ("docs/kubernetes.md", "```yaml", "deploy/tests/chart.py", "manual_is_right"),
    ("docs/on-call.md", "[handlers.ship]", f"{CLI}/on_call.rs", EVERY),
    ("docs/on-call.md", "```sh", f"{CLI}/on_call.rs", EVERY),
    ("docs/runbook.md", "--reason lost", f"{CLI}/runbook.rs", "the_jobs_of_a_purged_stream_are_lost"),
    ("docs/runbook.md", "--kind resize", f"{CLI}/runbook.rs", "a_wrong_handler_is_taken_back"),
    ("docs/steps.md", "```python", "python/tests/test_steps.py", EVERY),
    ("docs/steps.md", "```sh", "python/tests/test_steps.py", EVERY),
    ("docs/steps.md", "```rust\n", "tests/src/lib.rs", "struct Steps"),
    ("docs/turns.md", "[queues.imports]", f"{CLI}/turns.rs", EVERY),
    ("docs/turns.md", "```sh", f"{CLI}/turns.rs", EVERY),
    ("docs/workflows.md", '{"name": "digests"', f"{CLI}/workflows.rs", EVERY),
    ("docs/workflows.md", "```sh", f"{CLI}/workflows.rs", EVERY),
    (
        "docs/workflows.md",
        "app.workflow(",
        "python/tests/test_workflows.py",
        "the_example_of_the_manual_runs",
    ),
]

# A page, what its blocks hold, and why they are skipped.
NOT_RUN = [
    (
        "README.md",
        "cargo install",
        "needs a cargo build; tests/install.sh installs the command and runs demo",
    ),
    ("docs/dashboard.md", "cargo test", "needs a cargo build; .ci/run runs these tests"),
    ("docs/deployment.md", "docker compose", "needs Docker images; deploy/tests runs the same stacks"),
    (
        "docs/handlers.md",
        "```rust",
        "needs a cargo build; a doctest compiles it, and tests/install.sh runs it",
    ),
    ("docs/kubernetes.md", "```sh", "needs a real cluster; deploy/tests/chart.py has only an API server"),
    ("docs/observability.md", "docker compose", "needs Docker images"),
    ("docs/performance.md", "just bench", "needs a release build, and an idle machine"),
    ("docs/python.md", "pip install", "needs a wheel, and so a cargo build; tests/wheel.sh installs one"),
    ("docs/reliability.md", "just chaos --s", "needs a release build, and half an hour or more"),
    ("docs/reliability.md", "cargo test", "needs a cargo build; .ci/run runs these tests"),
    ("docs/workflows.md", "```rust", "needs a cargo build; a doctest compiles it, and nothing runs it"),
]


class Example(NamedTuple):
    page: str
    line: int
    section: str
    language: str
    text: str
    fenced: str

    def __repr__(self):
        return f"{self.page}:{self.line}"


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", re.sub(r"\]\(.*?\)", "", heading).lower()).replace(" ", "-")


def examples(page):
    source, section = (ROOT / page).read_text(), ""
    for found in re.finditer(f"{FENCE.pattern}|{HEADING.pattern}", source, re.MULTILINE):
        if found["heading"]:
            section = anchor(found["heading"])
        elif found["language"] not in NOT_EXAMPLES:
            line = source.count("\n", 0, found.start()) + 1
            yield Example(page, line, section, found["language"], found["text"], found[0])


def holding(page, words):
    return [example for example in examples(page) if words in example.fenced]


def listed():
    return {example for page, words, *_ in RUN_ELSEWHERE + NOT_RUN for example in holding(page, words)}
