//! The HTTP API. Its [`types`] are public, for programs that call it.

mod access;
mod bulk;
mod dlq;
mod doctor;
mod gate;
mod gauges;
mod input;
mod jobs;
mod memory;
mod observe;
mod openapi;
mod queues;
mod recent;
mod schedules;
mod status;
mod submit;
pub mod types;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    Router,
    http::{Method, StatusCode, Uri},
    middleware::from_fn_with_state,
    routing::{get, patch, post, put},
};
use jetjobs_core::Pipeline;
use jetjobs_runtime::{Config, Health, ops};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::{access::Access, memory::Memory, observe::Instruments, recent::Recent, types::Problem};

type Result<T, E = Problem> = std::result::Result<T, E>;

/// Makes a change of several steps in a task of its own: a handler is dropped when its client disconnects.
async fn uninterrupted<T: Send + 'static>(change: impl Future<Output = T> + Send + 'static) -> Result<T> {
    tokio::spawn(change).await.map_err(Problem::unavailable)
}

/// What every request can draw on.
pub(crate) struct Api {
    config: Config,
    pipeline: OnceLock<Pipeline>,
    shutdown: CancellationToken,
    access: Access,
    memory: Memory,
    waiters: Semaphore,
    instruments: Instruments,
    document: serde_json::Value,
    gauges: Recent<String>,
    diagnosis: Recent<Result<types::Diagnosis>>,
}

impl Api {
    /// Fails if the tokens cannot be read, or if there are none and `address` is open to others.
    pub(crate) fn new(
        config: &Config,
        address: SocketAddr,
        shutdown: CancellationToken,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            access: Access::new(config, address)?,
            memory: Memory::new(config),
            waiters: Semaphore::new(config.http.max_waiters.min(Semaphore::MAX_PERMITS)),
            instruments: Instruments::new(),
            document: openapi::document(),
            gauges: Recent::new(Duration::from_secs(1)),
            diagnosis: Recent::new(Duration::from_secs(2)),
            pipeline: OnceLock::new(),
            config: config.clone(),
            shutdown,
        })
    }

    /// Until this is called, whatever needs the broker is answered with 503.
    pub(crate) fn open(&self, pipeline: Pipeline) {
        let _ = self.pipeline.set(pipeline);
    }

    /// Why jobs cannot be taken just now, if they cannot.
    pub(crate) fn readiness(&self) -> Result<(), String> {
        if self.shutdown.is_cancelled() {
            return Err("shutting down".to_owned());
        }
        self.pipeline().map(drop).map_err(|problem| problem.detail)
    }

    fn pipeline(&self) -> Result<&Pipeline> {
        match self.pipeline.get() {
            Some(pipeline) if pipeline.broker().is_connected() => Ok(pipeline),
            Some(_) => Err(Problem::unavailable("the broker is unavailable: not connected")),
            None => Err(Problem::unavailable("the broker has not been reached yet")),
        }
    }
}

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
        .route_layer(from_fn_with_state(Arc::clone(api), gate::admit));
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
        .layer(from_fn_with_state(Arc::clone(api), observe::request))
}

async fn no_such_route(uri: Uri) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("there is no route {}; /openapi.json lists them", uri.path()))
}

async fn no_such_method(method: Method, uri: Uri) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}
