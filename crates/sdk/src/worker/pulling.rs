//! One queue's pulls.
//!
//! While the queue has a backlog, it pulls for the slots that it has been granted. While it is
//! empty, it keeps no slot, and has one pull waiting for a single message.

use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::model::settings::{Policy, Rate};
use jetjobs_core::retry::Pause;
use jetjobs_core::topology::{Delivery, Pull, Puller};
use tokio::time::{Instant, sleep_until, timeout};

use super::leases::Arrival;
use super::reach::Reach;
use super::running;
use super::settling::InHand;
use super::shared::Shared;
use super::slots::{Slot, Taken};

/// A pull that has taken slots waits only this long, in case the backlog has just gone elsewhere.
const BRIEF_PULL: Duration = Duration::from_millis(10);
/// An idle pull cannot be withdrawn safely, so this is also how long shutdown may wait for one.
const IDLE_PULL: Duration = Duration::from_secs(1);
/// How long slots may stand unused, and how recently one must have come free for an idle pull.
const MOMENT: Duration = Duration::from_millis(100);
/// How long a job from an idle pull is kept for a slot, and for the queue's rate.
const KEEP_FOR_SLOT: Duration = Duration::from_millis(250);
const KEEP_FOR_RATE: Duration = Duration::from_secs(5);
/// One booking covers this much of a queue's rate, so starts come evenly.
const BOOKING: Duration = Duration::from_millis(50);

pub(super) struct Feed {
    worker: Arc<Shared>,
    index: usize,
    queue: Arc<str>,
    puller: Puller,
    /// Made anew for each connection.
    reach: Option<Arc<Reach>>,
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

impl Feed {
    pub(super) fn new(worker: Arc<Shared>, index: usize) -> Self {
        let queue = Arc::clone(&worker.queue_names[index]);
        let puller = worker.queues.consumer(&queue).puller();
        worker.metrics.introduce(&queue);
        Self { worker, index, queue, puller, reach: None, has_backlog: false, booking: None }
    }

    pub(super) async fn run(mut self) {
        let worker = Arc::clone(&self.worker);
        let mut pause = Pause::default();
        while let Err(error) = self.pull_until_stopped(&mut pause).await {
            worker.pulling[self.index].fail(&error);
            worker.slots.rest(self.index);
            pause.wait().await;
        }
        worker.slots.rest(self.index);
    }

    async fn pull_until_stopped(&mut self, pause: &mut Pause) -> Result<()> {
        let worker = Arc::clone(&self.worker);
        self.reach = None;
        while !worker.stopping.is_cancelled() {
            if self.reach.as_ref().is_none_or(|reach| reach.session().is_cancelled()) {
                worker.stopping.run_until_cancelled(self.set_up()).await.transpose()?;
                continue;
            }
            let policy = &worker.queues.get(&self.queue).policy;
            self.booking = self.booking.filter(|booking| Some(booking.rate) == policy.rate);
            if policy.paused {
                worker.slots.rest(self.index);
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
        let Shared { queues, cancellations, reaches, pulling, slots, .. } = &*self.worker;
        self.reach = None;
        slots.rest(self.index);
        queues.ensure(&self.queue).await?;
        queues.reconcile(&self.queue).await?;
        let reach = reaches.open(&self.queue).await?;
        // Jobs may have been cancelled, or the queue paused, while this worker was cut off.
        cancellations.catch_up().await?;
        queues.catch_up().await?;
        self.reach = Some(Arc::new(reach));
        pulling[self.index].clear();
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
            self.worker.slots.rest(self.index);
            if from > Instant::now() + MOMENT {
                // The slots may serve other queues until then. The booking stands.
                drop(slots);
                self.unless_changed(policy, sleep_until(from)).await;
                return Ok(());
            }
            if self.unless_changed(policy, sleep_until(from)).await.is_none() {
                return Ok(());
            }
            self.booking = None;
        }

        self.has_backlog = false;
        let pull = Pull { messages: slots.len(), bytes: 0, wait: BRIEF_PULL };
        let Self { worker, queue, puller, reach, has_backlog, .. } = self;
        let start = |delivery: Delivery| {
            *has_backlog = delivery.pending > 0 || delivery.count > 1;
            if let Some(message) = receive(worker, queue, reach, policy, delivery) {
                running::spawn(message, slots.one());
            }
        };
        Ok(puller.pull(pull, start).await?)
    }

    async fn wait_for_job(&mut self, policy: &Policy) -> Result<()> {
        self.worker.slots.rest(self.index);
        // With every slot busy on long jobs, a job that was pulled now could only be handed back.
        let mut slots = None;
        if timeout(MOMENT, self.worker.slots.turnover()).await.is_err() {
            slots = self.take_slots(policy, 1).await;
            self.worker.slots.rest(self.index);
            if slots.is_none() {
                return Ok(());
            }
        }

        let wait = if slots.is_some() { BRIEF_PULL } else { IDLE_PULL.min(policy.lease / 3) };
        let mut pulled = None;
        self.puller.pull(Pull { messages: 1, bytes: 0, wait }, |delivery| pulled = Some(delivery)).await?;
        let Some(delivery) = pulled else { return Ok(()) };
        self.has_backlog = delivery.pending > 0 || delivery.count > 1;
        let Some(message) = receive(&self.worker, &self.queue, &self.reach, policy, delivery) else {
            return Ok(());
        };

        let (slot, outcome) = match self.slot_for_pulled(policy, slots).await {
            Ok(slot) => (slot, Ok(())),
            Err(error) => (None, Err(error)),
        };
        // Without a slot the job is handed back, and is then the backlog.
        self.has_backlog |= slot.is_none();
        running::spawn(message, slot);
        outcome
    }

    /// An idle queue books no starts ahead, or every idle worker would add one to the next burst.
    async fn slot_for_pulled(&mut self, policy: &Policy, mut slots: Option<Taken>) -> Result<Option<Slot>> {
        if let Some(rate) = policy.rate {
            let from = self.book(rate, 1).await?;
            slots = slots.filter(|_| from <= Instant::now() + MOMENT);
            if from > Instant::now() + KEEP_FOR_RATE
                || self.unless_changed(policy, sleep_until(from)).await.is_none()
            {
                return Ok(None);
            }
        }
        if slots.is_none() {
            slots = timeout(KEEP_FOR_SLOT, self.take_slots(policy, 1)).await.ok().flatten();
        }
        self.booking = self.booking.filter(|_| slots.is_none());
        Ok(slots.and_then(|mut slots| slots.one()))
    }

    /// When the starts that were booked may be used. It books some if it has none.
    async fn book(&mut self, rate: Rate, starts: usize) -> Result<Instant> {
        if let Some(booking) = self.booking {
            return Ok(booking.from);
        }
        let wait = self.worker.rates.book(&self.queue, rate, starts as u32).await?;
        Ok(self.booking.insert(Booking { rate, starts, from: Instant::now() + wait }).from)
    }

    async fn take_slots(&self, policy: &Policy, most: usize) -> Option<Taken> {
        self.unless_changed(policy, self.worker.slots.take(self.index, most)).await
    }

    /// Waits for `wait`, unless the queue's settings change, the connection drops or the worker stops first.
    async fn unless_changed<T>(&self, policy: &Policy, wait: impl Future<Output = T>) -> Option<T> {
        let changed = async {
            let mut settings = self.worker.queues.settings.clone();
            while self.worker.queues.get(&self.queue).policy == *policy && settings.changed().await.is_ok() {}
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

/// Takes the lease on a delivery, unless this worker knows the message already.
fn receive(
    worker: &Arc<Shared>,
    queue: &Arc<str>,
    reach: &Option<Arc<Reach>>,
    policy: &Policy,
    delivery: Delivery,
) -> Option<Box<InHand>> {
    match worker.leases.take(&delivery, queue, policy.lease) {
        Arrival::New(lease) => return Some(InHand::new(worker, queue, delivery, lease, reach.clone())),
        Arrival::Known => {}
        Arrival::Settled => drop(worker.tasks.spawn(async move { delivery.receipt.ack().await })),
    }
    None
}
