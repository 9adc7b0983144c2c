//! Following a job or a workflow, as server-sent events.
//!
//! Each event holds all of it, so a client that connects again has missed nothing.

use jetjobs_core::model::wire::INLINE_BYTES;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use jetjobs_core::Error;
use jetjobs_core::model::info::JobInfo;
use jetjobs_core::model::outbox;
use sha2::{Digest, Sha256};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::ids::{JobId, WorkflowId};
use super::output::to_line;
use super::state::{Api, Shared};
use super::types::{Problem, Result, schema};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// With more streams than this, each looks less often, so that together they ask a collector no more.
const MANY_STREAMS: usize = 250;
/// nginx drops a connection that has been silent for a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Follow a job until it has ended
///
/// A payload or result over 128 KiB is only described.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/events", tag = "jobs", operation_id = "followJob",
    params(schema::IdParam),
    responses(
        (status = 200, description = "Server-sent events, each the job as JSON: at once, and then whenever it changes.", content_type = "text/event-stream"),
        (status = 204, description = "`Last-Event-ID` is that of the last event."),
        (status = 404, description = "There is no such job."),
    ),
)]
pub(super) async fn job(api: Shared, JobId(id): JobId, headers: HeaderMap) -> Result<Response> {
    follow(api.0, Subject::Job, id, &headers).await
}

/// Follow a workflow until it has ended
///
/// It shows results up to 128 KiB in all.
#[utoipa::path(
    get, path = "/v1/workflows/{id}/events", tag = "workflows", operation_id = "followWorkflow",
    params(schema::WorkflowIdParam),
    responses(
        (status = 200, description = "Server-sent events, each the workflow as JSON: at once, and then whenever it changes.", content_type = "text/event-stream"),
        (status = 204, description = "`Last-Event-ID` is that of the last event."),
        (status = 404, description = "There is no such workflow."),
    ),
)]
pub(super) async fn workflow(
    api: Shared,
    WorkflowId(id): WorkflowId,
    headers: HeaderMap,
) -> Result<Response> {
    follow(api.0, Subject::Workflow, id, &headers).await
}

#[derive(Clone, Copy)]
enum Subject {
    Job,
    Workflow,
}

struct Follower {
    api: Arc<Api>,
    subject: Subject,
    id: Uuid,
    /// The one that was found and is yet to be sent.
    found: Option<Sight>,
    /// The id of the last event, and whether that showed the end.
    sent: Option<(String, bool)>,
    _place: OwnedSemaphorePermit,
}

struct Sight {
    json: String,
    digest: String,
    has_ended: bool,
}

async fn follow(api: Arc<Api>, subject: Subject, id: Uuid, headers: &HeaderMap) -> Result<Response> {
    let mut follower = Follower { _place: api.place_to_wait()?, api, subject, id, found: None, sent: None };
    follower.found = follower.look().await?;
    let is_known = |sight: &Sight| headers.get("last-event-id").is_some_and(|last| *last == sight.digest);
    if follower.found.as_ref().is_some_and(|sight| sight.has_ended && is_known(sight)) {
        // It is the one answer after which a browser does not connect again.
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let events = stream::unfold(follower, |mut follower| async {
        let shutdown = follower.api.shutdown.clone();
        let event = shutdown.run_until_cancelled(follower.next()).await??;
        Some((Ok::<_, Infallible>(event), follower))
    });
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE));
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

impl Follower {
    /// The next change. It sits out an outage, and gives nothing after the end, or once the job has been removed.
    async fn next(&mut self) -> Option<Event> {
        while self.sent.as_ref().is_none_or(|(_, has_ended)| !has_ended) {
            let is_news =
                |sight: &Sight| self.sent.as_ref().is_none_or(|(digest, _)| *digest != sight.digest);
            if let Some(Sight { json, digest, has_ended }) = self.found.take().filter(is_news) {
                self.sent = Some((digest.clone(), has_ended));
                return Some(Event::default().id(digest).data(json));
            }
            self.rest().await;
            match self.look().await {
                Err(Problem { status: 404, .. }) => break,
                found => self.found = found.unwrap_or_default(),
            }
        }
        None
    }

    /// Until it is time for another look, or the end is announced.
    async fn rest(&self) {
        let waiting = self.api.config.http.max_waiters.saturating_sub(self.api.waiters.available_permits());
        let time = LOOK_EVERY.mul_f64((waiting as f64 / MANY_STREAMS as f64).max(1.0));
        let waiter = async { self.api.handles().ok()?.queries.expect(self.id).await.ok() };
        match waiter.await {
            Some(waiter) => drop(waiter.hears_within(time).await),
            None => tokio::time::sleep(time).await,
        }
    }

    /// It gives nothing for a job that may be in an outbox still.
    async fn look(&self) -> Result<Option<Sight>> {
        let handles = self.api.handles()?;
        let (json, has_ended) = match self.subject {
            Subject::Job => match handles.queries.get(self.id).await.map(JobInfo::from_record) {
                Err(Error::NotFound(_)) if self.sent.is_none() && outbox::may_be_on_its_way(self.id) => {
                    return Ok(None);
                }
                job => job.map(|job| (to_line(&job), job.state.is_end()))?,
            },
            Subject::Workflow => {
                let shown = handles
                    .queries
                    .show(handles.queries.workflow(self.id).await?, INLINE_BYTES as u64)
                    .await?;
                let workflow = shown.describe(&handles.bodies).await?;
                (to_line(&workflow), workflow.state.is_end())
            }
        };
        Ok(Some(Sight { digest: hex::encode(&Sha256::digest(&json)[..8]), json, has_ended }))
    }
}
