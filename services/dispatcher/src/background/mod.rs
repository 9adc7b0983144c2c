//! What the dispatcher does unasked. Every step is safe to take twice, so any number of
//! dispatchers do it side by side with no leader.

mod advisories;
mod backstop;
mod cancellations;
pub mod cron;
mod forwarder;
mod overdue;
mod sweep;

use std::sync::Arc;

use jetjobs_core::{Pipeline, pipeline::persist};
use jetjobs_runtime::Health;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::{forwarder::Forwarder, sweep::Sweeper};

pub(crate) async fn run(pipeline: Pipeline, health: Health, shutdown: CancellationToken) {
    let status = Arc::new(Mutex::new(Err("the forwarder is starting".to_owned())));
    health.ready_if({
        let status = Arc::clone(&status);
        move || status.lock().clone()
    });
    let load = persist("loading cancellations", || pipeline.cancellations());
    let Some(Ok(cancellations)) = shutdown.run_until_cancelled(load).await else { return };
    let forwarder = Forwarder { pipeline, cancellations };
    tokio::join!(
        forwarder.run(&status, &shutdown),
        shutdown.run_until_cancelled(Sweeper::new(&forwarder).run())
    );
}
