//! Asking the store whether a copy of a job is spent, or how far it has come.
//!
//! The question has a subject of its own, so that workers may ask it and still read no job.

use std::time::Duration;

use jetjobs_jetstream::{Pause, Topic};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::wire::{Job, Message, Record};
use crate::topology::Connection;

/// A collector that cannot catch up in three seconds gives no answer.
const ONE_TRY: Duration = Duration::from_millis(3500);
/// Long enough for batches that a dead collector had taken to reach another.
const PATIENCE: Duration = Duration::from_secs(10);
/// Long enough for collectors to reconnect after the broker has restarted.
const PATIENCE_WITH_NO_COLLECTOR: Duration = Duration::from_secs(2);
/// For this long after a wait in vain, the question is only put briefly, or a backlog would crawl.
const IMPATIENT_FOR: Duration = Duration::from_secs(30);
const BRIEF_TRY: Duration = Duration::from_millis(100);

/// The question, which every collector that can read the store answers.
pub struct SpentCheck {
    topic: Topic,
    gave_up_at: Mutex<Option<Instant>>,
}

impl SpentCheck {
    pub fn new(connection: &Connection) -> Self {
        Self { topic: connection.topic(connection.names().spent()), gave_up_at: Mutex::default() }
    }

    /// The [outline](crate::lifecycle::outline) of the job of `copy`, given every event written before this call.
    ///
    /// If no collector can say, it is empty: jobs must go on running while the store is away.
    pub async fn ask(&self, copy: &Job) -> Record {
        let place = Job { id: copy.id.clone(), replay: copy.replay, step: copy.step, ..Job::default() };
        let is_impatient = self.gave_up_at.lock().is_some_and(|at| at.elapsed() < IMPATIENT_FOR);
        let (began, mut pause) = (Instant::now(), Pause::default());
        loop {
            let answer =
                self.topic.ask(place.encode_to_vec().into(), if is_impatient { BRIEF_TRY } else { ONE_TRY });
            let patience = match answer.await {
                Ok(answer) => return Record::decode(answer).unwrap_or_default(),
                Err(_) if is_impatient => return Record::default(),
                Err(error) if error.is_unheard() => PATIENCE_WITH_NO_COLLECTOR,
                Err(_) => PATIENCE,
            };
            if began.elapsed() > patience {
                *self.gave_up_at.lock() = Some(Instant::now());
                return Record::default();
            }
            pause.wait().await;
        }
    }
}
