//! A job that waits in a worker's hands, while the broker goes on confirming that worker's renewals.

use futures_util::StreamExt;
use jetjobs_jetstream::{Pull, Puller};

use super::*;

/// A job of a key has come again to the worker, which may not start it before a collector is back.
async fn waiting_for_the_store(nodes: usize) -> (Rig, ProcessId, ProcessId) {
    let mut rig = Rig::builder().nodes(nodes).set("queues.default.lease", "3s").start().await;
    let api = rig.serve().await;
    api.submit(ordered("a", [Act::Sleep(2500)])).await;
    let (mut puller, mut taken) = (Puller::new(&rig.stream("job-inbox").await, "queue-default"), None);
    until("the job's release", async || {
        let pull = Pull { messages: 1, bytes: 0, wait: std::time::Duration::from_secs(1) };
        puller.pull(pull, |delivery| taken = Some(delivery)).await.is_ok() && taken.is_some()
    })
    .await;
    let collector = rig.collectors()[0];
    rig.stop(collector).await;
    let worker = rig.start(Service::recorder().proxied()).await;
    until("the job to come again", async || has_had(&rig, worker, 1).await).await;
    (rig, collector, worker)
}

async fn has_had(rig: &Rig, worker: ProcessId, redeliveries: u32) -> bool {
    let metrics = rig.probe(worker, "/metrics").await.text;
    let count =
        metrics.lines().find_map(|it| it.strip_prefix(r#"jetjobs_lost_leases_total{queue="default"} "#));
    count.is_some_and(|count| count.parse::<u32>().unwrap() >= redeliveries)
}

#[tokio::test]
async fn it_is_left_to_that_worker_if_the_broker_hands_it_out_again() {
    let (mut rig, collector, _) = waiting_for_the_store(1).await;
    let (other, broker) = (rig.start(Service::recorder()).await, rig.guest().await);
    let mut renewals = broker.subscribe("$JS.ACK.job-inbox.>").await.unwrap();
    // It counts a second one only if it has let go of the first.
    until("the other worker to leave the job", async || {
        // This is what a new leader does to a job whose renewals the last one kept to itself.
        let renewal = renewals.next().await.unwrap();
        if renewal.reply.is_some() {
            broker.publish(renewal.subject, "-NAK".into()).await.unwrap();
        }
        has_had(&rig, other, 2).await
    })
    .await;
    rig.restart(collector).await;
    rig.verify().await;
    assert_eq!(rig.runs().len(), 1);
}

#[tokio::test]
async fn it_is_given_up_by_a_worker_that_has_lost_touch_with_a_cluster() {
    let (mut rig, collector, worker) = waiting_for_the_store(3).await;
    let connections = |rig: &Rig| rig.proxies(worker).iter().map(Proxy::connections).sum::<u64>();
    let before = connections(&rig);
    rig.link(worker, Link::Cut);
    until("the worker to notice", async || connections(&rig) > before).await;
    rig.link(worker, Link::Open);

    until("the job to come once more", async || has_had(&rig, worker, 2).await).await;
    rig.restart(collector).await;
    rig.verify().await;
    assert_eq!(rig.runs().len(), 1);
}
