"""The commands that work on any JetStream stream."""

import json
import sys

from harness import manual, release
from harness.build import NEW
from harness.lab import Lab
from harness.promise import expect, expect_equal, promise, step
from harness.servers import Broker


@promise("The healing commands still mend a stream that is not the pipeline's.")
def commands(lab: Lab) -> None:
    addresses = {"NATS_URL": Broker(lab, NEW).url()}
    lab.run([sys.executable, release.PROGRAMS / "foreign_streams.py"], addresses)

    def stuck() -> int:
        _, output, _ = lab.attempt([NEW / "jetjobs", "doctor", "RESULTS", "billing", "--json"], addresses)
        return sum(
            each["count"] for each in json.loads(output)["findings"] if each["code"] == "stuck-messages"
        )

    manual.run_line(lab, "jetjobs doctor RESULTS billing", addresses, status=1)
    for line, left in [
        ("jetjobs rescue RESULTS billing", 5),
        ("jetjobs rescue RESULTS billing --replay --only 1 --yes", 4),
        ("jetjobs rescue RESULTS billing --dead-letter --only 2,4 --yes", 2),
        ("jetjobs rescue RESULTS billing --replay --yes", 0),
    ]:
        with step(f"`{line}` works"):
            manual.run_line(lab, line, addresses)
            expect_equal("the stuck messages", stuck(), left)

    with step("a dead letter can be shown and replayed"):
        expect(
            "invoice" in manual.run_line(lab, 'jetjobs dlq show 1 --nats "$NATS_URL"', addresses),
            "it has no body",
        )
        manual.run_line(lab, 'jetjobs dlq replay 1 --nats "$NATS_URL"', addresses)
        letters = manual.run_line(lab, 'jetjobs dlq list --nats "$NATS_URL" --json', addresses)
        expect_equal("the letters left", len(letters.splitlines()), 1)

    with step("a consumer can be rewound"):
        manual.run_line(lab, "jetjobs rewind EVENTS indexer --from 1 --yes", addresses)
