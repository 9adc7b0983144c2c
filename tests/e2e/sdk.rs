//! The SDK as an application uses it, in this process, against a dispatcher and a collector.

use std::time::Duration;

use jetjobs::{
    Backoff, Body, CancellationToken, Client, Context, Error, Job, JobError, OutputError, Timestamp, Uuid,
    Worker,
};
use jetjobs_tests::*;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

#[derive(Serialize, Deserialize)]
enum Chore {
    Halve(u32),
    AskForPatience,
    Delegate(u32),
    ReportAndListen,
    Dawdle,
}

impl Job for Chore {
    const KIND: &'static str = "chore";
    const QUEUE: &'static str = "chores";
    type Output = Value;
}

/// Handlers say through it that they have tidied up.
type Tidied = mpsc::UnboundedSender<Uuid>;

async fn chore(chore: Chore, cx: Context<Tidied>) -> Result<Value, JobError> {
    match chore {
        Chore::Halve(n) if n % 2 == 1 => Err(JobError::permanent(format!("{n} is odd"))),
        Chore::Halve(n) => Ok(json!(n / 2)),
        Chore::AskForPatience if cx.attempt() == 1 => {
            Err(JobError::retry_after(Duration::from_millis(300), "busy"))
        }
        Chore::AskForPatience => Ok(json!(cx.attempt())),
        Chore::Delegate(n) => Ok(cx.client()?.submit(Chore::Halve(n)).await?.output().await?),
        Chore::ReportAndListen => {
            cx.progress(0.5, "halfway");
            cx.stopped().await;
            cx.state().send(cx.id())?;
            Ok(json!("too late"))
        }
        Chore::Dawdle => std::future::pending().await,
    }
}

/// Reverses its bytes, on every third attempt.
async fn reverse(payload: Body, cx: Context<Tidied>) -> Result<Body, JobError> {
    if !cx.attempt().is_multiple_of(3) {
        return Err(JobError::retry("not yet"));
    }
    Ok(Body::raw(payload.bytes().iter().rev().copied().collect::<Vec<_>>(), "image/png"))
}

async fn start() -> (Rig, Api, Client, mpsc::UnboundedReceiver<Uuid>) {
    let mut rig = Rig::builder().set("queues.chores.lease", "1m").start().await;
    let api = rig.serve().await;
    let (tidied, heard) = mpsc::unbounded_channel();
    let worker = Worker::builder(tidied).handle(chore).handle_raw("reverse", reverse);
    tokio::spawn(worker.run(rig.nats(), CancellationToken::new()));
    let client = Client::connect(rig.nats()).await.unwrap();
    (rig, api, client, heard)
}

#[tokio::test]
async fn a_typed_job_gives_its_output_or_says_why_not() {
    let (_rig, api, client, _) = start().await;
    let first = client.submit(Chore::Halve(8)).key("eight").await.unwrap();
    let again = client.submit(Chore::Halve(8)).key("eight").await.unwrap();
    assert_eq!((first.is_duplicate(), again.is_duplicate(), again.id()), (false, true, first.id()));
    assert_eq!(again.output().await, Ok(json!(4)));
    assert!(matches!(client.submit(Chore::Halve(6)).key("eight").await, Err(Error::Conflict(_))));
    assert!(matches!(client.submit(Chore::Halve(6)).queue("a b").await, Err(Error::Invalid { .. })));
    assert_eq!(client.submit(Chore::Delegate(6)).await.unwrap().output().await, Ok(json!(3)));

    let dead = OutputError::Dead { reason: Some(DeadReason::Permanent), error: "7 is odd".into() };
    assert_eq!(client.submit(Chore::Halve(7)).await.unwrap().output().await, Err(dead));
    let misfit = api.ended(api.submit(json!({"kind": "chore", "queue": "chores", "payload": 5})).await).await;
    assert_eq!((misfit.dead_reason, misfit.attempts.len()), (Some(DeadReason::Permanent), 1));
    let stranger = Uuid::now_v7();
    assert_eq!(client.get(stranger).await.unwrap_err(), Error::NotFound(stranger));
}

#[tokio::test]
async fn a_start_time_can_be_given_as_the_crates_own_timestamp() {
    let (_rig, _api, client, _) = start().await;
    let at = Timestamp::from_second(Timestamp::now().as_second() + 3600).unwrap();
    let job = client.submit(Chore::Halve(8)).run_at(at).await.unwrap();
    assert_eq!(client.get(job.id()).await.unwrap().run_at, Some(at));
    let too_late = client.submit(Chore::Halve(8)).run_at(Timestamp::MAX).await;
    assert!(matches!(too_late, Err(Error::Invalid { field, .. }) if field == "run_at"));
}

#[tokio::test]
async fn retry_after_takes_the_place_of_the_backoff() {
    let (_rig, _, client, _) = start().await;
    let handle =
        client.submit(Chore::AskForPatience).backoff(Backoff::steps([Duration::from_hours(1)])).await;
    let job = handle.unwrap().wait(PATIENCE).await.unwrap();
    let [failed, succeeded] = &job.attempts[..] else { panic!("{job:?}") };
    assert_eq!((failed.error.as_deref(), job.result.unwrap().get()), (Some("busy"), "2"));
    assert!(succeeded.started_at.unwrap().duration_since(failed.finished_at.unwrap()).as_millis() >= 300);
}

#[tokio::test]
async fn a_handler_reports_progress_and_hears_that_it_must_stop() {
    let (_rig, _, client, mut tidied) = start().await;
    let handle = client.submit(Chore::ReportAndListen).await.unwrap();
    let progress = until_some("progress", async || client.get(handle.id()).await.ok()?.progress).await;
    assert_eq!((progress.fraction, progress.message.as_deref()), (0.5, Some("halfway")));

    client.cancel(handle.id()).await.unwrap();
    assert_eq!(tidied.recv().await, Some(handle.id()));
    assert_eq!(handle.output().await, Err(OutputError::Cancelled));

    let slow =
        client.submit(Chore::Dawdle).timeout(Duration::from_millis(200)).max_attempts(1).await.unwrap();
    let job = slow.wait(PATIENCE).await.unwrap();
    assert_eq!(
        (job.attempts[0].outcome, job.error.as_deref()),
        (Some(Outcome::TimedOut), Some("timed out after 200ms"))
    );
}

#[tokio::test]
async fn twenty_mebibytes_make_the_round_trip_through_a_retry_and_a_replay() {
    let (rig, api, client, _) = start().await;
    let mut sent = vec![0; 20 << 20];
    fastrand::Rng::with_seed(1).fill(&mut sent);
    let expected: Vec<_> = sent.iter().rev().copied().collect();

    let submit = client.submit_raw("reverse", Body::raw(sent.clone(), "image/png")).queue("chores");
    let handle = submit.max_attempts(2).backoff(Backoff::steps([Duration::from_millis(50)])).await.unwrap();
    assert!(matches!(handle.output().await, Err(OutputError::Dead { .. })));
    client.replay(handle.id()).await.unwrap();

    let result = handle.output().await.unwrap();
    assert!(result.content_type() == "image/png" && *result.bytes() == expected);
    assert!(*client.payload(handle.id()).await.unwrap().bytes() == sent);
    let download =
        api.request(Method::GET, &format!("/v1/jobs/{}/result", handle.id())).send().await.unwrap();
    assert!(download.bytes().await.unwrap() == expected);

    // The objects are ordinary ones, which other NATS clients can read.
    let objects =
        jetjobs_core::bodies::Bodies::new(rig.connection().await).list(Some(handle.id())).await.unwrap();
    assert_eq!(objects.len(), 2);
    let jetstream = async_nats::jetstream::new(async_nats::connect(rig.nats().url).await.unwrap());
    let mut object =
        jetstream.get_object_store("job-bodies").await.unwrap().get(&objects[0].0).await.unwrap();
    let mut read = Vec::new();
    object.read_to_end(&mut read).await.unwrap();
    assert!(read == sent);
}

#[tokio::test]
async fn a_worker_that_is_set_up_wrongly_says_so_before_it_connects() {
    let worker = || Worker::builder(mpsc::unbounded_channel().0).handle(chore);
    let mistakes = [
        ("kind", worker().handle(chore)),
        ("concurrency", worker().concurrency(0)),
        ("weight", worker().queue("a", 0)),
    ];
    for (expected, worker) in mistakes {
        let refused = worker.run("not a server", CancellationToken::new()).await;
        assert!(matches!(refused, Err(Error::Invalid { field, .. }) if field == expected), "{expected}");
    }
}
