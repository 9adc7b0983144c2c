"""A scratch folder and the processes in it, which last for one promise."""

from __future__ import annotations

import os
import random
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from . import release
from .build import NEW, Build
from .promise import Broken, expect

T = TypeVar("T")
Command = Sequence[str | Path]

PATIENCE_SECONDS = 90
POLL_SECONDS = 0.05

# Below the ports that the system gives to outgoing connections, which could take one before its server does.
PORTS = random.sample(range(20_000, 32_000), 12_000)

SETTINGS = ("JETJOBS_", "NATS_", "OTEL_", "PG", "RUST_LOG", "RUST_BACKTRACE")
FINDING_NATS_SERVER = ("NATS_SERVER_BIN", "JETJOBS_CACHE_DIR", "JETJOBS_NATS_RELEASES_URL")


def free_port() -> int:
    while True:
        port = PORTS.pop()
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def environment(build: Build = NEW) -> dict[str, str]:
    """Without what would change a setting, or send a request anywhere but to our own servers."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in FINDING_NATS_SERVER or not (name.startswith(SETTINGS) or name.lower().endswith("_proxy"))
    }
    path = [str(build.folder), str(Path(sys.executable).parent), *os.get_exec_path()]
    return kept | {"PATH": os.pathsep.join(path), "PYTHONDONTWRITEBYTECODE": "1"}


@dataclass
class Process:
    name: str
    child: subprocess.Popen[str]
    log: Path
    should_run: bool = True

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def last_words(self) -> str:
        return "".join(f"\n  | {line:.300}" for line in self.said().splitlines()[-15:])

    def ask(self, line: str) -> str:
        """Writes a line to a process that was started with `talk`, and reads one back."""
        assert self.child.stdin and self.child.stdout
        print(line, file=self.child.stdin, flush=True)
        has_answered, _, _ = select.select([self.child.stdout], [], [], PATIENCE_SECONDS)
        answer = self.child.stdout.readline().strip() if has_answered else ""
        expect(answer, f"the {self.name} did not answer{self.last_words()}")
        return answer

    def stop(self) -> None:
        self.should_run = False
        self.child.terminate()
        status = self.child.wait(PATIENCE_SECONDS)
        expect(status == 0, f"{self.name} stopped with status {status}{self.last_words()}")

    def kill(self) -> None:
        self.should_run = False
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


class Lab(ExitStack):
    def __init__(self, folder: Path, store: str) -> None:
        super().__init__()
        self.folder = folder
        self.store = store
        self.processes: list[Process] = []

    @cached_property
    def released_tree(self) -> Path:
        return release.unpack(self.folder / "release")

    def write(self, name: str, text: str) -> Path:
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def start(
        self, name: str, command: Command, env: Mapping[str, str] = {}, *, talk: bool = False
    ) -> Process:
        """Starts a program that must stay up. With `talk`, its input and output are pipes."""
        log = self.folder / f"{len(self.processes)}-{name.replace(' ', '-')}.log"
        with log.open("w") as file:
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if talk else subprocess.DEVNULL,
                stdout=subprocess.PIPE if talk else file,
                stderr=file,
                text=True,
                cwd=self.folder,
                env={**environment(), **env},
                process_group=0,
            )
        process = Process(name, child, log)
        self.processes.append(process)
        self.callback(process.kill)
        return process

    def attempt(
        self, command: Command, env: Mapping[str, str] = {}, *, seconds: int = 2 * PATIENCE_SECONDS
    ) -> tuple[int, str, str]:
        """Runs a program to its end, and gives its status, its output and its messages."""
        process = self.start(Path(command[0]).name, command, env, talk=True)
        process.should_run = False
        output, _ = process.child.communicate("", seconds)
        return process.child.returncode, output, process.said()

    def run(self, command: Command, env: Mapping[str, str] = {}, *, status: int = 0) -> str:
        found, output, messages = self.attempt(command, env)
        words = " ".join([Path(command[0]).name, *map(str, command[1:])])
        said = (output + messages).strip()[-1500:]
        expect(found == status, f"`{words}` exited with {found} instead of {status}:\n{said}")
        return output

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        """Waits for `look` to give something true. It gives up at once if a process has died."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := look()):
            self.check_alive()
            expect(time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s in vain until {what}")
            time.sleep(POLL_SECONDS)
        return found

    def check_alive(self) -> None:
        for process in self.processes:
            if process.should_run and (status := process.child.poll()) is not None:
                raise Broken(f"the {process.name} exited with {status}{process.last_words()}")
