"""A broker and a store, and the services of either build on them."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import release
from .api import Api
from .build import Build
from .lab import Lab, Process, free_port
from .promise import Broken
from .servers import Broker, new_store


@dataclass(frozen=True)
class Service:
    process: Process
    api: Api
    """The dispatcher's API, or another service's probes and metrics."""


class Pipeline:
    def __init__(self, lab: Lab, build: Build, settings: str = "", *, restricted: bool = True) -> None:
        """`settings` is TOML for every service. If `restricted`, each logs in with its own role."""
        self.lab = lab
        self.settings = settings
        self.restricted = restricted
        self.broker = Broker(lab, build)
        self.store = new_store(lab, f"store-{self.broker.port}")

    def start(self, build: Build, role: str, settings: str = "", env: Mapping[str, str] = {}) -> Service:
        """Starts a collector, dispatcher or worker, and waits until it is ready."""
        api = Api(self.lab, free_port())
        listen = "JETJOBS_HTTP__LISTEN" if role == "dispatcher" else "JETJOBS_OPS__LISTEN"
        addresses = {
            "JETJOBS_NATS__URL": self.broker.url(role if self.restricted else "operator"),
            "JETJOBS_STORE__URL": self.store,
            listen: f"127.0.0.1:{api.port}",
        }
        config = self.lab.write(f"{role}-{api.port}.toml", f"{settings}\n{self.settings}")
        command: list[str | Path] = [build / f"jetjobs-{role}", "--config", config]
        process = self.lab.start(f"{build.name} {role}", command, {**addresses, **env})
        try:
            self.lab.until(f"the {process.name} is ready", api.is_ready)
        except Broken as error:
            still_trying = process.child.poll() is None
            raise Broken(f"{error}{process.last_words() if still_trying else ''}") from error

        return Service(process, api)

    def start_all(self, build: Build, worker_settings: str = "") -> Api:
        # The dispatcher goes first, since no other role may create the streams.
        self.dispatcher = self.start(build, "dispatcher")
        self.collector = self.start(build, "collector")
        self.worker = self.start(build, "worker", worker_settings)
        return self.dispatcher.api

    def publisher(self, subject: str = "jobs.inbox.default") -> Process:
        """A plain-NATS client that publishes each line that it is asked."""
        command = [sys.executable, str(release.PROGRAMS / "publisher.py"), subject]
        return self.lab.start("plain-NATS publisher", command, {"NATS_URL": self.broker.url()}, talk=True)

    def addresses(self) -> dict[str, str]:
        """The variables by which the command line and the examples find this pipeline."""
        return {"JETJOBS_URL": self.dispatcher.api.url, "NATS_URL": self.broker.url()}
