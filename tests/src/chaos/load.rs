//! The submitter: bulk requests, paced to span the faults, and sent again until all are accepted.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::{FAULT_INTERVAL, Plan};
use crate::{Act, Api, NewJob, PATIENCE, job};

const LANES: usize = 4;
const LARGEST_BATCH: usize = 1000;
/// Often enough that every fault finds work in progress.
const BATCHES_PER_FAULT: usize = 20;
const AFTER_REFUSAL: Duration = Duration::from_millis(100);

pub(super) struct Load {
    plan: Plan,
    dispatchers: Vec<Api>,
    accepted: Cell<usize>,
}

impl Load {
    pub(super) fn new(plan: &Plan, dispatchers: Vec<Api>) -> Self {
        Self { plan: plan.clone(), dispatchers, accepted: Cell::new(0) }
    }

    pub(super) fn dispatcher(&self, lane: usize) -> &Api {
        &self.dispatchers[lane % self.dispatchers.len()]
    }

    /// Whether an accepted job may come to be unknown.
    pub(super) fn has_accidents(&self) -> bool {
        !self.plan.accidents.is_empty()
    }

    pub(super) fn share_accepted(&self) -> f64 {
        self.accepted.get() as f64 / self.plan.jobs as f64
    }

    pub(super) async fn submit(&self) {
        let (Plan { seed, jobs, lease, .. }, rounds) = (self.plan.clone(), self.plan.rounds());
        let size = (jobs / (rounds * BATCHES_PER_FAULT)).clamp(1, LARGEST_BATCH);
        let (began, span) = (Instant::now(), FAULT_INTERVAL.mul_f64(rounds as f64 + 1.0));
        let mut rng = Rng::with_seed(seed);
        let batches = (0..jobs).step_by(size).map(|first| {
            let batch: Vec<_> = (first..jobs.min(first + size)).map(|_| any_job(&mut rng, lease)).collect();
            (first, batch)
        });
        // Each lane prefers one dispatcher, so that a frozen one does not hold up them all.
        let batches = &RefCell::new(batches);
        let next = || batches.borrow_mut().next();
        let lane = async |lane| {
            while let Some((first, batch)) = next() {
                sleep_until(began + span.mul_f64(first as f64 / jobs as f64)).await;
                let size = batch.len();
                self.send(self.in_lines(batch, first, lane), lane).await;
                self.accepted.set(self.accepted.get() + size);
            }
        };
        join_all((0..LANES).map(lane)).await;
    }

    /// Each lane has ordering keys of its own, and sends one request at a time. So the order of sending is that of
    /// acceptance, given idempotency keys.
    fn in_lines(&self, batch: Vec<NewJob>, first: usize, lane: usize) -> Vec<NewJob> {
        let keys = self.plan.ordering_keys.div_ceil(LANES);
        let in_line = |(job, number): (NewJob, usize)| match number.checked_rem(keys) {
            Some(key) => job.with("ordering_key", format!("key-{lane}-{key}")).keyed(),
            None => job,
        };
        batch.into_iter().zip(first..).map(in_line).collect()
    }

    pub(super) async fn send(&self, mut batch: Vec<NewJob>, first_choice: usize) {
        let deadline = Instant::now() + PATIENCE * 2;
        for api in self.dispatchers.iter().cycle().skip(first_choice % self.dispatchers.len()) {
            let lines: Vec<_> =
                batch.iter().map(|job| serde_json::to_string(job).expect("a job is JSON")).collect();
            let mut unsure: Vec<_> = batch.into_iter().map(Some).collect();
            let answers = api.bulk(&lines).await;
            for answer in answers.iter().filter(|answer| answer.id.is_some()) {
                unsure[answer.line - 1] = None;
            }
            batch = unsure.into_iter().flatten().map(NewJob::for_resending).collect();
            if batch.is_empty() {
                return;
            }
            assert!(Instant::now() < deadline, "the pipeline accepts no more jobs: {:?}", answers.last());
            sleep(AFTER_REFUSAL).await;
        }
    }
}

fn any_job(rng: &mut Rng, lease: Duration) -> NewJob {
    let job = match rng.u32(0..10_000) {
        0..2 => job([Act::Sleep(lease.mul_f64(1.25).as_millis() as u64)]),
        2..20 => job([Act::Fail]),
        20..40 => job([Act::FailForGood]),
        40..50 => job([Act::Panic, Act::Succeed]),
        50..100 => job([Act::Snooze(rng.u64(1..1000)), Act::Succeed]),
        100..200 => job([Act::Fail, Act::Succeed]),
        200..300 => job([Act::Succeed]).with("delay", format!("{}ms", rng.u32(1..2000))),
        300..800 => job([Act::Sleep(rng.u64(1..200))]),
        _ => job([Act::Succeed]),
    };
    if rng.u32(0..10) == 0 { job.keyed() } else { job }
}
