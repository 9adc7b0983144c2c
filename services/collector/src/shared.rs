use std::sync::atomic::{AtomicBool, Ordering};

use jetjobs_core::Error;
use jetjobs_core::model::time;
use jetjobs_core::query::{Announcer, Ended};
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::Connection;

use crate::backlog::Backlogs;
use crate::chronicle::Chronicle;
use crate::effects::Effects;
use crate::keeper::{Decided, Keeper};
use crate::metrics::Metrics;
use crate::monitor::Monitor;
use crate::store::{Gap, Result, Store, Tally, Transaction};

/// What ingest, queries, retention and the audit have in common.
pub struct Shared {
    pub store: Store,
    pub backlog: Backlogs,
    pub keeper: Keeper,
    pub effects: Effects,
    pub monitor: Monitor,
    pub metrics: Metrics,
    pub chronicle: Chronicle,
    /// Whether jobs have changed since the broker was last told how far the store has come.
    pub has_news: AtomicBool,
    announcer: Announcer,
}

/// What is left to do after a commit.
#[must_use]
pub struct Committed {
    tally: Tally,
    ended: Ended,
    decided: Decided,
}

impl Shared {
    pub fn new(connection: &Connection, queues: &Queues, store: &Store) -> Self {
        Self {
            store: store.clone(),
            backlog: Backlogs::new(connection),
            keeper: Keeper::new(connection, queues, store),
            effects: Effects::new(connection, store),
            monitor: Monitor::new(connection.link()),
            metrics: Metrics::new(),
            chronicle: Chronicle::new(store),
            has_news: AtomicBool::new(false),
            announcer: Announcer::new(connection),
        }
    }

    /// To be called once the store is paired.
    pub async fn note_gap(&self) -> Result<()> {
        let gap = self.store.fact().await?.filter(|gap: &Gap| !gap.is_audited);
        self.keeper.unread_until.send_replace(gap.map(|_| time::now()));
        Ok(())
    }

    /// Waits until a store that has gone back has read what `job-results` held when it was paired.
    pub async fn read_past_gap(&self) -> jetjobs_core::Result<()> {
        let Some(until) = *self.keeper.unread_until.borrow() else { return Ok(()) };
        if self.backlog.results.may_lack(until) {
            self.backlog.results.catch_up().await.map_err(|cause| {
                Error::Unavailable(format!("a store that has gone back reads job-results first: {cause}"))
            })?;
        }
        self.keeper.unread_until.send_replace(None);
        Ok(())
    }

    /// Has the gate decide, commits, and does what follows. The jobs `ended` have done so in this transaction.
    pub async fn conclude(&self, transaction: Transaction, ended: Ended) -> Result<()> {
        self.follow_up(self.commit(transaction, ended).await?).await;
        Ok(())
    }

    /// The first two of those steps.
    pub async fn commit(&self, mut transaction: Transaction, mut ended: Ended) -> Result<Committed> {
        let decided = self.keeper.decide(&mut transaction, &mut ended).await?;
        Ok(Committed { tally: transaction.commit().await?, ended, decided })
    }

    pub async fn follow_up(&self, Committed { tally, ended, decided }: Committed) {
        if tally.has_changes() {
            self.has_news.store(true, Ordering::Relaxed);
        }
        self.metrics.ended(&tally);
        self.chronicle.add(&tally.activity);
        self.announcer.announce(ended).await;
        tally.tracks.iter().for_each(|track| self.effects.wake(*track));
        self.keeper.follow_up(decided).await;
    }
}
