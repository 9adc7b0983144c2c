//! Accidents that take the broker's memory of a delivery, or of a message's id.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, poll};
use jetjobs_core::flow::Copies;
use jetjobs_core::lifecycle::next;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{CONTENT_TYPE, ENVELOPE, Job, Message, Record};
use jetjobs_core::query::SpentCheck;
use jetjobs_jetstream::{Delivery, JetStream, Login, Pull, Puller, Receipt, Stream, Topic};
use jetjobs_tests::*;

const JOBS: usize = 900;

async fn under_way(workers: usize) -> (Rig, Api, Vec<ProcessId>) {
    let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await;
    let api = rig.serve().await;
    api.submit_all((0..JOBS).map(|_| job([Act::Sleep(40)]))).await;
    let mut started = Vec::new();
    for _ in 0..workers {
        started.push(rig.spawn(Service::recorder().set("worker.concurrency", 8)).await);
    }
    until("the workers to be busy", async || {
        let runs = rig.runs();
        runs.len() >= 100 && started.iter().all(|worker| runs.iter().any(|run| run.worker == *worker))
    })
    .await;
    (rig, api, started)
}

/// For each job, how often its handler was called and how many runs its history shows.
async fn runs_and_entries(rig: &Rig, api: &Api) -> Vec<(usize, usize)> {
    let (mut runs, mut all) = (HashMap::<_, usize>::new(), Vec::new());
    rig.runs().iter().for_each(|run| *runs.entry(run.job).or_default() += 1);
    api.each_job(|job| all.push((runs[&job.id], job.attempts.len()))).await;
    assert_eq!(all.len(), JOBS);
    all
}

#[tokio::test]
async fn runs_stay_in_the_history_when_broker_and_worker_are_killed_together() {
    let (mut rig, api, workers) = under_way(1).await;
    // Frozen first, so that neither has a moment in which to learn that the other has gone.
    rig.freeze_node(0);
    rig.kill(workers[0]).await;
    rig.kill_node(0).await;
    rig.restart_node(0).await;
    rig.restart(workers[0]).await;

    rig.verify().await;
    let jobs = runs_and_entries(&rig, &api).await;
    assert!(jobs.iter().any(|(runs, _)| *runs > 1), "the kill cut off no run");
    assert_eq!(jobs.iter().find(|(runs, entries)| entries < runs), None);
    assert!(
        jobs.iter().filter(|(_, entries)| *entries > 1).count() < JOBS / 4,
        "the backlog is not in doubt"
    );
}

#[tokio::test]
async fn a_restart_that_the_workers_survive_puts_no_job_in_doubt() {
    let (mut rig, api, workers) = under_way(2).await;
    rig.kill_node(0).await;
    rig.restart_node(0).await;

    rig.verify().await;
    let mut doubted = 0;
    // A delivery that the broker counted, and was killed before sending, shows the same way.
    api.each_job(|job| doubted += job.attempts.iter().filter(|run| run.worker.is_none()).count()).await;
    assert!(doubted <= 16, "{doubted} runs are shown that nobody started");
    for worker in workers {
        rig.stop(worker).await;
    }
    let notes = rig.stream("KV_job-keys").await.subjects("$KV.job-keys.reach.>").await.unwrap();
    assert!(notes.is_empty(), "{notes:?}");
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_forward_repeated_after_the_duplicate_window_makes_no_second_copy() {
    let (rig, api) = forward_twice(false).await;
    assert_eq!(api.counts().await[&State::Succeeded], 1);
    assert_eq!(rig.runs().len(), 1);
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_forward_repeated_after_the_job_has_run_does_not_run_it_again() {
    let (rig, api) = forward_twice(true).await;
    assert_eq!(api.counts().await[&State::Succeeded], 1);
    assert_eq!(rig.runs().len(), 1);
}

#[tokio::test]
async fn of_two_copies_that_are_in_doubt_together_only_the_earlier_has_a_successor() {
    let mut rig = Rig::new().await;
    rig.serve().await.submit(job([Act::Succeed])).await;
    let inbox = rig.stream("job-inbox").await;
    let stored = inbox.message(1).await.unwrap().unwrap();
    let (since, first) = (stored.stored_at(), Job::decode(stored.payload).unwrap());
    let second = next::put_back(&first, 1, 0, Duration::ZERO);
    let (subject, headers) = ("jobs.inbox.default".into(), [(CONTENT_TYPE, ENVELOPE)]);
    inbox.publish(subject, &headers, second.encode_to_vec().into()).await.unwrap();

    let copies = Copies::new(rig.connection().await);
    for both in [[&first, &second], [&second, &first]] {
        assert_eq!(copies.with_successor(&both, since).await.unwrap(), std::slice::from_ref(&first));
    }
}

#[tokio::test]
async fn jobs_that_fell_due_with_no_dispatcher_do_not_wait_for_a_collector() {
    let mut rig = Rig::new().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let id = rig.api_of(dispatcher).submit(job([Act::Succeed]).with("delay", "1s")).await;
    rig.stop(dispatcher).await;
    let schedule = rig.stream("job-schedule").await;
    until("it to fall due", async || schedule.next("jobs.schedule.wait.>", 1).await.unwrap().is_none()).await;
    rig.spawn(Service::recorder()).await;
    rig.restart(dispatcher).await;
    rig.started(id, 1).await;
}

#[tokio::test]
async fn a_copy_that_was_put_back_after_a_lost_lease_is_dropped_if_its_job_has_ended() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let id = api.submit(job([Act::Succeed])).await;
    let inbox = rig.stream("job-inbox").await;
    let first = Job::decode(inbox.message(1).await.unwrap().unwrap().payload).unwrap();
    rig.start(Service::recorder()).await;
    api.ended(id).await;

    // What a worker makes of a redelivery that it cannot start, while no collector answers.
    let copy = next::put_back(&first, 2, 0, Duration::ZERO).encode_to_vec();
    inbox.publish("jobs.inbox.default".into(), &[(CONTENT_TYPE, ENVELOPE)], copy.into()).await.unwrap();
    rig.verify().await;
    assert_eq!(rig.runs().len(), 1);
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_replay_that_is_asked_for_again_after_its_worker_died_is_the_same_replay() {
    let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await;
    let api = rig.serve().await;
    let (id, inbox) = (api.submit(job([Act::Succeed])).await, rig.stream("job-inbox").await);
    let job = Job::decode(inbox.message(1).await.unwrap().unwrap().payload).ok();
    let first = rig.start(Service::recorder()).await;
    api.ended(id).await;
    rig.stop(first).await;

    // A dispatcher that dies halfway through a replay leaves its copy, and no event.
    let copy = next::replay(&Record { job, ..Record::default() }, time::now()).encode_to_vec();
    inbox.publish("jobs.inbox.default".into(), &[(CONTENT_TYPE, ENVELOPE)], copy.into()).await.unwrap();
    let doomed = rig.spawn(Service::recorder().crash_at("worker-before-run")).await;
    rig.exited(doomed).await;

    assert_eq!(api.replay(id).await.json()["replays"], 1);
    rig.start(Service::recorder()).await;
    rig.emptied("job-inbox").await;
    assert_eq!(rig.runs().len(), 2);
}

#[tokio::test]
async fn a_late_ack_does_not_remove_the_job_that_has_taken_over_its_sequence() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let worker = rig.start(Service::recorder()).await;
    let old = api.submit(job([Act::AwaitLatch])).await;
    api.reached(old, State::Running).await;

    rig.wipe_broker().await;
    let new = api.insist(job([Act::Hang]).keyed()).await.id();
    rig.started(new, 1).await;
    let inbox = rig.stream("job-inbox").await;
    assert!(inbox.message(1).await.unwrap().is_some());
    rig.open_latch();
    api.ended(old).await;

    // A consumer takes acks in their order.
    api.ended(api.submit(job([Act::Succeed])).await).await;
    until("a later ack", async || inbox.next(">", 2).await.unwrap().is_none()).await;
    assert!(inbox.message(1).await.unwrap().is_some(), "{}", rig.log(worker));
}

#[tokio::test]
async fn a_message_that_was_read_is_deleted_late_only_if_it_still_has_its_sequence() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let inbox = rig.stream("job-inbox").await;
    let read = async || Delivery::from_stored(&inbox, inbox.message(1).await.unwrap().unwrap()).receipt;
    let ack = async |receipt: &Receipt| until("an ack", async || receipt.ack().await.is_ok()).await;
    api.submit(job([Act::Succeed])).await;
    let old = read().await;

    rig.wipe_broker().await;
    api.insist(job([Act::Succeed]).keyed()).await;
    ack(&old).await;
    assert_eq!(rig.messages("job-inbox").await, 1);

    let new = read().await;
    until("the receipt to be old", async || !new.is_fresh()).await;
    ack(&new).await;
    assert_eq!(rig.messages("job-inbox").await, 0);
}

#[tokio::test]
async fn a_late_ack_is_not_sent_unchecked_when_the_connection_drops_during_the_check() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    api.submit(job([Act::Succeed])).await;
    let proxy = Proxy::start(format!("127.0.0.1:{}", rig.connection().await.link().server().port)).await;
    let login = Login { url: proxy.address().to_string(), ..Login::default() };
    let broker = JetStream::connect(&login, "test").await.unwrap();
    let mut puller = Puller::new(&Stream::new(&broker, "job-inbox"), "queue-default");
    let mut receipt = None;
    let pull = Pull { messages: 1, bytes: 0, wait: Duration::from_secs(5) };
    puller.pull(pull, |delivery| receipt = Some(delivery.receipt)).await.unwrap();
    let reconnect = async || {
        let session = broker.link().session();
        proxy.set(Link::Cut);
        session.cancelled().await;
        proxy.set(Link::Open);
        until("a new connection", async || broker.link().is_connected()).await;
    };

    reconnect().await;
    proxy.set(Link::Stalled);
    let receipt = receipt.unwrap();
    let mut ack = pin!(receipt.ack());
    assert!(poll!(&mut ack).is_pending());
    reconnect().await;
    assert!(ack.await.is_err());
    broker.link().flush().await;
    assert_eq!(rig.messages("job-inbox").await, 1);
}

/// After a restart the broker may hold a copy too many, which only the store can tell.
#[tokio::test]
async fn a_worker_that_had_given_up_on_the_store_waits_for_it_again_once_the_broker_is_back() {
    let mut rig = Rig::builder().without_permissions().start().await;
    rig.start(Service::dispatcher()).await;
    let connection = rig.connection().await;
    let (check, link) = (SpentCheck::new(connection), connection.link());
    let (subject, copy) = (connection.names().spent(), Job::default());
    assert_eq!(check.ask_as_of(&copy, 1).await, None);
    let session = link.session();
    rig.kill_node(0).await;
    session.cancelled().await;
    rig.restart_node(0).await;
    until("a new connection", async || link.is_connected()).await;

    let login = Login { url: rig.nats().url, ..Login::default() };
    let collector = JetStream::connect(&login, "test").await.unwrap();
    let questions = Topic::new(&collector, subject).listen().await.unwrap();
    collector.link().flush().await;
    let record = Record { job: Some(Job { step: 1, ..Job::default() }), ..Record::default() };
    let answer = record.encode_to_vec();
    // As a collector that has yet to catch up.
    tokio::spawn(questions.skip(1).for_each(move |question| question.answer(answer.clone().into())));
    assert_eq!(check.ask_as_of(&copy, 1).await, Some(record));
}

async fn forward_twice(runs_in_between: bool) -> (Rig, Api) {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let (inbox, first) = (rig.stream("job-inbox").await, rig.dispatcher());
    let mut info: Value = inbox.api("STREAM.INFO", &Value::Null).await.unwrap();
    info["config"]["duplicate_window"] = 100_000_000.into();
    inbox.api::<Value>("STREAM.UPDATE", &info["config"]).await.unwrap();

    api.submit(job([Act::Succeed]).with("delay", "2s")).await;
    rig.stop(first).await;
    let doomed = rig.spawn(Service::dispatcher().crash_at("hop-after-publish")).await;
    rig.exited(doomed).await;
    assert_eq!((rig.messages("job-schedule").await, rig.messages("job-inbox").await), (1, 1));
    if runs_in_between {
        rig.start(Service::recorder()).await;
        rig.emptied("job-inbox").await;
        rig.restart(first).await;
    } else {
        rig.restart(first).await;
        rig.emptied("job-schedule").await;
        assert_eq!(rig.messages("job-inbox").await, 1);
        rig.start(Service::recorder()).await;
    }
    rig.verify().await;
    (rig, api)
}
