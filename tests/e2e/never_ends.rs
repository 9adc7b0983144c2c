//! Jobs that other systems leave running, or in their stream, for ever.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::StreamExt;
use jetjobs_core::model::wire::{CONTENT_TYPE, ENVELOPE, Message, Record};
use jetjobs_core::topology::{Pull, Puller, Stream};
use jetjobs_jetstream::Topic;
use jetjobs_tests::*;
use reqwest::Method;
use tokio::time::{sleep, timeout};

#[tokio::test]
async fn a_job_whose_worker_is_always_killed_becomes_one_dead_letter() {
    let mut rig = Rig::builder().set("queues.default.lease", "1s").start().await;
    let api = rig.serve().await;
    let collector = rig.collectors()[0];
    rig.stop(collector).await;
    let worker = rig.start(Service::recorder()).await;
    let doomed = job([Act::Hang]);
    let id = api.submit(&doomed).await;

    let mut kills = 0;
    until("the job to be dead", async || {
        if rig.runs().len() > kills {
            kills += 1;
            rig.kill(worker).await;
            rig.revive(worker);
        }
        // An empty inbox alone would not do: a suspect that is put back waits in the schedule.
        rig.log(worker).contains("dead: its worker died") && rig.messages("job-inbox").await == 0
    })
    .await;
    assert!((3..=5).contains(&kills), "{kills} runs");

    rig.restart(rig.dispatcher()).await;
    rig.restart(collector).await;
    assert_eq!(api.ended(id).await.dead_reason, Some(DeadReason::Crashed));
    until("one dead letter", async || rig.messages("job-dlq").await == 1).await;
    let letter = rig.stream("job-dlq").await.last("jobs.dlq.>").await.unwrap().unwrap();
    let letter = JobInfo::from_record(Record::decode(letter.payload).unwrap());
    assert_eq!((letter.id, letter.dead_reason), (id, Some(DeadReason::Crashed)));
    assert_eq!(
        serde_json::from_str::<Value>(letter.payload.unwrap().get()).unwrap(),
        json!(doomed)["payload"]
    );
}

#[tokio::test]
async fn every_job_ends_while_workers_and_the_collector_are_killed() {
    let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await;
    let api = rig.serve().await;
    let victims =
        [rig.start(Service::recorder()).await, rig.start(Service::recorder()).await, rig.collectors()[0]];

    let hanging = job([Act::Hang]).with("timeout", "3s").with("backoff", json!(["100ms"])).max_attempts(2);
    let hanging = api.submit(hanging).await;
    api.submit_all((1..500).map(|_| job([Act::Sleep(150)]))).await;
    let mut rng = fastrand::Rng::with_seed(5);
    for victim in [0, 2, 1, 2, 0, 1].map(|index| victims[index]) {
        sleep(Duration::from_millis(rng.u64(50..500))).await;
        rig.kill(victim).await;
        rig.restart(victim).await;
    }

    rig.verify().await;
    assert_eq!(api.job(hanging).await.dead_reason, Some(DeadReason::Exhausted));
    assert_eq!(api.counts().await[&State::Succeeded], 499);
}

#[tokio::test]
async fn jobs_that_the_server_gave_up_on_end_all_the_same() {
    exhaust_and_recover(false).await;
}

#[tokio::test]
async fn they_end_even_if_the_advisories_are_lost() {
    exhaust_and_recover(true).await;
}

#[tokio::test]
async fn they_end_even_if_the_queue_is_never_idle_and_its_ack_floor_stands_still() {
    let mut rig = Rig::builder().set("queues.default.lease", "10m").start().await;
    let api = rig.serve().await;
    let mut ids = Vec::new();
    for act in [Act::Succeed, Act::Succeed, Act::Succeed, Act::AwaitLatch] {
        ids.push(api.submit(job([act])).await);
    }
    let [_, _, exhausted, long] = ids[..] else { unreachable!() };
    rig.stop(rig.dispatcher()).await;
    let inbox = rig.stream("job-inbox").await;
    let (mut puller, mut taken) = (Puller::new(&inbox, "queue-default"), Vec::new());
    let pull = Pull { messages: 3, bytes: 0, wait: Duration::from_secs(5) };
    puller.pull(pull, |delivery| taken.push(delivery)).await.unwrap();
    rig.start(Service::recorder()).await;
    rig.started(long, 1).await;

    // The floor then waits for the second ack, which has come already.
    taken[1].receipt.answer("+ACK".into(), PATIENCE).await.unwrap();
    inbox.purge_below("jobs.inbox.default", taken[2].sequence).await.unwrap();
    set_max_deliver(&inbox, "queue-default", 1).await;
    taken[2].receipt.answer("-NAK".into(), PATIENCE).await.unwrap();
    until("the server to give up", async || rig.messages("job-advisories").await == 1).await;
    rig.stream("job-advisories").await.purge(">").await.unwrap();
    let consumer = inbox.consumer("queue-default").await.unwrap().unwrap();
    assert!(consumer.done_up_to() < taken[2].sequence, "{consumer:?}");

    rig.restart(rig.dispatcher()).await;
    assert!(api.send(Method::PATCH, "/v1/queues/default", json!({"lease": "2s"})).await.is_success());
    api.reached(exhausted, State::Succeeded).await;
    rig.open_latch();
    assert_eq!(api.ended(long).await.attempts.len(), 1);
    assert_eq!([exhausted, long].map(|id| rig.runs_of(id).len()), [1, 1]);
}

#[tokio::test]
async fn an_advisory_does_not_move_a_later_job_that_has_its_sequence() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let (inbox, advisories) = (rig.stream("job-inbox").await, rig.stream("job-advisories").await);
    let give_up_on = async |sequence: u64| {
        let subject = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.job-inbox.queue-default";
        let advisory = json!({"consumer": "queue-default", "stream_seq": sequence, "deliveries": 1});
        advisories.publish(subject.into(), &[], advisory.to_string().into()).await.unwrap();
    };
    api.submit(job([Act::Succeed])).await;
    // As if its message had gone when the stream went back.
    give_up_on(2).await;
    api.submit(job([Act::Succeed])).await;
    rig.stop(rig.dispatcher()).await;
    give_up_on(1).await;

    rig.restart(rig.dispatcher()).await;
    until("the later advisory to be followed", async || inbox.message(1).await.unwrap().is_none()).await;
    assert!(inbox.message(2).await.unwrap().is_some());
}

/// One after another, each would wait for a busy store, and a few hundred would take minutes.
#[tokio::test]
async fn due_jobs_that_their_consumer_has_passed_are_looked_into_together() {
    const JOBS: usize = 3;
    let mut rig = Rig::builder().without_permissions().start().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    rig.api_of(dispatcher).submit_all((0..JOBS).map(|_| job([Act::Succeed]))).await;
    rig.stop(dispatcher).await;
    let (inbox, schedule) = (rig.stream("job-inbox").await, rig.stream("job-schedule").await);
    set_max_deliver(&schedule, "forwarder", 1).await;
    for job in inbox.scan(">", 1, JOBS).await.unwrap() {
        let (subject, headers) = ("jobs.schedule.due.job".into(), [(CONTENT_TYPE, ENVELOPE)]);
        schedule.publish(subject, &headers, job.payload).await.unwrap();
    }
    exhaust(&rig, &schedule, "forwarder", JOBS).await;
    rig.stream("job-advisories").await.purge(">").await.unwrap();

    let (collector, subject) = (rig.jetstream().await, rig.connection().await.names().spent());
    let questions = Topic::new(&collector, subject).listen().await.unwrap();
    collector.link().flush().await;
    rig.restart(dispatcher).await;
    let asked = questions.take(JOBS).map(|question| question.payload.clone()).collect::<HashSet<_>>();
    assert_eq!(timeout(PATIENCE, asked).await.unwrap().len(), JOBS);
}

async fn set_max_deliver(stream: &Stream, consumer: &str, deliveries: u32) {
    let mut info: Value = stream.consumer_api("INFO", consumer, &Value::Null).await.unwrap();
    info["config"]["max_deliver"] = deliveries.into();
    let update = json!({"stream_name": stream.name(), "config": info["config"]});
    stream.consumer_api::<Value>("CREATE", consumer, &update).await.unwrap();
}

async fn exhaust(rig: &Rig, stream: &Stream, consumer: &str, jobs: usize) {
    let mut puller = Puller::new(stream, consumer);
    until("the server to give up on every job", async || {
        let mut receipts = Vec::new();
        let pull = Pull { messages: jobs, bytes: 0, wait: Duration::from_millis(50) };
        let _ = puller.pull(pull, |delivery| receipts.push(delivery.receipt)).await;
        for receipt in receipts {
            receipt.answer("-NAK".into(), PATIENCE).await.unwrap();
        }
        rig.messages("job-advisories").await == jobs as u64
    })
    .await;
}

async fn exhaust_and_recover(loses_advisories: bool) {
    const JOBS: usize = 5;
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    api.submit_all((0..JOBS).map(|_| job([Act::Succeed]).keyed())).await;
    assert_eq!(rig.messages("job-advisories").await, 0);
    // Or it would put the setting right before any job had exhausted it.
    rig.stop(rig.dispatcher()).await;

    let inbox = rig.stream("job-inbox").await;
    set_max_deliver(&inbox, "queue-default", 2).await;
    exhaust(&rig, &inbox, "queue-default", JOBS).await;
    assert_eq!(rig.messages("job-inbox").await, JOBS as u64);
    if loses_advisories {
        rig.stream("job-advisories").await.purge(">").await.unwrap();
    }

    rig.restart(rig.dispatcher()).await;
    until("the setting to be put right", async || {
        inbox.consumer("queue-default").await.unwrap().unwrap().config.max_deliver == -1
    })
    .await;
    rig.start(Service::recorder()).await;
    rig.verify().await;
    assert_eq!((api.counts().await[&State::Succeeded], rig.runs().len()), (JOBS as u64, JOBS));
}
