//! The harness of the end-to-end and fault tests: real service processes around a real broker.
//!
//! ```no_run
//! use jetjobs_tests::{Act, Rig, Service, job, json};
//!
//! # async fn example() {
//! let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await; // only the broker
//! let api = rig.serve().await; // a dispatcher and the collector, ready
//! let worker = rig.start(Service::recorder().set("worker.concurrency", 2)).await;
//!
//! let id = api.submit(job([Act::Hang, Act::Succeed]).max_attempts(1)).await;
//! rig.started(id, 1).await;
//! rig.kill(worker).await;
//! rig.restart(worker).await;
//! assert_eq!(api.ended(id).await.attempts.len(), 2);
//!
//! let stock = Service::worker().config("[handlers.cat]\ncommand = ['cat']").set("worker.queues", "other");
//! rig.start(stock.env("LANG", "C")).await;
//! api.submit(json!({"kind": "cat", "queue": "other", "payload": 1})).await;
//! rig.verify().await; // nothing lost, stuck or run twice without a cause
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Choose the broker, the store, and settings for all processes | [`RigBuilder`] |
//! | Run behind nginx, PgBouncer or an account's limits | [`RigBuilder::behind`], [`Daemon`] |
//! | Describe one process: settings, TOML, environment, a crash point, a proxy | [`Service`] |
//! | Start, kill, stop, freeze and restart processes and broker nodes; read logs and probes | [`Rig`] |
//! | Cut, stall or half-drop a connection | [`Rig::link`], [`Rig::database_link`], [`Proxy`] |
//! | Destroy data, or take it back in time | [`Rig::purge`], [`Rig::wipe_broker`], [`Rig::cut_power`], [`Rig::restore_store`] |
//! | Tell the checker what that destroyed | [`Rig::hold_still`], [`Rig::release`] |
//! | Call the HTTP API | [`Api`] |
//! | Look at the streams | [`Rig::pipeline`], [`Rig::messages`] |
//! | Make a handler succeed, fail, sleep, block, hang, panic, snooze or abort | [`job`], [`Act`] |
//! | Count runs by the handlers' own log | [`Rig::runs`], [`Rig::runs_of`], [`Rig::started`] |
//! | Wait for a condition | [`until`], [`until_some`], [`until_count`], [`Rig::emptied`] |
//! | Check the promises | [`Rig::verify`], [`check`] |
//!
//! Each service logs in under its role of `deploy/nats/permissions.conf`, and [`Rig::verify`] fails if that file
//! lacks a subject. The test itself may do anything. [`RigBuilder::without_permissions`] gives an open broker.
//!
//! Whatever goes wrong is a panic, and a rig that is dropped in a panic prints the end of every log.
//! No process outlives its rig or the test binary. The services are modes of this package's one
//! binary, so they are never older than the tests.
//!
//! To add tests, add a module to `e2e/main.rs`. Several run at once, on a machine that may be busy:
//! wait for events, assert no speeds, and keep the default lease unless the test is about leases.
//! A test on Postgres is `#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]`.

mod api;
mod behind;
pub mod chaos;
pub mod check;
mod clock;
mod daemon;
mod database;
mod fault;
mod process;
mod proxy;
pub mod recorder;
mod rig;
mod runs;
mod script;
mod service;
mod stepping;
mod wait;
mod workflows;

pub use api::{Api, Line, Reply};
pub use behind::Behind;
pub use daemon::Daemon;
pub use database::{Database, Store};
pub use jetjobs_core::model::info::{DeadReason, JobInfo, Outcome, State};
pub use jetjobs_core::model::workflow::WorkflowInfo;
pub use process::ProcessId;
pub use proxy::{Link, Proxy};
pub use rig::{Rig, RigBuilder, Scene, Snapshot, copy_files};
pub use runs::{Ending, Run};
pub use script::{Act, NewJob, job};
pub use serde_json::{Value, json};
pub use service::Service;
pub use stepping::{Note, StepNote};
pub use wait::{PATIENCE, until, until_count, until_some};

/// The manual's Rust examples must compile.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/handlers.md")]
    struct Handlers;

    #[doc = include_str!("../../docs/workflows.md")]
    struct Workflows;
    #[doc = include_str!("../../docs/steps.md")]
    struct Steps;
}
