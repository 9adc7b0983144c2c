//! Short seeded chaos runs.

use std::time::Duration;

use jetjobs_tests::Store;
use jetjobs_tests::chaos::{self, Plan};

async fn survives(seed: u64, nodes: usize, store: Store) {
    let report =
        chaos::run(Plan { seed, jobs: 1000, faults: 12, nodes, store, lease: Duration::from_secs(4) }).await;
    assert!(report.violations.is_empty(), "{report}");
    assert!(report.jobs > 1000 && report.faults > 12, "{report:?}");
    assert!(report.covered.values().all(|jobs| *jobs > 0), "{:?}", report.covered);
}

#[tokio::test]
async fn one_node() {
    survives(1, 1, Store::Sqlite).await;
}

#[tokio::test]
async fn three_nodes() {
    survives(2, 3, Store::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn two_collectors_on_postgres() {
    survives(3, 1, Store::Postgres).await;
}
