//! Every item that `cargo doc -p jetjobs` shows for the release, with its types spelt out.
//! It is never run. It is compiled against both crates, so it can claim nothing that the release lacks.

#![allow(dead_code)]

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    path::PathBuf,
    str::FromStr,
    time::{Duration, SystemTime},
};

use jetjobs::{
    Attempt, Backoff, Body, BodyInfo, Bytes, CancellationToken, Client, Context, DeadReason, Error, Handle,
    Job, JobError, JobInfo, Monitor, Nats, Outcome, OutputError, Progress, RawValue, State, Submit,
    Timestamp, Uuid, Worker, testing::Trial,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Serialize, Deserialize)]
struct Count;

impl Job for Count {
    const KIND: &'static str = "count";
    const QUEUE: &'static str = "counts";
    type Output = u8;
}

const WAIT: Duration = Duration::ZERO;

fn main() {}

async fn client(nats: Nats, id: Uuid, body: Body, backoff: Backoff) -> Result<(), Error> {
    let client: Client = Client::connect(nats).await?;
    let submit: Submit<u8> = client.submit(Count).key("").key(String::new()).queue("").queue(String::new());
    let submit = submit.delay(WAIT).run_at(SystemTime::now());
    let handle: Handle<u8> = submit.max_attempts(1_u32).backoff(backoff).timeout(WAIT).await?;
    let _: (Uuid, bool, JobInfo) = (handle.id(), handle.is_duplicate(), handle.wait(WAIT).await?);
    let _: Result<u8, OutputError> = handle.output().await;
    let _: (Submit<Body>, Handle<u8>) = (client.submit_raw("", body), client.handle::<Count>(id));
    let _: [JobInfo; 3] = [client.get(id).await?, client.cancel(id).await?, client.replay(id).await?];
    let _: (Body, Option<Body>) = (client.payload(id).await?, client.result(id).await?);
    Ok(())
}

async fn typed(_: Count, cx: Context<String>) -> Result<u8, JobError> {
    let _: (&String, Uuid, &str, &str, u32) = (cx.state(), cx.id(), cx.kind(), cx.queue(), cx.attempt());
    let _: [Option<String>; 2] = [cx.traceparent(), cx.tracestate()];
    let _: (bool, u64, Result<Client, Error>) = (cx.is_stopped(), cx.max_result_bytes(), cx.client());
    let _: ((), ()) = (cx.progress(0.5_f64, ""), cx.stopped().await);
    let _: Option<u8> = cx.untimed(WAIT, async { 1 }).await;
    Ok("1".parse()?)
}

async fn raw(body: Body, _: Context<String>) -> Result<Body, JobError> {
    let _: (&Bytes, bool, &str) = (body.bytes(), body.is_json(), body.content_type());
    let _: [Result<Body, Error>; 2] = [Body::json("1"), Body::of(&1)];
    let _: Result<u8, Error> = body.parse();
    Ok(Body::raw(Vec::new(), ""))
}

async fn worker(shutdown: CancellationToken) {
    let worker: Worker<String> = Worker::builder(String::new()).handle(typed).handle_raw("", raw);
    let worker = worker.queue("", 1_u32).concurrency(1_usize).shutdown_grace(WAIT);
    let monitor: Monitor = worker.monitor();
    let _: [Result<(), String>; 2] = [monitor.readiness(), monitor.liveness()];
    let _: Result<Result<(), Error>, _> = tokio::spawn(worker.run("", shutdown)).await;
}

async fn trial(body: Body) {
    let trial: Trial<String> = Trial::new(String::new()).attempt(2_u32);
    let _: Result<u8, JobError> = trial.run(typed, Count).await;
    let _: Result<Body, JobError> = trial.run_raw(raw, body).await;
    let _: (&String, (), Option<Progress>) = (trial.state(), trial.stop(), trial.progress());
}

fn errors(job: JobError, error: Error, output: OutputError) {
    let _ = [JobError::retry(1), JobError::retry_after(WAIT, 1), JobError::permanent(1)];
    let _: [JobError; 3] = [JobError::snooze(WAIT), "text".into(), error.clone().into()];
    let _: (bool, bool, Option<Duration>) = (job.is_permanent(), job.is_snooze(), job.wait());
    let _: (bool, String, OutputError) = (error.is_transient(), job.to_string(), error.clone().into());
    match error {
        Error::Invalid { field, reason } => drop::<[String; 2]>([field, reason]),
        Error::TooLarge { size, limit } => drop::<Vec<u64>>(vec![size, limit]),
        Error::NotFound(id) => drop::<Vec<Uuid>>(vec![id]),
        Error::Conflict(why) | Error::Full(why) | Error::Unavailable(why) | Error::Misconfigured(why) => {
            drop::<String>(why)
        }
        _ => {}
    }
    match output {
        OutputError::Dead { reason, error } => drop::<(Option<DeadReason>, String)>((reason, error)),
        OutputError::Pipeline(error) => drop::<Error>(error),
        OutputError::Cancelled | _ => {}
    }
}

fn info(job: JobInfo, run: Attempt, body: BodyInfo, progress: Progress) {
    let _: (Uuid, String, String, State, u32) = (job.id, job.kind, job.queue, job.state, job.replays);
    let _: [Option<Box<RawValue>>; 2] = [job.payload, job.result];
    let _: [Option<BodyInfo>; 2] = [job.payload_body, job.result_body];
    let _: [Option<String>; 5] = [job.error, job.key, job.trace_id, run.worker, run.error];
    let _: [Option<Timestamp>; 4] = [job.run_at, job.finished_at, run.started_at, run.finished_at];
    let _: (Timestamp, Option<DeadReason>, Vec<Attempt>) = (job.created_at, job.dead_reason, job.attempts);
    let _: (Option<Progress>, u32, Option<Outcome>) = (job.progress, run.number, run.outcome);
    let _: (String, u64) = (body.content_type, body.size);
    let _: (f64, Option<String>) = (progress.fraction, progress.message);
}

fn names() {
    use {DeadReason as D, Outcome as O, State as S};
    let _ = [S::Scheduled, S::Queued, S::Running, S::Retrying, S::Succeeded, S::Dead, S::Cancelled];
    let _ = [O::Succeeded, O::Failed, O::TimedOut, O::Cancelled, O::HandedBack, O::Snoozed, O::LeaseLost];
    let _ = [D::Exhausted, D::Permanent, D::Crashed, D::Undecodable];
    let _: (&[S], &[O], &[D], bool) = (S::ALL, O::ALL, D::ALL, S::Dead.is_end());
    let _: [&'static str; 3] = [S::Dead.as_str(), O::Failed.as_str(), D::Crashed.as_str()];
}

fn settings(nats: Nats) {
    let _: [Nats; 3] = [Nats::default(), "".into(), String::new().into()];
    let _: (String, u8) = (nats.url, nats.replicas);
    let _: [Option<String>; 4] = [nats.namespace, nats.user, nats.password, nats.token];
    let _: [Option<PathBuf>; 4] = [nats.credentials, nats.tls_ca, nats.tls_cert, nats.tls_key];
    let _ = [Backoff::default(), Backoff::steps([WAIT]), Backoff::exponential(WAIT, 2.0_f64, WAIT)];
    let _: Duration = Backoff::default().wait_after(1_u32);
}

fn traits() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn shown<T: Debug + Send + Sync>() {}
    fn comparable<T: Clone + Debug + PartialEq + Send + Sync>() {}
    fn data<T: Clone + Debug + Serialize + DeserializeOwned + Send + Sync>() {}
    fn name<T: Copy + Ord + Hash + Display + FromStr<Err = String> + Serialize + DeserializeOwned>() {}
    fn error<T: std::error::Error + Clone + Eq + Send + Sync + 'static>() {}
    let _ = [shared::<Client>, shared::<Context>, shared::<Monitor>, shown::<Handle<u8>>, shown::<JobError>];
    let _ = [comparable::<Body>, comparable::<Backoff>, comparable::<Nats>];
    let _ = [comparable::<Attempt>, comparable::<BodyInfo>, comparable::<Progress>];
    let _ = [data::<JobInfo>, data::<Attempt>, data::<BodyInfo>, data::<Progress>];
    let _ = [data::<Backoff>, data::<Nats>, name::<State>, name::<Outcome>, name::<DeadReason>];
    let _ = [error::<Error>, error::<OutputError>];
}
