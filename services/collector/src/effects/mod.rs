//! Telling the broker what the store has decided.
//!
//! An effect is written in the transaction that causes it, carried out after the commit, and then deleted.
//! One collector holds it under a lease. After a crash it is carried out again, so each is safe to repeat:
//! it reads its job first, and does only what that still calls for.

mod cancelled;
mod dead_letters;
mod put_back;

use std::collections::HashMap;
use std::time::Duration;

use cancelled::CancelledCopies;
use dead_letters::DeadLetters;
pub use dead_letters::letter;
use futures_util::future::join_all;
use jetjobs_core::bodies::Bodies;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Body, Job, Record, State};
use jetjobs_core::queues::Canceller;
use jetjobs_core::retry::Condition;
use jetjobs_core::submit::Keys;
use jetjobs_core::topology::{Connection, Link, Streams};
use jetjobs_core::{Error, Result, crash};
use put_back::PutBack;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::store::{Action, CHUNK, Effect, Store, Track};

const AT_ONCE: usize = 128;
const LEASE: Duration = Duration::from_secs(5);
/// How soon effects are noticed that another collector has left.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Effects {
    store: Store,
    pub letters: DeadLetters,
    pub bodies: Bodies,
    keys: Keys,
    canceller: Canceller,
    cancelled: CancelledCopies,
    put_back: PutBack,
    streams: Streams,
    link: Link,
    /// For each track.
    woken: [Notify; 3],
    turns: [Mutex<()>; 3],
    /// A key's digest needs the whole payload, so the large ones take turns.
    large_payload: Mutex<()>,
}

impl Effects {
    pub fn new(connection: &Connection, store: &Store) -> Self {
        Self {
            store: store.clone(),
            letters: DeadLetters::new(connection),
            bodies: Bodies::new(connection),
            keys: Keys::new(connection),
            canceller: Canceller::new(connection),
            cancelled: CancelledCopies::new(connection),
            put_back: PutBack::new(connection, store),
            streams: connection.streams().clone(),
            link: connection.link(),
            woken: Default::default(),
            turns: Default::default(),
            large_payload: Mutex::default(),
        }
    }

    /// Says that a commit has caused some.
    pub fn wake(&self, track: Track) {
        self.woken[track as usize].notify_one();
    }

    /// Carries out effects as they come, for ever.
    pub async fn run(&self) {
        join_all(Track::ALL.map(|track| self.follow(track))).await;
    }

    async fn follow(&self, track: Track) {
        let condition = Condition::sound(match track {
            Track::Stops => "stopping the jobs of cancelled workflows",
            Track::PutBacks => "putting jobs back",
            Track::Others => "telling the broker of changes to the store",
        });
        loop {
            let (began, outcome) = (Instant::now(), self.carry_out_on(track).await);
            let is_refused = outcome.as_ref().is_err_and(|error| !matches!(error, Error::Unavailable(_)));
            if condition.note(outcome).is_none() {
                // Someone may have deleted a stream.
                let _ = self.streams.reconcile().await;
            }
            if is_refused {
                // Many effects that are all refused must not keep the broker busy.
                sleep((began.elapsed() * 4).clamp(LOOK_EVERY, LONGEST_REST)).await;
            } else {
                let _ = timeout(LOOK_EVERY, self.woken[track as usize].notified()).await;
            }
        }
    }

    /// Tries each effect that nobody holds. Gives the first failure.
    pub async fn carry_out(&self) -> Result<()> {
        join_all(Track::ALL.map(|track| self.carry_out_on(track))).await.into_iter().collect()
    }

    async fn carry_out_on(&self, track: Track) -> Result<()> {
        let _turn = self.turns[track as usize].lock().await;
        // One search serves them all.
        let at_once = if track == Track::PutBacks { CHUNK } else { AT_ONCE };
        let (began_at, mut outcome) = (time::now(), Ok(()));
        while self.link.is_connected() {
            let effects =
                self.store.take_effects(track, began_at, time::after(time::now(), LEASE), at_once).await?;
            // Writes that find the broker full must not hold up the removals that make room.
            outcome = outcome.and(self.carry_out_some(&effects).await);
            if effects.len() < at_once {
                return outcome;
            }
        }
        outcome.and(Err(Error::Unavailable("the broker is unavailable: not connected".into())))
    }

    /// Strikes off those that succeed.
    async fn carry_out_some(&self, effects: &[Effect]) -> Result<()> {
        if effects.is_empty() {
            return Ok(());
        }
        let of = |action| Vec::from_iter(effects.iter().filter(|effect| effect.action == action));
        // These two look through streams, once for all their jobs.
        let removed = &self.cancelled.remove(&of(Action::RemoveCopy)).await;
        let put_back = &self.put_back.publish(&of(Action::PutBack)).await;

        let ids = Vec::from_iter(effects.iter().map(|effect| effect.job.uuid()));
        let before = &self.store.get_many(&ids).await?;
        let results = join_all(Vec::from_iter(effects.iter().map(|effect| async move {
            let (job, record) = (&effect.job, before.get(&effect.job.uuid()));
            match (effect.action, record) {
                (Action::UpdateLetter, _) => self.letters.update(&self.store, job, record).await,
                (Action::ReleaseKey, None) => self.keys.release(job).await,
                (Action::RemoveBodies, None) => self.remove_bodies(job).await,
                (Action::Cancel | Action::Stop, Some(record)) if must_not_run(record, job) => {
                    self.canceller.cancel(job).await
                }
                // Its run may still be under way, and keep the replay waiting.
                (Action::Cancel | Action::Stop, Some(Record { job: Some(later), .. }))
                    if later.replay > job.replay =>
                {
                    self.canceller.cancel_unless_covered(job).await
                }
                (Action::RestoreKey, Some(record)) => self.restore_key(record).await,
                (Action::RestoreKey, None) => self.restore_workflow_key(job.uuid()).await,
                (Action::RemoveCopy, _) => removed.clone(),
                (Action::PutBack, _) => put_back.clone(),
                _ => Ok(()),
            }
        })))
        .await;
        crash::point("collector-after-effects");

        let done =
            effects.iter().zip(&results).filter_map(|(effect, result)| result.is_ok().then_some(effect));
        let again = self.letters_to_redo(&of(Action::UpdateLetter), before).await?;
        self.store.finish_effects(&Vec::from_iter(done), again).await?;
        results.into_iter().collect()
    }

    /// If a job has changed meanwhile, our letter may have undone the one that another collector wrote.
    async fn letters_to_redo(
        &self,
        written: &[&Effect],
        before: &HashMap<Uuid, Record>,
    ) -> Result<Vec<Effect>> {
        let after = self.store.get_many(&Vec::from_iter(written.iter().map(|it| it.job.uuid()))).await?;
        let has_changed = |id| before.get(&id).and_then(letter) != after.get(&id).and_then(letter);
        let changed = written.iter().filter(|effect| has_changed(effect.job.uuid()));
        Ok(changed.map(|effect| Effect::new(Action::UpdateLetter, &effect.job)).collect())
    }

    async fn remove_bodies(&self, job: &Job) -> Result<()> {
        for (object, ..) in self.bodies.list(Some(job.uuid())).await? {
            self.bodies.remove(&object).await?;
        }
        Ok(())
    }

    async fn restore_workflow_key(&self, id: Uuid) -> Result<()> {
        let Some(row) = self.store.workflows().await?.get(id).await? else { return Ok(()) };
        self.keys.restore(&row.course.close(0).key_holder()).await
    }

    /// If its payload has gone too, the job can never run, and its key is better left free.
    async fn restore_key(&self, record: &Record) -> Result<()> {
        let Some((job, payload)) = record.job.as_ref().zip(record.payload_in(0)) else { return Ok(()) };
        let _turn = if payload.object.is_empty() { None } else { Some(self.large_payload.lock().await) };
        let Some(inline) = self.bodies.load(payload).await? else { return Ok(()) };
        self.keys.restore(&Job { payload: Some(Body { inline, ..payload.clone() }), ..job.clone() }).await
    }
}

fn must_not_run(record: &Record, job: &Job) -> bool {
    let is_same = record.job.as_ref().is_some_and(|stored| stored.replay == job.replay);
    is_same && (record.is_lost() || record.state() == State::Cancelled)
}
