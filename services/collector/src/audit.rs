//! The backstop for what no chore covers: a `job-dlq` that someone has emptied or restored, and
//! objects whose job never came to be stored.

use std::time::Duration;

use futures_util::future::try_join_all;
use jetjobs_core::Result;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Filter, Job, Message, Record};
use jetjobs_core::retry::Condition;
use tokio::time::sleep;
use uuid::Uuid;

use crate::effects::letter;
use crate::shared::Shared;
use crate::store::{Chore, Cursor, Selection};

const LETTERS_EVERY: Duration = Duration::from_secs(30);
const OBJECTS_EVERY: Duration = Duration::from_hours(1);
const ORPHAN_AGE: Duration = Duration::from_hours(24);
const AT_ONCE: usize = 64;

pub struct Audit<'a> {
    pub shared: &'a Shared,
}

impl Audit<'_> {
    pub async fn run(&self) {
        let letters = async {
            let (condition, mut foreign) = (Condition::sound("checking job-dlq"), 0);
            loop {
                condition.note(self.audit_letters(&mut foreign).await);
                sleep(LETTERS_EVERY).await;
            }
        };
        let objects = async {
            let condition = Condition::sound("removing orphaned objects");
            loop {
                let removed = condition.note(self.remove_orphans().await);
                sleep(if removed.is_some() { OBJECTS_EVERY } else { LETTERS_EVERY }).await;
            }
        };
        tokio::join!(letters, objects);
    }

    /// Compares two counts and, only if they differ, every letter.
    ///
    /// `foreign` letters are of jobs that the store has never heard of. They stay: after the loss
    /// of a database, they are all that is left of those jobs.
    async fn audit_letters(&self, foreign: &mut u64) -> Result<()> {
        let (store, all) = (&self.shared.store, Selection::dead(Filter::default())?);
        let is_settled = async || store.chores(Uuid::nil(), Uuid::max(), 1).await.map(|left| left.is_empty());
        let (dead, was_settled) = (store.count(&all).await?, is_settled().await?);
        let letters = self.shared.effects.letters.count().await?;
        if letters == dead + *foreign
            || !(was_settled && is_settled().await? && store.count(&all).await? == dead)
        {
            return Ok(());
        }
        tracing::warn!("job-dlq holds {letters} letters for {dead} dead jobs; comparing them");
        *foreign = self.remove_stale_letters().await?;
        if *foreign > 0 {
            tracing::warn!("job-dlq holds {foreign} jobs that this store does not know; they are left there");
        }
        self.write_missing_letters(&all).await
    }

    async fn remove_stale_letters(&self) -> Result<u64> {
        let (mut sequence, mut foreign) = (0, 0);
        loop {
            let letters = self.shared.effects.letters.page(sequence + 1, AT_ONCE).await?;
            let Some(last) = letters.last() else { return Ok(foreign) };
            sequence = last.sequence;
            let jobs = letters.iter().filter_map(|letter| Record::decode(letter.payload.clone()).ok()?.job);
            let jobs: Vec<_> = jobs.filter(|job| job.check().is_ok()).collect();
            let ids = Vec::from_iter(jobs.iter().map(Job::uuid));
            let known = self.shared.store.get_with_markers(&ids).await?;
            foreign += letters.len().saturating_sub(known.len()) as u64;
            let is_stale = |job: &&Job| known.get(&job.uuid()).is_some_and(|record| letter(record).is_none());
            self.repair(jobs.iter().filter(is_stale).map(Chore::letter).collect()).await?;
        }
    }

    async fn write_missing_letters(&self, all: &Selection) -> Result<()> {
        let (letters, mut cursor) = (&self.shared.effects.letters, Cursor::FIRST);
        loop {
            let page = self.shared.store.list(all, cursor, AT_ONCE).await?;
            let looks = page.records.iter().filter_map(|record| record.job.as_ref()).map(|job| async move {
                letters.of(job).await.map(|letter| letter.is_none().then(|| Chore::letter(job)))
            });
            let looks: Vec<_> = looks.collect();
            self.repair(try_join_all(looks).await?.into_iter().flatten().collect()).await?;
            if page.next.is_empty() {
                return Ok(());
            }
            cursor = Cursor::parse(&page.next)?;
        }
    }

    async fn repair(&self, chores: Vec<Chore>) -> Result<()> {
        self.shared.store.update_chores(&[], &chores).await?;
        self.shared.effects.do_chores(&chores).await
    }

    async fn remove_orphans(&self) -> Result<()> {
        // An object's job may be waiting in job-results, however old it is.
        let committed_until = self.shared.backlog.lag().await?.committed_until;
        let mut objects = self.shared.effects.bodies.list(None).await?;
        objects.retain(|(.., begun)| time::between(begun.as_microsecond(), committed_until) > ORPHAN_AGE);
        for objects in objects.chunks(AT_ONCE) {
            let owners =
                self.shared.store.get_many(&Vec::from_iter(objects.iter().map(|(_, id, _)| *id))).await?;
            for (object, id, _) in objects {
                if !owners.contains_key(id) {
                    tracing::info!(job_id = %id, "removing an object whose job is not stored");
                    self.shared.effects.bodies.remove(object).await?;
                }
            }
        }
        Ok(())
    }
}
