//! Noticing where the store and the broker disagree, although no event says so.

mod identities;
mod jobs;
mod letters;
mod objects;
mod stopping;
mod suspicion;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::retry::Condition;
use jetjobs_core::topology::Connection;
use jobs::JobAudit;
use stopping::StoppingAudit;
use tokio::time::{Instant, sleep};

use crate::shared::Shared;

const JOBS_EVERY: Duration = Duration::from_secs(5);
const STOPPING_EVERY: Duration = Duration::from_millis(500);
const LETTERS_EVERY: Duration = Duration::from_secs(30);
const OBJECTS_EVERY: Duration = Duration::from_hours(1);

/// It makes its handles at once, and audits for as long as the future is polled.
pub fn audit(connection: &Connection, shared: &Arc<Shared>) -> impl Future<Output = ()> + use<> {
    let (mut jobs, shared) = (JobAudit::new(connection, shared), Arc::clone(shared));
    let (streams, stopping) = (connection.streams().clone(), StoppingAudit::new(connection, &shared));
    async move {
        let jobs = async {
            let condition = Condition::sound("looking for lost jobs");
            loop {
                if condition.note(jobs.look().await).is_none() {
                    // A stream that cannot be read is not an empty one. If it was deleted, it is made anew.
                    let _ = streams.reconcile().await;
                }
                sleep(JOBS_EVERY).await;
            }
        };
        let stopping = async {
            let condition = Condition::sound("freeing the keys of cancelled jobs");
            loop {
                let began = Instant::now();
                condition.note(stopping.look().await);
                // A search through a long queue must not keep the broker busy.
                sleep(STOPPING_EVERY + began.elapsed() * 2).await;
            }
        };
        let letters = async {
            let (condition, mut foreign) = (Condition::sound("checking job-dlq"), 0);
            loop {
                condition.note(letters::audit(&shared, &mut foreign).await);
                sleep(LETTERS_EVERY).await;
            }
        };
        let objects = async {
            let condition = Condition::sound("removing orphaned objects");
            loop {
                let removed = condition.note(objects::remove_orphans(&shared).await);
                sleep(if removed.is_some() { OBJECTS_EVERY } else { LETTERS_EVERY }).await;
            }
        };
        tokio::join!(jobs, stopping, letters, objects);
    }
}
