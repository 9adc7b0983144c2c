"""Programs that users made with the release, on a pipeline that is new from its first day."""

import hashlib
import json
import struct
import sys
import uuid

from harness import release
from harness.build import NEW, RELEASED
from harness.lab import Lab
from harness.ledger import Ledger
from harness.pipeline import Pipeline
from harness.promise import expect, expect_equal, promise, step


@promise("Workers and clients built on the released crate work with the new services.", each_store=True)
def rust(lab: Lab) -> None:
    ledger, examples = Ledger(lab), lab.released_tree / "examples"
    pipeline = Pipeline(lab, NEW, "[queues.default]\n[queues.files]\n[queues.images]")
    api = pipeline.start(NEW, "dispatcher").api
    pipeline.start(NEW, "collector")
    as_worker = {"NATS_URL": pipeline.broker.url("worker"), "LEDGER": str(ledger.file)}
    as_operator = {"NATS_URL": pipeline.broker.url()}
    for worker in ("ledger-worker", "checksum-worker", "resize-worker"):
        lab.start(f"released {worker}", [RELEASED / worker], as_worker)

    with step("every call of the released client works"):
        lab.run([RELEASED / "client-tour"], as_operator)
        ran = sorted(run.name for run in ledger.runs())
        expect_equal("the runs", ran, ["dead", "dead", "delayed", "keyed", "large", "retried", "retried"])

    with step("the released checksum example works"):
        files = sorted((examples / "checksum").iterdir())
        sums = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file}" for file in files]
        printed = lab.run([RELEASED / "checksum-client", examples / "checksum"], as_operator)
        expect_equal("its output", printed.splitlines(), sums)

    with step("the released resize example works"):
        picture = (examples / "resize/sample.png").read_bytes()
        job = api.call(
            "POST", "/v1/jobs/raw?kind=resize&queue=images", picture, {"Content-Type": "image/png"}
        )
        result = api.call("GET", f"/v1/jobs/{api.reaches(job.json()['id'], 'succeeded')['id']}/result")
        expect_equal("the thumbnail's size", struct.unpack(">II", result.body[16:24]), (128, 80))

    with step("a released worker is listed, and obeys a pause"):
        kinds = sorted(kind for worker in api.get("/v1/workers")["workers"] for kind in worker["kinds"])
        expect_equal("the workers' kinds", kinds, ["checksum", "ledger", "resize"])
        api.call("PATCH", "/v1/queues/default", {"paused": True, "max_attempts": 1})
        id = api.submit("ledger", {"name": "paused", "fail_first": True})
        api.call("PATCH", "/v1/queues/default", {"paused": None})
        expect_equal("the attempts", len(api.reaches(id, "dead")["attempts"]), 1)


@promise("A handler on the released jetjobs.py works with the new worker.", each_store=True)
def python(lab: Lab) -> None:
    ledger = Ledger(lab)
    api = Pipeline(lab, NEW).start_all(NEW, ledger.handler("new"))

    def outcomes(id: str, state: str) -> list[str]:
        return [run["outcome"] for run in api.reaches(id, state)["attempts"]]

    with step("it takes and gives JSON and bytes"):
        text = ['Zoë "said" 日本\n', 1.5, None, {"large": "x" * 300_000}]
        job = api.reaches(api.submit("ledger", {"name": "json", "text": text}), "succeeded")
        expect_equal("the result", job["result"], text)
        raw = api.call("POST", "/v1/jobs/raw?kind=ledger", b"\x00\xff\x01", {"Content-Type": "image/png"})
        result = api.call("GET", f"/v1/jobs/{api.reaches(raw.json()['id'], 'succeeded')['id']}/result")
        expect_equal(
            "the result", (result.body, result.headers["content-type"]), (b"\x01\xff\x00", "image/png")
        )

    with step("Retry, Permanent and Snooze mean what they did"):
        id = api.submit("ledger", {"name": "retry", "fail_first": True, "retry_after": 0.1}, backoff=["1d"])
        expect_equal("the outcomes", outcomes(id, "succeeded"), ["failed", "succeeded"])
        job = api.reaches(api.submit("ledger", {"name": "permanent", "refuse_on": "new"}), "dead")
        expect_equal(
            "the end", (job["dead_reason"], job["error"]), ("permanent", "the new worker refuses it")
        )
        id = api.submit("ledger", {"name": "snooze", "snooze_on": "new", "seconds": 3600})
        expect_equal("the outcomes", outcomes(id, "scheduled"), ["snoozed"])

    with step("it reports progress, and hears of a cancellation"):
        id = api.submit("ledger", {"name": "cancel", "hang_on": "new"})
        progress = lab.until("progress is stored", lambda: api.job(id)["progress"])
        expect_equal("the progress", (progress["fraction"], progress["message"]), (0.5, "halfway"))
        api.call("POST", f"/v1/jobs/{id}/cancel")
        lab.until("the handler is interrupted", lambda: "interrupted" in ledger.workers_of(id))


@promise("Plain JSON from any NATS client is still a job.", each_store=True)
def plain_nats(lab: Lab) -> None:
    pipeline = Pipeline(lab, NEW)
    api = pipeline.start_all(NEW)

    with step("the released example prints what its README says"):
        script = lab.released_tree / "examples/plain-nats/submit.py"
        printed = lab.run([sys.executable, script, "hello"], pipeline.addresses())
        expect(f"\n{printed}```" in release.read("examples/plain-nats/README.md"), f"it printed {printed!r}")

    publisher = pipeline.publisher()

    def publish(**fields: object) -> str:
        id = str(uuid.uuid4())
        publisher.ask(json.dumps({"id": id, **fields}))
        return id

    with step("it takes the fields of an HTTP submit"):
        job = api.reaches(publish(kind="fail", payload={}, max_attempts=2, backoff=["50ms"]), "dead")
        expect_equal("the attempts", len(job["attempts"]), 2)
        job = api.reaches(
            publish(kind="sleep", payload={"for": "1h"}, timeout="50ms", max_attempts=1), "dead"
        )
        expect_equal("the outcome", job["attempts"][0]["outcome"], "timed_out")
        api.reaches(publish(kind="echo", delay="1h"), "scheduled")
        api.reaches(
            publish(kind="echo", run_at=f"{int(job['created_at'][:4]) + 2}-01-01T00:00:00Z"), "scheduled"
        )

    with step("it needs no id"):
        publisher.ask('{"kind": "echo", "payload": [1]}')
        jobs = lab.until("the job has run", lambda: api.jobs("kind=echo&state=succeeded"))
        expect_equal("the results", [job["result"] for job in jobs], [[1]])


@promise("The released examples do what their READMEs say, with the new command.")
def examples(lab: Lab) -> None:
    # The others are Rust programs, which `rust` runs.
    for example in ("webhooks", "reports", "inference", "plain-nats"):
        with step(f"the example `{example}` works"):
            lab.run(
                ["bash", lab.released_tree / "examples/run-all.sh", example],
                {"JETJOBS": str(NEW / "jetjobs")},
            )
