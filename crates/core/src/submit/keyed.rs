//! Letting in a job that has an idempotency key, and so may have been sent before.

use std::time::Duration;

use jetjobs_jetstream::Pause;
use tokio::time::timeout;

use super::keys::{KEY_TRIES, Key, Reserved};
use super::submitter::{IfFull, Origin, Submitted, Submitter, undecided};
use crate::lifecycle::{lose_forgotten, next};
use crate::model::time;
use crate::model::wire::{Job, Record, State};
use crate::topology::Epoch;
use crate::{Error, Result, crash};

/// A job is stored this soon after it got its id.
const STORED_WITHIN: Duration = Duration::from_secs(1);
const READ_BACK: Duration = Duration::from_secs(3);

impl Submitter {
    pub(super) async fn submit_keyed(&self, mut job: Box<Job>, origin: Origin<'_>) -> Result<Submitted> {
        let (new_id, admitted) = (job.id.clone(), self.admission.admit(&job, &self.queues).await);
        // Before anything is published, so that the epoch can tell how far the inbox had come.
        let epoch = self.epochs.of_connection().await?;
        for _ in 0..KEY_TRIES {
            job.id = new_id.clone();
            let first = match self.keys.take(&job, admitted.clone()).await? {
                Some(Key::New(reserved)) => return self.submit_first(job, reserved, origin).await,
                Some(Key::Known(first)) => first,
                None => continue,
            };
            job.id = first.reservation.job_id.clone();
            let id = job.uuid();
            let is_confirmed = first.reservation.confirmed;
            let has_run = !is_confirmed && self.keys.claims.holder(&job).await?.is_some();
            if is_confirmed || (job.held && has_run) {
                self.revive(job, admitted, epoch, origin).await?;
                return Ok(Submitted { id, duplicate: true });
            }
            // The first sender is still at it, or died on the way. How far it came, only publishing tells.
            let Some(first) = self.keys.share(&job, first).await.map_err(undecided)? else { continue };
            let was_stored = self.accept(job.clone(), origin, IfFull::Wait).await.map_err(undecided)?;
            self.keys.confirm(&job, first).await;
            // The gate admits a job once, and does not say whether this was the time.
            return Ok(Submitted { id, duplicate: was_stored || has_run || job.held });
        }
        Err(Error::Unavailable("the key's reservation keeps changing".into()))
    }

    async fn submit_first(&self, job: Box<Job>, reserved: Reserved, origin: Origin<'_>) -> Result<Submitted> {
        crash::point("submit-after-reserve");
        let accepted = self.accept(job.clone(), origin, IfFull::Refuse).await;
        self.keys.conclude(&job, reserved, &accepted).await;
        accepted.map(|duplicate| Submitted { id: job.uuid(), duplicate })
    }

    /// Stores a job again that was accepted once, if it has been lost or may have been.
    async fn revive(
        &self,
        job: Box<Job>,
        admitted: Result<()>,
        epoch: Epoch,
        origin: Origin<'_>,
    ) -> Result<()> {
        let first_sent_at = time::of_id(job.uuid());
        let is_in_doubt = first_sent_at < epoch.start;
        let known = if is_in_doubt {
            self.spent.ask_as_of(&job, epoch.start).await
        } else {
            self.spent.glance(&job).await
        };
        if job.held && known.as_ref().is_none_or(|known| known.job.is_none()) {
            return self.revive_held(job, admitted, origin).await.map_err(undecided);
        }
        let Some(known) = known else { return Ok(()) };
        let may_be_cut_off = |stored: &Job| {
            let is_unstarted = stored.unclaimed && stored.replay == 0 && known.state() == State::Queued;
            is_unstarted && time::after(first_sent_at, STORED_WITHIN) > epoch.inbox_until
        };
        // The resend lacks a payload that was corrected.
        if let Some(stored) = known.job.as_ref().filter(|stored| known.is_lost() && stored.payload_since == 0)
        {
            let lost = Job { replay: stored.replay, attempts: stored.attempts, ..*job };
            let replay = next::replay(&Record { job: Some(lost), ..known }, time::now());
            let asked = Job { id: replay.id.clone(), replay: replay.replay, ..Job::default() };
            self.accept(replay.into(), origin, IfFull::Refuse).await?;
            self.read_back(&asked).await;
        } else if is_in_doubt && known.job.as_ref().is_none_or(may_be_cut_off) {
            // If the first copy is there after all, the claim drops one of the two.
            self.accept(job, origin, IfFull::Wait).await.map_err(undecided)?;
        }
        Ok(())
    }

    /// Waits a moment for the store to hear of `replay`, or the sender would be shown that the job is lost.
    async fn read_back(&self, replay: &Job) {
        let is_older = |known: Record| known.job.is_some_and(|stored| stored.replay < replay.replay);
        let heard = async {
            let mut pause = Pause::default();
            while self.spent.glance(replay).await.is_some_and(is_older) {
                pause.wait().await;
            }
        };
        let _ = timeout(READ_BACK, heard).await;
    }

    /// No stream vouches for a held job that the store may lack.
    async fn revive_held(&self, mut job: Box<Job>, admitted: Result<()>, origin: Origin<'_>) -> Result<()> {
        let known = match self.keys.claims.holder(&job).await? {
            Some(_) => self.spent.ask_as_of(&job, i64::MAX).await,
            None => None,
        };
        match known {
            Some(Record { job: Some(_), .. }) => Ok(()),
            Some(_) => {
                self.bodies.spill_payload(&mut job).await?;
                self.mover.record(&lose_forgotten(Job { held: false, ..*job })).await
            }
            // The gate admits it only once, and a claim keeps it from running again. But each repeat takes room.
            None => {
                admitted?;
                self.accept(job, origin, IfFull::Wait).await.map(drop)
            }
        }
    }
}
