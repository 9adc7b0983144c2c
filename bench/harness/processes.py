"""Processes that live for one measurement, and what they consume."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | int | Path]

START_SECONDS = 90
STOP_SECONDS = 10
RUN_SECONDS = 1800


class BenchError(Exception):
    """A measurement could not be made."""


PORTS_GIVEN: set[int] = set()


def free_port() -> int:
    """Never the same one twice: the system would give it again until its server listens."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(listener.getsockname()[1])
        if port not in PORTS_GIVEN:
            PORTS_GIVEN.add(port)
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def clean_environment() -> dict[str, str]:
    """Without what would change a setting, or send a request anywhere but to our own servers."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("JETJOBS_", "OTEL_", "PG", "RUST_LOG"))
        and not name.lower().endswith("_proxy")
    }


def output_of(command: Command, *, user: str | None = None, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            capture_output=True,
            text=True,
            check=False,
            env=clean_environment(),
            user=user,
            cwd=cwd,
            timeout=RUN_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(f"{words[0]}: {error}") from error
    if done.returncode != 0:
        raise BenchError(f"{Path(words[0]).name} exited with {done.returncode}: {done.stderr.strip()}")
    return done.stdout.strip()


def cpu_of_tree(root: int) -> float:
    """Seconds used by a process and its descendants, living or reaped."""
    parents, ticks = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = stat.read_text(errors="replace").rpartition(")")[2].split()
            pid = int(stat.parent.name)
            parents[pid], ticks[pid] = int(fields[1]), sum(map(int, fields[11:15]))
    family = [root]
    for member in family:
        family.extend(pid for pid, parent in parents.items() if parent == member)
    return sum(ticks.get(pid, 0) for pid in family) / os.sysconf("SC_CLK_TCK")


@dataclass
class Process:
    role: str
    child: subprocess.Popen[bytes]
    log: Path
    stop_signal: signal.Signals

    def megabytes(self, field: str) -> float:
        """`VmRSS` is the resident memory now, `VmHWM` its peak."""
        lines = Path(f"/proc/{self.child.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()[-5:]
        return "".join(f"\n  {self.role}: {line}" for line in lines)

    def stop(self) -> None:
        if self.child.poll() is None:
            self.child.send_signal(self.stop_signal)
            try:
                self.child.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(self.child.pid, signal.SIGKILL)
                self.child.wait()


class Lab:
    """A scratch folder and the processes in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[Process] = []

    def start(
        self,
        role: str,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
    ) -> Process:
        log = self.folder / f"{role}-{len(self.processes)}.log"
        with log.open("wb") as file:
            child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=self.folder,
                env={**clean_environment(), **(env or {})},
                user=user,
                # Ctrl-C is for us, and we stop them in order. A new session would also get its own share of
                # the processor.
                process_group=0,
            )
        self.processes.append(Process(role, child, log, stop_signal))
        return self.processes[-1]

    def stop(self, process: Process) -> None:
        process.stop()
        self.processes.remove(process)

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not condition():
            self.check_alive()
            if time.monotonic() > deadline:
                raise BenchError(f"waited {START_SECONDS} s in vain until {what}")
            time.sleep(0.05)

    def check_alive(self) -> None:
        for process in self.processes:
            if process.child.poll() is not None:
                raise BenchError(f"{process.role} exited with {process.child.returncode}")

    def cpu_seconds(self) -> dict[str, float]:
        """So far, by role. `client` is the commands that have been run to their end."""
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = {"client": ended.ru_utime + ended.ru_stime}
        for process in self.processes:
            seconds[process.role] = seconds.get(process.role, 0) + cpu_of_tree(process.child.pid)
        return seconds

    def cpu_since(self, before: Mapping[str, float]) -> dict[str, float]:
        self.check_alive()
        return {role: seconds - before[role] for role, seconds in self.cpu_seconds().items()}


@contextlib.contextmanager
def new_lab() -> Iterator[Lab]:
    # /tmp is often in memory, where a sync costs nothing.
    folder = Path(tempfile.mkdtemp(prefix="jetjobs-bench-", dir=os.environ.get("TMPDIR", "/var/tmp")))
    lab = Lab(folder)
    try:
        yield lab
    except BenchError as error:
        raise BenchError(f"{error}{''.join(process.last_words() for process in lab.processes)}") from error
    finally:
        # A second Ctrl-C must not leave servers behind.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        for process in reversed(lab.processes):
            process.stop()
        shutil.rmtree(folder)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
