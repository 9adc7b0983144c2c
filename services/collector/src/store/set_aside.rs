//! Events that could not be stored, kept for someone to look at.

use bytes::Bytes;
use jetjobs_core::model::wire::{MAX_ERROR_BYTES, clip};

use super::sql::Sql;
use super::{Result, Store};

const MAX_ROWS: usize = 1000;
const MAX_BYTES: usize = 256 << 10;

/// An event that could not be stored, its place in its stream, and why.
#[derive(Clone)]
pub struct Reject {
    pub stored_at: i64,
    pub batch: u64,
    pub position: usize,
    pub bytes: Bytes,
    pub reason: String,
}

impl Store {
    /// Keeps `rejects`. Says how many were new, as those of a redelivered batch are not.
    pub async fn set_aside(&self, rejects: &[Reject]) -> Result<u64> {
        let rows = Vec::from_iter(rejects.iter().map(|reject| {
            [
                reject.stored_at.into(),
                reject.batch.cast_signed().into(),
                reject.position.into(),
                clip(reject.reason.clone(), MAX_ERROR_BYTES).as_str().into(),
                reject.bytes[..reject.bytes.len().min(MAX_BYTES)].to_vec().into(),
            ]
        }));
        let mut session = self.write().await?;
        let new = session.insert("INSERT INTO set_aside VALUES", rows, "ON CONFLICT DO NOTHING").await?;
        let count = "UPDATE tallies SET total = total + ? WHERE name = 'set_aside'";
        session.execute(Sql::new(count).bind(new.cast_signed())).await?;
        let trim = "DELETE FROM set_aside WHERE (stored_at, batch, event) <= (
            SELECT stored_at, batch, event FROM set_aside
            ORDER BY stored_at DESC, batch DESC, event DESC LIMIT 1 OFFSET ?)";
        session.execute(Sql::new(trim).bind(MAX_ROWS)).await?;
        session.commit().await.and(Ok(new))
    }
}
