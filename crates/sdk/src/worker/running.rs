//! One delivery, top to bottom: read it, see whether it should run, run it, and have it settled.

use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::flow::{Hop, Prepared, decode_queued};
use jetjobs_core::lifecycle::{self, Ending, Retry, held};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{DeadReason, Event, Job, Record, State};
use jetjobs_core::retry::{Pause, persist};
use jetjobs_core::{Result, crash, trace};
use opentelemetry::KeyValue;
use opentelemetry::trace::TraceContextExt;
use tokio::time::timeout;

use super::admission::{self, Admitted, Grant};
use super::in_hand::InHand;
use super::reach::Doubt;
use super::settling::Finish;
use super::shared::Shared;
use super::suspects::MAX_STARTS;
use super::{attempt, holders};
use crate::memory::Share;
use crate::run::{Exchange, Run};
use crate::{Body, JobError};

/// How long a suspect's last start waits for the worker's other jobs. One that has lived so long is hardly poison.
const WAIT_FOR_QUIET: Duration = Duration::from_secs(10);

pub(super) fn spawn(message: Box<InHand>, grant: Grant) {
    message.worker.tasks.clone().spawn(Box::pin(async {
        if let Err(error) = run(message, grant).await {
            tracing::error!(%error, "cannot start a job; leaving it to its lease");
        }
    }));
}

async fn run(mut message: Box<InHand>, mut grant: Grant) -> Result<()> {
    if message.was_settled
        && let Some(hop) = Box::pin(left_of_settled(&message)).await
    {
        drop(grant);
        Box::pin(message.settle(hop, false)).await;
        return Ok(());
    }
    let prepared = message.prepared.take();
    let (worker, count) = (&*message.worker, message.delivery.count);
    let doubt = match message.reach().filter(|_| count == 1) {
        Some(reach) => reach.doubt(&message.delivery).await,
        None => Doubt::None,
    };
    let is_forgotten = doubt == Doubt::Unrecorded;
    let prepared = match prepared {
        Some(prepared) => *prepared,
        None => persist("reading a job", || worker.intake.prepare(&message.delivery)).await?,
    };
    let mut job = match prepared {
        Prepared::Job(job) => job,
        Prepared::Diverted(mut hop) => {
            if let Some(event) =
                hop.event.as_mut().filter(|it| is_forgotten && it.state() == State::Cancelled)
            {
                event.run = event.job.as_ref().map(|job| job.lost_run(0));
            }
            drop(grant);
            Box::pin(message.settle(hop, false)).await;
            return Ok(());
        }
    };
    worker.kinds.get(job.kind.as_str()).inspect(|kind| kind.complete(&mut job));
    let was_delivered = count > 1 || doubt != Doubt::None || held::is_late(&job, message.delivery.stored_at);
    if was_delivered
        && Box::pin(holders::is_left_to_holder(worker, &message.inlet, &job, &message.delivery)).await
    {
        return Ok(());
    }
    let may_be_repeat = was_delivered || job.lost_leases > 0 || job.in_doubt;
    if let Some(time) = may_be_repeat.then_some(i64::MAX).or_else(|| doubted_until(&message, &job)) {
        let mut known = Box::pin(worker.spent.ask_as_of(&job, time)).await;
        if known.is_none() && job.held {
            grant = Grant { slot: None, needs: None };
            let Some(record) = Box::pin(await_store(&message, &job, time)).await else { return Ok(()) };
            known = Some(record);
        }
        if let Some(hop) = known.as_ref().and_then(|record| Hop::left_over(record, &job, count)) {
            drop(grant);
            // A workflow's cancel reaches the store before the broker, and tells nothing of what had run.
            let is_withdrawn = |it: &Record| {
                it.state() == State::Cancelled || it.job.as_ref().is_some_and(|it| it.replay > job.replay)
            };
            if is_forgotten && known.as_ref().is_some_and(is_withdrawn) {
                Box::pin(record_forgotten_run(worker, &job)).await?;
            }
            Box::pin(message.settle(hop, false)).await;
            return Ok(());
        }
        // Its last worker may have put it back already. If so, the broker drops this second try, and one copy runs.
        if known.is_none() && count > 1 {
            drop(grant);
            Box::pin(message.put_back(Job { in_doubt: true, ..*job })).await;
            return Ok(());
        }
        // A job that may expire has its start stored beforehand, so only the store's silence leaves a doubt.
        job.has_started |= known.map_or(may_be_repeat, |known| known.job.is_some_and(|it| it.has_started));
    }
    if has_expired(&job) {
        drop(grant);
        Box::pin(expire(message, job)).await;
        return Ok(());
    }
    if is_forgotten || message.was_settled {
        Box::pin(record_forgotten_run(worker, &job)).await?;
    }
    match admission::admit(&message, &job, grant).await {
        None => Box::pin(give_back(message, job)).await,
        Some(admitted) if has_expired(&job) => {
            drop(admitted);
            Box::pin(expire(message, job)).await;
        }
        Some(admitted) if lifecycle::is_suspect(&job, count) => {
            Box::pin(on_probation(message, job, admitted)).await?
        }
        Some(admitted) => _ = start(message, job, admitted, may_be_repeat).await,
    }
    Ok(())
}

/// What is left to do for a message that this worker has settled before. Nothing if it must be dealt with anew,
/// because a broker that has gone back has lost the record of that.
async fn left_of_settled(message: &InHand) -> Option<Hop> {
    let InHand { worker, delivery, .. } = message;
    if message.reach().is_none_or(|reach| reach.epoch <= delivery.stored_at) {
        return Some(Hop::default());
    }
    // To dead-letter it again does no harm.
    let job = decode_queued(delivery).ok()?;
    match worker.spent.ask_as_of(&job, i64::MAX).await {
        Some(record) => Hop::left_over(&record, &job, delivery.count),
        None => Some(Hop::default()),
    }
}

async fn record_forgotten_run(worker: &Shared, job: &Job) -> Result<()> {
    let entry = Event { run: Some(job.lost_run(0)), ..Event::new(job.clone(), State::Queued) };
    persist("recording a run that may have happened", || worker.mover.record(&entry)).await.map(drop)
}

/// Set if a first delivery may be a repeat all the same: the events that could tell were written before this time.
fn doubted_until(message: &InHand, job: &Job) -> Option<i64> {
    let reach = message.reach()?;
    if job.held && reach.is_blind() {
        return Some(0);
    }
    // A broker that has gone back in time holds jobs that have ended since.
    let born_at = if job.held { job.made_at() } else { job.created_at };
    Some(reach.epoch).filter(|epoch| born_at.min(message.delivery.stored_at) < *epoch)
}

/// The next job with its ordering key is released as soon as a run's report is stored, whether or not the message
/// was acked. So a held job that may have run never starts without the store's word.
async fn await_store(message: &InHand, job: &Job, time: i64) -> Option<Record> {
    let (worker, mut pause) = (&message.worker, Pause::default());
    while message.may_start() {
        worker.stopping.run_until_cancelled(pause.wait()).await?;
        if let Some(record) = worker.spent.ask_as_of(job, time).await {
            return Some(record);
        }
    }
    None
}

fn has_expired(job: &Job) -> bool {
    job.may_expire() && job.expires_at <= time::now()
}

async fn expire(message: Box<InHand>, job: Box<Job>) {
    let event = Event { delivery: message.delivery.count, ..Event::expired(*job) };
    message.settle(Hop::end(event), true).await;
}

/// Sends a job that does not start here to the back of its queue, unless it has been cancelled meanwhile.
async fn give_back(message: Box<InHand>, job: Box<Job>) {
    if message.worker.cancellations.covers(&job) {
        let event = Event { delivery: message.delivery.count, ..Event::new(*job, State::Cancelled) };
        return message.settle(Hop::end(event), false).await;
    }
    message.inlet.pace.reset();
    // One that was pulled ahead may only have lacked a slot, which is no reason to hold up the pulls.
    let _leaving = message.ahead.is_none().then(|| message.inlet.leave());
    message.put_back(*job).await;
}

async fn on_probation(mut message: Box<InHand>, job: Box<Job>, admitted: Admitted) -> Result<()> {
    let worker = Arc::clone(&message.worker);
    let Shared { suspects, stopping, slots, .. } = &*worker;
    let Some(Some(_turn)) = stopping.run_until_cancelled(suspects.turn()).await else {
        drop(admitted);
        message.put_back(*job).await;
        return Ok(());
    };
    let starts = suspects.starts(&job).await?;
    if !message.may_start() {
        return Ok(());
    }
    if starts >= MAX_STARTS {
        let error = format!("its worker died in each of {MAX_STARTS} runs in which it was the only suspect");
        tracing::warn!(job_id = %job.uuid(), trace_id = job.trace_id(), kind = job.kind, "dead: {error}");
        let event =
            Event { delivery: message.delivery.count, ..Event::dead(*job, DeadReason::Crashed, error) };
        message.settle(Hop::end(event), true).await;
        return Ok(());
    }
    // Nothing starts beside the last run, so that fresh poison cannot convict a healthy job.
    let alone = (starts + 1 == MAX_STARTS).then(|| slots.close());
    if let Some(alone) = &alone {
        let _ = timeout(WAIT_FOR_QUIET, stopping.run_until_cancelled(alone.until_one_is_used())).await;
    }
    suspects.set_starts(&job, starts + 1).await?;
    message.is_suspect = true;
    let ending = start(message, job.clone(), admitted, true).await;
    // A run that was broken off neither clears it nor counts against it.
    let is_broken_off =
        matches!(ending, None | Some(Ending::Overtaken | Ending::HandedBack | Ending::Cancelled));
    // Still in its turn, since the next suspect may kill the process.
    suspects.set_starts(&job, if is_broken_off { starts } else { 0 }).await
}

/// Runs the job and settles it. Its start is stored beforehand if it `may_be_repeat`, may expire, or is out of reach.
async fn start(
    message: Box<InHand>,
    mut job: Box<Job>,
    admitted: Admitted,
    may_be_repeat: bool,
) -> Option<Ending> {
    let Admitted { slot, place, memory } = admitted;
    let worker = Arc::clone(&message.worker);
    let payload = load_payload(&worker, &job).await;
    let is_within_reach = match message.reach().filter(|_| !may_be_repeat && !job.may_expire()) {
        Some(reach) => reach.extend_to(&message.delivery).await,
        None => false,
    };
    if !message.may_start() {
        return None;
    }
    job.has_started = job.expires_at != 0;
    let run = begin(&message, *job, memory);
    if !is_within_reach {
        Box::pin(store_start(&message, &run)).await;
    }
    crash::point("worker-before-run");
    let (mut finish, slot) = attempt::supervise(&message, &run, payload, slot).await;
    // Before the place is free, so that the next job of the kind is judged by this one's end.
    if let Some(kind) = worker.kinds.get(run.job.kind.as_str()) {
        kind.note(&run.job, finish.ending, &finish.error);
    }
    if finish.ending.is_failure() {
        worker.peers.want();
    }
    drop(place);
    run.memory.set(finish.result.as_ref().map_or(0, |result| result.size()));
    store_result(&worker, &run, &mut finish).await;
    run.memory.set(0);
    message.lease.set_run(None);
    // The pace bounds those that were pulled ahead.
    let turn =
        if message.ahead.is_some() { None } else { Arc::clone(&worker.unsettled).acquire_owned().await.ok() };
    drop(slot);
    message.conclude(&run, &finish, turn).await;
    Some(finish.ending)
}

async fn load_payload(worker: &Shared, job: &Job) -> Result<Body, JobError> {
    let gone = || JobError::permanent("the payload is no longer in the object store");
    let payload = job.payload.as_ref().ok_or_else(gone)?;
    let bytes = persist("fetching a payload", || worker.client.bodies.load(payload)).await?;
    Ok(Body::loaded(payload, bytes.ok_or_else(gone)?))
}

fn begin(message: &InHand, mut job: Job, memory: Share) -> Arc<Run> {
    let Shared { tracer, metrics, cancellations, grace_over, name, client, .. } = &*message.worker;
    let (parent, started_at) = (trace::of(&job), time::now());
    tracer.waited("wait", &job, &parent, job.ready_at);
    metrics.started(&message.inlet.queue, time::between(job.ready_at, started_at));
    let span = tracer.start(trace::consumer("process"), &job, &parent);
    if span.span().is_recording() {
        let attempt = KeyValue::new("job.attempt", i64::from(job.attempt()));
        span.span().set_attributes([attempt, KeyValue::new("messaging.client.id", name.clone())]);
    }
    if job.traceparent.is_empty() {
        trace::adopt(&mut job, &span);
    }
    let policy = &message.worker.queues.get(&message.inlet.queue).policy;
    let (timeout, last_attempt) = (lifecycle::timeout(&job, policy), lifecycle::last_attempt(&job, policy));
    let run = Arc::new(Run {
        job,
        timeout,
        last_attempt,
        delivery: message.delivery.count,
        started_at,
        span,
        handles: Some(Arc::clone(client)),
        exchange: Exchange::default(),
        memory,
    });
    message.lease.set_run(Some(Arc::clone(&run)));
    // Either may have come while the job was being prepared, when no run was there to be told.
    if cancellations.covers(&run.job) {
        let _ = run.exchange.stop.set(Ending::Cancelled);
    } else if grace_over.is_cancelled() {
        let _ = run.exchange.stop.set(Ending::HandedBack);
    }
    run
}

/// If the lease runs out first, the run is stopped before it begins.
async fn store_start(message: &InHand, run: &Run) {
    let (event, mut pause) = (run.event(State::Running), Pause::default());
    while !run.exchange.stop.initialized() {
        let is_stored = message.worker.mover.record(&event).await.is_ok();
        if !message.may_start() {
            let _ = run.exchange.stop.set(Ending::HandedBack);
        } else if is_stored {
            return message.release_reach();
        }
        pause.wait().await;
    }
}

async fn store_result(worker: &Shared, Run { job, exchange, .. }: &Run, finish: &mut Finish) {
    let Some(result) = &mut finish.result else { return };
    let refused =
        |error| Finish::new(Ending::Failed(Retry::Never), format!("the result cannot be stored: {error}"));
    if let Err(error) = worker.queues.limits().check_body(result.size()).and(result.check_content_type()) {
        *finish = refused(error);
        return;
    }
    let mut pause = Pause::default();
    while let Err(error) = worker.client.submitter.spill_result(job.uuid(), result).await {
        if matches!(error, crate::Error::Invalid { .. }) {
            *finish = refused(error);
            return;
        }
        // The broker may never have room, and then this is the only way to free the slot.
        if let Some(ending) = exchange.stop.get() {
            *finish = Finish::new(*ending, String::new());
            return;
        }
        if pause.is_first() {
            tracing::warn!(job_id = %job.uuid(), %error, "cannot store a result; trying again");
        }
        Box::pin(pause.wait()).await;
    }
}
