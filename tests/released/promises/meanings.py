"""What the released settings do. Each is given a value that is not its default, and watched."""

import json
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

from harness.api import Api, Json
from harness.build import NEW
from harness.compare import changes
from harness.lab import Lab
from harness.pipeline import Pipeline
from harness.promise import expect, expect_equal, expect_none, promise, step


def expect_status(api: Api, status: int, why: str, **job: object) -> None:
    answer = api.request("POST", "/v1/jobs", {"kind": "echo", **job})
    expect_equal(f"the status of {why}", answer.status, status)


@promise("The main keys under [queues] and [limits] mean what they did.")
def queues_and_limits(lab: Lab) -> None:
    queue = {
        "lease": "7s",
        "max_attempts": 2,
        "backoff": ["3s"],
        "timeout": "9m",
        "concurrency": 3,
        "rate": "50/s",
        "paused": True,
    }
    settings = "\n".join(f"{key} = {json.dumps(value)}" for key, value in queue.items())
    limits = "queues = 2\nqueue_depth = 2\nbody = '256KiB'"
    pipeline = Pipeline(lab, NEW, f"[queues.slow]\n{settings}\n[limits]\n{limits}")
    api = pipeline.start(NEW, "dispatcher").api
    expect_none(changes(queue, api.queues()["slow"], "queues.slow"))

    with step("limits.body bounds a payload"):
        expect_status(api, 202, "a payload within it", payload="x" * 255 * 1024, queue="slow")
        expect_status(api, 413, "a payload beyond it", payload="x" * 257 * 1024, queue="slow")
    with step("limits.queue_depth bounds each queue"):
        expect_status(api, 202, "the second job", queue="slow")
        expect_status(api, 429, "the third job", queue="slow")
        expect_status(api, 202, "a job for another queue")
    with step("limits.queues bounds the queues"):
        expect_status(api, 429, "a job for a third queue", queue="third")


@promise("The bounds on the streams still refuse submits, and name themselves.")
def stream_bounds(lab: Lab) -> None:
    def is_refused(api: Api, key: str, job: Json) -> bool:
        answer = api.request("POST", "/v1/jobs", job)
        return answer.status == 429 and f"limits.{key}" in answer.json()["detail"]

    # Each bound, with the other services and the jobs that it takes to reach it.
    for key, value, roles, job in [
        ("scheduled", "1", [], {"kind": "echo", "delay": "1h"}),
        ("results", "1", [], {"kind": "echo"}),
        ("storage", "'4MiB'", [], {"kind": "echo", "payload": "x" * 100_000}),
        ("dead", "1", ["collector", "worker"], {"kind": "fail", "payload": {"permanent": True}}),
    ]:
        pipeline = Pipeline(lab, NEW, f"[limits]\n{key} = {value}\nbody = '1MiB'")
        api = pipeline.start(NEW, "dispatcher").api
        for role in roles:
            pipeline.start(NEW, role)
        lab.until(f"limits.{key} = {value} refuses a job", partial(is_refused, api, key, job))


@promise("The main keys under [http] and [auth] mean what they did.")
def http_and_auth(lab: Lab) -> None:
    link = "http://127.0.0.1/trace/{trace_id}"
    pipeline = Pipeline(lab, NEW)
    http = f"hosts = ['jobs.test']\ntrace_url = '{link}'\nmax_wait = '100ms'"
    api = pipeline.start(NEW, "dispatcher", f"[http]\n{http}").api
    pipeline.start(NEW, "collector")

    with step("http.hosts names the hosts that are accepted"):
        statuses = [
            api.request("GET", "/v1/info", None, {"Host": host}).status
            for host in ("jobs.test", "other.test")
        ]
        expect_equal("the statuses", statuses, [200, 403])
    with step("http.trace_url is given to the dashboard"):
        expect_equal("the link", api.get("/v1/info")["trace_url"], link)
    with step("http.max_wait ends a longer wait"):
        expect_equal("the state", api.get(f"/v1/jobs/{api.submit('echo')}?wait=1h")["state"], "queued")

    with step("http.max_waiters bounds the requests that wait"), ThreadPoolExecutor() as pool:
        crowded, id = pipeline.start(NEW, "dispatcher", "[http]\nmax_waiters = 1").api, api.submit("echo")
        waits = [pool.submit(crowded.request, "GET", f"/v1/jobs/{id}?wait=1m") for _ in range(2)]
        first = next(as_completed(waits)).result()
        api.call("POST", f"/v1/jobs/{id}/cancel")
        expect_equal("the status of the second", first.status, 429)

    tokens = {role: f"{role}-{'0' * 32}" for role in ("submit", "read", "admin", "filed")}
    auth = "\n".join(f"{role} = ['{tokens[role]}']" for role in ("submit", "read", "admin"))
    file = lab.write("tokens", f"read {tokens['filed']}\n")
    port = pipeline.start(NEW, "dispatcher", f"[auth]\n{auth}\nfile = '{file}'").api.port
    requests = [
        ("POST", "/v1/jobs", {"kind": "echo"}),
        ("GET", "/v1/jobs", None),
        ("PATCH", "/v1/queues/default", {"paused": False}),
    ]
    allowed = {
        "submit": [202, 403, 403],
        "read": [403, 200, 403],
        "admin": [202, 200, 200],
        "filed": [403, 200, 403],
        "no": [401] * 3,
    }
    for role, statuses in allowed.items():
        with step(f"a caller with {role} token may do what it could"):
            caller = Api(lab, port, tokens.get(role))
            expect_equal("the statuses", [caller.request(*request).status for request in requests], statuses)


@promise(
    "The main keys under [worker], [handlers] and [log] mean what they did, and so does a command's protocol."
)
def worker(lab: Lab) -> None:
    lab.write("handlers/greeting", "hello")
    script = "echo $(cat greeting) $NAME $(cat) $JETJOBS_KIND $JETJOBS_QUEUE $JETJOBS_ATTEMPT $JETJOBS_JOB_ID"
    settings = f"""
        [worker]
        queues = ["urgent:5", "default"]
        concurrency = 3
        shutdown_grace = "100ms"
        [handlers.greet]
        command = ["sh", "-c", "{script}"]
        dir = "handlers"
        env = {{ NAME = "Ada" }}
        [handlers.refuse]
        command = ["sh", "-c", "echo never >&2; exit 65"]
        [log]
        format = "json"
        level = "warn"
    """
    pipeline = Pipeline(lab, NEW, "[queues.default]\n[queues.urgent]")
    api = pipeline.start_all(NEW, settings)

    with step("the worker has its queues and slots"):
        listed = api.get("/v1/workers")["workers"][0]
        expect_equal(
            "what is listed", (sorted(listed["queues"]), listed["concurrency"]), (["default", "urgent"], 3)
        )
    with step("a command gets its folder, its variables and the payload"):
        id = api.submit("greet", 7, queue="urgent")
        expect_equal(
            "its output", api.reaches(id, "succeeded")["result"], f"hello Ada 7 greet urgent 1 {id}\n"
        )
    with step("status 65 fails a job for good"):
        dead = api.reaches(api.submit("refuse"), "dead")
        expect(dead["dead_reason"] == "permanent" and "never" in dead["error"], f"the job is {dead}")
    with step("a job that outlasts worker.shutdown_grace is handed back"):
        id = api.reaches(api.submit("sleep", {"for": "20s"}), "running")["id"]
        pipeline.worker.process.stop()
        expect_equal("the outcome", api.reaches(id, "queued")["attempts"][0]["outcome"], "handed_back")
    with step("the log is JSON from warnings up, and names the job"):
        lines = [json.loads(line) for line in pipeline.worker.process.said().splitlines()]
        expect(any(line.get("job_id") == dead["id"] for line in lines), "no line has the dead job's job_id")
        expect_none(f"it has {line}" for line in lines if line["level"].lower() not in ("warn", "error"))


@promise("The main keys under [retention] and nats.namespace mean what they did.", each_store=True)
def retention_and_namespace(lab: Lab) -> None:
    settings = "[nats]\nnamespace = 'blue'\n[retention]\nended = '1s'\nkeys = '1h'"
    pipeline = Pipeline(lab, NEW, settings, restricted=False)
    api = pipeline.start_all(NEW)

    with step("the namespace is in front of the streams' names"):
        lab.run([NEW / "jetjobs", "doctor", "blue-job-inbox"], pipeline.addresses())
        lab.run([NEW / "jetjobs", "doctor", "job-inbox"], pipeline.addresses(), status=2)

    def is_gone(id: str) -> bool:
        return api.request("GET", f"/v1/jobs/{id}").status == 404

    with step("retention.ended removes a succeeded job, and leaves a dead one and one with a key"):
        dead = api.reaches(api.submit("fail", {"permanent": True}), "dead")["id"]
        keyed = api.reaches(api.submit("echo", key="kept"), "succeeded")["id"]
        plain = api.submit("echo")
        lab.until("the succeeded job is removed", lambda: is_gone(plain))
        expect(not is_gone(dead) and not is_gone(keyed), "one of those went too")
    with step("retention.dead removes a dead job"):
        pipeline.collector.process.stop()
        pipeline.start(NEW, "collector", env={"JETJOBS_RETENTION__DEAD": "1s"})
        lab.until("the dead job is removed", lambda: is_gone(dead))
