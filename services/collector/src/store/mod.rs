//! The database. Nothing here knows of the broker.
//!
//! SQLite and Postgres run the same statements, but for a few marked places. On both, writers take
//! turns, so that no update is lost and none can deadlock; readers wait for nobody.

mod chores;
mod connect;
mod error;
mod ingest;
mod list;
mod migrate;
mod pattern;
mod remove;
mod rows;
mod selection;
mod session;
mod set_aside;
mod sql;
mod tally;
mod triage;

use std::{collections::HashMap, time::Duration};

use anyhow::Context;
use jetjobs_core::{broker::Pause, wire::Record};
use jetjobs_runtime::Config;
use uuid::Uuid;

pub use chores::Chore;
pub use connect::READERS;
pub use error::{Error, Result};
pub use ingest::Committed;
pub use list::Cursor;
pub use remove::Removed;
pub use rows::Keep;
pub use selection::Selection;

use self::{connect::Pool, session::Session};

const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

/// A database with a current schema. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    writer: Pool,
    readers: Pool,
}

impl Store {
    /// Opens and migrates the database, waiting for as long as it is away.
    pub async fn open(config: &Config) -> anyhow::Result<Self> {
        let (writer, readers) = connect::pools(config)?;
        let (place, store) = (writer.place(), Self { writer, readers });
        let namespace = config.nats.namespace.as_deref().unwrap_or_default();
        let mut pause = Pause::default();
        loop {
            match store.migrate(namespace).await {
                Ok(()) => break,
                Err(Error::Unavailable(why)) if pause.is_first() => {
                    tracing::warn!("waiting for {place}: {why}")
                }
                Err(Error::Unavailable(_)) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot use {place} (store.url)")),
            }
            pause.wait().await;
        }
        tracing::info!("storing jobs in {place}");
        Ok(store)
    }

    /// Closes the connections. The last one folds SQLite's log into its file.
    pub async fn close(&self) {
        let close = async {
            self.readers.close().await;
            self.writer.close().await;
        };
        let _ = tokio::time::timeout(CLOSE_PATIENCE, close).await;
    }

    pub async fn get(&self, id: Uuid) -> Result<Option<Record>> {
        Ok(self.get_many(&[id]).await?.remove(&id))
    }

    /// Those of up to [`rows::CHUNK`] jobs that are stored.
    pub async fn get_many(&self, ids: &[Uuid]) -> Result<HashMap<Uuid, Record>> {
        let mut records = self.get_with_markers(ids).await?;
        records.retain(|_, record| !rows::is_marker(record));
        Ok(records)
    }

    /// The same, and for a job that was removed lately, a record without a state.
    pub async fn get_with_markers(&self, ids: &[Uuid]) -> Result<HashMap<Uuid, Record>> {
        let rows = rows::load(&mut self.read().await?, ids).await?;
        Ok(rows.into_iter().map(|row| (row.id, row.record)).collect())
    }

    async fn read(&self) -> Result<Session> {
        self.readers.session().await
    }

    /// Waits for the turn to write, and begins a transaction. Dropping the session rolls it back.
    async fn write(&self) -> Result<Session> {
        self.writer.session().await?.begin().await
    }
}
