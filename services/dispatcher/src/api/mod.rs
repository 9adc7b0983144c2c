//! The HTTP API. Its [`types`] are public, for programs that call it.

mod access;
mod bulk;
mod dlq;
mod doctor;
mod gauges;
mod input;
mod jobs;
mod memory;
mod observe;
mod openapi;
mod queues;
mod recent;
mod schedules;
mod screen;
mod state;
mod status;
mod submit;
pub mod types;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{get, patch, post, put};
use jetjobs_runtime::{Health, ops};

pub(crate) use self::openapi::document;
pub(crate) use self::state::{Api, Handles};
use self::types::Problem;

pub(crate) fn router(api: &Arc<Api>, health: Health) -> Router {
    let guarded = Router::new()
        .route("/v1/jobs", post(submit::one).get(jobs::list))
        .route("/v1/jobs/bulk", post(bulk::submit))
        .route("/v1/jobs/raw", post(submit::raw))
        .route("/v1/jobs/{id}", get(jobs::get))
        .route("/v1/jobs/{id}/payload", get(jobs::payload))
        .route("/v1/jobs/{id}/result", get(jobs::result))
        .route("/v1/jobs/{id}/cancel", post(jobs::cancel))
        .route("/v1/jobs/{id}/replay", post(jobs::replay))
        .route("/v1/dlq/groups", get(dlq::groups))
        .route("/v1/dlq/export", get(dlq::export))
        .route("/v1/dlq/replay", post(dlq::replay))
        .route("/v1/dlq/purge", post(dlq::purge))
        .route("/v1/queues", get(queues::list))
        .route("/v1/queues/{name}", patch(queues::change).delete(queues::remove))
        .route("/v1/schedules", get(schedules::list))
        .route("/v1/schedules/{name}", put(schedules::put).delete(schedules::remove))
        .route("/v1/stats", get(status::stats))
        .route("/v1/workers", get(status::workers))
        .route("/v1/info", get(status::info))
        .route("/v1/doctor", get(doctor::diagnose))
        .route_layer(from_fn_with_state(Arc::clone(api), screen::request));
    // These need no token, so none of them may show a job or change anything.
    let public = Router::new()
        .route("/openapi.json", get(openapi::serve))
        .with_state(Arc::clone(api))
        .merge(ops::router(health).layer(from_fn_with_state(Arc::clone(api), gauges::append)));
    guarded
        .with_state(Arc::clone(api))
        .merge(public)
        .merge(crate::dashboard::router())
        .fallback(no_such_route)
        .method_not_allowed_fallback(no_such_method)
        .layer(from_fn_with_state(Arc::clone(&api.instruments), observe::request))
}

async fn no_such_route(uri: Uri) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("there is no route {}; /openapi.json lists them", uri.path()))
}

async fn no_such_method(method: Method, uri: Uri) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}
