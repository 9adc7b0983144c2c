//! Restoring a backup.
//!
//! The bodies and the queues go first, since they harm nothing by themselves. All else goes to the store in one
//! transaction, and from there to the broker as effects. So a restore that is cut short can be run again, or a
//! collector finishes it.

use std::path::Path;

use anyhow::{Context, ensure};
use jetjobs_core::bodies::Bodies;
use jetjobs_core::lifecycle::held;
use jetjobs_core::model::settings::{Limits, QueueRecord};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::backup_entry::Entry;
use jetjobs_core::model::wire::{Named, Tenant, TenantChange, TenantTerms};
use jetjobs_core::query::Ended;
use jetjobs_core::queues::Queues;
use jetjobs_core::retry::Startup;
use jetjobs_core::topology::Connection;
use jetjobs_gate::Standing;
use jetjobs_runtime::Config;
use uuid::Uuid;

use super::archive::Archive;
use super::jobs::{restore_jobs, settle};
use super::target::{check_is_empty, is_own_broker};
use super::{Progress, Restored};
use crate::effects::Effects;
use crate::keeper::Bounds;
use crate::pairing::{Identity, Pairing};
use crate::settings::{QUEUES, SCHEDULES, SettingsCopy};
use crate::store::{Gap, Setting, Store, Transaction};
use crate::{PROGRAM, keeper};

const GATE_SLICE: usize = 10_000;

/// Restores the backup in `file`. With `resume`, the jobs that were due run again, and are not marked as lost.
pub async fn restore(
    config: &Config,
    file: &Path,
    resume: bool,
    progress: Progress<'_>,
) -> anyhow::Result<Restored> {
    let archive =
        Archive::open(file, progress).with_context(|| format!("cannot restore {}", file.display()))?;
    check_is_empty(config).await?;
    let connection = Connection::open(&config.nats, PROGRAM).await?;
    let store_only = is_own_broker(config, &connection, &archive).await?;
    ensure!(
        !(resume && store_only),
        "this broker has run on since the backup, so --resume would run jobs twice. Restore without it"
    );

    let store = Store::open(config, &Startup::default()).await?;
    let pairing = Pairing::new(&connection, config, &Queues::follow(&connection).await?, &store);
    let mut restored = Restored { store_only, ..Restored::default() };
    let copy = SettingsCopy::new(&connection, &store);
    if !store_only {
        pairing.pair(&connection).await?;
        // Before the jobs, or a collector that is running would let them go by the rules of a blank queue.
        let mut transaction = store.begin().await?;
        let now = brokers_time(&connection).await?;
        restore_settings(&read_settings(&archive)?.0, QUEUES, &mut transaction, now).await?;
        transaction.commit().await?;
        copy.agree().await?;
    }
    // So that a collector which is running takes none of the bodies for an orphan.
    let until = time::now();
    store.change_fact(|_| Gap { until, admitted_until: until, is_audited: true }).await?;
    restored.bodies = restore_bodies(&archive, &Bodies::new(&connection)).await?;
    let mut transaction = store.begin().await?;
    transaction.lift_time_limit().await?;
    let now = brokers_time(&connection).await?;
    fill_store(&archive, &mut transaction, resume, now, &mut restored).await?;
    transaction.commit().await?;

    progress("Telling the broker", 0, 0);
    let tell = async {
        pairing.pair(&connection).await?;
        copy.agree().await?;
        let mut transaction = store.begin().await?;
        keeper::repeat_releases(&mut transaction, i64::MAX).await?;
        transaction.commit().await?;
        Effects::new(&connection, &store).carry_out().await
    };
    tell.await.context(
        "the store is restored, but the broker has not been told of it all. A collector will do that",
    )?;
    restored.jobs = store.size().await?;
    store.close().await;
    Ok(restored)
}

/// It is read within the turn to write, so that no receipt for the settings is later.
async fn brokers_time(connection: &Connection) -> anyhow::Result<i64> {
    Ok(connection.settings().info().await?.ts.map_or_else(time::now, |now| now.as_microsecond()))
}

/// `now` is the broker's time.
pub(super) async fn fill_store(
    archive: &Archive<'_>,
    transaction: &mut Transaction,
    resume: bool,
    now: i64,
    restored: &mut Restored,
) -> anyhow::Result<()> {
    let unsettled = restore_jobs(archive, transaction, restored.store_only).await?;
    let (settings, tenants) = read_settings(archive)?;
    transaction.agenda.tenant_changes = tenants;
    if restored.store_only {
        // As an older copy of itself, it takes in what the broker holds, and the audit finds what that does not.
        let id = Uuid::from_slice(&archive.header.store).unwrap_or_else(|_| Uuid::now_v7());
        transaction.set_fact(&Identity::of(id)).await?;
    } else {
        // The gate hears of these as they are settled.
        transaction.agenda.news.retain(|news| news.standing == Standing::Dead);
        settle(transaction, &unsettled, resume, restored).await?;
        restored.schedules = restore_settings(&settings, SCHEDULES, transaction, now).await?;
    }
    fill_gate(transaction, &settings).await
}

async fn restore_bodies(archive: &Archive<'_>, bodies: &Bodies) -> anyhow::Result<u64> {
    let (mut entries, mut count) = (archive.entries("Restoring large bodies")?, 0);
    while let Some(entry) = entries.next()? {
        if let Entry::Object(Named { name, value }) = entry {
            bodies.restore(&name, &value).await?;
            count += 1;
        }
    }
    Ok(count)
}

fn read_settings(archive: &Archive<'_>) -> anyhow::Result<(Vec<Named>, Vec<TenantChange>)> {
    let (mut entries, mut settings, mut tenants) =
        (archive.entries("Restoring settings")?, Vec::new(), Vec::new());
    loop {
        match entries.next()? {
            Some(Entry::Header(_)) => {}
            Some(Entry::Setting(setting)) => settings.push(setting),
            Some(Entry::Tenant(Tenant { queue, name, terms, .. })) => {
                let TenantTerms { weight, concurrency, rate, paused } = terms.unwrap_or_default();
                let (weight, concurrency, rate, paused) =
                    (Some(weight), Some(concurrency), Some(rate), Some(paused));
                tenants.push(TenantChange { queue, name, weight, concurrency, rate, paused });
            }
            _ => return Ok((settings, tenants)),
        }
    }
}

/// Restores those with the `prefix`, and says how many. They count as written `now`, so that the broker is seen to
/// lack them.
async fn restore_settings(
    settings: &[Named],
    prefix: &str,
    transaction: &mut Transaction,
    now: i64,
) -> anyhow::Result<u64> {
    let chosen = settings.iter().filter(|it| it.name.starts_with(prefix)).cloned();
    let chosen = Vec::from_iter(chosen.map(|Named { name, value }| Setting { name, value, written_at: now }));
    transaction.keep_settings(&chosen).await?;
    Ok(chosen.len() as u64)
}

/// Gives the held jobs their tickets, in the order of acceptance, and by the backup's own settings.
async fn fill_gate(transaction: &mut Transaction, settings: &[Named]) -> anyhow::Result<()> {
    let rules_of = |queue: &str| {
        let setting = settings.iter().find(|setting| setting.name.strip_prefix(QUEUES) == Some(queue))?;
        let record: QueueRecord = serde_json::from_slice(&setting.value).ok()?;
        Some(held::rules(&record.policy(), &Limits::default(), 0))
    };
    let mut news = std::mem::take(&mut transaction.agenda.news);
    news.sort_by_key(|news| news.ticket.place);
    let (mut news, mut listening) = (news.into_iter(), std::mem::take(&mut transaction.agenda.listening));
    loop {
        transaction.agenda.news.extend(news.by_ref().take(GATE_SLICE));
        if news.len() == 0 {
            transaction.agenda.listening.append(&mut listening);
        }
        if transaction.agenda.is_empty() {
            return Ok(());
        }
        keeper::decide(transaction, &Bounds { rules_of: &rules_of, max_body: None }, &mut Ended::default())
            .await?;
    }
}
