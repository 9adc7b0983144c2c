//! The load that takes more than a submit: cancels, replays, resends, workflows, steps, labels, large bodies,
//! a rate, a schedule and poison.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use jiff::Timestamp;
use reqwest::Method;
use tokio::sync::{Mutex, SetOnce};
use tokio::time::sleep;
use uuid::Uuid;

use super::graphs::any_workflow;
use super::load::Load;
use super::plan::{FAULT_INTERVAL, Feature, Plan};
use super::rescue::resume;
use super::signals::{self, Signal};
use super::stage::{PACED_QUEUE, RUSH_QUEUE};
use crate::script::digest;
use crate::wait::within;
use crate::{Act, Api, JobInfo, NewJob, PATIENCE, Reply, Value, job, json, until, until_some};

/// This many cancels, replays, resends, workflows and jobs with steps each begin between two faults.
const PER_FAULT: usize = 3;
/// In a whole run, however short.
const FEWEST_WORKFLOWS: usize = 60;
const FEWEST_WITH_STEPS: usize = 100;
/// Either side of the largest body that travels inside a message, and of the broker's largest message.
const LARGE: Range<usize> = 100_000..1_200_000;
/// A burst is two seconds' worth of the rate, so that the rate is what holds it back.
const BURST: usize = 40;
const LABELLED: usize = 30;
const SMALLEST_RUSH: usize = 300;
const FAULTS_PER_BURST: usize = 4;
const FAULTS_PER_POISON: usize = 25;
const SCHEDULE: &str = "/v1/schedules/beat";

pub(super) struct Errands<'a> {
    load: &'a Load,
    broker: async_nats::Client,
    healed: &'a SetOnce<()>,
    large_turn: Mutex<()>,
}

impl<'a> Errands<'a> {
    pub(super) fn new(load: &'a Load, broker: async_nats::Client, healed: &'a SetOnce<()>) -> Self {
        Self { load, broker, healed, large_turn: Mutex::default() }
    }

    pub(super) async fn run(&'a self, plan: &Plan) {
        let schedule = json!({"cron": "@every 1s", "job": job([Act::Succeed])});
        self.ask(0, async |api| api.send(Method::PUT, SCHEDULE, &schedule).await).await;
        let mut seeds = Rng::with_seed(plan.seed.rotate_left(32));
        let rounds = (0..plan.rounds()).map(|round| {
            let mut errands = Vec::new();
            let mut add = |errand: &dyn Fn(Rng) -> LocalBoxFuture<'a, ()>| {
                let (wait, errand) = (FAULT_INTERVAL.mul_f64(seeds.f64()), errand(seeds.fork()));
                errands.push(async move { sleep(wait).then(|()| errand).await });
            };
            for _ in 0..PER_FAULT {
                add(&|rng| self.cancel(rng, plan.lease).boxed_local());
                add(&|rng| self.replay(rng).boxed_local());
                add(&|rng| self.resend(rng).boxed_local());
            }
            for _ in (0..PER_FAULT.max(FEWEST_WORKFLOWS.div_ceil(plan.rounds())))
                .filter(|_| plan.has(Feature::Workflows))
            {
                add(&|rng| self.workflow(rng).boxed_local());
            }
            for _ in (0..PER_FAULT.max(FEWEST_WITH_STEPS.div_ceil(plan.rounds())))
                .filter(|_| plan.has(Feature::Steps))
            {
                add(&|rng| self.order(rng).boxed_local());
            }
            if plan.has(Feature::Batches) {
                add(&|rng| self.labelled(rng, round).boxed_local());
            }
            add(&|rng| self.large(rng).boxed_local());
            add(&|_| self.garbage(round).boxed_local());
            if plan.is_synced {
                let jobs = (plan.jobs / plan.rounds()).max(SMALLEST_RUSH);
                add(&|_| self.rush(jobs, round).boxed_local());
            }
            if round % FAULTS_PER_BURST == 0 {
                add(&|_| self.burst(round).boxed_local());
            }
            if round % FAULTS_PER_POISON == 0 && plan.faults > 0 {
                add(&|_| self.poison(round).boxed_local());
            }
            self.load.reached(round as f64 / plan.rounds() as f64).then(|()| join_all(errands))
        });
        join_all(rounds).await;
    }

    /// Call it once all is healed. The schedule must have come through the faults alive.
    pub(super) async fn finish(&self) {
        let (api, healed_at) = (self.load.dispatcher(0), Timestamp::now());
        until("the schedule to tick after the faults", async || {
            let schedules: Value = api.fetch("/v1/schedules").await;
            let Some(id) = schedules["schedules"][0]["last_job"].as_str() else { return false };
            let reply = self.ask(0, async |api| api.get(&format!("/v1/jobs/{id}")).await).await;
            reply.is_success() && reply.parse::<JobInfo>().created_at > healed_at
        })
        .await;
        self.ask(0, async |api| api.send(Method::DELETE, SCHEDULE, json!({})).await).await;
    }

    /// Cancels a job while it is scheduled, queued, running, retrying or ending, and may then replay it.
    async fn cancel(&self, mut rng: Rng, lease: Duration) {
        let later = |job: NewJob, rng: &mut Rng| job.with("delay", format!("{}ms", rng.u32(500..5000)));
        let job = match rng.u32(0..5) {
            0 | 1 => later(job([Act::Succeed]), &mut rng),
            2 => job([Act::Sleep(lease.mul_f64(1.5).as_millis() as u64), Act::Succeed]),
            3 => job([Act::Fail, Act::Succeed]).with("backoff", json!(["3s"])),
            _ => job([Act::Sleep(rng.u64(0..1000))]),
        };
        let (lane, id) = (rng.usize(..), self.submit(job, &mut rng).await);
        sleep(Duration::from_millis(rng.u64(0..1000))).await;
        self.ask(lane, async |api| api.cancel(id).await).await;
        if rng.u32(0..3) == 0 {
            sleep(Duration::from_millis(rng.u64(0..2000))).await;
            self.ask(lane, async |api| api.replay(id).await).await;
        }
    }

    async fn replay(&self, mut rng: Rng) {
        let job = match rng.u32(0..4) {
            0 => job([Act::Succeed]),
            1 => job([Act::FailForGood, Act::Succeed]),
            2 => job([Act::Fail, Act::Fail, Act::Fail, Act::Succeed]).max_attempts(2),
            _ => job([Act::Fail]).max_attempts(2),
        };
        let id = self.submit(job, &mut rng).await;
        if self.ends("jobs", id).await {
            self.ask(rng.usize(..), async |api| api.replay(id).await).await;
        }
    }

    /// Sends one keyed job to two dispatchers at once, and again later.
    async fn resend(&self, mut rng: Rng) {
        let job = job([Act::Sleep(rng.u64(0..100))]).keyed();
        let send = |lane| self.ask(lane, async |api| api.try_submit(&job).await);
        tokio::join!(send(0), send(1));
        sleep(Duration::from_millis(rng.u64(0..3000))).await;
        send(rng.usize(..)).await;
    }

    async fn workflow(&self, mut rng: Rng) {
        let (workflow, lane) = (any_workflow(&mut rng), rng.usize(..));
        let id = self.ask_when_ready(lane, async |api| api.try_submit_workflow(&workflow).await).await.id();
        if rng.u32(0..6) == 0 {
            sleep(Duration::from_millis(rng.u64(0..500))).await;
            self.ask(lane, async |api| api.cancel_workflow(id).await).await;
        }
        if rng.bool() && self.ends("workflows", id).await {
            self.ask(lane, async |api| resume(api, id).await).await;
        }
    }

    /// Its signals come before or after their waits, and some are sent twice.
    async fn order(&self, mut rng: Rng) {
        let order =
            job([Act::Order(rng.u64(1..1000))]).keyed().with("labels", json!({signals::LABEL: "yes"}));
        let order = if rng.bool() { order.with("ordering_key", rng.u64(..).to_string()) } else { order };
        let id = self.ask(rng.usize(..), async |api| api.try_submit(&order).await).await.id();
        for name in ["more", "go", "more"] {
            sleep(Duration::from_millis(rng.u64(0..600))).await;
            let (signal, owed) =
                (Signal { name: name.to_owned(), value: rng.u64(..) }, &self.load.owed_signals);
            self.load.dispatcher(0).note_signal(id, name, signal.value);
            let mut is_sent = false;
            for _ in (0..rng.u32(1..3)).filter(|_| owed.next(id).is_none()) {
                let reply = self.ask(rng.usize(..), async |api| signal.send(api, id).await).await;
                assert!(reply.is_success() || self.load.has_accidents(), "a signal was refused: {reply:?}");
                is_sent |= reply.is_success();
            }
            if !is_sent {
                owed.add(id, signal);
            }
        }
    }

    /// Jobs with one label, which are then cancelled together, or replayed together as far as they are dead.
    async fn labelled(&self, mut rng: Rng, number: usize) {
        let (batch, lane) = (number.to_string(), rng.usize(..));
        let jobs = (0..LABELLED).map(|_| match rng.u32(0..4) {
            0 => job([Act::FailForGood, Act::Succeed]),
            1 => job([Act::Succeed]).with("delay", format!("{}ms", rng.u32(500..3000))),
            _ => job([Act::Sleep(rng.u64(0..500))]),
        });
        let jobs = jobs.map(|job| job.keyed().with("labels", json!({"batch": batch}))).collect();
        let ids = self.load.send(jobs, lane).await;
        self.load.dispatcher(0).ledger.lock().batches.insert(batch.clone(), ids);
        sleep(Duration::from_millis(rng.u64(0..2000))).await;
        match rng.bool() {
            true => self.ask(lane, async |api| api.cancel_batch(&batch).await).await,
            false => self.ask(lane, async |api| api.replay_batch(&batch).await).await,
        };
    }

    async fn large(&self, mut rng: Rng) {
        let result = Act::Return(rng.usize(LARGE));
        let job = if rng.bool() { job([result]) } else { job([Act::Fail, result]) };
        let job = job.sized(rng.usize(LARGE));
        let mut job = if rng.bool() { job.keyed() } else { job };
        let _turn = self.large_turn.lock().await;
        self.ask_when_ready(rng.usize(..), async |api| try_once(api, &mut job).await).await;
    }

    async fn burst(&self, lane: usize) {
        let jobs = (0..BURST).map(|_| job([Act::Succeed]).with("queue", PACED_QUEUE));
        self.load.send(jobs.collect(), lane).await;
    }

    /// In a queue of their own, since one slow job among them would keep them from being purged together.
    async fn rush(&self, jobs: usize, lane: usize) {
        let jobs = (0..jobs).map(|_| job([Act::Succeed]).with("queue", RUSH_QUEUE));
        self.load.send(jobs.collect(), lane).await;
    }

    async fn poison(&self, lane: usize) {
        let job = job([Act::Abort(20)]).keyed();
        self.ask(lane, async |api| api.try_submit(&job).await).await;
    }

    /// One that is not confirmed may or may not have been stored, so the next try has other bytes.
    async fn garbage(&self, number: usize) {
        let (stream, mut tries) = (async_nats::jetstream::new(self.broker.clone()), 0);
        let confirmed = until_some("the broker to take a message", async || {
            tries += 1;
            let bytes = [b"\xff\x00 no job ", format!("{number}.{tries}").as_bytes()].concat();
            stream.publish("jobs.inbox.default", bytes.clone().into()).await.ok()?.await.ok()?;
            Some(digest(&bytes))
        });
        let confirmed = confirmed.await;
        self.load.dispatcher(0).ledger.lock().garbage.push(confirmed);
    }

    /// Half of the jobs have a key, since those take another way through the pipeline.
    async fn submit(&self, job: NewJob, rng: &mut Rng) -> Uuid {
        let mut job = if rng.bool() { job.keyed() } else { job };
        self.ask(rng.usize(..), async |api| try_once(api, &mut job).await).await.id()
    }

    /// It gives up on a job or a workflow that is unknown or stuck, which is for the checker to report.
    async fn ends(&self, route: &str, id: Uuid) -> bool {
        let look = async || {
            let reply = self.ask(0, async |api| api.get(&format!("/v1/{route}/{id}?wait=2s")).await).await;
            if reply.is_success() {
                (!reply.json()["finished_at"].is_null()).then_some(true)
            } else {
                Some(false)
            }
        };
        within(PATIENCE, look).await == Some(true)
    }

    /// For a large request. In an outage, its tries would keep this thread so busy that its proxies stand still.
    async fn ask_when_ready(&self, lane: usize, mut request: impl AsyncFnMut(&Api) -> Reply) -> Reply {
        let when_ready = async |api: &Api| {
            let ready = api.get("/readyz").await;
            if ready.is_success() { request(api).await } else { ready }
        };
        self.ask(lane, when_ready).await
    }

    /// Asks each dispatcher in turn, for as long as the answer is "try again". Then only a conflict may refuse.
    ///
    /// After an accident a job may be unknown, for a while or for good. The checker judges that.
    async fn ask(&self, mut lane: usize, mut request: impl AsyncFnMut(&Api) -> Reply) -> Reply {
        let mut refusal = None;
        let mut try_next = async || {
            lane = lane.wrapping_add(1);
            let reply = request(self.load.dispatcher(lane)).await;
            if [0, 429, 503].contains(&reply.status) {
                refusal = Some(reply);
                return None;
            }
            Some(reply)
        };
        // No answer is promised while one fault follows another.
        let answered = loop {
            let is_healed = self.healed.initialized();
            match within(PATIENCE, &mut try_next).await {
                None if !is_healed => {}
                answered => break answered,
            }
        };
        let reply =
            answered.unwrap_or_else(|| panic!("told to try again, long after the faults: {refusal:?}"));
        let is_unknown = reply.status == 404 && self.load.has_accidents();
        assert!(reply.is_success() || reply.status == 409 || is_unknown, "refused: {reply:?}");
        reply
    }
}

/// Submits `job`, and leaves in its place what is to be sent if that fails.
async fn try_once(api: &Api, job: &mut NewJob) -> Reply {
    let reply = api.try_submit(&*job).await;
    *job = job.clone().for_resending();
    reply
}
