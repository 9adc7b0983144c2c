//! Queues: a record in the settings bucket, and a consumer that matches it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Serialize, de::IgnoredAny};
use tokio::{sync::watch, time::timeout};

use super::{ConsumerPlan, Pipeline};
use crate::{
    Error, Result,
    broker::{Bucket, Mirrored, absent_on, code},
    names::{check_name, queue_consumer},
    settings::{Limits, Policy, QueueRecord},
};

const LIMITS_KEY: &str = "limits";
const QUEUE_PREFIX: &str = "queue.";
const LEASE_NOTICE: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(5);

/// The pipeline's settings, as every service sees them.
#[derive(Debug, Default)]
pub struct Settings {
    /// Every queue, by name.
    pub queues: BTreeMap<String, Arc<Queue>>,
    /// The bounds that the dispatcher has set.
    pub limits: Limits,
}

/// One queue's settings.
#[derive(Debug, Default)]
pub struct Queue {
    /// Who said what.
    pub record: QueueRecord,
    /// What that comes to.
    pub policy: Policy,
}

impl Mirrored for Settings {
    fn apply(&mut self, key: &str, value: &[u8]) {
        let applied = match key.strip_prefix(QUEUE_PREFIX) {
            Some(name) if value.is_empty() => return self.queues.retain(|known, _| known != name),
            Some(name) => serde_json::from_slice(value).map(|record: QueueRecord| {
                self.queues.insert(name.to_owned(), Arc::new(Queue { policy: record.policy(), record }));
            }),
            None if key == LIMITS_KEY => serde_json::from_slice(value).map(|limits| self.limits = limits),
            None => Ok(()),
        };
        if let Err(error) = applied {
            tracing::warn!(key, %error, "ignoring an unreadable setting");
        }
    }
}

impl Pipeline {
    /// The settings, kept current.
    pub fn settings(&self) -> &watch::Receiver<Settings> {
        &self.0.settings
    }

    /// A queue's settings; the defaults if it is not known.
    pub fn queue(&self, name: &str) -> Arc<Queue> {
        self.settings().borrow().queues.get(name).cloned().unwrap_or_default()
    }

    /// The name of every queue.
    pub fn queue_names(&self) -> Vec<String> {
        self.settings().borrow().queues.keys().cloned().collect()
    }

    /// Makes sure that the queue exists, so that a job sent to it has a consumer.
    pub async fn ensure_queue(&self, name: &str) -> Result<()> {
        if self.knows(name) {
            return Ok(());
        }
        // One at a time: a bulk submit to a new queue would otherwise create it a thousand times over.
        let create = Box::pin(async {
            let _turn = self.0.creating_queue.lock().await;
            if self.knows(name) { Ok(()) } else { self.update_queue(name, |_| {}).await.map(drop) }
        });
        timeout(PATIENCE, create)
            .await
            .unwrap_or_else(|_| Err(Error::Unavailable(format!("queue {name} is not set up yet"))))
    }

    /// Changes a queue's record, creating the queue if need be, and has its consumer follow.
    pub async fn update_queue(&self, name: &str, change: impl Fn(&mut QueueRecord)) -> Result<QueueRecord> {
        check_name("queue", name)?;
        self.check_room_for(name)?;
        let record = loop {
            let (old, revision) = self.read_queue(name).await?;
            let mut record = old.clone().unwrap_or_default();
            let old_lease = if old.is_some() { record.policy().lease } else { Duration::ZERO };
            change(&mut record);
            record.configured.check()?;
            record.live.check()?;
            match old {
                Some(old) if old == record => break record,
                Some(_) => {}
                // Whoever sees the record takes the consumer for granted.
                None => self.reconcile_consumer(&self.consumer_of(name, &record)).await?,
            }
            if self.settings_bucket().swap(&key(name), revision, to_json(&record)).await?.is_some() {
                if record.policy().lease < old_lease {
                    // Workers renew by the new lease first, or the server would take their jobs away.
                    tokio::time::sleep(LEASE_NOTICE).await;
                }
                break record;
            }
        };
        self.reconcile_queue(name).await?;
        // So that the caller reads its own write. A rival's write may mean that this never matches.
        let mut settings = self.settings().clone();
        let seen = settings
            .wait_for(|settings| settings.queues.get(name).is_some_and(|queue| queue.record == record));
        let _ = timeout(Duration::from_secs(2), seen).await;
        Ok(record)
    }

    /// Brings a queue's consumer in line with its record, and creates it if it has gone.
    pub async fn reconcile_queue(&self, name: &str) -> Result<()> {
        // From the leader, since a stale copy would undo a change that has just been made.
        let (record, _) = self.read_queue(name).await?;
        self.reconcile_consumer(&self.consumer_of(name, &record.unwrap_or_default())).await
    }

    /// Forgets an empty queue, such as a misspelt one. It comes back with its next job or worker.
    pub async fn remove_queue(&self, name: &str) -> Result<()> {
        check_name("queue", name)?;
        let inbox = &self.names().inbox;
        if self.broker().next_message(inbox, &self.names().queue(name), 1).await?.is_some() {
            return Err(Error::Conflict(format!("queue {name} still holds jobs")));
        }
        if let (Some(_), revision) = self.read_queue(name).await?
            && !self.settings_bucket().delete(&key(name), revision).await?
        {
            return Err(Error::Conflict(format!("queue {name} was changed meanwhile")));
        }
        let path = format!("CONSUMER.DELETE.{inbox}.{}", queue_consumer(name));
        absent_on(
            self.broker().api::<IgnoredAny>(&path, &serde_json::Value::Null).await,
            &[code::CONSUMER_NOT_FOUND],
        )?;
        let _ = timeout(
            Duration::from_secs(2),
            self.settings().clone().wait_for(|all| !all.queues.contains_key(name)),
        )
        .await;
        Ok(())
    }

    fn knows(&self, name: &str) -> bool {
        self.settings().borrow().queues.contains_key(name)
    }

    /// Refuses a new queue that would be one too many.
    pub fn check_room_for(&self, name: &str) -> Result<()> {
        let settings = self.settings().borrow();
        let most = settings.limits.queues;
        if settings.queues.len() as u64 >= most && !settings.queues.contains_key(name) {
            return Err(Error::Full(format!(
                "queue {name} would be one more than the {most} allowed (limits.queues)"
            )));
        }
        Ok(())
    }

    async fn read_queue(&self, name: &str) -> Result<(Option<QueueRecord>, u64)> {
        let entry = self.settings_bucket().get(&key(name)).await?;
        Ok(entry.map_or((None, 0), |entry| (serde_json::from_slice(&entry.payload).ok(), entry.sequence)))
    }

    fn consumer_of(&self, name: &str, record: &QueueRecord) -> ConsumerPlan {
        let Policy { lease, concurrency, paused, rate, .. } = record.policy();
        let names = self.names();
        ConsumerPlan {
            stream: names.inbox.clone(),
            name: queue_consumer(name),
            filter: names.queue(name),
            lease,
            concurrency,
            paused,
            paced: rate.is_some(),
        }
    }
}

/// Submitters without a configuration file, such as the SDK's, learn the bounds from the bucket.
pub(super) async fn publish_limits(bucket: &Bucket, limits: &Limits) -> Result<()> {
    let json = to_json(limits);
    if bucket.get(LIMITS_KEY).await?.is_none_or(|entry| entry.payload != json) {
        bucket.put(LIMITS_KEY, json).await?;
    }
    Ok(())
}

fn key(name: &str) -> String {
    [QUEUE_PREFIX, name].concat()
}

fn to_json(settings: &impl Serialize) -> Bytes {
    serde_json::to_vec(settings).expect("settings are plain data").into()
}
