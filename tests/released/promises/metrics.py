"""The metrics on which users have built alerts and dashboards."""

import re
from collections.abc import Iterator
from functools import partial

from harness import release
from harness.api import Api
from harness.build import NEW
from harness.lab import Lab
from harness.pipeline import Pipeline
from harness.promise import expect, promise


@promise("Every metric in the released manual is still served, with its labels.")
def served(lab: Lab) -> None:
    pipeline = Pipeline(lab, NEW, "[queues.default]\nlease = '1s'")
    api = pipeline.start_all(NEW)

    # A counter appears with its first event, so this causes a lost lease, a removal and a bad event.
    api.reaches(api.submit("sleep", {"for": "1h"}), "running")
    pipeline.worker.process.kill()
    worker = pipeline.start(NEW, "worker")
    api.reaches(api.submit("fail", {"permanent": True}), "dead")
    api.call("POST", "/v1/dlq/purge", {"filter": {}})
    pipeline.publisher("jobs.results").ask("this is no event")

    sections = {
        "The whole pipeline": api,
        "Dispatcher": api,
        "Worker": worker.api,
        "Collector": pipeline.collector.api,
    }
    for section, service in sections.items():
        metrics = list(documented(section))
        expect(metrics, f"the released manual has no metrics under {section}")
        for name, labels in metrics:
            lab.until(
                f"jetjobs_{name} is served with the labels {labels}", partial(serves, service, name, labels)
            )


def documented(section: str) -> Iterator[tuple[str, list[str]]]:
    table = release.read("docs/observability.md").partition(f"### {section}\n")[2].partition("\n##")[0]
    for names, labels in re.findall(r"^\| (`.*?) \|(.*?)\|", table, re.MULTILINE):
        yield from ((name, re.findall(r"\w+", labels)) for name in re.findall(r"\w+", names))


def serves(service: Api, name: str, labels: list[str]) -> bool:
    # A histogram is known by its count.
    text = service.call("GET", "/metrics").body.decode()
    samples = re.findall(rf"^jetjobs_{name}(?:_count)?(\{{.*\}})? ", text, re.MULTILINE)
    return any(set(labels) <= set(re.findall(r'(\w+)="', sample)) for sample in samples)
