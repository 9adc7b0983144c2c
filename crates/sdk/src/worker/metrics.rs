use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::model::info::Outcome;
use opentelemetry::metrics::{Counter, Histogram, UpDownCounter};
use opentelemetry::{KeyValue, global};

/// The worker's instruments. A kind is a label only if it has a handler, so users cannot add labels.
pub(super) struct Metrics {
    runs: Counter<u64>,
    run_time: Histogram<f64>,
    wait_time: Histogram<f64>,
    lost_leases: Counter<u64>,
    running: UpDownCounter<i64>,
}

impl Metrics {
    pub(super) fn new(slots: usize) -> Self {
        let meter = global::meter("jetjobs");
        let seconds = |name, help| meter.f64_histogram(name).with_unit("s").with_description(help).build();
        let count = |name, help| meter.u64_counter(name).with_description(help).build();
        let level = |name, help| meter.i64_up_down_counter(name).with_description(help).build();
        level("jetjobs.worker.slots", "How many jobs this worker can run at once.").add(slots as i64, &[]);
        let running = level("jetjobs.worker.running", "How many jobs this worker is running.");
        running.add(0, &[]);
        Self {
            runs: count("jetjobs.runs", "Runs of a handler, by how they ended."),
            run_time: seconds("jetjobs.run.duration", "How long a handler ran."),
            wait_time: seconds("jetjobs.wait.duration", "How long a job that was ready waited for a worker."),
            lost_leases: count(
                "jetjobs.lost_leases",
                "Jobs that came to this worker after a lease on them ran out.",
            ),
            running,
        }
    }

    /// Puts a queue's counter on the page before it first rises, so that `increase()` sees that.
    pub(super) fn introduce(&self, queue: &Arc<str>) {
        self.lost_leases.add(0, &[label("queue", queue)]);
    }

    pub(super) fn redelivered(&self, queue: &Arc<str>) {
        self.lost_leases.add(1, &[label("queue", queue)]);
    }

    pub(super) fn started(&self, queue: &Arc<str>, waited: Duration) {
        self.running.add(1, &[]);
        self.wait_time.record(waited.as_secs_f64(), &[label("queue", queue)]);
    }

    pub(super) fn finished(
        &self,
        queue: &Arc<str>,
        kind: Option<&Arc<str>>,
        outcome: Option<Outcome>,
        took: Duration,
    ) {
        let kind = kind.map_or(KeyValue::new("kind", "(unknown)"), |kind| label("kind", kind));
        let labels =
            [kind, label("queue", queue), KeyValue::new("outcome", outcome.map_or("", Outcome::as_str))];
        self.running.add(-1, &[]);
        self.runs.add(1, &labels);
        self.run_time.record(took.as_secs_f64(), &labels[..2]);
    }
}

fn label(name: &'static str, value: &Arc<str>) -> KeyValue {
    KeyValue::new(name, Arc::clone(value))
}
