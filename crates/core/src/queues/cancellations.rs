use std::collections::HashMap;

use jetjobs_jetstream::{Mirrored, mirror};
use tokio::sync::watch;
use uuid::Uuid;

use crate::Result;
use crate::model::wire::{Cancellation, Job, Message};
use crate::topology::Connection;

/// Every cancellation in force, kept current. Workers and the forwarder consult it for each job.
#[derive(Clone)]
pub struct Cancellations(watch::Receiver<UpToReplay>);

#[derive(Default)]
struct UpToReplay(HashMap<Uuid, u32>);

impl Mirrored for UpToReplay {
    fn apply(&mut self, key: &str, value: &[u8]) {
        let Ok(id) = key.parse() else { return };
        match Cancellation::decode(value) {
            Ok(cancellation) if !value.is_empty() => self.0.insert(id, cancellation.replay),
            _ => self.0.remove(&id),
        };
    }
}

impl Cancellations {
    pub async fn follow(connection: &Connection) -> Result<Self> {
        Ok(Self(mirror(connection.cancels()).await?))
    }

    pub fn covers(&self, job: &Job) -> bool {
        self.0.borrow().0.get(&job.uuid()).is_some_and(|up_to| job.replay <= *up_to)
    }

    /// Waits until there may be a new one.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
