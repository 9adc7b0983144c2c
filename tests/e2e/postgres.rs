//! Two collectors on Postgres.

use jetjobs_tests::*;

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_database_outage_loses_nothing() {
    let mut rig = Rig::builder().store(Store::Postgres).set("queues.default.lease", "1m").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let mixed = || (0..100).map(|n| job([if n % 10 == 0 { Act::FailForGood } else { Act::Succeed }]));

    for (round, link) in (1..).zip([Link::Cut, Link::Stalled, Link::DropReplies]) {
        rig.database_link(link);
        let ids = api.submit_all(mixed()).await;
        rig.emptied("job-inbox").await;
        assert_eq!(api.get(&format!("/v1/jobs/{}", ids[0])).await.status, 503, "{link:?}");
        if link == Link::Cut {
            for collector in rig.collectors() {
                until("it not to be ready", async || rig.probe(collector, "/readyz").await.status == 503)
                    .await;
            }
        }

        rig.database_link(Link::Open);
        api.counted(State::Succeeded, 90 * round).await;
    }
    for collector in rig.collectors() {
        rig.ready(collector).await;
    }
    rig.verify().await;
    assert_eq!((rig.messages("job-dlq").await, rig.runs().len()), (30, 300));
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
#[cfg(debug_assertions)]
async fn one_collector_takes_over_from_another_that_dies_after_its_commit() {
    let mut rig = Rig::builder().store(Store::Postgres).start().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let api = rig.api_of(dispatcher);
    api.submit_all([job([Act::Succeed]), job([Act::FailForGood])]).await;
    rig.start(Service::recorder()).await;
    rig.emptied("job-inbox").await;
    let doomed = rig.spawn(Service::collector().crash_at("collector-after-commit")).await;
    rig.exited(doomed).await;

    rig.start(Service::collector()).await;
    rig.verify().await;
    assert_eq!(api.counts().await[&State::Dead], 1);
}
