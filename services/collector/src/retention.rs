//! Removing what has been kept long enough.

use std::{sync::atomic::Ordering, time::Duration};

use jetjobs_core::{Result, time, wire::Job};
use jetjobs_runtime::Config;
use tokio::time::sleep;

use crate::{Collector, monitor::Condition, store::Keep};

/// Ingest and retention take turns to write, so to keep up, a turn grows with what ingest has just stored.
const SMALLEST_TURN: usize = 256;
const LARGEST_TURN: usize = 16_384;
const STRAYS_AT_ONCE: usize = 64;

pub struct Rules {
    lives: Vec<(Keep, Duration)>,
    /// For this long after a job's end, late events are expected, and a marker stands in for a
    /// removed job. One that comes later still makes a stray.
    pub grace: Duration,
    sweep_every: Duration,
}

impl Rules {
    pub fn new(config: &Config) -> Self {
        let (ended, keys) = (config.retention.ended.0, config.retention.keys.0);
        let mut lives = vec![(Keep::Ended, ended), (Keep::EndedWithKey, ended.max(keys))];
        if let Some(dead) = config.retention.dead {
            lives.extend([(Keep::Dead, dead.0), (Keep::DeadWithKey, dead.0.max(keys))]);
        }
        let shortest = lives.iter().map(|(_, life)| *life).fold(ended, Duration::min);
        Self {
            lives,
            grace: ended.clamp(Duration::from_secs(5), Duration::from_hours(1)),
            sweep_every: (shortest / 4).clamp(Duration::from_millis(100), Duration::from_secs(10)),
        }
    }
}

impl Collector {
    /// Sweeps now and then, for ever.
    pub async fn retain(&self) {
        let condition = Condition::sound("removing expired jobs");
        loop {
            condition.note(self.sweep().await);
            sleep(self.rules.sweep_every).await;
        }
    }

    async fn sweep(&self) -> Result<()> {
        let mut has_more = true;
        while has_more {
            // Late events are judged by how far ingest has come, so that a backlog makes none too late.
            let quiet_before = before(self.backlog.lag().await?.committed_until, self.rules.grace);
            let turn = self.ingested.swap(0, Ordering::Relaxed).clamp(SMALLEST_TURN, LARGEST_TURN);
            let lives = self.rules.lives.iter().map(|(keep, life)| (*keep, before(time::now(), *life)));
            let cutoffs: Vec<_> = lives.chain([(Keep::Marker, quiet_before)]).collect();
            let (removed, is_full) = self.store.expire(&cutoffs, quiet_before, turn).await?;
            self.metrics.removed("expired", removed.jobs);
            self.do_chores(&removed.chores).await?;
            has_more = is_full | self.drop_strays(quiet_before).await?;
        }
        Ok(self.store.drop_empty_lanes().await?)
    }

    /// Removes jobs that a late event has brought back, and that nothing will end. Says whether there may be more.
    async fn drop_strays(&self, quiet_before: i64) -> Result<bool> {
        let strays = self.store.strays(quiet_before, STRAYS_AT_ONCE).await?;
        if strays.is_empty() {
            return Ok(false);
        }
        let (mut gone, mut waiting) = (Vec::new(), Vec::new());
        for (job, since) in &strays {
            if self.may_have_a_copy(job, *since).await? { &mut waiting } else { &mut gone }.push(job.uuid());
        }
        // A job that moved on while we looked has written an event, which makes it quiet no longer.
        self.backlog.catch_up().await?;
        self.metrics.removed("stray", self.store.settle_strays(&gone, &waiting, quiet_before).await?);
        Ok(strays.len() == STRAYS_AT_ONCE)
    }

    /// Looks in the order in which a copy moves, so that none slips past.
    async fn may_have_a_copy(&self, job: &Job, since: i64) -> Result<bool> {
        let (broker, names) = (self.pipeline.broker(), self.pipeline.names());
        let waiting = names.scheduled(&format!("wait.{}.*", job.uuid()));
        if broker.next_message(&names.schedule, &waiting, 1).await?.is_some() {
            return Ok(true);
        }
        // These have no subject per job. But a copy is written at about the time of its event.
        let latest = time::after(since, self.rules.grace / 2);
        for (stream, subject) in [(&names.schedule, names.due()), (&names.inbox, names.queue(&job.queue))] {
            if broker
                .next_message(stream, &subject, 1)
                .await?
                .is_some_and(|oldest| oldest.stored_at <= latest)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn before(time: i64, age: Duration) -> i64 {
    time.saturating_sub(time::after(0, age))
}
