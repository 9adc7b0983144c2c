//! The worker's own thread: start-up, the tasks that run beside the jobs, and shutdown.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::StreamExt;
use jetjobs_core::{
    Error, Pipeline,
    lifecycle::Ending,
    pipeline::{Cancellations, persist},
};
use tokio::{
    runtime,
    sync::{Mutex, Semaphore, oneshot},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Handler, Setup, lane::Lane, leases::Leases, metrics::Metrics, monitor::Vitals, slots::Slots};
use crate::Nats;

/// After the grace time: a second for handlers to tidy up, and the rest for the hand-backs.
const HAND_BACK_TIME: Duration = Duration::from_secs(4);
/// Jobs that have run and wait for their confirmation, beyond one per slot.
const SPARE_UNSETTLED: usize = 64;

/// What the worker's tasks share.
pub(super) struct Engine {
    pub(super) name: String,
    pub(super) pipeline: Pipeline,
    pub(super) cancellations: Cancellations,
    pub(super) handlers: HashMap<Arc<str>, Handler>,
    /// The caller's runtime, where handlers run.
    pub(super) host: runtime::Handle,
    pub(super) queues: Vec<Arc<str>>,
    pub(super) slots: Arc<Slots>,
    /// A job gives up its slot for one of these, so that confirmations do not hold up handlers.
    pub(super) unsettled: Semaphore,
    /// Suspects run one at a time.
    pub(super) trial_turn: Mutex<()>,
    pub(super) leases: Arc<Leases>,
    pub(super) metrics: Metrics,
    pub(super) vitals: Vitals,
    /// The lanes, and every message in hand.
    pub(super) tasks: TaskTracker,
    /// No more jobs are started.
    pub(super) stopping: CancellationToken,
    /// Those that are still running are handed back.
    pub(super) grace_over: CancellationToken,
}

pub(super) async fn run(setup: Setup, nats: Nats, shutdown: CancellationToken) -> Result<(), Error> {
    let host = runtime::Handle::current();
    let (stopping, grace_over) = (shutdown.child_token(), CancellationToken::new());
    // If this future is dropped, the thread hands everything back and ends.
    let _when_dropped = (stopping.clone().drop_guard(), grace_over.clone().drop_guard());
    let (report, finished) = oneshot::channel();
    let no_thread = |error| Error::Unavailable(format!("cannot start the worker's thread: {error}"));
    let thread = std::thread::Builder::new().name("jetjobs-worker".into()).spawn(move || {
        let own = runtime::Builder::new_current_thread().enable_all().build().map_err(no_thread);
        let _ = report.send(own.and_then(|own| own.block_on(work(setup, nats, host, stopping, grace_over))));
    });
    thread.map_err(no_thread)?;
    finished.await.unwrap_or_else(|_| Err(Error::Unavailable("the worker's thread panicked".into())))
}

async fn work(
    setup: Setup,
    nats: Nats,
    host: runtime::Handle,
    stopping: CancellationToken,
    grace_over: CancellationToken,
) -> Result<(), Error> {
    let connect = persist("connecting", || async {
        let pipeline = Pipeline::connect(&nats, "jetjobs-worker", None).await?;
        Ok((pipeline.cancellations().await?, pipeline))
    });
    let Some((cancellations, pipeline)) = stopping.run_until_cancelled(connect).await.transpose()? else {
        return Ok(());
    };
    let (queues, weights): (Vec<_>, Vec<_>) = setup.queues.into_iter().unzip();
    let engine = Arc::new(Engine {
        metrics: Metrics::new(setup.concurrency),
        vitals: Vitals::new(queues.len()),
        slots: Slots::new(setup.concurrency, &weights),
        unsettled: Semaphore::new(setup.concurrency + SPARE_UNSETTLED),
        trial_turn: Mutex::default(),
        leases: Arc::default(),
        tasks: TaskTracker::new(),
        handlers: setup.handlers,
        name: unique_name(),
        pipeline,
        cancellations,
        host,
        queues,
        stopping,
        grace_over,
    });
    setup.monitor.watch(&engine);
    tracing::info!(
        worker = engine.name,
        queues = engine.queues.join(","),
        slots = setup.concurrency,
        "working"
    );

    for index in 0..engine.queues.len() {
        engine.tasks.spawn(Lane::new(Arc::clone(&engine), index).run());
    }
    engine.tasks.close();
    let beside = async {
        tokio::join!(
            engine.leases.keep_alive(&engine.pipeline),
            engine.stop_cancelled(),
            engine.answer_roll_calls()
        )
    };
    tokio::select! {
        () = engine.drain(setup.shutdown_grace) => {}
        _ = beside => {}
    }
    engine.pipeline.broker().flush().await;
    Ok(())
}

impl Engine {
    async fn drain(&self, grace: Duration) {
        self.stopping.cancelled().await;
        tracing::info!(running = self.leases.runs().len(), "stopping");
        let _ = timeout(grace, self.grace_over.run_until_cancelled(self.tasks.wait())).await;
        self.grace_over.cancel();
        for run in self.leases.runs() {
            let _ = run.signals.stop.set(Ending::HandedBack);
        }
        if timeout(HAND_BACK_TIME, self.tasks.wait()).await.is_err() {
            tracing::warn!("some jobs could not be settled; they move on when their leases run out");
        }
    }

    async fn stop_cancelled(&self) {
        let mut cancellations = self.cancellations.clone();
        loop {
            cancellations.changed().await;
            for run in self.leases.runs().iter().filter(|run| cancellations.covers(&run.job)) {
                let _ = run.signals.stop.set(Ending::Cancelled);
            }
        }
    }

    async fn answer_roll_calls(&self) {
        let (broker, subject) = (self.pipeline.broker(), self.pipeline.names().workers());
        let subscribe = || async { Ok(broker.subscribe(subject.clone()).await?) };
        let Ok(mut calls) = persist("joining the roster", subscribe).await else { return };
        while let Some(call) = calls.next().await {
            if let (Some(reply), Ok(answer)) = (call.reply, serde_json::to_vec(&self.describe())) {
                broker.announce(reply, answer.into()).await;
            }
        }
    }
}

/// Containers often share a pid, and sometimes a host name.
fn unique_name() -> String {
    let host =
        std::fs::read_to_string("/etc/hostname").or_else(|_| std::env::var("HOSTNAME")).unwrap_or_default();
    let host: String =
        host.chars().filter(|c| c.is_ascii_alphanumeric() || "-.".contains(*c)).take(63).collect();
    format!(
        "{}-{}-{:04x}",
        if host.is_empty() { "worker" } else { &host },
        std::process::id(),
        fastrand::u16(..)
    )
}
