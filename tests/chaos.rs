//! Short seeded chaos runs. They are a program of their own, so that no other test runs beside them.

use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use jetjobs_tests::Store;
use jetjobs_tests::chaos::{self, Feature, Plan};
use jetjobs_tests::check::{Mishap, Report};
use tokio::sync::Semaphore;

/// One run keeps two cores busy. More would starve each other, which is a fault that no checker has been told of.
static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)))
});

fn plan(seed: u64, store: Store) -> Plan {
    let lease = Duration::from_secs(4);
    Plan {
        seed,
        jobs: 1000,
        faults: 12,
        accidents: Vec::new(),
        features: Vec::new(),
        length: Duration::ZERO,
        only_kills: false,
        nodes: 1,
        is_synced: false,
        store,
        lease,
    }
}

/// Those that need neither Python nor Postgres.
const OWN_FEATURES: [Feature; 4] = [Feature::Turns, Feature::Workflows, Feature::Steps, Feature::Batches];

fn with_everything(seed: u64) -> Plan {
    Plan { features: Feature::value_variants().into(), ..plan(seed, Store::Postgres) }
}

async fn run(plan: Plan) -> Report {
    let _turn = TURNS.acquire().await;
    let report = chaos::run(plan).await;
    assert!(report.violations.is_empty(), "{report}");
    report
}

async fn survives(plan: Plan) {
    let report = run(plan).await;
    assert!(report.jobs > 1000 && report.faults > 12, "{report:?}");
    assert!(report.covered.values().all(|jobs| *jobs > 0), "{:?}", report.covered);
}

async fn survives_accidents(plan: Plan, accidents: Vec<Mishap>) {
    let report = run(Plan { faults: 4, accidents: accidents.clone(), ..plan }).await;
    assert!(report.accidents == accidents.len() && report.lost > 0, "{report:?}");
}

#[tokio::test]
async fn accidents_that_destroy_data() {
    use Mishap::*;
    survives_accidents(
        Plan { features: OWN_FEATURES.into(), ..plan(6, Store::Sqlite) },
        vec![Purge, DeletedStream, DeletedConsumer, PowerCut, RestoredStore],
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES; and pydantic, and Debian's faketime"]
async fn accidents_on_postgres() {
    use Mishap::*;
    let accidents =
        vec![Purge, DeletedStream, DeletedConsumer, RestoredStore, FullDisk, SkewedClock, FailingWorker];
    survives_accidents(with_everything(4), accidents).await;
}

#[tokio::test]
async fn one_node_that_syncs_every_write() {
    survives(Plan { is_synced: true, ..plan(1, Store::Sqlite) }).await;
}

#[tokio::test]
async fn three_nodes() {
    survives(Plan { nodes: 3, ..plan(2, Store::Sqlite) }).await;
}

/// With no fault but kills, the checker allows no overlap within a key or beyond a tenant's limit.
#[tokio::test]
async fn keys_and_tenants_while_everything_is_killed() {
    let plan = Plan { features: vec![Feature::Turns], only_kills: true, ..plan(5, Store::Sqlite) };
    // Two in seven have an ordering key.
    survives(Plan { jobs: 3500, ..plan }).await;
}

#[tokio::test]
async fn keys_tenants_workflows_steps_and_batches() {
    survives(Plan { features: OWN_FEATURES.into(), ..plan(8, Store::Sqlite) }).await;
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES; and pydantic"]
async fn every_feature_with_two_collectors_on_postgres() {
    survives(with_everything(9)).await;
}
