//! The jetjobs HTTP API, schedule forwarder and dashboard.

pub mod api;
mod background;
mod dashboard;
mod server;
mod startup;

use std::sync::Arc;

use anyhow::Context;
use jetjobs_runtime::{Config, Health};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::api::Api;

const NAME: &str = "jetjobs-dispatcher";

/// Runs a dispatcher on `http.listen` until `shutdown`.
pub async fn run(config: Config, shutdown: CancellationToken) -> anyhow::Result<()> {
    let address = config.http.listen;
    let listener =
        server::listen(address).with_context(|| format!("http.listen: cannot listen on {address}"))?;
    serve(listener, config, shutdown).await
}

/// Runs a dispatcher on `listener` until `shutdown`. It answers at once, with 503 until the broker is reached.
pub async fn serve(listener: TcpListener, config: Config, shutdown: CancellationToken) -> anyhow::Result<()> {
    // A failed start ends this service, and leaves what to do about the others to the caller.
    let shutdown = shutdown.child_token();
    let address = listener.local_addr()?;
    let api = Arc::new(Api::new(&config, address, shutdown.clone())?);
    let health = Health::new();
    let probed = Arc::clone(&api);
    health.ready_if(move || probed.readiness());
    tracing::info!("listening on http://{address}");

    let work = async {
        let _stop_serving = shutdown.drop_guard_ref();
        let Some(pipeline) = startup::connect(&config, &shutdown).await? else { return anyhow::Ok(None) };
        api.open(pipeline.clone());
        tracing::info!("taking jobs");
        // A task of its own, so that a busy forwarder does not keep connections from being accepted.
        let background = background::run(pipeline.clone(), health.clone(), shutdown.clone());
        AbortOnDropHandle::new(tokio::spawn(background)).await?;
        Ok(Some(pipeline))
    };
    let router = api::router(&api, health.clone());
    let (pipeline, ()) = tokio::join!(work, server::serve(listener, router, &config, &shutdown));
    if let Some(pipeline) = pipeline? {
        pipeline.broker().flush().await;
    }
    Ok(())
}
