//! One queue's pulls.
//!
//! While the queue has a backlog, it pulls for the slots that it has been granted, and for a moment's
//! work more if its jobs are short. While it is empty, it keeps no slot, and has one pull waiting for a
//! single message. After a job that could not start, it pulls again only when its lookout sees a reason to.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jetjobs_core::Result;
use jetjobs_core::flow::decode_queued;
use jetjobs_core::model::settings::{Policy, Rate};
use jetjobs_core::retry::Pause;
use jetjobs_core::topology::{Delivery, Pull, Puller};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::admission::{Grant, MOMENT, Need};
use super::in_hand::InHand;
use super::inlet::Inlet;
use super::leases::Arrival;
use super::lookout::{Lookout, Sight};
use super::reach::Reach;
use super::shared::Shared;
use super::slots::Taken;
use super::{holders, running};

/// A pull that has taken slots waits only this long, in case the backlog has just gone elsewhere.
const BRIEF_PULL: Duration = Duration::from_millis(10);
/// An idle pull cannot be withdrawn safely, so this is also how long shutdown may wait for one.
const IDLE_PULL: Duration = Duration::from_secs(1);
/// One booking covers this much of a queue's rate, so starts come evenly.
const BOOKING: Duration = Duration::from_millis(50);

pub(super) struct Feed {
    worker: Arc<Shared>,
    inlet: Arc<Inlet>,
    puller: Puller,
    lookout: Lookout,
    /// Made anew for each connection.
    reach: Option<Arc<Reach>>,
    /// Whether it has yet to be set up for the first time.
    is_new: bool,
    has_backlog: bool,
    /// The most jobs that the next pull may bring.
    most: usize,
    /// The jobs that were pulled ahead of their slots.
    ahead: VecDeque<Box<InHand>>,
}

impl Feed {
    pub(super) fn new(worker: &Arc<Shared>, inlet: &Arc<Inlet>) -> Self {
        worker.metrics.introduce(&inlet.queue);
        Self {
            worker: Arc::clone(worker),
            inlet: Arc::clone(inlet),
            puller: worker.queues.consumer(&inlet.queue).puller(),
            lookout: Lookout::default(),
            reach: None,
            is_new: true,
            has_backlog: false,
            most: usize::MAX,
            ahead: VecDeque::new(),
        }
    }

    pub(super) async fn run(mut self) {
        let mut pause = Pause::default();
        while let Err(error) = self.pull_until_stopped(&mut pause).await {
            self.inlet.pulling.fail(&error);
            self.rest();
            pause.wait().await;
        }
        self.rest();
    }

    async fn pull_until_stopped(&mut self, pause: &mut Pause) -> Result<()> {
        let worker = Arc::clone(&self.worker);
        self.reach = None;
        while !worker.stopping.is_cancelled() {
            if self.reach.as_ref().is_none_or(|reach| reach.session().is_cancelled()) {
                worker.stopping.run_until_cancelled(self.set_up()).await.transpose()?;
                continue;
            }
            let policy = &worker.queues.get(&self.inlet.queue).policy;
            if !policy.paused && Lookout::is_needed(&self.inlet, policy) && !self.look_ahead(policy).await {
                continue;
            }
            if policy.paused {
                self.rest();
                self.unless_changed(policy, std::future::pending::<()>()).await;
            } else if self.has_backlog {
                self.work_off_backlog(policy).await?;
            } else {
                self.wait_for_job(policy).await?;
            }
            pause.reset();
        }
        Ok(())
    }

    /// Done again after an error or a reconnect: the consumer may have been deleted, or the broker restarted.
    async fn set_up(&mut self) -> Result<()> {
        let (Shared { queues, cancellations, reaches, .. }, queue) = (&*self.worker, &*self.inlet.queue);
        (self.reach, self.lookout) = (None, Lookout::default());
        self.rest();
        self.worker.leases.doubt(queue);
        queues.ensure(queue).await?;
        queues.reconcile(queue).await?;
        let reach = reaches.open(queue).await?;
        // Jobs may have been cancelled, or the queue paused, while this worker was cut off.
        cancellations.catch_up().await?;
        queues.catch_up().await?;
        self.reach = Some(Arc::new(reach));
        holders::await_return(&self.inlet, std::mem::take(&mut self.is_new));
        self.inlet.pulling.clear();
        Ok(())
    }

    /// Waits until a pull is worthwhile, and says so; or until something has changed.
    async fn look_ahead(&mut self, policy: &Policy) -> bool {
        self.rest();
        let mut lookout = std::mem::take(&mut self.lookout);
        let sight = self.unless_changed(policy, lookout.watch(&self.worker, &self.inlet, policy)).await;
        self.lookout = lookout;
        // Under a rate, nothing is booked for jobs that may only have to be passed, unless one has needed it.
        self.has_backlog = sight == Some(Sight::Work) && (policy.rate.is_none() || self.has_backlog);
        // Where queues share a handler's line, their weights decide how much each adds to it.
        self.most = self.worker.slots.by_weight(self.inlet.index);
        sight.is_some()
    }

    async fn work_off_backlog(&mut self, policy: &Policy) -> Result<()> {
        let per_booking = |rate: Rate| (BOOKING.div_duration_f64(rate.interval()) as usize).max(1);
        let most =
            std::mem::replace(&mut self.most, usize::MAX).min(policy.rate.map_or(usize::MAX, per_booking));
        let Some(slots) = self.take_slots(policy, most).await else { return Ok(()) };
        let mut messages = slots.len();
        if let Some(rate) = policy.rate {
            self.rest();
            let meter = &self.inlet.meter;
            if meter.is_in_use() {
                // By a job in hand, which may need one of these slots.
                drop(slots);
                self.unless_changed(policy, meter.until_unused()).await;
                return Ok(());
            }
            let (starts, from) = meter.turn(rate, messages).await.map(|turn| (turn.starts, turn.from))?;
            if from > Instant::now() + MOMENT {
                // The slots may serve other queues until then. The booking stands.
                drop(slots);
                self.unless_changed(policy, sleep_until(from)).await;
                return Ok(());
            }
            if self.unless_changed(policy, sleep_until(from)).await.is_none() {
                return Ok(());
            }
            messages = messages.min(starts);
        }
        if self.inlet.has_setback() {
            return Ok(());
        }
        // What a limit or a rate allows must not lie idle in one worker's hands.
        let (is_limited, now) = (policy.rate.is_some() || policy.concurrency.is_some(), Instant::now());
        if !is_limited && self.worker.pace.turns_over(self.worker.slots.total, now) {
            messages += self.inlet.pace.ahead(self.inlet.taken_ahead.len(), now);
        }
        let pulled = self.pull(policy, Pull { messages, bytes: 0, wait: BRIEF_PULL }, Some(slots)).await;
        if self.ahead.front().is_some_and(|it| decode_queued(&it.delivery).is_ok_and(|job| job.unclaimed)) {
            Box::pin(self.claim_those_ahead(policy)).await;
        }
        self.start_those_ahead(policy).await;
        pulled
    }

    /// Claims that are made together share the broker's syncs. In their slots, too few would be made at a time.
    async fn claim_those_ahead(&mut self, policy: &Policy) {
        let (mut ahead, intake) = (std::mem::take(&mut self.ahead), &self.worker.intake);
        let claims = ahead
            .iter_mut()
            .map(async |it| it.prepared = intake.prepare(&it.delivery).await.ok().map(Box::new));
        self.unless_changed(policy, join_all(Vec::from_iter(claims))).await;
        self.ahead = ahead;
    }

    /// If the handlers have slowed down, the last ones get no slot in time, and go back to the queue.
    async fn start_those_ahead(&mut self, policy: &Policy) {
        let deadline = Instant::now() + MOMENT;
        while !self.ahead.is_empty() && !self.inlet.has_setback() {
            let Ok(Some(mut slots)) = timeout_at(deadline, self.take_slots(policy, usize::MAX)).await else {
                break;
            };
            while !self.ahead.is_empty()
                && let Some(slot) = slots.one()
            {
                let grant = Grant { slot: Some(slot), needs: None };
                running::spawn(self.ahead.pop_front().expect("one is left"), grant);
            }
        }
        self.ahead.drain(..).for_each(|message| running::spawn(message, Grant { slot: None, needs: None }));
    }

    /// An idle queue books no starts ahead, or every idle worker would add one to the next burst.
    async fn wait_for_job(&mut self, policy: &Policy) -> Result<()> {
        self.rest();
        // With every slot busy on long jobs, a job that was pulled now could only be handed back.
        let mut slots = None;
        if timeout(MOMENT, self.worker.slots.turnover()).await.is_err() {
            slots = self.take_slots(policy, 1).await;
            self.rest();
            if slots.is_none() {
                return Ok(());
            }
        }
        let wait = if slots.is_some() { BRIEF_PULL } else { IDLE_PULL.min(policy.lease / 3) };
        self.pull(policy, Pull { messages: 1, bytes: 0, wait }, slots).await?;
        // The job takes its slot, or says that it cannot start, before the next is asked for.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn pull(&mut self, policy: &Policy, pull: Pull, mut slots: Option<Taken>) -> Result<()> {
        let (needs, told) = policy.rate.map(|_| mpsc::unbounded_channel()).unzip();
        let Self { worker, inlet, puller, reach, has_backlog, ahead, .. } = self;
        *has_backlog = false;
        let start = move |delivery: Delivery| {
            *has_backlog = delivery.pending > 0 || delivery.count > 1;
            let Some(mut message) = receive(worker, inlet, reach, policy, delivery) else { return };
            match slots.as_mut().map(Taken::one) {
                Some(None) => {
                    message.ahead = Some(inlet.taken_ahead.token());
                    ahead.push_back(message);
                }
                slot => running::spawn(message, Grant { slot: slot.flatten(), needs: needs.clone() }),
            }
        };
        puller.pull(pull, start).await?;

        // Under a rate, more is booked only when these jobs have spent what they need, and only if any did.
        let Some(mut told) = told else { return Ok(()) };
        let (is_more_pending, mut has_backlog) = (self.has_backlog, false);
        while let Some(Some(need)) = self.unless_changed(policy, told.recv()).await {
            has_backlog |= is_more_pending || need == Need::Unmet;
        }
        self.has_backlog = has_backlog;
        Ok(())
    }

    async fn take_slots(&self, policy: &Policy, most: usize) -> Option<Taken> {
        self.unless_changed(policy, self.worker.slots.take(self.inlet.index, most)).await
    }

    fn rest(&self) {
        self.worker.slots.rest(self.inlet.index);
    }

    /// Waits for `wait`, unless the queue's settings change, the connection drops or the worker stops first.
    async fn unless_changed<T>(&self, policy: &Policy, wait: impl Future<Output = T>) -> Option<T> {
        let changed = async {
            let mut settings = self.worker.queues.settings.clone();
            while self.worker.queues.get(&self.inlet.queue).policy == *policy
                && settings.changed().await.is_ok()
            {}
        };
        let session = self.reach.as_ref()?.session();
        tokio::select! {
            biased;
            () = session.cancelled() => None,
            done = wait => Some(done),
            () = changed => None,
            () = self.worker.stopping.cancelled() => None,
        }
    }
}

/// Takes the lease on a delivery, unless this worker has the message in hand already.
fn receive(
    worker: &Arc<Shared>,
    inlet: &Arc<Inlet>,
    reach: &Option<Arc<Reach>>,
    policy: &Policy,
    delivery: Delivery,
) -> Option<Box<InHand>> {
    let (lease, was_settled) = match worker.leases.take(&delivery, &inlet.queue, policy.lease) {
        Arrival::New(lease) => (lease, false),
        Arrival::Settled(lease) => (lease, true),
        Arrival::Known => return None,
    };
    let mut message = InHand::new(worker, inlet, delivery, lease, policy, reach.clone());
    message.was_settled = was_settled;
    Some(message)
}
