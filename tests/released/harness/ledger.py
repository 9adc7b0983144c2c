"""The handlers' own record of their runs, which owes nothing to what the pipeline reports."""

import json
import sys
from dataclasses import dataclass

from . import release
from .lab import Lab


@dataclass(frozen=True)
class Run:
    name: str
    id: str
    attempt: int
    worker: str


class Ledger:
    def __init__(self, lab: Lab) -> None:
        self.file = lab.write("ledger", "")
        self.library = lab.released_tree / "python"

    def handler(self, worker: str) -> str:
        """The settings by which a stock worker runs `programs/ledger.py` on the released `jetjobs.py`."""
        return f"""
            [handlers.ledger]
            resident = {json.dumps([sys.executable, str(release.PROGRAMS / "ledger.py")])}
            processes = 2
            env = {{ LEDGER = '{self.file}', WORKER = '{worker}', PYTHONPATH = '{self.library}' }}
        """

    def runs(self) -> list[Run]:
        whole_lines = self.file.read_text().split("\n")[:-1]
        fields = map(str.split, whole_lines)
        return [Run(name, id, int(attempt), worker) for name, id, attempt, worker in fields]

    def workers_of(self, id: str) -> list[str]:
        return [run.worker for run in self.runs() if run.id == id]
