"""Throwaway NATS, Redis and Postgres servers on loopback. Each function returns the URL."""

import json
import os
import shutil
import signal
from functools import partial

from . import tools
from .processes import Command, Lab, free_port, is_listening, output_of


def nats(lab: Lab, *, sync_always: bool, nodes: int = 1) -> str:
    ports, routes = [free_port() for _ in range(nodes)], [free_port() for _ in range(nodes)]
    for node, port in enumerate(ports):
        jetstream = {"store_dir": f"nats-{node}"} | ({"sync_interval": "always"} if sync_always else {})
        config = {"server_name": f"n{node}", "listen": f"127.0.0.1:{port}", "jetstream": jetstream}
        if nodes > 1:
            peers = [f"nats://127.0.0.1:{route}" for route in routes]
            config["cluster"] = {"name": "bench", "listen": f"127.0.0.1:{routes[node]}", "routes": peers}
        file = lab.folder / f"nats-{node}.conf"
        file.write_text(json.dumps(config, indent=1))
        lab.start("nats", [tools.nats_server(), "--config", file])
    for port in ports:
        lab.wait_until("nats-server listens", partial(is_listening, port))
    return ",".join(f"nats://127.0.0.1:{port}" for port in ports)


def redis(lab: Lab, *, sync_always: bool) -> str:
    """As BullMQ advises for production: an append-only file, and no eviction."""
    port = free_port()
    settings = {
        "bind": "127.0.0.1",
        "port": str(port),
        "save": "",
        "appendonly": "yes",
        "appendfsync": "always" if sync_always else "everysec",
        "maxmemory-policy": "noeviction",
    }
    options = [word for name, value in settings.items() for word in (f"--{name}", value)]
    server = lab.start("redis", [tools.redis_server(), *options])
    lab.wait_until("Redis is ready", lambda: "Ready to accept connections" in server.log.read_text())
    return f"redis://127.0.0.1:{port}"


def postgres(lab: Lab, *, sync_always: bool) -> str:
    port, data = free_port(), lab.folder / "postgres"
    data.mkdir()
    # Postgres refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        lab.folder.chmod(0o711)
        shutil.chown(data, user)
    options = ["--username=bench", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8"]
    output_of([tools.postgres("initdb"), *options, data], user=user, cwd=data)
    settings = {
        "listen_addresses": "127.0.0.1",
        "port": str(port),
        "unix_socket_directories": "",
        "synchronous_commit": "on" if sync_always else "off",
        # Enough for the whole run to stay in memory, and to need no checkpoint.
        "shared_buffers": "1GB",
        "max_wal_size": "8GB",
    }
    options = [f"--{name}={value}" for name, value in settings.items()]
    command: Command = [tools.postgres("postgres"), "-D", data]
    server = lab.start("postgres", [*command, *options], user=user, stop_signal=signal.SIGQUIT)
    lab.wait_until("Postgres is ready", lambda: "ready to accept connections" in server.log.read_text())
    return f"postgres://bench@127.0.0.1:{port}/postgres?sslmode=disable"
