//! Submitting, reading, cancelling and replaying workflows.

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use jetjobs_core::lifecycle::workflow::Course;
use jetjobs_core::model::info;
use jetjobs_core::model::wire::{self, WorkflowList};
use jetjobs_core::model::workflow::{Draft, WorkflowInfo};

use super::ids::WorkflowId;
use super::input::Params;
use super::observe;
use super::output::{json_response, to_json};
use super::state::{Api, Shared};
use super::submit::{acceptance, take_key};
use super::types::{Accepted, Result, WorkflowPage, schema};
use super::waiting::Wait;

const ROUTE: &str = "/v1/workflows";

/// Submit a workflow
///
/// It is accepted whole or not at all. After a 503 it may have been stored all the same: a key makes resending safe.
#[utoipa::path(
    post, path = "/v1/workflows", tag = "workflows", operation_id = "submitWorkflow",
    params(
        ("tenant" = Option<schema::TenantName>, Query, description = "Its tenant, unless the body names one."),
        schema::WaitParam,
        schema::ResultBytesParam,
        schema::KeyHeader,
    ),
    request_body(content = schema::NewWorkflow, example = json!({"jobs": {
        "list": {"kind": "echo", "payload": [1, 2]},
        "each": {"kind": "echo", "for_each": "list"},
        "last": {"kind": "echo", "inputs": {"all": "each"}},
    }})),
    responses(
        (status = 202, description = "The workflow is stored.", body = Accepted),
        (status = 200, description = "The key was known already; or, with `wait`, the workflow.", body = schema::AcceptedOrWorkflow),
        (status = 409, description = "The key was used for other jobs."),
    ),
)]
pub(super) async fn submit(api: Shared, params: Params, headers: HeaderMap, body: Body) -> Result<Response> {
    let span = api.instruments.start_span(ROUTE, &headers);
    let store = async {
        // Before anything is stored, since a refusal promises that nothing was.
        let (wait, result_bytes) = (Wait::asked_for(&api, &params)?, result_bytes(&api, &params)?);
        let json = api
            .read(&headers, body, api.max_job_bytes())
            .await?
            .ok_or_else(|| api.over_body_limit("workflow"))?;
        let mut draft = Draft::from_json(&json)?;
        draft.tenant = draft.tenant.or(params.get("tenant")?);
        take_key(&headers, &mut draft.key)?;
        Ok((api.handles()?.submitter.submit_workflow(draft, &span).await?, wait, result_bytes))
    };
    let stored = Box::pin(store).await;
    api.instruments.count_submits([stored.as_ref().map(|(submitted, ..)| submitted)]);
    let answer = async {
        let (submitted, wait, result_bytes) = stored?;
        // It is stored, so nothing that goes wrong from here on may turn the answer into an error.
        let shown =
            async { show(&api, wait?.for_workflow(submitted.id).await.ok()?, result_bytes).await.ok() };
        Ok(acceptance(submitted, shown.await, ROUTE, &headers))
    };
    let answer = Box::pin(answer).await;
    observe::conclude(&span, &answer);
    answer
}

/// List workflows, newest first
#[utoipa::path(
    get, path = "/v1/workflows", tag = "workflows", operation_id = "listWorkflows",
    params(
        ("state" = Option<info::State>, Query, description = "Only those in this state: `running`, `succeeded`, `dead` or `cancelled`."),
        ("name" = Option<String>, Query, description = "Only those of this name."),
        ("tenant" = Option<String>, Query, description = "Only those of this tenant."),
        ("key" = Option<String>, Query, description = "Only those with this idempotency key."),
        schema::LimitParam,
        ("cursor" = Option<String>, Query, description = "The `next` of the page before."),
    ),
    responses((status = 200, description = "A page of workflows.", body = WorkflowPage)),
)]
pub(super) async fn list(api: Shared, params: Params) -> Result<Json<WorkflowPage>> {
    let params = params.without_blanks();
    let text = |name| params.get::<String>(name).map(Option::unwrap_or_default);
    let list = WorkflowList {
        state: params.get("state")?.map_or(wire::State::Unspecified, info::State::to_wire).into(),
        name: text("name")?,
        tenant: text("tenant")?,
        key: text("key")?,
        limit: params.limit()?,
        cursor: text("cursor")?,
    };
    let wire::WorkflowPage { workflows, next } = api.handles()?.queries.workflows(list).await?;
    let workflows = workflows.into_iter().map(WorkflowInfo::from_summary).collect();
    Ok(Json(WorkflowPage { workflows, next: Some(next).filter(|next| !next.is_empty()) }))
}

/// Get a workflow
///
/// A workflow that was accepted is never "not found" before it expires.
#[utoipa::path(
    get, path = "/v1/workflows/{id}", tag = "workflows", operation_id = "getWorkflow",
    params(schema::WorkflowIdParam, schema::WaitParam, schema::ResultBytesParam),
    responses(
        (status = 200, description = "The workflow.", body = WorkflowInfo),
        (status = 404, description = "There is no such workflow."),
    ),
)]
pub(super) async fn get(api: Shared, WorkflowId(id): WorkflowId, params: Params) -> Result<Response> {
    let result_bytes = result_bytes(&api, &params)?;
    let course = match Wait::asked_for(&api, &params)? {
        Some(wait) => wait.for_workflow(id).await?,
        None => api.handles()?.queries.workflow(id).await?,
    };
    show(&api, course, result_bytes).await
}

/// Cancel a workflow
///
/// Its jobs that are running are stopped, and no other starts, whatever its `when`.
#[utoipa::path(
    post, path = "/v1/workflows/{id}/cancel", tag = "workflows", operation_id = "cancelWorkflow",
    params(schema::WorkflowIdParam),
    responses(
        (status = 200, description = "The workflow as it then stands.", body = WorkflowInfo),
        (status = 404, description = "There is no such workflow."),
        (status = 409, description = "The workflow has ended, and none of its jobs was cancelled."),
    ),
)]
pub(super) async fn cancel(api: Shared, WorkflowId(id): WorkflowId) -> Result<Response> {
    Ok(show_after_change(&api, api.handles()?.queries.cancel_workflow(id).await?).await)
}

/// Resume a workflow
///
/// The jobs that are dead or were cancelled run again, and so do all that depend on them. No other does.
#[utoipa::path(
    post, path = "/v1/workflows/{id}/replay", tag = "workflows", operation_id = "replayWorkflow",
    params(schema::WorkflowIdParam),
    responses(
        (status = 200, description = "The workflow as it then stands.", body = WorkflowInfo),
        (status = 404, description = "There is no such workflow."),
        (status = 409, description = "Nothing of it is dead or was cancelled, or that was purged."),
    ),
)]
pub(super) async fn replay(api: Shared, WorkflowId(id): WorkflowId) -> Result<Response> {
    Ok(show_after_change(&api, api.handles()?.queries.replay_workflow(id).await?).await)
}

fn result_bytes(api: &Api, params: &Params) -> Result<u64> {
    Ok(params.get("result_bytes")?.unwrap_or(u64::MAX).min(api.config.limits.body.0))
}

async fn show(api: &Api, course: Course, result_bytes: u64) -> Result<Response> {
    let handles = api.handles()?;
    let shown = handles.queries.show(course, result_bytes).await?;
    let (size, share) = (shown.size, api.memory.share(shown.size).await?);
    Ok(json_response(share.attach(to_json(&shown.describe(&handles.bodies).await?, size))))
}

/// The change has been made, and an error would invite the caller to make it again.
async fn show_after_change(api: &Api, course: Course) -> Response {
    let summary = WorkflowInfo::from_summary(course.summary());
    let whole = show(api, course, api.config.limits.body.0).await;
    whole.unwrap_or_else(|_| json_response(to_json(&summary, 0).into()))
}
