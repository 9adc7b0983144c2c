//! What the store knows about itself and its broker.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::database::Store;
use super::error::Result;
use super::session::Session;
use super::sql::Sql;
use super::transaction::Transaction;

/// A small value of which a store keeps one.
pub trait Fact: Serialize + DeserializeOwned {
    const NAME: &str;
}

/// The store has missed events, and has been brought up to date as far as that can be done.
#[derive(Serialize, Deserialize)]
pub struct Gap {
    pub until: i64,
    /// No workflow that it has forgotten was first sent after this.
    pub admitted_until: i64,
    /// Whether the jobs that may have ended within it have been looked for.
    pub is_audited: bool,
}

impl Fact for Gap {
    const NAME: &str = "gap";
}

async fn read<F: Fact>(session: &mut Session) -> Result<Option<F>> {
    let rows = session.fetch(Sql::new("SELECT value FROM facts WHERE name = ?").bind(F::NAME)).await?;
    rows.first().map_or(Ok(None), |row| Ok(serde_json::from_slice(row.get(0)?).ok()))
}

async fn write<F: Fact>(session: &mut Session, fact: &F) -> Result<()> {
    let json = serde_json::to_vec(fact).expect("facts are plain data");
    let write = "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
    session.execute(Sql::new(write).bind(F::NAME).bind(json)).await.map(drop)
}

impl Transaction {
    pub async fn fact<F: Fact>(&mut self) -> Result<Option<F>> {
        read(&mut self.session).await
    }

    pub async fn set_fact(&mut self, fact: &impl Fact) -> Result<()> {
        write(&mut self.session, fact).await
    }
}

impl Store {
    pub async fn fact<F: Fact>(&self) -> Result<Option<F>> {
        read(&mut self.read().await?).await
    }

    /// Replaces a fact by what `change` makes of it, and gives that.
    pub async fn change_fact<F: Fact>(&self, change: impl FnOnce(Option<F>) -> F) -> Result<F> {
        let mut session = self.write().await?;
        let fact = change(read(&mut session).await?);
        write(&mut session, &fact).await?;
        session.commit().await.and(Ok(fact))
    }
}
