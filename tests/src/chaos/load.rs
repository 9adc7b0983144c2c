//! The submitter: bulk requests, paced to span the faults, and sent again until all are accepted.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::outbox::Outbox;
use super::plan::{FAULT_INTERVAL, Feature, Plan};
use super::signals::OwedSignals;
use super::stage::{DISPATCHERS, PYTHON_QUEUE, SHARED_QUEUE};
use super::tenants;
use crate::wait::within;
use crate::{Act, Api, NewJob, PATIENCE, ProcessId, Rig, State, job};

const LANES: usize = 4;
const LARGEST_BATCH: usize = 1000;
/// Often enough that every fault finds work in progress.
const BATCHES_PER_FAULT: usize = 20;
const AFTER_REFUSAL: Duration = Duration::from_millis(100);
/// For each of a lane's ordering keys, so many jobs are submitted in all.
const JOBS_PER_KEY: usize = 2000;
const FEWEST_KEYS_PER_LANE: usize = 25;
const TENANTS: usize = 100;
/// The load waits while the pipeline is so far behind, and the faults wait for the load. Otherwise a small machine
/// would spend a long run on replaying one backlog, again and again.
const LARGEST_BACKLOG: usize = 15_000;

#[derive(Deserialize)]
struct Stats {
    counts: BTreeMap<State, usize>,
    #[serde(default)]
    lost: usize,
}

/// How the jobs of one request are sent and run.
#[derive(Clone, Copy)]
enum Route {
    Plain,
    Ordered,
    Tenants,
    Batched,
    Python,
    PythonBatched,
    Outbox,
    OutboxOrdered,
}

/// The requests take these in turn, as far as the plan has the features that they need.
const ROUTES: [(Route, &[Feature]); 12] = [
    (Route::Plain, &[]),
    (Route::Ordered, &[Feature::Turns]),
    (Route::Python, &[Feature::Python]),
    (Route::Plain, &[]),
    (Route::Outbox, &[Feature::Outbox]),
    (Route::Tenants, &[Feature::Turns]),
    (Route::Plain, &[]),
    (Route::Batched, &[Feature::Batches]),
    (Route::OutboxOrdered, &[Feature::Outbox, Feature::Turns]),
    (Route::Plain, &[]),
    (Route::Ordered, &[Feature::Turns]),
    (Route::PythonBatched, &[Feature::Python, Feature::Batches]),
];

pub(super) struct Load {
    plan: Plan,
    dispatchers: Vec<Api>,
    accepted: watch::Sender<usize>,
    /// At most so many jobs are unfinished or lost.
    backlog: Cell<usize>,
    pub(super) outbox: Option<Outbox>,
    pub(super) owed_signals: OwedSignals,
}

impl Load {
    /// Submits what must be there before the first fault.
    pub(super) async fn begin(plan: &Plan, rig: &Rig, processes: &[ProcessId]) -> Self {
        let dispatchers = Vec::from_iter(processes[..DISPATCHERS].iter().map(|id| rig.api_of(*id)));
        if plan.has(Feature::Turns) {
            tenants::submit(plan, &dispatchers[0]).await;
        }
        let outbox = rig.outbox.as_ref().map(|database| Outbox::new(database, &dispatchers[0].ledger));
        Self {
            plan: plan.clone(),
            dispatchers,
            accepted: watch::Sender::new(0),
            backlog: Cell::new(0),
            outbox,
            owed_signals: OwedSignals::default(),
        }
    }

    pub(super) fn dispatcher(&self, lane: usize) -> &Api {
        &self.dispatchers[lane % self.dispatchers.len()]
    }

    /// Whether an accepted job may come to be unknown.
    pub(super) fn has_accidents(&self) -> bool {
        !self.plan.accidents.is_empty()
    }

    pub(super) fn share_accepted(&self) -> f64 {
        *self.accepted.borrow() as f64 / self.plan.jobs as f64
    }

    /// Waits until this share of the bulk has been accepted.
    pub(super) async fn reached(&self, share: f64) {
        let _ =
            self.accepted.subscribe().wait_for(|jobs| *jobs as f64 >= share * self.plan.jobs as f64).await;
    }

    pub(super) async fn submit(&self) {
        let (Plan { seed, jobs, lease, .. }, rounds) = (self.plan.clone(), self.plan.rounds());
        let size = (jobs / (rounds * BATCHES_PER_FAULT)).clamp(1, LARGEST_BATCH);
        let (began, span) = (Instant::now(), FAULT_INTERVAL.mul_f64(rounds as f64 + 1.0));
        let mut rng = Rng::with_seed(seed);
        let routes = ROUTES.iter().filter(|(_, needs)| needs.iter().all(|it| self.plan.has(*it)));
        let batches = (0..jobs).step_by(size).zip(routes.cycle()).map(|(first, (route, _))| {
            let numbers = first..jobs.min(first + size);
            (first, *route, Vec::from_iter(numbers.map(|_| any_job(&mut rng, lease, *route))))
        });
        // Each lane prefers one dispatcher, so that a frozen one does not hold up them all.
        let batches = &RefCell::new(batches);
        let next = || batches.borrow_mut().next();
        let lane = async |lane| {
            while let Some((first, route, batch)) = next() {
                sleep_until(began + span.mul_f64(first as f64 / jobs as f64)).await;
                let size = batch.len();
                within(PATIENCE, async || self.has_room(lane).await.then_some(())).await;
                self.backlog.update(|jobs| jobs + size);
                self.send_by(route, batch, lane).await;
                self.accepted.send_modify(|jobs| *jobs += size);
            }
        };
        join_all((0..LANES).map(lane)).await;
    }

    async fn has_room(&self, lane: usize) -> bool {
        if self.backlog.get() >= LARGEST_BACKLOG {
            let reply = self.dispatcher(lane).get("/v1/stats").await;
            if let Some(Stats { counts, lost }) = reply.is_success().then(|| reply.parse()) {
                let unfinished =
                    counts.into_iter().filter(|(state, _)| !state.is_end()).map(|(_, jobs)| jobs);
                self.backlog.set(unfinished.sum::<usize>() + lost);
            }
        }
        self.backlog.get() < LARGEST_BACKLOG
    }

    /// Each lane has ordering keys of its own, and sends one request at a time. So the order of sending is that of
    /// acceptance, given idempotency keys.
    async fn send_by(&self, route: Route, batch: Vec<NewJob>, lane: usize) {
        let in_line = |job: NewJob, name: &str| {
            let key = job.tag() as usize % (self.plan.jobs / JOBS_PER_KEY).max(FEWEST_KEYS_PER_LANE);
            job.with("ordering_key", format!("{name}-{lane}-{key}"))
        };
        let batch = Vec::from_iter(batch.into_iter().map(|job| match route {
            Route::Ordered => in_line(job, "sent").keyed(),
            Route::OutboxOrdered => in_line(job, "committed"),
            _ => job,
        }));
        if let (Route::Outbox | Route::OutboxOrdered, Some(outbox)) = (route, &self.outbox) {
            let undone = [job([Act::Succeed])];
            tokio::join!(outbox.commit(&batch), outbox.roll_back(&undone));
        } else {
            self.send(batch, lane).await;
        }
    }

    /// Gives the ids of the jobs that were accepted.
    pub(super) async fn send(&self, mut batch: Vec<NewJob>, first_choice: usize) -> Vec<Uuid> {
        let mut ids = Vec::new();
        let deadline = Instant::now() + PATIENCE * 2;
        for api in self.dispatchers.iter().cycle().skip(first_choice % self.dispatchers.len()) {
            let lines: Vec<_> =
                batch.iter().map(|job| serde_json::to_string(job).expect("a job is JSON")).collect();
            let mut unsure: Vec<_> = batch.into_iter().map(Some).collect();
            let answers = api.bulk(&lines).await;
            for answer in answers.iter().filter(|answer| answer.id.is_some()) {
                unsure[answer.line - 1] = None;
                ids.extend(answer.id);
            }
            batch = unsure.into_iter().flatten().map(NewJob::for_resending).collect();
            if batch.is_empty() {
                break;
            }
            assert!(Instant::now() < deadline, "the pipeline accepts no more jobs: {:?}", answers.last());
            sleep(AFTER_REFUSAL).await;
        }
        ids
    }
}

fn any_job(rng: &mut Rng, lease: Duration, route: Route) -> NewJob {
    let job = match rng.u32(0..10_000) {
        0..2 => job([Act::Sleep(lease.mul_f64(1.25).as_millis() as u64)]),
        2..20 => job([Act::Fail]),
        20..40 => job([Act::FailForGood]),
        40..50 if matches!(route, Route::Plain | Route::Ordered) => job([Act::Panic, Act::Succeed]),
        50..100 => job([Act::Snooze(rng.u64(1..1000)), Act::Succeed]),
        100..200 => job([Act::Fail, Act::Succeed]),
        200..300 => job([Act::Succeed]).with("delay", format!("{}ms", rng.u32(1..2000))),
        300..800 => job([Act::Sleep(rng.u64(1..200))]),
        _ => job([Act::Succeed]),
    };
    let job = match route {
        Route::Tenants => {
            job.with("queue", SHARED_QUEUE).with("tenant", format!("t{}", rng.usize(..TENANTS)))
        }
        Route::Batched => job.batched(),
        Route::Python => job.with("queue", PYTHON_QUEUE),
        Route::PythonBatched => job.with("queue", PYTHON_QUEUE).batched(),
        _ => job,
    };
    if rng.u32(0..10) == 0 { job.keyed() } else { job }
}
