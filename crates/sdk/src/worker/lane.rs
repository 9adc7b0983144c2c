//! One queue's pulls.
//!
//! While the queue has a backlog, the lane pulls for the slots it has been granted. While it is
//! empty, the lane holds no slot and keeps one pull for a single message.

use std::{sync::Arc, time::Duration};

use jetjobs_core::{
    Result,
    broker::{Delivery, Pause, Pull, Puller},
    names::queue_consumer,
    settings::{Policy, Rate},
};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    engine::Engine,
    execute::Execution,
    leases::Arrival,
    slots::{Slot, Taken},
};

/// A pull that holds slots waits only this long, in case the backlog has just gone elsewhere.
const BRIEF_PULL: Duration = Duration::from_millis(10);
/// An idle pull cannot be withdrawn safely, so this is also how long shutdown may wait for one.
const IDLE_PULL: Duration = Duration::from_secs(1);
/// How long slots may stand unused, and how recently one must have come free for an idle pull.
const MOMENT: Duration = Duration::from_millis(100);
/// How long a job from an idle pull is held for a slot, and for the queue's rate.
const HOLD_FOR_SLOT: Duration = Duration::from_millis(250);
const HOLD_FOR_RATE: Duration = Duration::from_secs(5);
/// One booking covers this much of a queue's rate, so starts come evenly.
const BOOKING: Duration = Duration::from_millis(50);

pub(super) struct Lane {
    engine: Arc<Engine>,
    index: usize,
    queue: Arc<str>,
    puller: Puller,
    has_backlog: bool,
    /// Starts that were booked at the queue's rate and are not used yet.
    booking: Option<Booking>,
}

#[derive(Clone, Copy)]
struct Booking {
    rate: Rate,
    starts: usize,
    from: Instant,
}

impl Lane {
    pub(super) fn new(engine: Arc<Engine>, index: usize) -> Self {
        let queue = Arc::clone(&engine.queues[index]);
        let pipeline = &engine.pipeline;
        let puller = Puller::new(pipeline.broker(), &pipeline.names().inbox, &queue_consumer(&queue));
        engine.metrics.introduce(&queue);
        Self { engine, index, queue, puller, has_backlog: false, booking: None }
    }

    pub(super) async fn run(mut self) {
        let engine = Arc::clone(&self.engine);
        let mut pause = Pause::default();
        while let Err(error) = self.pull_until_stopped(&mut pause).await {
            if pause.is_first() {
                tracing::warn!(queue = &*self.queue, %error, "cannot pull; trying again");
            }
            engine.vitals.set_trouble(self.index, Some(format!("queue {}: {error}", self.queue)));
            engine.slots.rest(self.index);
            pause.wait().await;
        }
        engine.slots.rest(self.index);
    }

    async fn pull_until_stopped(&mut self, pause: &mut Pause) -> Result<()> {
        let engine = Arc::clone(&self.engine);
        // After an error too: the consumer may have been deleted.
        let set_up = async {
            engine.pipeline.ensure_queue(&self.queue).await?;
            engine.pipeline.reconcile_queue(&self.queue).await
        };
        engine.stopping.run_until_cancelled(set_up).await.transpose()?;
        engine.vitals.set_trouble(self.index, None);
        while !engine.stopping.is_cancelled() {
            let policy = &engine.pipeline.queue(&self.queue).policy;
            self.booking = self.booking.filter(|booking| Some(booking.rate) == policy.rate);
            if policy.paused {
                engine.slots.rest(self.index);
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

    async fn work_off_backlog(&mut self, policy: &Policy) -> Result<()> {
        let per_booking = |rate: Rate| (BOOKING.div_duration_f64(rate.interval()) as usize).max(1);
        let most = self.booking.map(|booking| booking.starts).or(policy.rate.map(per_booking));
        let Some(mut slots) = self.take_slots(policy, most.unwrap_or(usize::MAX)).await else {
            return Ok(());
        };
        if let Some(rate) = policy.rate {
            let from = self.book(rate, slots.len()).await?;
            self.engine.slots.rest(self.index);
            if from > Instant::now() + MOMENT {
                // The slots may serve other queues until then. The booking stands.
                drop(slots);
                self.unless_changed(policy, sleep_until(from)).await;
                return Ok(());
            }
            sleep_until(from).await;
            self.booking = None;
        }

        self.has_backlog = false;
        let pull = Pull { messages: slots.len(), bytes: 0, wait: BRIEF_PULL };
        let Self { engine, queue, puller, has_backlog, .. } = self;
        let start = |delivery: Delivery| {
            *has_backlog = delivery.pending > 0 || delivery.count > 1;
            if let Some(execution) = receive(engine, queue, policy, delivery) {
                execution.spawn(slots.one());
            }
        };
        Ok(puller.pull(pull, start).await?)
    }

    async fn wait_for_job(&mut self, policy: &Policy) -> Result<()> {
        self.engine.slots.rest(self.index);
        // With every slot busy on long jobs, a job that was pulled now could only be handed back.
        let mut slots = None;
        if timeout(MOMENT, self.engine.slots.turnover()).await.is_err() {
            slots = self.take_slots(policy, 1).await;
            self.engine.slots.rest(self.index);
            if slots.is_none() {
                return Ok(());
            }
        }

        let wait = if slots.is_some() { BRIEF_PULL } else { IDLE_PULL.min(policy.lease / 3) };
        let mut pulled = None;
        self.puller.pull(Pull { messages: 1, bytes: 0, wait }, |delivery| pulled = Some(delivery)).await?;
        let Some(delivery) = pulled else { return Ok(()) };
        self.has_backlog = delivery.pending > 0 || delivery.count > 1;
        let Some(execution) = receive(&self.engine, &self.queue, policy, delivery) else { return Ok(()) };

        let (slot, outcome) = match self.slot_for_pulled(policy, slots).await {
            Ok(slot) => (slot, Ok(())),
            Err(error) => (None, Err(error)),
        };
        // Without a slot the job is handed back, and is then the backlog.
        self.has_backlog |= slot.is_none();
        execution.spawn(slot);
        outcome
    }

    /// An idle lane books no starts ahead, or every idle worker would add one to the next burst.
    async fn slot_for_pulled(&mut self, policy: &Policy, mut slots: Option<Taken>) -> Result<Option<Slot>> {
        if let Some(rate) = policy.rate {
            let from = self.book(rate, 1).await?;
            slots = slots.filter(|_| from <= Instant::now() + MOMENT);
            if from > Instant::now() + HOLD_FOR_RATE
                || self.unless_changed(policy, sleep_until(from)).await.is_none()
            {
                return Ok(None);
            }
        }
        if slots.is_none() {
            slots = timeout(HOLD_FOR_SLOT, self.take_slots(policy, 1)).await.ok().flatten();
        }
        self.booking = self.booking.filter(|_| slots.is_none());
        Ok(slots.and_then(|mut slots| slots.one()))
    }

    /// When the starts that the lane has booked may be used. It books some if it has none.
    async fn book(&mut self, rate: Rate, starts: usize) -> Result<Instant> {
        if let Some(booking) = self.booking {
            return Ok(booking.from);
        }
        let wait = self.engine.pipeline.book_starts(&self.queue, rate, starts as u32).await?;
        Ok(self.booking.insert(Booking { rate, starts, from: Instant::now() + wait }).from)
    }

    async fn take_slots(&self, policy: &Policy, most: usize) -> Option<Taken> {
        self.unless_changed(policy, self.engine.slots.take(self.index, most)).await
    }

    /// Waits for `wait`, unless the queue's settings change or the worker stops first.
    async fn unless_changed<T>(&self, policy: &Policy, wait: impl Future<Output = T>) -> Option<T> {
        let changed = async {
            let mut settings = self.engine.pipeline.settings().clone();
            while self.engine.pipeline.queue(&self.queue).policy == *policy
                && settings.changed().await.is_ok()
            {}
        };
        tokio::select! {
            biased;
            done = wait => Some(done),
            () = changed => None,
            () = self.engine.stopping.cancelled() => None,
        }
    }
}

/// Takes the lease on a delivery, unless this worker knows the message already.
fn receive(
    engine: &Arc<Engine>,
    queue: &Arc<str>,
    policy: &Policy,
    delivery: Delivery,
) -> Option<Box<Execution>> {
    match engine.leases.take(&delivery, queue, policy.lease) {
        Arrival::New(lease) => return Some(Execution::new(engine, queue, delivery, lease)),
        Arrival::InHand => {}
        Arrival::Settled => {
            let broker = engine.pipeline.broker().clone();
            engine.tasks.spawn(async move { broker.ack(&delivery.receipt).await });
        }
    }
    None
}
