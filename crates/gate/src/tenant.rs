//! Whether a tenant may have another job released, and how strong its claim is.

use crate::{Counts, Digest, MILLISECOND, Rate, Rules, Time};

/// A release that comes this late does not put off the next, so that a late alarm costs none of the rate.
const LATENESS: Time = 20 * MILLISECOND;
/// Jobs may start this long after their release before that puts off the next.
const USUAL_WAIT: Time = 150 * MILLISECOND;
/// A new measurement moves an average by this part of the difference.
const SMOOTHING: Time = 8;
/// Below this, a run's length says more about the machine than about the job.
const SHORTEST_RUN: Time = MILLISECOND;
const LONG_RUN: Time = 60_000 * MILLISECOND;
/// The rank of a tenant of weight one that uses one slot.
pub(crate) const SLOT: i64 = 1_000_000;

/// One tenant of one queue. It is forgotten once it has no tickets, no terms, and no start that still counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenant {
    pub id: Digest,
    pub queue: String,
    /// Empty for the jobs that have no tenant.
    pub name: String,
    pub terms: Terms,
    pub counts: Counts,
    /// For how long its jobs run, and for how long they are out, on average.
    pub ran: Time,
    pub took: Time,
    /// The places of its last release, and of its last known start, on the timetable of its rate.
    pub released_at: Time,
    pub started_at: Time,
    /// Set if it may have a job released. The lowest is served first, and of equals the one with the earliest `since`.
    pub rank: Option<i64>,
    pub since: Time,
    pub alarm: Option<Time>,
}

/// What has been set for one tenant, in place of its queue's rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub weight: Option<u32>,
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub is_paused: bool,
}

/// What keeps a tenant from having a job released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    Paused,
    Concurrency,
    /// Until this time, or else until a job that was sent has started.
    Rate(Option<Time>),
}

impl Tenant {
    pub fn weight(&self) -> u32 {
        self.terms.weight.unwrap_or(1).max(1)
    }

    pub fn concurrency(&self, rules: &Rules) -> Option<u32> {
        self.terms.concurrency.or(rules.tenant_concurrency)
    }

    pub fn rate(&self, rules: &Rules) -> Option<Rate> {
        self.terms.rate.or(rules.tenant_rate)
    }

    pub fn hindrance(&self, rules: &Rules, now: Time) -> Option<Hindrance> {
        if self.terms.is_paused {
            return Some(Hindrance::Paused);
        }
        if self.concurrency(rules).is_some_and(|most| self.counts.out() >= most.into()) {
            return Some(Hindrance::Concurrency);
        }
        let rate = self.rate(rules)?;
        if self.counts.sent >= rate.most_sent() {
            return Some(Hindrance::Rate(None));
        }
        Some(self.next_release(rate)).filter(|at| *at > now).map(|at| Hindrance::Rate(Some(at)))
    }

    /// How many of its ready jobs could be released within `horizon`.
    pub fn demand(&self, rules: &Rules, now: Time, horizon: Time) -> i64 {
        let by_concurrency =
            self.concurrency(rules).map_or(i64::MAX, |most| i64::from(most) - self.counts.out());
        let by_rate = self.rate(rules).map_or(i64::MAX, |rate| {
            (now + horizon - self.next_release(rate).max(now) + rate.interval() - 1)
                .div_euclid(rate.interval())
        });
        if self.terms.is_paused { 0 } else { self.counts.ready.min(by_concurrency).min(by_rate).max(0) }
    }

    /// Jobs that were held up in the inbox start together. Those that follow must make up for that.
    fn next_release(&self, rate: Rate) -> Time {
        let by_starts = self.started_at + (self.counts.sent + 1) * rate.interval() - USUAL_WAIT;
        (self.released_at + rate.interval()).max(by_starts)
    }

    pub(crate) fn note_release(&mut self, rules: &Rules, now: Time) {
        self.since = now;
        if let Some(rate) = self.rate(rules) {
            self.released_at = (self.released_at + rate.interval()).max(now - LATENESS);
        }
    }

    pub(crate) fn note_start(&mut self, rules: &Rules, at: Time) {
        if let Some(rate) = self.rate(rules) {
            self.started_at = (self.started_at + rate.interval()).max(at);
        }
    }

    /// A job has come back. It `ran` for part of the time that it `took`.
    pub(crate) fn note_return(&mut self, ran: Time, took: Time, now: Time) {
        let (ran, smoothing) = (ran.max(SHORTEST_RUN), if self.took == 0 { 1 } else { SMOOTHING });
        self.ran += (ran - self.ran) / smoothing;
        self.took += (took.max(ran) - self.took) / smoothing;
        self.since = now;
    }

    /// Brings its rank and its alarm up to date.
    pub(crate) fn assess(&mut self, rules: &Rules, now: Time) {
        (self.rank, self.alarm) = match self.hindrance(rules, now) {
            _ if self.counts.all == 0 => {
                (None, self.rate(rules).map(|rate| self.next_release(rate)).filter(|at| *at > now))
            }
            _ if self.counts.ready == 0 => (None, None),
            None => (Some(self.slots_in_use() / i64::from(self.weight())), None),
            Some(Hindrance::Rate(until)) => (None, until),
            Some(_) => (None, None),
        };
    }

    /// Its jobs count as long until one has come back.
    pub(crate) fn usual_run(&self) -> Time {
        if self.took == 0 { LONG_RUN } else { self.ran }
    }

    pub(crate) fn is_needless(&self) -> bool {
        self.counts.all == 0 && self.alarm.is_none() && self.terms == Terms::default()
    }

    /// A short job spends most of its time out in the inbox, or on its way back. If it counted for a whole slot,
    /// tenants with long jobs would get most of the workers' time.
    fn slots_in_use(&self) -> i64 {
        let in_slot = if self.took == 0 { 1.0 } else { self.ran as f64 / self.took as f64 };
        self.counts.running * SLOT + self.counts.sent * (SLOT as f64 * in_slot).ceil() as i64
    }
}
