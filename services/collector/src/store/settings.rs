//! The store's copy of the queues and the schedules.

use bytes::Bytes;

use super::database::Store;
use super::error::Result;
use super::session::{Columns, Session};
use super::sql::Sql;
use super::transaction::Transaction;

/// An entry of the bucket `job-settings`.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub name: String,
    /// Empty if it was deleted.
    pub value: Bytes,
    /// By the broker's clock.
    pub written_at: i64,
}

async fn read(session: &mut Session) -> Result<Vec<Setting>> {
    let rows = session.fetch(Sql::new("SELECT name, value, written_at FROM settings ORDER BY name")).await?;
    let setting = |row: &Columns| {
        Ok(Setting { name: row.get(0)?, value: row.get::<Vec<u8>>(1)?.into(), written_at: row.get(2)? })
    };
    rows.iter().map(setting).collect()
}

impl Transaction {
    pub async fn settings(&mut self) -> Result<Vec<Setting>> {
        read(&mut self.session).await
    }

    pub async fn keep_settings(&mut self, settings: &[Setting]) -> Result<()> {
        let row = |it: &Setting| [it.name.as_str().into(), it.value.to_vec().into(), it.written_at.into()];
        let replace =
            "ON CONFLICT (name) DO UPDATE SET value = excluded.value, written_at = excluded.written_at
            WHERE settings.written_at <= excluded.written_at";
        let rows = settings.iter().map(row).collect();
        self.session.insert("INSERT INTO settings VALUES", rows, replace).await.map(drop)
    }

    pub async fn forget_deleted_settings(&mut self, before: i64) -> Result<()> {
        let forget = Sql::new("DELETE FROM settings WHERE length(value) = 0 AND written_at < ?");
        self.session.execute(forget.bind(before)).await.map(drop)
    }
}

impl Store {
    pub async fn settings(&self) -> Result<Vec<Setting>> {
        read(&mut self.read().await?).await
    }

    /// When the latest of them was written.
    pub async fn settings_changed_at(&self) -> Result<u64> {
        self.read().await?.count(Sql::new("SELECT max(written_at) FROM settings")).await
    }
}
