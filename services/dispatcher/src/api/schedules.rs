//! Cron schedules.

use axum::Json;
use axum::http::StatusCode;

use super::input::{Name, Object};
use super::state::Shared;
use super::types::{Problem, Result, Schedule, ScheduleInfo, Schedules, schema};

/// List the schedules
#[utoipa::path(
    get, path = "/v1/schedules", tag = "schedules", operation_id = "listSchedules",
    responses((status = 200, description = "Every schedule, by name.", body = Schedules)),
)]
pub(super) async fn list(api: Shared) -> Result<Json<Schedules>> {
    Ok(Json(Schedules { schedules: api.handles()?.crontab.list().await? }))
}

/// Create or replace a schedule
#[utoipa::path(
    put, path = "/v1/schedules/{name}", tag = "schedules", operation_id = "putSchedule",
    params(schema::NameParam),
    request_body = Schedule,
    responses((status = 200, description = "The schedule, with its next runs.", body = ScheduleInfo)),
)]
pub(super) async fn put(api: Shared, Name(name): Name, body: Object<Schedule>) -> Result<Json<ScheduleInfo>> {
    let schedule = api.handles()?.crontab.put(&name, body.0).await?;
    tracing::info!(schedule = name, cron = ?schedule.cron, "set a schedule");
    Ok(Json(schedule))
}

/// Remove a schedule
///
/// Jobs that it has submitted are left alone.
#[utoipa::path(
    delete, path = "/v1/schedules/{name}", tag = "schedules", operation_id = "removeSchedule",
    params(schema::NameParam),
    responses(
        (status = 204, description = "The schedule is gone."),
        (status = 404, description = "There is no such schedule."),
    ),
)]
pub(super) async fn remove(api: Shared, Name(name): Name) -> Result<StatusCode> {
    if !api.handles()?.crontab.remove(&name).await? {
        return Err(Problem::new(StatusCode::NOT_FOUND, format!("there is no schedule {name}")));
    }
    tracing::info!(schedule = name, "removed a schedule");
    Ok(StatusCode::NO_CONTENT)
}
