"""`just test-compose`: the default stack, as its users drive it."""

from __future__ import annotations

from collections import Counter
from urllib.error import HTTPError

from load import load
from stack import Json, Stack, built, expect, step, until

SERVICES = {"jetjobs-dispatcher", "jetjobs-worker", "jetjobs-collector"}


def is_closed_to_strangers(stack: Stack) -> None:
    bindings = [it["HostConfig"]["PortBindings"] or {} for it in stack.containers()]
    hosts = {to["HostIp"] for ports in bindings for it in ports.values() for to in it}
    expect("published addresses", hosts, {"127.0.0.1"})
    inside = stack.compose("exec", "-T", "worker", "sh", "-c", "id -u; cat /proc/1/comm")
    expect("user and init", inside.split(), ["10001", "tini"])
    try:
        stack.api.text("/v1/stats", Host="stranger.example")
    except HTTPError as refusal:
        expect("status for a foreign Host", refusal.code, 403)
    else:
        raise AssertionError("a foreign Host was served")


def scales(stack: Stack) -> None:
    def goes_on(workers: int) -> None:
        """Waits until just that many workers share a hundred further runs."""
        mark = len(stack.ledger())

        def is_shared() -> bool:
            runs = stack.ledger()[mark:]
            return len(runs) >= 100 and len({host for _, host in runs}) == workers

        until(f"{workers} workers to share the load", is_shared)

    with load(lambda key: stack.api.submit("ledger", key=key)) as accepted:
        goes_on(1)
        stack.up("--scale", "worker=5")
        goes_on(5)
        stack.up("--scale", "worker=2")
        goes_on(2)

    all_done = {"succeeded": len(accepted)}
    until("every job to succeed", lambda: stack.api.counts() == all_done)
    runs = Counter(job for job, _ in stack.ledger())
    expect("jobs not run just once", [job for job in accepted if runs[job] != 1], [])
    expect("runs", sum(runs.values()), len(accepted))
    attempts = [run for job in all_jobs(stack) for run in job["attempts"]]
    expect("outcomes", Counter(run["outcome"] for run in attempts), all_done)
    shares = Counter(run["worker"] for run in attempts)
    expect("workers used", len(shares), 5)
    print(f"{len(accepted)} jobs; by worker: {sorted(shares.values(), reverse=True)}")


def traces(stack: Stack) -> None:
    job_id = stack.api.submit("fail", {"times": 2}, backoff=["3s"])
    trace_id = stack.api.reaches(job_id, "succeeded")["trace_id"]

    def whole_trace() -> Json | None:
        """Each service sends its spans in its own time."""
        [trace] = stack.jaeger.json(f"/api/traces/{trace_id}")["data"]
        names = Counter(span["operationName"].split()[0] for span in trace["spans"])
        wanted = Counter(POST=1, send=1, wait=3, process=3, delay=1, store=1)
        return None if wanted - names else trace

    trace = until("the whole trace", whole_trace)
    services = {process["serviceName"] for process in trace["processes"].values()}
    expect("services", services, SERVICES)
    spans = sorted(trace["spans"], key=lambda span: span["startTime"])
    ids = {span["spanID"] for span in spans}
    roots = [span["operationName"] for span in spans if parent(span) not in ids]
    expect("spans without a parent", roots, ["POST /v1/jobs"])
    attempts = [tags(it) for it in spans if it["operationName"] == "process default"]
    expect("attempts", [it["job.attempt"] for it in attempts], ["1", "2", "3"])
    expect("failures", ["error" in it for it in attempts], [True, True, False])
    expect("job ids", {it["job.id"] for it in attempts}, {job_id})


def survives_down_and_up(stack: Stack) -> None:
    api = stack.api
    api.reaches(api.submit("sha256", {"text": "kept"}), "succeeded")
    api.reaches(api.submit("fail", {"permanent": True}), "dead")
    api.reaches(api.submit("echo", delay="1h"), "scheduled")
    waiting = api.submit("echo", "waited", queue="unattended")
    api.reaches(waiting, "queued")
    before = all_jobs(stack)
    running = api.submit("sleep", {"for": "1h"})
    api.reaches(running, "running")

    stack.compose("down")
    stack.up()

    expect("jobs", [job for job in all_jobs(stack) if job["id"] != running], before)
    until("the long job to run again", lambda: len(api.job(running)["attempts"]) > 1)
    runs = [(run["number"], run["outcome"]) for run in api.job(running)["attempts"]]
    expect("the long job's runs", runs, [(1, "handed_back"), (1, None)])
    api.json(f"/v1/jobs/{running}/cancel", {})
    api.reaches(running, "cancelled")

    # The store's word that a job is queued does not show that the broker still has it.
    queues = "--env=JETJOBS_WORKER__QUEUES=unattended"
    stack.compose("run", "--detach", "--no-deps", queues, "worker")
    expect("its result", api.reaches(waiting, "succeeded")["result"], "waited")


def runs_a_custom_image(stack: Stack) -> None:
    stack.files.append("examples/custom-image/compose.yaml")
    stack.up()
    counted = stack.api.submit("count-words", {"text": "to be or not to be"})
    result = stack.api.reaches(counted, "succeeded")["result"]
    expect("result", result, {"words": 6, "top": {"to": 2, "be": 2, "or": 1}})
    refused = stack.api.reaches(stack.api.submit("count-words", 7), "dead")
    expect("dead reason", refused["dead_reason"], "permanent")


def all_jobs(stack: Stack) -> list[Json]:
    page = stack.api.json("/v1/jobs?limit=200")
    jobs = list(page["jobs"])
    while page["next"]:
        page = stack.api.json(f"/v1/jobs?limit=200&cursor={page['next']}")
        jobs += page["jobs"]
    return jobs


def parent(span: Json) -> str | None:
    parents = (it["spanID"] for it in span["references"] if it["refType"] == "CHILD_OF")
    return next(parents, None)


def tags(span: Json) -> dict[str, str]:
    return {tag["key"]: str(tag["value"]) for tag in span["tags"]}


def main() -> None:
    with built() as stack:
        with step("the stack comes up healthy"):
            stack.up()
        with step("it is not root, and answers only to this machine"):
            is_closed_to_strangers(stack)
        with step("1, 5, then 2 workers under load run every job exactly once"):
            scales(stack)
        with step("Jaeger has a retried job as one tree across the three services"):
            traces(stack)
        with step("down and up keeps every job, and hands back the one that runs"):
            survives_down_and_up(stack)
        with step("the custom image runs its own handler"):
            runs_a_custom_image(stack)


if __name__ == "__main__":
    main()
