//! Counting requests and submits, and the server span that a job's trace starts under.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use jetjobs_core::submit::Submitted;
use jetjobs_core::trace;
use opentelemetry::global::{self, BoxedTracer};
use opentelemetry::metrics::{Counter, Histogram};
use opentelemetry::trace::{Span, SpanBuilder, SpanKind, TraceContextExt};
use opentelemetry::{Context, KeyValue};

use super::types::Problem;

pub(super) struct Instruments {
    requests: Counter<u64>,
    request_time: Histogram<f64>,
    submits: Counter<u64>,
    tracer: BoxedTracer,
}

impl Instruments {
    pub(super) fn new() -> Self {
        let meter = global::meter("jetjobs");
        let submits =
            meter.u64_counter("jetjobs.submits").with_description("Jobs submitted, by result.").build();
        // A series that first appears at 1 hides that first event from `rate`.
        for result in ["accepted", "duplicate", "invalid", "conflict", "full", "unavailable"] {
            submits.add(0, &[KeyValue::new("result", result)]);
        }
        let requests = meter.u64_counter("jetjobs.http.requests").with_description("HTTP requests answered.");
        let request_time = meter
            .f64_histogram("jetjobs.http.request")
            .with_description("Time until the answer to an HTTP request begins, waits included.")
            .with_unit("s")
            .build();
        Self { requests: requests.build(), request_time, submits, tracer: global::tracer("jetjobs") }
    }

    /// Counts a run of submits, with one addition for each stretch of like results.
    pub(super) fn count_submits<'a>(
        &self,
        outcomes: impl IntoIterator<Item = Result<&'a Submitted, &'a Problem>>,
    ) {
        let mut results = outcomes.into_iter().map(result_label).peekable();
        while let Some(result) = results.next() {
            let alike = std::iter::from_fn(|| results.next_if_eq(&result)).count();
            self.submits.add(1 + alike as u64, &[KeyValue::new("result", result)]);
        }
    }

    /// Starts the span of a POST to `route`, in the caller's trace. It ends with the context's last clone.
    pub(super) fn start_span(&self, route: &'static str, headers: &HeaderMap) -> Context {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let caller = trace::parse(text("traceparent"), text("tracestate"));
        let span = SpanBuilder::from_name(["POST ", route].concat()).with_kind(SpanKind::Server);
        let mut span = span.start_with_context(&self.tracer, &caller);
        if span.is_recording() {
            span.set_attributes([
                KeyValue::new("http.request.method", "POST"),
                KeyValue::new("http.route", route),
                KeyValue::new("url.path", route),
                KeyValue::new("url.scheme", "http"),
            ]);
        }
        caller.with_span(span)
    }
}

/// Notes the answer on a request's span. By convention, only a 5xx makes a server span fail.
pub(super) fn conclude(span: &Context, answer: &Result<Response, Problem>) {
    let status = answer.as_ref().map_or_else(Problem::status_code, Response::status);
    span.span().set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
    if let (Err(problem), true) = (answer, status.is_server_error()) {
        trace::fail(span, "unavailable", &problem.detail);
    }
}

pub(super) async fn request(instruments: State<Arc<Instruments>>, request: Request, next: Next) -> Response {
    // Both labels come from short lists of ours, whatever a caller sends.
    let route = request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str);
    let route = KeyValue::new("route", Arc::<str>::from(route));
    let method = KeyValue::new("method", method_label(request.method()));
    let started = Instant::now();
    let response = next.run(request).await;
    let labels = [method, route, KeyValue::new("status", i64::from(response.status().as_u16()))];
    instruments.requests.add(1, &labels);
    instruments.request_time.record(started.elapsed().as_secs_f64(), &labels[..2]);
    response
}

fn method_label(method: &Method) -> &'static str {
    let known = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"];
    known.into_iter().find(|name| method == name).unwrap_or("other")
}

fn result_label(outcome: Result<&Submitted, &Problem>) -> &'static str {
    match outcome.map_err(Problem::status_code) {
        Ok(Submitted { duplicate: false, .. }) => "accepted",
        Ok(Submitted { duplicate: true, .. }) => "duplicate",
        Err(StatusCode::CONFLICT) => "conflict",
        Err(StatusCode::TOO_MANY_REQUESTS) => "full",
        Err(status) if status.is_server_error() => "unavailable",
        Err(_) => "invalid",
    }
}
