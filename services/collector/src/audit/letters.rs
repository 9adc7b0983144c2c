//! A `job-dlq` that someone has emptied or restored.

use futures_util::future::try_join_all;
use jetjobs_core::Result;
use jetjobs_core::model::wire::{Filter, Job, Message, Record};

use crate::effects::letter;
use crate::shared::Shared;
use crate::store::{Action, Cursor, Effect, Selection, Track};

const AT_ONCE: usize = 64;

/// Compares two counts and, only if they differ, every letter.
///
/// `foreign` letters are of jobs that the store does not know. They stay, since they may be all that is left.
pub async fn audit(shared: &Shared, foreign: &mut u64) -> Result<()> {
    let (store, all) = (&shared.store, Selection::dead(Filter::default())?);
    let count = async || store.counts(&all).await.map(|counts| counts.first().map_or(0, |dead| dead.jobs));
    let (dead, was_busy) = (count().await?, store.has_pending(Action::UpdateLetter).await?);
    let letters = shared.effects.letters.count().await?;
    if letters == dead + *foreign
        || was_busy
        || store.has_pending(Action::UpdateLetter).await?
        || count().await? != dead
    {
        return Ok(());
    }
    tracing::warn!("job-dlq holds {letters} letters for {dead} dead jobs; comparing them");
    *foreign = remove_stale(shared).await?;
    if *foreign > 0 {
        tracing::warn!("job-dlq holds {foreign} jobs that this store does not know; they are left there");
    }
    write_missing(shared, &all).await
}

async fn remove_stale(shared: &Shared) -> Result<u64> {
    let (mut sequence, mut foreign) = (0, 0);
    loop {
        let letters = shared.effects.letters.page(sequence + 1, AT_ONCE).await?;
        let Some(last) = letters.last() else { return Ok(foreign) };
        sequence = last.sequence;
        let jobs = letters.iter().filter_map(|letter| Record::decode(letter.payload.clone()).ok()?.job);
        let jobs: Vec<_> = jobs.filter(|job| job.check().is_ok()).collect();
        let known = shared.store.get_with_markers(&Vec::from_iter(jobs.iter().map(Job::uuid))).await?;
        foreign += letters.len().saturating_sub(known.len()) as u64;
        let is_stale = |job: &&Job| known.get(&job.uuid()).is_some_and(|record| letter(record).is_none());
        repair(shared, jobs.iter().filter(is_stale).collect()).await?;
    }
}

async fn write_missing(shared: &Shared, all: &Selection) -> Result<()> {
    let mut cursor = Cursor::FIRST;
    loop {
        let page = shared.store.list(all, cursor, AT_ONCE).await?;
        let looks = page.records.iter().filter_map(|record| record.job.as_ref()).map(|job| async move {
            shared.effects.letters.of(job).await.map(|letter| letter.is_none().then_some(job))
        });
        repair(shared, try_join_all(Vec::from_iter(looks)).await?.into_iter().flatten().collect()).await?;
        if page.next.is_empty() {
            return Ok(());
        }
        cursor = cursor.parse(&page.next)?;
    }
}

async fn repair(shared: &Shared, jobs: Vec<&Job>) -> Result<()> {
    shared
        .store
        .add_effects(jobs.into_iter().map(|job| Effect::new(Action::UpdateLetter, job)).collect())
        .await?;
    shared.effects.wake(Track::Others);
    Ok(())
}
