//! Which workers there are. They are asked, so an idle fleet writes nothing.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Pipeline;
use crate::{Error, Result};

/// Nobody knows how many will answer, so the asker listens this long.
const ROLL_CALL: Duration = Duration::from_millis(250);

/// A worker process.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Worker))]
pub struct WorkerInfo {
    /// Its name, as in a job's attempts.
    pub name: String,
    /// When it started.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub started_at: Timestamp,
    /// The queues it works on.
    pub queues: Vec<String>,
    /// The kinds it has handlers for.
    pub kinds: Vec<String>,
    /// How many jobs it runs at once.
    pub concurrency: u32,
    /// How many it is running.
    pub running: u32,
    /// Whether it is shutting down.
    pub stopping: bool,
    /// The 200 that have been running longest.
    pub jobs: Vec<HeldJob>,
}

/// A job that a worker is running.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HeldJob {
    /// Its id.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = "uuid"))]
    pub id: Uuid,
    /// Its queue.
    pub queue: String,
    /// Its kind.
    pub kind: String,
    /// The attempt, from 1.
    pub attempt: u32,
    /// When this run started.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub started_at: Timestamp,
}

impl Pipeline {
    /// The workers that answer within a quarter of a second, by name.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        let client = self.broker().client();
        let inbox = client.new_inbox();
        let replies = self.broker().subscribe(inbox.clone()).await?;
        let asked = client.publish_with_reply(self.names().workers(), inbox, Bytes::new()).await;
        asked.map_err(|error| Error::Unavailable(error.to_string()))?;
        let replies = replies.take_until(tokio::time::sleep(ROLL_CALL));
        let mut workers: Vec<WorkerInfo> = replies
            .filter_map(|reply| std::future::ready(serde_json::from_slice(&reply.payload).ok()))
            .collect()
            .await;
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(workers)
    }
}
