//! Bringing the broker in line with the store: dead letters, keys and objects.
//!
//! A chore names a job, not an action: whoever does it reads the job, acts on that, and reads it
//! again. If the job has changed meanwhile, the action may have undone another collector's, so a
//! new chore is left. That needs no lock, and any chore can be done twice.

mod dead_letters;

use std::time::Duration;

use futures_util::future::join_all;
use jetjobs_core::bodies::Bodies;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Record, State};
use jetjobs_core::retry::Condition;
use jetjobs_core::submit::Keys;
use jetjobs_core::topology::{Connection, Link, Streams};
use jetjobs_core::trace::{self, Tracer};
use jetjobs_core::{Error, Result};
use tokio::time::{Instant, sleep};
use uuid::{Builder, Uuid};

use self::dead_letters::DeadLetters;
use crate::store::{Chore, Store};

const AT_ONCE: usize = 128;
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A younger chore is left to the task that made it.
const LEFT_OVER_AFTER: Duration = Duration::from_secs(2);

pub struct Effects {
    store: Store,
    pub letters: DeadLetters,
    keys: Keys,
    pub bodies: Bodies,
    streams: Streams,
    link: Link,
    tracer: Tracer,
}

impl Effects {
    pub fn new(connection: &Connection, store: &Store) -> Self {
        Self {
            store: store.clone(),
            letters: DeadLetters::new(connection),
            keys: Keys::new(connection),
            bodies: Bodies::new(connection),
            streams: connection.streams().clone(),
            link: connection.link(),
            tracer: Tracer::global(),
        }
    }

    /// Does the chores that a crash, an outage or a full disk has left over, for ever.
    pub async fn run(&self) {
        let condition = Condition::sound("updating dead letters, keys and objects");
        loop {
            let (began, mut rest) = (Instant::now(), LEFT_OVER_AFTER);
            let outcome = self.do_left_over_chores().await;
            if matches!(outcome, Err(Error::Full(_))) {
                // Many chores that are all refused must not keep the broker busy.
                rest = (began.elapsed() * 4).clamp(rest, LONGEST_REST);
            }
            if condition.note(outcome).is_none() {
                // Someone may have deleted a stream.
                let _ = self.streams.reconcile().await;
            }
            sleep(rest).await;
        }
    }

    async fn do_left_over_chores(&self) -> Result<()> {
        let millis = time::between(0, time::now()).saturating_sub(LEFT_OVER_AFTER).as_millis() as u64;
        let before = Builder::from_unix_timestamp_millis(millis, &[0; 10]).into_uuid();
        let (mut after, mut outcome) = (Uuid::nil(), Ok(()));
        loop {
            let chores = self.store.chores(after, before, AT_ONCE).await?;
            let Some(last) = chores.last() else { return outcome };
            after = last.ticket;
            // Writes that find the broker full must not hold up the removals that make room.
            outcome = outcome.and(self.do_chores(&chores).await);
            if !self.link.is_connected() {
                return outcome;
            }
        }
    }

    /// Does `chores`, and strikes off those that succeed. Gives the first failure.
    pub async fn do_chores(&self, chores: &[Chore]) -> Result<()> {
        let mut outcome = Ok(());
        for chores in chores.chunks(AT_ONCE) {
            let ids: Vec<_> = chores.iter().map(|chore| chore.job.uuid()).collect();
            let before = self.store.get_many(&ids).await?;
            let actions = chores.iter().zip(&ids).map(|(chore, id)| self.do_chore(chore, before.get(id)));
            let results = join_all(actions).await;
            let after = self.store.get_many(&ids).await?;

            let (mut done, mut again) = (Vec::new(), Vec::new());
            for ((chore, id), result) in chores.iter().zip(&ids).zip(results) {
                if before.get(id).and_then(letter) != after.get(id).and_then(letter) {
                    again.push(chore.renewed());
                }
                done.extend(result.is_ok().then_some(chore.ticket));
                outcome = outcome.and(result);
            }
            self.store.update_chores(&done, &again).await?;
        }
        outcome
    }

    async fn do_chore(&self, chore: &Chore, record: Option<&Record>) -> Result<()> {
        let (job, letter) = (&chore.job, record.and_then(letter));
        // A letter's subject names the queue, and a job's id can come again in another.
        if chore.letter
            && letter.and_then(|dead| dead.job.as_ref()).is_none_or(|dead| dead.queue != job.queue)
        {
            self.letters.remove(job).await?;
        }
        if let Some(dead) = letter {
            let began = time::system(time::now());
            self.letters.write(dead).await?;
            if !job.traceparent.is_empty() {
                let span = trace::producer("dead-letter").with_start_time(began);
                self.tracer.start(span, job, &trace::of(job));
            }
        }
        if record.is_none() {
            self.keys.release(job).await?;
            if chore.objects {
                for (object, ..) in self.bodies.list(Some(job.uuid())).await? {
                    self.bodies.remove(&object).await?;
                }
            }
        }
        Ok(())
    }
}

/// What `job-dlq` should hold for the job of `record`.
pub fn letter(record: &Record) -> Option<&Record> {
    (record.state() == State::Dead).then_some(record)
}
