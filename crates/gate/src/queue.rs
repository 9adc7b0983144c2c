//! How many jobs a queue may release.
//!
//! What is in the inbox can no longer be passed. So a fair queue keeps there only what the workers are about to
//! take: a job for each free slot, a handful more, and a moment's work if its jobs are short.

use serde::{Deserialize, Serialize};

use crate::{Counts, MILLISECOND, Rate, Time};

/// Long enough for a report to reach the gate, and the next release a worker, while the machine is busy.
const MOMENT: Time = 100 * MILLISECOND;
/// The handful is one job, and one more for so many slots.
const SLOTS_PER_SPARE: i64 = 8;

/// A queue's settings, and its workers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub is_fair: bool,
    pub is_paused: bool,
    /// Whether a dead job holds up its line.
    pub holds_on_dead: bool,
    pub tenant_concurrency: Option<u32>,
    pub tenant_rate: Option<Rate>,
    pub rate: Option<Rate>,
    /// How many of its jobs the workers could be running at once.
    pub slots: i64,
    /// How many the inbox takes, if there is a bound.
    pub depth: Option<i64>,
    /// Set while a rule that is missing from these may have been lost, and not lifted.
    #[serde(skip)]
    pub is_in_doubt: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub name: String,
    /// As they last were. They stand while the broker has lost the queue's settings.
    pub rules: Rules,
    pub counts: Counts,
    /// About how many short jobs had come back in the moment before `paced_at`.
    pace: f64,
    paced_at: Time,
}

impl Rules {
    /// The rules that stand when these follow the `last`.
    pub(crate) fn after(self, last: &Self) -> Self {
        if !self.is_in_doubt {
            return self;
        }
        Self {
            is_fair: self.is_fair || last.is_fair,
            holds_on_dead: self.holds_on_dead || last.holds_on_dead,
            tenant_concurrency: self.tenant_concurrency.or(last.tenant_concurrency),
            tenant_rate: self.tenant_rate.or(last.tenant_rate),
            is_in_doubt: false,
            ..self
        }
    }

    /// Whether a tenant that had to wait under these may be free under the `others`.
    pub(crate) fn limit_tenants_unlike(&self, others: &Self) -> bool {
        (self.tenant_concurrency, self.tenant_rate) != (others.tenant_concurrency, others.tenant_rate)
    }
}

impl Queue {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Whether waking the gate for it may change something, given that its rules are now these.
    pub fn has_work(&self, rules: Rules, now: Time) -> bool {
        let rules = rules.after(&self.rules);
        let is_changed = self.rules.limit_tenants_unlike(&rules);
        let queue = Self { rules, ..self.clone() };
        is_changed || queue.must_unblock() || (queue.counts.ready > 0 && queue.room(now) > 0)
    }

    pub(crate) fn must_unblock(&self) -> bool {
        self.counts.blocking > 0 && !self.rules.holds_on_dead
    }

    /// A worker that has missed a roll call still has the slots in which its jobs are running.
    pub(crate) fn slots(&self) -> i64 {
        self.rules.slots.max(self.counts.running)
    }

    /// How many more jobs it may release.
    pub(crate) fn room(&self, now: Time) -> i64 {
        let Self { rules, counts, .. } = self;
        let in_inbox = rules.depth.map_or(i64::MAX, |depth| depth - counts.out());
        if !rules.is_fair {
            return in_inbox.max(0);
        }
        if rules.is_paused {
            return 0;
        }
        let slots = self.slots();
        let wanted = slots - counts.running + 1 + slots / SLOTS_PER_SPARE + self.pace_at(now) as i64;
        let wanted = rules.rate.map_or(wanted, |rate| wanted.min(rate.most_sent()));
        (wanted - counts.sent).min(in_inbox).max(0)
    }

    /// A job has come back after it `ran` for so long. A long one counts for little, or a few that end
    /// together would pass for a brisk queue.
    pub(crate) fn note_return(&mut self, ran: Time, now: Time) {
        self.pace = self.pace_at(now) + MOMENT as f64 / ran.max(MOMENT) as f64;
        self.paced_at = now;
    }

    fn pace_at(&self, now: Time) -> f64 {
        self.pace * (-((now - self.paced_at).max(0) as f64) / MOMENT as f64).exp()
    }
}
