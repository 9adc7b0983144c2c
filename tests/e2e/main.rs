//! The pipeline as separate processes, under faults. The harness is described in `src/lib.rs`.
#![allow(clippy::unwrap_used)]

/// Makes a test for each store of every `async fn NAME(Store)`.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $name() {
                super::$name(jetjobs_tests::Store::Sqlite).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
            async fn $name() {
                super::$name(jetjobs_tests::Store::Postgres).await;
            })*
        }
    };
}

mod accidents;
mod back_pressure;
mod batches;

mod clocks;
mod configuration;
mod control;
mod crash_points;
mod cron;
mod dashboard;
mod dedup;
mod due;
mod flow;
mod handlers;
mod infrastructure;
mod keys;
mod live;
mod lost;
mod mirror;
mod never_ends;
mod no_work;
mod on_call;
mod outbox;
mod poison;
mod postgres;
mod repeats;
mod runs_twice;
mod sdk;
mod security;
mod sizes;
mod start_up;
mod steps;
mod storage;
mod stores;
mod traces;
mod transfers;
mod turns;
mod upgrades;
mod workers;
mod workflows;
