//! Finding the jobs that have not ended, and of which the broker holds no copy.
//!
//! A look at counts and ages says where to search. The jobs that it nominates go to the [`Judge`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::flow::Copies;
use jetjobs_core::model::time;
use jetjobs_core::topology::{Connection, Epochs, Stream};
use tokio::time::Instant;

use super::identities::Sightings;
use super::suspicion::{Age, Horizons, Number, Shortfall};
use super::verdict::{Judge, Nominees};
use crate::shared::Shared;
use crate::store::{Cursor, Gap, Lane};

/// A copy is stored at about the time of its event. This only spares needless searches.
const MARGIN: Duration = Duration::from_secs(5);
const PAGE: usize = 10_000;
/// So many are searched for at once, which bounds the memory that it takes.
const MOST_NOMINEES: usize = 500_000;
/// The horizon that nominates every job.
const EVERY_JOB: i64 = i64::MAX;

pub struct JobAudit {
    shared: Arc<Shared>,
    copies: Copies,
    epochs: Epochs,
    streams: [Stream; 4],
    age: Age,
    number: Number,
    judge: Judge,
}

impl JobAudit {
    pub fn new(connection: &Connection, shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            copies: Copies::new(connection),
            epochs: Epochs::new(connection),
            streams: [connection.inbox(), connection.schedule(), connection.results(), connection.held()],
            age: Age::default(),
            number: Number::default(),
            judge: Judge::new(connection, shared),
        }
    }

    /// Fails if it cannot tell, and then leaves every job as it is.
    pub async fn look(&mut self) -> Result<()> {
        let store = self.shared.store.clone();
        // Read first, or what another collector has just seen would look like our streams' future.
        let earlier: Sightings = store.fact().await?.unwrap_or_default();
        let sightings = Sightings::of(&self.streams).await?;
        let losses = sightings.losses_since(&earlier);
        let gap = store.fact().await?.filter(|gap: &Gap| !gap.is_audited);
        let mut lanes = store.unfinished_lanes().await?;
        lanes.retain(|lane| !lane.at_gate);

        if !losses.is_empty() {
            tracing::warn!("{}; looking for lost jobs", losses.join(", and "));
            self.epochs.renew().await?;
        }
        if !losses.is_empty() || gap.is_some() {
            self.search(&lanes, |_| Some(EVERY_JOB), gap.as_ref().map(|gap| gap.until)).await?;
        } else if !lanes.is_empty() {
            self.follow_signs(&lanes).await?;
        }

        if let Some(gap) = gap {
            // A collector that starts after this does not wait for it.
            self.shared.read_past_gap().await?;
            store.change_fact(|_| Gap { is_audited: true, ..gap }).await?;
        }
        if sightings != earlier {
            store.change_fact(|_| sightings).await?;
        }
        Ok(())
    }

    async fn follow_signs(&mut self, lanes: &[Lane]) -> Result<()> {
        let Shared { store, backlog, .. } = &*self.shared;
        let (now, before) = (time::now(), store.stats().await?.counts);
        let holdings = self.copies.count().await?;
        let due = self.copies.oldest_due().await?.unwrap_or(now);
        let mut horizons = Horizons::new();
        for queue in BTreeSet::from_iter(lanes.iter().map(|lane| &lane.queue)) {
            let oldest = if holdings.by_queue.contains_key(queue) {
                self.copies.oldest_in(queue).await?
            } else {
                None
            };
            horizons.insert(queue.clone(), oldest.unwrap_or(now).min(due) - time::after(0, MARGIN));
        }
        // A job that had left the streams by then has an event that says why.
        backlog.results.catch_up().await?;
        let shortfall = Shortfall::of(&before, &holdings, &store.stats().await?.counts);

        if self.number.is_suspect(shortfall.messages) {
            let may_lack = |lane: &Lane| lane.is_waiting() || shortfall.queues.contains(&lane.queue);
            let began = Instant::now();
            if self.search(lanes, |lane| may_lack(lane).then_some(EVERY_JOB), None).await? == 0 {
                self.number.searched_in_vain(began.elapsed());
            }
        } else {
            let suspects = self.age.suspects(store, lanes, &horizons).await?;
            self.search(lanes, |lane| suspects.get(&lane.queue).copied(), None).await?;
        }
        Ok(())
    }

    /// Has every job judged that lies behind its lane's horizon. Says how many had no copy.
    async fn search(
        &self,
        lanes: &[Lane],
        horizon: impl Fn(&Lane) -> Option<i64>,
        unseen_until: Option<i64>,
    ) -> Result<usize> {
        let (mut nominees, mut missing) = (Nominees::default(), 0);
        for lane in lanes {
            let (Some(horizon), mut cursor) = (horizon(lane), Cursor::FIRST) else { continue };
            loop {
                let page = self.shared.store.quiet(lane, horizon, &mut cursor, PAGE).await?;
                if page.is_empty() {
                    break;
                }
                nominees.add(&lane.queue, page, horizon != EVERY_JOB);
                if nominees.len() >= MOST_NOMINEES {
                    missing += self.judge.judge(std::mem::take(&mut nominees), unseen_until).await?;
                }
            }
        }
        Ok(missing + self.judge.judge(nominees, unseen_until).await?)
    }
}

#[cfg(test)]
mod tests {
    use jetjobs_core::model::Nats;
    use jetjobs_core::queues::Queues;
    use jetjobs_core::topology::Consumer;
    use jetjobs_local_nats::Server;

    use super::*;
    use crate::store::Store;

    #[tokio::test]
    async fn a_gap_stays_open_until_the_events_from_before_the_pairing_are_stored() {
        let ((store, _folder), server) = (Store::scratch().await, Server::start().await.unwrap());
        let connection = Connection::open(&Nats::from(server.url()), "test").await.unwrap();
        let shared = Arc::new(Shared::new(&connection, &Queues::follow(&connection).await.unwrap(), &store));
        let (mut audit, results) = (JobAudit::new(&connection, &shared), connection.results());
        let report = || results.publish(Consumer::collector(connection.streams()).filter, &[], "".into());
        let is_open = async || !store.fact::<Gap>().await.unwrap().unwrap().is_audited;
        store.change_fact(|_| Gap { until: 1, admitted_until: 1, is_audited: false }).await.unwrap();

        let earlier = report().await.unwrap();
        shared.note_gap().await.unwrap();
        assert!(audit.look().await.is_err() && is_open().await);

        // However far behind it stays with the later ones.
        report().await.unwrap();
        results.delete(earlier.seq).await.unwrap();
        shared.backlog.lag().await.unwrap();
        audit.look().await.unwrap();
        assert!(!is_open().await && shared.keeper.unread_until.borrow().is_none());
    }
}
