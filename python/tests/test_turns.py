"""Jobs that wait their turn."""

from datetime import datetime, timedelta, timezone

import pytest

import jetjobs
import sample


def test_a_job_knows_its_tenant_and_hands_it_on(pipeline):
    pipeline.set(fair=True)
    pipeline.worker()
    assert pipeline.own(sample.whose, tenant="é/x", priority=5).submit(True).result(60) == "é/x"
    assert pipeline.own(sample.whose).submit(True).result(60) is None


def test_ordered_jobs_say_what_they_wait_for_and_run_in_order(pipeline):
    add = pipeline.own(sample.add, ordering_key="k")
    handles = sample.app.submit_many(add.prepare(n, 0) for n in range(50))
    assert handles[1].status().state == "waiting"
    with pytest.raises(TimeoutError):
        handles[1].result(0.1)
    assert handles[0].id in handles[1].status().waiting_for
    pipeline.worker()
    assert handles[-1].result(60) == 49
    assert {handle.status().state for handle in handles} == {"succeeded"}


def test_debounce_and_expiry_say_why_there_is_no_result(pipeline):
    def debounced(seconds):
        return pipeline.own(sample.add, debounce={"key": "k", "for": seconds, "at_most": timedelta(hours=2)})

    first, last = debounced(3600).submit(1, 1), debounced(0.001).submit(2, 2)
    stale = pipeline.own(sample.add, expires=datetime(2020, 1, 1, tzinfo=timezone.utc)).submit(3, 3)
    pipeline.worker()
    assert last.result(60) == 4
    with pytest.raises(jetjobs.JobFailed, match=f"job {last.id} has replaced it"):
        first.result(60)
    with pytest.raises(jetjobs.JobFailed, match="expired"):
        stale.result(60)
    with pytest.raises(jetjobs.Refused, match="fair queue"):
        pipeline.own(sample.add, priority=1).submit(1, 1)
