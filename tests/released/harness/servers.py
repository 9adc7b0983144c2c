"""A real nats-server and a real database, on loopback."""

import functools
import json
import re
import signal
import subprocess
from pathlib import Path

from .build import NEW, Build
from .lab import PATIENCE_SECONDS, Lab, environment, free_port
from .promise import expect, expect_none


@functools.cache
def nats_server() -> str:
    command = [str(NEW / "jetjobs"), "broker", "install"]
    return subprocess.check_output(command, env=environment(), text=True, stderr=subprocess.DEVNULL).strip()


class Broker:
    """It has a user for each role of a build's `permissions.conf`, and an operator who may do anything."""

    def __init__(self, lab: Lab, build: Build) -> None:
        self.lab = lab
        self.port = free_port()
        self.process = lab.start("broker", [nats_server(), "--config", self.configure(build)])
        lab.push(self.check_permissions)
        lab.until("the broker is ready", lambda: "Server is ready" in self.process.said())

    def url(self, user: str = "operator") -> str:
        return f"nats://{user}:{user}@127.0.0.1:{self.port}"

    def reload(self, build: Build) -> None:
        self.configure(build)
        self.process.child.send_signal(signal.SIGHUP)
        news = self.lab.until(
            "the broker has reloaded",
            lambda: re.search("Reloaded server configuration|Failed to reload.*", self.process.said()),
        )
        expect(news[0].startswith("Reloaded"), news[0])

    def check_permissions(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        """A refusal fails a promise that has passed, and is often the cause of one that has not."""
        refusals = re.findall(r'user:(\w+)" - (\w+) Violation - (.*)', self.process.said())
        faults = [f"permissions.conf refused the {user}: {action} {what}" for user, action, what in refusals]
        if error is None:
            expect_none(faults)
        elif faults:
            error.add_note(faults[0])

    def configure(self, build: Build) -> Path:
        permissions = build.read("deploy/nats/permissions.conf")
        users = [
            f"{{ user: {role.lower()}, password: {role.lower()}, permissions: $JETJOBS_{role} }}"
            for role in re.findall(r"^JETJOBS_(\w+) =", permissions, re.MULTILINE)
        ]
        settings = f"""
            listen: "127.0.0.1:{self.port}"
            jetstream {{ store_dir: {json.dumps(str(self.lab.folder / f"broker-{self.port}"))} }}
            authorization {{ users = [{", ".join(users)}, {{ user: operator, password: operator }}] }}
        """
        return self.lab.write(f"broker-{self.port}.conf", permissions + settings)


def new_store(lab: Lab, name: str) -> str:
    """The URL of an empty database of the lab's kind."""
    if lab.store == "sqlite":
        return f"sqlite://{lab.folder}/{name}.db"

    # pg_virtualenv removes its cluster when `cat` ends, which is when we close its input or die.
    script = 'echo "postgres://$PGUSER:$PGPASSWORD@127.0.0.1:$PGPORT/$PGDATABASE" && cat'
    server = lab.start("database", ["pg_virtualenv", "-t", "sh", "-c", script], talk=True)
    lab.callback(server.child.communicate, "", PATIENCE_SECONDS)
    url = next((line.strip() for line in server.child.stdout or [] if line.startswith("postgres://")), "")
    expect(url, f"pg_virtualenv did not start Postgres{server.last_words()}")
    return url
