//! Spans and metrics. Their providers are global, so every test in this process feeds them.

use std::sync::OnceLock;
use std::time::Duration;

use jetjobs_runtime::{Config, Telemetry};
use opentelemetry::trace::SpanKind;
use opentelemetry::{Context, global};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, Span, SpanData, SpanProcessor};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::json;

use crate::stack::{Stack, eventually, send};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

/// The spans that are in [`TRACE`], or link to it.
static SPANS: Mutex<Vec<SpanData>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct Recorder;

impl SpanProcessor for Recorder {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        let mut related = span.links.iter().map(|link| &link.span_context).chain([&span.span_context]);
        if related.any(|context| context.trace_id().to_string() == TRACE) {
            SPANS.lock().push(span.clone());
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

pub fn start() {
    static STARTED: OnceLock<Telemetry> = OnceLock::new();
    STARTED.get_or_init(|| {
        let telemetry =
            Telemetry::start("test", &Config::from_toml("log.level = 'error'").unwrap().log).unwrap();
        global::set_tracer_provider(SdkTracerProvider::builder().with_span_processor(Recorder).build());
        telemetry
    });
}

async fn spans(name: &str, count: usize) -> Vec<SpanData> {
    let named = || SPANS.lock().iter().filter(|span| span.name == name).cloned().collect::<Vec<_>>();
    eventually(name, async || Some(named()).filter(|spans| spans.len() == count)).await
}

#[tokio::test]
async fn a_job_joins_its_callers_trace_and_bulk_jobs_link_to_it() {
    let stack = Stack::bare("").await;
    let traced =
        |path| stack.request(Method::POST, path).header("traceparent", format!("00-{TRACE}-{CALLER}-01"));
    send(traced("/v1/jobs").body(r#"{"kind": "echo", "queue": "single"}"#)).await.ok(202);
    let request = spans("POST /v1/jobs", 1).await.remove(0);
    assert_eq!(
        (request.span_kind, request.parent_span_id.to_string()),
        (SpanKind::Server, CALLER.to_owned())
    );
    assert_eq!(spans("send single", 1).await[0].parent_span_id, request.span_context.span_id());

    send(traced("/v1/jobs/bulk").body("{\"kind\": \"echo\", \"queue\": \"many\"}\n".repeat(2))).await.lines();
    let (request, jobs) = (spans("POST /v1/jobs/bulk", 1).await.remove(0), spans("send many", 2).await);
    assert_ne!(jobs[0].span_context.trace_id(), jobs[1].span_context.trace_id());
    for job in jobs {
        assert_eq!(job.links[0].span_context, request.span_context);
        assert!(job.end_time <= request.end_time);
    }
}

async fn scrape_until(stack: &Stack, series: &[&str]) -> String {
    eventually(&series.join(", "), async || {
        let page = stack.get("/metrics").await.text().to_owned();
        series.iter().all(|series| page.lines().any(|line| line == *series)).then_some(page)
    })
    .await
}

#[tokio::test]
async fn gauges_keep_the_states_apart_and_leave_out_what_is_unknown() {
    let mut stack = Stack::bare("queues.default.backoff = ['1h']").await;
    stack.add_worker();
    let lines = |job: serde_json::Value, count| format!("{job}\n").repeat(count);
    let started = lines(json!({"kind": "hang"}), 3) + &lines(json!({"kind": "unknown"}), 2);
    let waiting = lines(json!({"kind": "echo", "queue": "idle"}), 5)
        + &lines(json!({"kind": "echo", "delay": "1d"}), 100);
    stack
        .post("/v1/jobs/bulk", started + &waiting + &lines(json!({"kind": "fail", "payload": "no"}), 1))
        .await
        .lines();
    let from_the_broker = [
        r#"jetjobs_queue_ready{queue="idle"} 5"#,
        r#"jetjobs_queue_workers{queue="idle"} 0"#,
        r#"jetjobs_queue_ready{queue="default"} 0"#,
        r#"jetjobs_queue_running{queue="default"} 3"#,
        r#"jetjobs_queue_workers{queue="default"} 1"#,
        r#"jetjobs_queue_paused{queue="default"} 0"#,
        r#"jetjobs_queue_oldest_age_seconds{queue="default"} 0"#,
    ];
    let page = scrape_until(&stack, &from_the_broker).await;
    assert!(!page.contains("jetjobs_jobs{"));
    assert!(
        page.contains("\njetjobs_collector_lag_batches ")
            && !page.contains("\njetjobs_collector_lag_batches 0")
    );
    assert!(page.contains(r#"jetjobs_submits_total{result="accepted"}"#));
    assert!(
        page.contains(r#"jetjobs_http_requests_total{method="POST",route="/v1/jobs/bulk",status="200"}"#)
    );

    stack.add_collector().await;
    let from_the_collector = [
        r#"jetjobs_jobs{queue="idle",state="queued"} 5"#,
        r#"jetjobs_jobs{queue="default",state="running"} 3"#,
        r#"jetjobs_jobs{queue="default",state="retrying"} 2"#,
        r#"jetjobs_jobs{queue="default",state="scheduled"} 100"#,
        "jetjobs_dead_letters 1",
        "jetjobs_collector_lag_seconds 0",
    ];
    let page = scrape_until(&stack, &from_the_collector).await;
    assert_eq!(page.matches("# TYPE jetjobs_collector_lag_seconds ").count(), 1);

    stack.broker.kill().await;
    eventually("the gauges to go", async || {
        let page = stack.get("/metrics").await;
        let gauges = ["jetjobs_jobs{", "jetjobs_queue_ready", "jetjobs_dead_letters "];
        gauges.iter().all(|gauge| !page.text().contains(gauge)).then_some(())
    })
    .await;
}
