//! Asking the store whether a copy of a job is spent, or how far it has come.
//!
//! The question has a subject of its own, so that workers may ask it and still read no job.

use std::time::Duration;

use jetjobs_jetstream::{Link, Pause, Topic};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lifecycle::is_spent;
use crate::model::wire::{Job, Message, Record, SpentQuery};
use crate::topology::Connection;

/// A collector that cannot catch up in three seconds gives no answer.
const ONE_TRY: Duration = Duration::from_millis(3500);
/// Long enough for batches that a dead collector had taken to reach another.
const PATIENCE: Duration = Duration::from_secs(10);
/// Long enough for collectors to reconnect after the broker has restarted.
const PATIENCE_WITH_NO_COLLECTOR: Duration = Duration::from_secs(2);
/// For this long after a wait in vain, a question is only put briefly, or a backlog would crawl.
const IMPATIENT_FOR: Duration = Duration::from_secs(30);
const BRIEF_TRY: Duration = Duration::from_millis(100);
/// For this long after a collector has not even read the store, no question is put at all.
const SILENCE_LASTS: Duration = Duration::from_secs(1);

/// The question, which every collector that can read the store answers with the job's
/// [outline](crate::lifecycle::outline). Jobs must go on running while the store is away, so it may go unanswered.
pub struct SpentCheck {
    topic: Topic,
    link: Link,
    /// When no collector was there, or none could catch up.
    gave_up_at: Mutex<Option<Instant>>,
    /// When one that was listening did not answer a question that needs no catching up.
    silent_at: Mutex<Option<Instant>>,
}

impl SpentCheck {
    pub fn new(connection: &Connection) -> Self {
        let topic = connection.topic(connection.names().spent());
        Self { topic, link: connection.link(), gave_up_at: Mutex::default(), silent_at: Mutex::default() }
    }

    /// The job of `copy`, given every event written before this call. It is empty if no collector can say.
    pub async fn ask(&self, copy: &Job) -> Record {
        self.ask_as_of(copy, i64::MAX).await.unwrap_or_default()
    }

    /// The same, given every event written before `time`. That takes no wait once the store has come so far.
    pub async fn ask_as_of(&self, copy: &Job, time: i64) -> Option<Record> {
        if self.is_within(&self.silent_at, SILENCE_LASTS) {
            return None;
        }
        let is_impatient = self.is_within(&self.gave_up_at, IMPATIENT_FOR);
        let (began, mut pause) = (Instant::now(), Pause::default());
        loop {
            let patience = match self.put(copy, time, if is_impatient { BRIEF_TRY } else { ONE_TRY }).await {
                Ok(record) => {
                    *self.gave_up_at.lock() = None;
                    return Some(record);
                }
                Err(error) if error.is_unheard() => PATIENCE_WITH_NO_COLLECTOR,
                Err(_) => PATIENCE,
            };
            if is_impatient || began.elapsed() > patience {
                *self.gave_up_at.lock() = self.link.is_up_since(began).then(Instant::now);
                // A collector that is slow or behind can still tell of an end that it has stored.
                return self.glance(copy).await.filter(|record| is_spent(record, copy));
            }
            pause.wait().await;
        }
    }

    /// The job as the store has it just now, if a collector says so at the first try.
    pub async fn glance(&self, copy: &Job) -> Option<Record> {
        if self.is_within(&self.silent_at, SILENCE_LASTS) {
            return None;
        }
        let patience = if self.is_within(&self.silent_at, IMPATIENT_FOR) { BRIEF_TRY } else { ONE_TRY };
        let (began, answer) = (Instant::now(), self.put(copy, 0, patience).await);
        let is_silent =
            answer.as_ref().is_err_and(|error| !error.is_unheard()) && self.link.is_up_since(began);
        *self.silent_at.lock() = is_silent.then(Instant::now);
        answer.ok()
    }

    /// A missing answer counts only on the connection that waited for it: a broker that is away tells nothing of the
    /// collectors, and it is when the broker is back that their answers matter most.
    fn is_within(&self, time: &Mutex<Option<Instant>>, age: Duration) -> bool {
        time.lock().is_some_and(|time| time.elapsed() < age && self.link.is_up_since(time))
    }

    async fn put(
        &self,
        copy: &Job,
        committed_until: i64,
        patience: Duration,
    ) -> jetjobs_jetstream::Result<Record> {
        let query = SpentQuery { id: copy.id.clone(), replay: copy.replay, committed_until };
        let answer = self.topic.ask(query.encode_to_vec().into(), patience).await?;
        *self.silent_at.lock() = None;
        Ok(Record::decode(answer).unwrap_or_default())
    }
}
