use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use jetjobs_core::model::wire::Record;
use jetjobs_core::retry::Pause;
use jetjobs_runtime::Config;
use uuid::Uuid;

use super::chores::{self, Chore};
use super::connect::{self, Pool};
use super::migrate::migrate;
use super::rows::{self, Keep};
use super::session::Session;
use super::transaction::Transaction;
use super::{Error, Result};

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
            match migrate(&store.writer, namespace).await {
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

    /// Those of up to a chunk of jobs that are stored.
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

    /// The `limit` oldest rows of a rule, of those that are older than `before`, and since when it counts for each.
    pub async fn oldest(&self, keep: Keep, before: i64, limit: usize) -> Result<Vec<(Uuid, i64)>> {
        let rows = self.read().await?.fetch(rows::oldest(keep, before, limit)).await?;
        rows.iter().map(|row| Ok((row.id(0)?, row.get(1)?))).collect()
    }

    /// The first `limit` chores between two tickets.
    pub async fn chores(&self, after: Uuid, before: Uuid, limit: usize) -> Result<Vec<Chore>> {
        chores::between(&mut self.read().await?, after, before, limit).await
    }

    /// Strikes off the tickets that are `done`, and adds `new` chores.
    pub async fn update_chores(&self, done: &[Uuid], new: &[Chore]) -> Result<()> {
        if done.is_empty() && new.is_empty() {
            return Ok(());
        }
        let mut session = self.write().await?;
        session.delete("DELETE FROM chores WHERE ticket IN", done).await?;
        chores::add(&mut session, new).await?;
        session.commit().await
    }

    /// Waits for the turn to change jobs.
    pub async fn begin(&self) -> Result<Transaction> {
        self.write().await.map(Transaction::new)
    }

    pub(super) async fn read(&self) -> Result<Session> {
        self.readers.session().await
    }

    /// Waits for the turn to write, and begins a transaction. Dropping the session rolls it back.
    pub(super) async fn write(&self) -> Result<Session> {
        self.writer.session().await?.begin().await
    }
}
