//! Dead-letter triage: group, export, and replay or purge by filter.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use jetjobs_core::{
    Error, Pipeline,
    info::{self, JobInfo},
    settings::Rate,
    time,
    wire::{self, List, Page, Record},
};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::{
    Api, Result,
    bulk::JSON_LINES,
    input::Params,
    types::{ErrorGroup, ErrorGroups, Filter, Problem, Triage, Triaged},
    uninterrupted,
};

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
pub(super) async fn groups(State(api): State<Arc<Api>>, params: Params) -> Result<Json<ErrorGroups>> {
    let filter = dead(Filter::from_params(&params.without_blanks())?)?;
    let groups = api.pipeline()?.error_groups(filter).await?;
    Ok(Json(ErrorGroups { groups: groups.into_iter().map(ErrorGroup::from_wire).collect() }))
}

/// Export dead jobs
///
/// If the export cannot be finished, the connection is broken off, so a part never passes for the whole.
#[utoipa::path(
    get, path = "/v1/dlq/export", tag = "dead letters", operation_id = "exportDeadLetters",
    params(Filter),
    responses((status = 200, description = "A job on each line, with `payload_base64` added if its payload is not JSON.", body = JobInfo, content_type = "application/x-ndjson")),
)]
pub(super) async fn export(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let filter = dead(Filter::from_params(&params.without_blanks())?)?;
    let pipeline = api.pipeline()?.clone();
    // Read before the answer begins, so that the usual failures get a status of their own.
    let first = page(&pipeline, &filter, BATCH, String::new()).await?;
    let later = stream::try_unfold((pipeline, filter, first.next), |(pipeline, filter, cursor)| async {
        if cursor.is_empty() {
            return Ok(None);
        }
        let Page { records, next } = page(&pipeline, &filter, BATCH, cursor).await?;
        Ok::<_, Problem>(Some((stream::iter(records).map(Ok::<_, Problem>), (pipeline, filter, next))))
    });
    let lines = stream::iter(first.records).map(Ok).chain(later.try_flatten()).and_then(move |record| {
        let api = Arc::clone(&api);
        async move { export_line(&api, record).await }
    });
    Ok(([(header::CONTENT_TYPE, JSON_LINES)], Body::from_stream(lines)).into_response())
}

async fn export_line(api: &Api, record: Record) -> Result<Bytes> {
    let raw = record.job.as_ref().and_then(|job| job.payload.clone()).filter(|payload| !payload.is_json());
    let (mut json, mut share) = api.describe(record).await?;
    // A payload keeps its own line breaks. In JSON they can only stand between tokens.
    json.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    if let Some(raw) = raw {
        // The encoding and the line are each a third larger than the payload.
        share = api.memory.share(raw.size().saturating_mul(3)).await?;
        if let Some(encoded) = api.pipeline()?.load(&raw).await?.map(|bytes| BASE64_STANDARD.encode(bytes)) {
            // The field goes before the closing brace.
            json.pop();
            json.extend_from_slice(b",\"payload_base64\":\"");
            json.extend_from_slice(encoded.as_bytes());
            json.extend_from_slice(b"\"}");
        }
    }
    json.push(b'\n');
    Ok(share.attach(json))
}

/// Replay the dead jobs that match
///
/// The answer comes when all is done, and closing the connection stops the work. Jobs that die after
/// the request arrived are left alone.
#[utoipa::path(
    post, path = "/v1/dlq/replay", tag = "dead letters", operation_id = "replayDeadLetters",
    request_body = Triage,
    responses((status = 200, description = "How many matched, and how many were replayed.", body = Triaged)),
)]
pub(super) async fn replay(
    State(api): State<Arc<Api>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Triaged>> {
    let request: Triage = api.read_json(&headers, body).await?;
    let mut work = Work::plan(&api, request.filter()?.unwrap_or_default(), &request).await?;
    let mut cursor = String::new();
    while let Some(limit) = work.next_batch().await? {
        let Page { records, next } =
            page(work.pipeline, &work.filter, limit, cursor).await.map_err(|error| work.stopped(error))?;
        let pipeline = work.pipeline.clone();
        let batch =
            async move { join_all(records.iter().map(|record| pipeline.replay_record(record))).await };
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
    let _ = catch_up(work.pipeline).await;
    Ok(Json(work.progress))
}

/// Remove the dead jobs that match, for good
///
/// It takes an explicit `{"filter": {}}` to remove them all.
#[utoipa::path(
    post, path = "/v1/dlq/purge", tag = "dead letters", operation_id = "purgeDeadLetters",
    request_body = Triage,
    responses((status = 200, description = "How many matched, and how many were removed.", body = Triaged)),
)]
pub(super) async fn purge(
    State(api): State<Arc<Api>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Triaged>> {
    let request: Triage = api.read_json(&headers, body).await?;
    let filter = request.filter()?.or(request.dry_run.then(Filter::default)).ok_or_else(|| {
        Problem::invalid("filter", r#"is missing; to purge every dead letter, send {"filter": {}}"#)
    })?;
    let mut work = Work::plan(&api, filter, &request).await?;
    while let Some(limit) = work.next_batch().await? {
        match work.pipeline.purge(work.filter.clone(), limit).await.map_err(|error| work.stopped(error))? {
            0 => break,
            purged => work.advance(purged),
        }
    }
    Ok(Json(work.progress))
}

/// A pass through the dead jobs that matched when it began, in batches and at a set pace.
struct Work<'a> {
    api: &'a Api,
    pipeline: &'a Pipeline,
    filter: wire::Filter,
    interval: Duration,
    batch_due: Instant,
    progress: Triaged,
}

impl<'a> Work<'a> {
    async fn plan(api: &'a Api, filter: Filter, request: &Triage) -> Result<Self> {
        let mut filter = dead(filter)?;
        // Without this bound, a job that dies again at once could be replayed for ever.
        let now = time::now();
        filter.until = if filter.until == 0 { now } else { filter.until.min(now) };
        let pipeline = api.pipeline()?;
        // A job that the store only believes to be dead may be running again already.
        catch_up(pipeline).await?;
        let matched = pipeline.count(filter.clone()).await?;
        Ok(Self {
            api,
            pipeline,
            filter,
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

async fn page(pipeline: &Pipeline, filter: &wire::Filter, limit: u32, cursor: String) -> Result<Page, Error> {
    pipeline.list(List { filter: Some(filter.clone()), limit, cursor }).await
}

/// Returns once the store holds every event written so far, which is what a "not found" waits for.
async fn catch_up(pipeline: &Pipeline) -> Result<(), Error> {
    match pipeline.get_caught_up(Uuid::nil()).await {
        Ok(_) | Err(Error::NotFound(_)) => Ok(()),
        Err(error) => Err(error),
    }
}
