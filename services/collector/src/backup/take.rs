//! Taking a backup while jobs flow.
//!
//! A job's first event may still be on its way to the store. So the backup reads in the order in which that
//! travels: the inbox, for the jobs that came over NATS and have no event yet, then `job-held` and
//! `job-results`, then the store.

use std::collections::HashSet;
use std::io::Write;

use anyhow::{Context, bail, ensure};
use jetjobs_core::bodies::Bodies;
use jetjobs_core::flow::decode_queued;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::backup_entry::Entry;
use jetjobs_core::model::wire::{
    BackupHeader, Body, CONTENT_TYPE, ENVELOPE, EventBatch, FORMAT, Job, Message, Named, PendingEvents,
    WorkflowList,
};
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::{Connection, Delivery, Stream, Walk};
use jetjobs_runtime::Config;
use uuid::Uuid;

use super::archive::Writer;
use super::{Contents, Progress};
use crate::PROGRAM;
use crate::gate::answers::describe;
use crate::ingest::{Raw, split};
use crate::pairing::{Identity, Partner};
use crate::settings::{self, SCHEDULES};
use crate::store::{CHUNK, Cursor, Store};

struct Backup<W: Write> {
    writer: Writer<W>,
    bodies: Bodies,
    written_bodies: HashSet<String>,
    contents: Contents,
}

/// Writes a backup of the pipeline to `out`. It changes nothing, and needs no service to be running.
pub async fn take(config: &Config, out: impl Write, progress: Progress<'_>) -> anyhow::Result<Contents> {
    let (store, version) = Store::open_unchanged(config).await?;
    ensure!(version > 0, "no collector has used {}: set store.url as it is for the collector", store.place());
    let connection = Connection::open(&config.nats, PROGRAM).await?;

    let id = if version > 1 { store.fact::<Identity>().await?.map(|identity| identity.id) } else { None };
    match Partner::read(&connection.keys()).await? {
        Some(partner) if id != Some(partner.identity.id) => {
            bail!("this broker's jobs are kept in {}, not in {}", partner.describe(), store.place())
        }
        // Its schedules and large bodies would be missing from a backup that seems whole.
        None if id.is_some() => bail!("this broker is not the one of {}: check nats.url", store.place()),
        _ => {}
    }
    let key_life = Queues::follow(&connection).await?.key_life().unwrap_or(config.retention.keys.0);
    let header = BackupHeader {
        format: FORMAT,
        store: id.map(|id| id.as_bytes().to_vec().into()).unwrap_or_default(),
        keys_since: time::now() - time::after(0, key_life),
    };
    let mut backup = Backup {
        writer: Writer::new(out, header)?,
        bodies: Bodies::new(&connection),
        written_bodies: HashSet::new(),
        contents: Contents::default(),
    };
    backup.add_settings(&connection).await?;
    if version > 1 {
        backup.add_tenants(&store).await?;
    }
    backup.add_plain_jobs(&connection, progress).await?;
    backup.add_events(&connection.held(), connection.names().arrivals()).await?;
    backup.add_events(&connection.results(), connection.names().events()).await?;
    if version > 1 {
        backup.add_workflows(&store).await?;
    }
    backup.add_records(&store, version, progress).await?;
    store.close().await;
    backup.writer.finish()?;
    Ok(backup.contents)
}

impl<W: Write> Backup<W> {
    async fn add_settings(&mut self, connection: &Connection) -> anyhow::Result<()> {
        for (name, entry) in settings::read_all(&connection.settings()).await? {
            if settings::is_copied(&name) && !entry.payload.is_empty() {
                let Contents { schedules, queues, .. } = &mut self.contents;
                *(if name.starts_with(SCHEDULES) { schedules } else { queues }) += 1;
                self.writer.add(Entry::Setting(Named { name, value: entry.payload }))?;
            }
        }
        Ok(())
    }

    async fn add_tenants(&mut self, store: &Store) -> anyhow::Result<()> {
        let mut after = 0;
        loop {
            let tenants = store.gate().await?.tenants_with_terms(after, CHUNK).await?;
            let Some(last) = tenants.last() else { return Ok(()) };
            after = last.id;
            tenants.into_iter().try_for_each(|tenant| self.writer.add(Entry::Tenant(describe(tenant))))?;
        }
    }

    /// Before the records, so that no workflow is ahead of its jobs.
    async fn add_workflows(&mut self, store: &Store) -> anyhow::Result<()> {
        let (all, mut cursor) = (WorkflowList::default(), Cursor::FIRST);
        loop {
            let page = store.workflows().await?.next(&all, &mut cursor, CHUNK).await?;
            if page.is_empty() {
                return Ok(());
            }
            self.contents.workflows += page.len() as u64;
            page.into_iter().try_for_each(|workflow| self.writer.add(Entry::Workflow(workflow)))?;
        }
    }

    async fn add_plain_jobs(
        &mut self,
        connection: &Connection,
        progress: Progress<'_>,
    ) -> anyhow::Result<()> {
        let (inbox, mut read) = (connection.inbox(), 0);
        let depth = inbox.info().await?.state.messages;
        let mut walk = Walk::begin(&inbox, connection.names().queue("*"), None).await?;
        while let Some(page) = walk.page().await? {
            read += page.len() as u64;
            progress("Reading queues", read.min(depth), depth);
            for message in
                page.into_iter().filter(|message| message.headers.get(CONTENT_TYPE) != Some(ENVELOPE))
            {
                let Ok(job) = decode_queued(&Delivery::from_stored(&inbox, message)) else { continue };
                let Raw { stored_at, bytes, .. } = Raw::found(job);
                let batch = EventBatch { format: FORMAT, events: vec![bytes] };
                self.writer
                    .add(Entry::Events(PendingEvents { batch: batch.encode_to_vec().into(), stored_at }))?;
                self.contents.events += 1;
            }
        }
        Ok(())
    }

    async fn add_events(&mut self, stream: &Stream, subject: String) -> anyhow::Result<()> {
        let mut walk = Walk::begin(stream, subject, None).await?;
        while let Some(page) = walk.page().await? {
            for message in page {
                let stored_at = message.stored_at();
                let Ok(events) = split(&message.payload, message.sequence, stored_at) else { continue };
                for event in events.iter().flat_map(|raw| raw.check()) {
                    self.add_bodies(event.job.iter().flat_map(|job| &job.payload).chain(&event.result))
                        .await?;
                    self.contents.events += 1;
                }
                for job in events
                    .iter()
                    .filter(|raw| raw.glance().is_workflow)
                    .flat_map(Raw::workflow)
                    .flat_map(|it| it.jobs)
                {
                    self.add_bodies(job.payload.iter()).await?;
                    self.contents.events += 1;
                }
                self.writer.add(Entry::Events(PendingEvents { batch: message.payload, stored_at }))?;
            }
        }
        Ok(())
    }

    /// Each job is read by itself, so that no long transaction holds up the database.
    async fn add_records(
        &mut self,
        store: &Store,
        version: usize,
        progress: Progress<'_>,
    ) -> anyhow::Result<()> {
        let (total, mut after) = (store.size().await?, None);
        loop {
            let records = store.all_after(version, after, CHUNK).await?;
            let Some(last) = records.last() else { return Ok(()) };
            after = Some(last.job.as_ref().context("a stored job is damaged")?.uuid());
            let is_last_page = records.len() < CHUNK;
            for mut record in records {
                let (mut signals, mut steps) = (Vec::new(), Vec::new());
                if let Some(id) = record.job.as_ref().filter(|_| record.has_steps).map(Job::uuid) {
                    let Some(whole) = store.get_with_steps(id).await? else { continue };
                    (record, signals, steps) = whole;
                }
                self.add_bodies(record.bodies()).await?;
                let logged = record.job.as_ref().filter(|_| record.has_logs).map(Job::uuid);

                self.writer.add(Entry::Record(store.complete(record).await?))?;
                if let Some(id) = logged {
                    self.add_logs(store, id).await?;
                }
                let mut entries =
                    signals.into_iter().map(Entry::Signal).chain(steps.into_iter().map(Entry::Step));
                entries.try_for_each(|entry| self.writer.add(entry))?;
                self.contents.jobs += 1;
            }
            progress("Saving jobs", self.contents.jobs.min(total), total);
            if is_last_page {
                return Ok(());
            }
        }
    }

    async fn add_logs(&mut self, store: &Store, id: Uuid) -> anyhow::Result<()> {
        let mut after = 0;
        loop {
            let logs = store.logs(id, after).await?;
            let Some(last) = logs.last() else { return Ok(()) };
            after = last.started_at;
            logs.into_iter().try_for_each(|log| self.writer.add(Entry::Log(log)))?;
        }
    }

    async fn add_bodies(&mut self, bodies: impl Iterator<Item = &Body>) -> anyhow::Result<()> {
        for body in Vec::from_iter(bodies) {
            if body.object.is_empty() || !self.written_bodies.insert(body.object.clone()) {
                continue;
            }
            let Some(value) = self.bodies.load(body).await? else {
                self.contents.missing_bodies += 1;
                continue;
            };
            self.writer.add(Entry::Object(Named { name: body.object.clone(), value }))?;
            self.contents.bodies += 1;
        }
        Ok(())
    }
}
