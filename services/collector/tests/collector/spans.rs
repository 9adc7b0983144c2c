//! The collector's part of a job's trace.

use std::sync::Arc;

use jetjobs_core::model::wire::{Event, Job};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;

use crate::database::Engine;
use crate::events::{dead, job, queued, succeeded};
use crate::rig::Rig;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

/// The name and the parent of each span in [`TRACE`]. Other tests' spans come here too.
#[derive(Clone, Debug, Default)]
struct Seen(Arc<Mutex<Vec<String>>>);

impl SpanExporter for Seen {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let ours = spans.iter().filter(|span| span.span_context.trace_id().to_string() == TRACE);
        self.0.lock().extend(ours.map(|span| format!("{} under {}", span.name, span.parent_span_id)));
        Ok(())
    }
}

#[tokio::test]
async fn a_sampled_end_gets_one_span_under_the_span_that_ended_it() {
    let seen = Seen::default();
    opentelemetry::global::set_tracer_provider(
        SdkTracerProvider::builder().with_simple_exporter(seen.clone()).build(),
    );
    let rig = Rig::new(Engine::Sqlite).await;
    let parent = |span: u8, flags: u8| format!("00-{TRACE}-{span:016}-{flags:02}");
    let traced = |span, flags| Job { traceparent: parent(span, flags), ..job() };
    let events = [
        queued(&traced(1, 1)),
        succeeded(&traced(2, 0)),
        succeeded(&traced(3, 1)),
        Event { traceparent: parent(5, 1), ..dead(&traced(4, 1), "no") },
    ];
    rig.store(events.clone()).await;
    rig.store(events.clone()).await;
    rig.expect_letters(&events[3].job).await;

    let mut seen = seen.0.lock().clone();
    seen.sort();
    seen.dedup_by(|a, b| a == b && a.starts_with("dead-letter"));
    let expected = [("dead-letter", 5), ("store", 3), ("store", 5)];
    assert_eq!(seen, expected.map(|(name, parent)| format!("{name} default under {parent:016}")));
}
