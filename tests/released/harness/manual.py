"""What the released manual shows: its code blocks, its commands and its settings."""

import re
import shlex

from . import release
from .lab import Lab

PAGES = r"README\.md|docs/.*\.md|examples/.*README\.md"


def blocks(text: str, *languages: str) -> list[str]:
    found = re.findall(r"^```(\w*).*\n((?s:.*?))^```$", text, re.MULTILINE)
    return [code for language, code in found if language in languages]


def shell_lines(page: str) -> list[str]:
    """The commands of a page's shell blocks, without their comments."""
    text = release.read(page).replace("\\\n", "")
    lines = "".join(blocks(text, "sh")).splitlines()
    prompted = re.findall(r"^\$ (.*)", "".join(blocks(text, "console")), re.MULTILINE)
    return [re.sub(r"\s+# .*", "", line) for line in lines + prompted]


def run_line(lab: Lab, line: str, addresses: dict[str, str], status: int = 0) -> str:
    """Runs a line of the manual, with the default addresses changed to those of our own servers."""
    line = re.sub(r"(http://)?(localhost|127\.0\.0\.1):8080", addresses.get("JETJOBS_URL", ""), line)
    line = line.replace("nats://127.0.0.1:4222", addresses["NATS_URL"])
    strict_curl = 'curl() { command curl --silent --show-error --fail-with-body "$@"; }'
    return lab.run(["bash", "-euo", "pipefail", "-c", f"{strict_curl}; {line}"], addresses, status=status)


def jetjobs_calls(page: str) -> list[list[str]]:
    """The arguments of each call of `jetjobs` on a page, in a block or in a sentence."""
    lines = shell_lines(page) + re.findall(r"`(jetjobs [a-z][^`]*)`", release.read(page))
    calls = (re.search(r"(?:^|\s)jetjobs ([a-z].*?)(?: > .*)?$", line) for line in lines)
    return [shlex.split(call[1]) for call in calls if call]


def settings(page: str) -> dict[str, str | None]:
    """Each key in the text of `configuration.md`, with its default in TOML if it has one."""
    rows = re.findall(r"^\| `([a-z]+\.[\w.]+)` \| (?:`(.*?)`|none) \|", page, re.MULTILINE)
    return {key: default or None for key, default in rows}
