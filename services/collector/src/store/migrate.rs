//! Bringing the schema up to date, in one transaction. Replicas that start together take turns.

use super::connect::Pool;
use super::sql::Sql;
use super::{Error, Result};

/// Only ever added to: a database at version N has had the first N.
const MIGRATIONS: [&str; 1] = [include_str!("../../migrations/1.sql")];
/// Every version reads this table, so it never changes.
const ABOUT: &str = "CREATE TABLE IF NOT EXISTS jetjobs (version BIGINT NOT NULL, namespace TEXT NOT NULL)";

pub(super) async fn migrate(writer: &Pool, namespace: &str) -> Result<()> {
    writer.knock().await?;
    let mut session = writer.session().await?.begin().await?;
    session.script(session.either("SELECT 1", "SET LOCAL statement_timeout = 0").to_owned()).await?;
    session.script(ABOUT.to_owned()).await?;
    let version = match session.fetch(Sql::new("SELECT version, namespace FROM jetjobs")).await?.pop() {
        Some(about) => check(about.count(0)? as usize, about.get(1)?, namespace)?,
        None => {
            session.execute(Sql::new("INSERT INTO jetjobs VALUES (0, ?)").bind(namespace)).await.and(Ok(0))?
        }
    };
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(version) {
        let (foreign, own) = session.either(("BYTEA", "BLOB"), (" WITHOUT ROWID", ""));
        session.script(migration.replace(foreign, own)).await.map_err(|error| match error {
            Error::Unsuitable(why) if done == 0 => {
                Error::Unsuitable(format!("{why}: jetjobs needs a database or schema of its own"))
            }
            error => error,
        })?;
        session.execute(Sql::new("UPDATE jetjobs SET version = ?").bind(done + 1)).await?;
    }
    session.commit().await
}

fn check(version: usize, owner: &str, namespace: &str) -> Result<usize> {
    if version > MIGRATIONS.len() {
        return Err(Error::Unsuitable(format!(
            "its schema has version {version}, and this collector knows versions up to {}. A newer jetjobs has \
             upgraded it: run that version, or restore a backup",
            MIGRATIONS.len()
        )));
    }
    if owner != namespace {
        let describe = |name: &str| {
            if name.is_empty() { "no namespace".to_owned() } else { format!("the namespace {name:?}") }
        };
        return Err(Error::Unsuitable(format!(
            "it holds the jobs of a pipeline with {}, and this collector has {} (nats.namespace). Give each \
             pipeline a database or schema of its own",
            describe(owner),
            describe(namespace)
        )));
    }
    Ok(version)
}
