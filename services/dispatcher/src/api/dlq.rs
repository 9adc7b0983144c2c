//! Dead-letter triage: group, export, and replay or purge by filter.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use jetjobs_core::Error;
use jetjobs_core::model::info::{self, JobInfo};
use jetjobs_core::model::settings::{Backoff, Period, Rate};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{self, List, Page, Record};
use jetjobs_core::query::Queries;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::bulk::JSON_LINES;
use super::input::{Object, Params};
use super::state::{Api, Handles, Shared, uninterrupted};
use super::types::{ErrorGroup, ErrorGroups, Filter, Problem, Result, SeenJob, Triage, Triaged};

const BATCH: u32 = 500;
/// Under a rate, a batch holds the jobs of this much time. Each is read just before it is acted on,
/// since someone else may have replayed or purged a job that was read long ago.
const BATCH_TIME: Duration = Duration::from_millis(100);

/// Group dead jobs by their error
#[utoipa::path(
    get, path = "/v1/dlq/groups", tag = "dead letters", operation_id = "groupDeadLetters",
    params(Filter),
    responses((status = 200, description = "The groups, largest first.", body = ErrorGroups)),
)]
pub(super) async fn groups(api: Shared, params: Params) -> Result<Json<ErrorGroups>> {
    let filter = dead(params.without_blanks().filter()?)?;
    let wire::ErrorGroups { groups, groups_left_out, jobs_left_out } =
        api.handles()?.queries.error_groups(filter).await?;
    let groups = groups.into_iter().map(ErrorGroup::from_wire).collect();
    Ok(Json(ErrorGroups { groups, groups_left_out, jobs_left_out }))
}

/// Export dead jobs
///
/// If the export cannot be finished, the connection is broken off, so a part never passes for the whole.
#[utoipa::path(
    get, path = "/v1/dlq/export", tag = "dead letters", operation_id = "exportDeadLetters",
    params(Filter),
    responses((status = 200, description = "A job on each line, with its own `max_attempts`, `timeout` and `backoff` added, and `payload_base64` unless `payload` has the exact bytes.", body = JobInfo, content_type = "application/x-ndjson")),
)]
pub(super) async fn export(api: Shared, params: Params) -> Result<Response> {
    let filter = dead(params.without_blanks().filter()?)?;
    let queries = api.handles()?.queries.clone();
    // Read before the answer begins, so that the usual failures get a status of their own.
    let first = page(&queries, &filter, BATCH, String::new()).await?;
    let later = stream::try_unfold((queries, filter, first.next), |(queries, filter, cursor)| async {
        if cursor.is_empty() {
            return Ok(None);
        }
        let Page { records, next } = page(&queries, &filter, BATCH, cursor).await?;
        Ok::<_, Problem>(Some((stream::iter(records).map(Ok::<_, Problem>), (queries, filter, next))))
    });
    let lines = stream::iter(first.records).map(Ok).chain(later.try_flatten()).and_then(move |record| {
        let api = api.clone();
        async move { export_line(&api, record).await }
    });
    Ok(([(header::CONTENT_TYPE, JSON_LINES)], Body::from_stream(lines)).into_response())
}

/// A job, and all else that it takes to submit it again.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Exported {
    #[serde(flatten)]
    job: JobInfo,
    max_attempts: Option<u32>,
    timeout: Option<Period>,
    backoff: Option<Backoff>,
    payload_base64: Option<String>,
}

async fn export_line(api: &Api, record: Record) -> Result<Bytes> {
    let wire::Job { payload, max_attempts, timeout_ms, backoff, .. } = record.job.clone().unwrap_or_default();
    let payload = payload.unwrap_or_default();
    // The payload, its encoding, and the line that holds both.
    let mut share = api.memory.share(payload.size().saturating_mul(3)).await?;
    let job = api.handles()?.bodies.describe(record).await?;
    // A line cannot hold a payload's own line breaks, nor the white space around it.
    let is_exact = |json: &str| json.len() as u64 == payload.size() && !json.contains(['\n', '\r']);
    let bytes = match &job.payload {
        Some(json) if is_exact(json.get()) => None,
        _ => api.handles()?.bodies.load(&payload).await?,
    };
    let exported = Exported {
        job,
        max_attempts: (max_attempts > 0).then_some(max_attempts),
        timeout: (timeout_ms > 0).then(|| Period(Duration::from_millis(timeout_ms))),
        backoff: backoff.map(Backoff::from_wire),
        payload_base64: bytes.map(|bytes| BASE64_STANDARD.encode(bytes)),
    };
    let mut line = serde_json::to_vec(&exported).expect("jobs are plain data");
    // In JSON, line breaks can only stand between tokens.
    line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    line.push(b'\n');
    // Only the line is held while the client reads.
    let _ = share.resize(line.len() as u64);
    Ok(share.attach(line))
}

/// Replay the dead jobs that match, oldest first
///
/// The answer comes when all is done, and closing the connection stops the work. Jobs that die after
/// the request arrived are left alone.
#[utoipa::path(
    post, path = "/v1/dlq/replay", tag = "dead letters", operation_id = "replayDeadLetters",
    request_body = Triage,
    responses(
        (status = 200, description = "How many matched, and how many were replayed.", body = Triaged),
        (status = 409, description = "More jobs match than `at_most`."),
    ),
)]
pub(super) async fn replay(api: Shared, Object(request): Object<Triage>) -> Result<Json<Triaged>> {
    if request.jobs.is_some() {
        return Err(Problem::invalid("jobs", "is only for a purge"));
    }
    let (mut work, filter) = Work::plan(&api, request.filter()?.unwrap_or_default(), &request).await?;
    let mut cursor = String::new();
    while let Some(limit) = work.next_batch().await? {
        // So that jobs with one ordering key run again in their order.
        let list = List { filter: Some(filter.clone()), limit, cursor, oldest_first: true };
        let Page { records, next } =
            work.handles.queries.list(list).await.map_err(|error| work.stopped(error))?;
        let handles = Arc::clone(work.handles);
        let batch = async move { handles.control.replay_all(&records).await };
        let replays = uninterrupted(batch).await.map_err(|error| work.stopped(error))?;
        work.advance(replays.iter().flatten().count() as u64);
        if let Some(error) = replays.into_iter().find_map(Result::err) {
            return Err(work.stopped(error));
        }
        cursor = next;
        if cursor.is_empty() {
            break;
        }
    }
    // So that the caller's next look does not find them dead. They are replayed whether or not this works.
    let _ = work.handles.queries.catch_up().await;
    Ok(Json(work.progress))
}

/// Remove the dead jobs that match, for good
///
/// It takes an explicit `{"filter": {}}` to remove them all.
#[utoipa::path(
    post, path = "/v1/dlq/purge", tag = "dead letters", operation_id = "purgeDeadLetters",
    request_body = Triage,
    responses(
        (status = 200, description = "How many matched, and how many were removed.", body = Triaged),
        (status = 409, description = "More jobs match than `at_most`."),
    ),
)]
pub(super) async fn purge(api: Shared, Object(request): Object<Triage>) -> Result<Json<Triaged>> {
    if let Some(jobs) = &request.jobs {
        return purge_seen(&api, jobs, &request).await.map(Json);
    }
    let filter = request.filter()?.or(request.dry_run.then(Filter::default)).ok_or_else(|| {
        Problem::invalid("filter", r#"is missing; to purge every dead letter, send {"filter": {}}"#)
    })?;
    let (mut work, filter) = Work::plan(&api, filter, &request).await?;
    while let Some(limit) = work.next_batch().await? {
        match work.handles.queries.purge(filter.clone(), limit).await.map_err(|error| work.stopped(error))? {
            0 => break,
            purged => work.advance(purged),
        }
    }
    Ok(Json(work.progress))
}

async fn purge_seen(api: &Api, mut jobs: &[SeenJob], request: &Triage) -> Result<Triaged> {
    if jobs.is_empty() || request.dry_run || request.filter()?.is_some() {
        let reason = "must name at least one job, and goes with no filter or dry run";
        return Err(Problem::invalid("jobs", reason));
    }
    let seen = |job: &SeenJob| wire::SeenJob { id: job.id.as_bytes().to_vec().into(), replay: job.replays };
    let mut work = Work::new(api, jobs.len() as u64, request)?;
    while !jobs.is_empty()
        && let Some(limit) = work.next_batch().await?
    {
        let (batch, rest) = jobs.split_at(jobs.len().min(limit as usize));
        let purged = work.handles.queries.purge_seen(batch.iter().map(seen).collect()).await;
        work.advance(purged.map_err(|error| work.stopped(error))?);
        jobs = rest;
    }
    Ok(work.progress)
}

/// A pass through the dead jobs that matched when it began, in batches and at a set pace.
struct Work<'a> {
    api: &'a Api,
    handles: &'a Arc<Handles>,
    interval: Duration,
    batch_due: Instant,
    progress: Triaged,
}

impl<'a> Work<'a> {
    /// Counts the jobs, and gives the filter that finds them.
    async fn plan(api: &'a Api, filter: Filter, request: &Triage) -> Result<(Self, wire::Filter)> {
        let mut filter = dead(filter)?;
        // Without this bound, a job that dies again at once could be replayed for ever.
        let now = time::now();
        filter.until = if filter.until == 0 { now } else { filter.until.min(now) };
        let queries = &api.handles()?.queries;
        // A job that the store only believes to be dead may be running again already.
        queries.catch_up().await?;
        Ok((Self::new(api, queries.count(filter.clone()).await?, request)?, filter))
    }

    fn new(api: &'a Api, matched: u64, request: &Triage) -> Result<Self> {
        if let Some(most) = request.at_most.filter(|most| matched > *most) {
            let reason = format!("{matched} jobs match by now, not {most}, so nothing was done");
            return Err(Problem::about(StatusCode::CONFLICT, "at_most", reason));
        }
        Ok(Self {
            api,
            handles: api.handles()?,
            interval: request.rate.map_or(Duration::ZERO, Rate::interval),
            batch_due: Instant::now(),
            progress: Triaged { matched, done: 0, dry_run: request.dry_run },
        })
    }

    /// Waits until the next batch is due, and says how large it may be.
    async fn next_batch(&mut self) -> Result<Option<u32>> {
        let Triaged { matched, done, dry_run } = self.progress;
        if dry_run || done >= matched {
            return Ok(None);
        }
        // A slow batch is not made up for with a burst.
        self.batch_due = self.batch_due.max(Instant::now());
        let due = self.api.shutdown.run_until_cancelled(sleep_until(self.batch_due)).await;
        due.ok_or_else(|| self.stopped(Problem::shutting_down()))?;
        let paced = BATCH_TIME.as_nanos().checked_div(self.interval.as_nanos()).unwrap_or(u128::MAX);
        Ok(Some(paced.min((matched - done).into()).clamp(1, BATCH.into()) as u32))
    }

    fn advance(&mut self, jobs: u64) {
        self.progress.done += jobs;
        self.batch_due += self.interval.saturating_mul(jobs as u32);
    }

    fn stopped(&self, cause: impl Into<Problem>) -> Problem {
        let (cause, Triaged { matched, done, .. }) = (cause.into(), self.progress);
        Problem { detail: format!("stopped after {done} of {matched} jobs: {}", cause.detail), ..cause }
    }
}

fn dead(filter: Filter) -> Result<wire::Filter> {
    filter.into_wire(Some(info::State::Dead))
}

async fn page(queries: &Queries, filter: &wire::Filter, limit: u32, cursor: String) -> Result<Page, Error> {
    queries.list(List { filter: Some(filter.clone()), limit, cursor, oldest_first: false }).await
}
