//! One decision, and what it does to the jobs' records.

use std::collections::HashMap;
use std::mem;

use jetjobs_core::lifecycle::held::{self, RELEASE_LEASE};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{TenantChange, TenantTerms};
use jetjobs_core::query::Ended;
use jetjobs_core::queues::Settings;
use jetjobs_gate::{Action, Decision, Gate, Rules, Terms};

use crate::change::Change;
use crate::store::{Agenda, CHUNK, Error, Release, Result, Transaction};

/// What is left to do once the decision is committed.
#[derive(Default)]
pub struct Decided {
    pub(super) release: Option<Release>,
    pub(super) alarm: Option<i64>,
    pub(super) has_backlog: bool,
}

/// A queue's rules, if the settings have the queue.
pub fn rules(settings: &Settings, queue: &str, slots: u64) -> Option<Rules> {
    settings.queues.get(queue).map(|queue| held::rules(&queue.policy, &settings.limits, slots))
}

/// Deals with the transaction's agenda. A release that the caller does not publish is left to a collector's clock.
pub async fn decide(
    transaction: &mut Transaction,
    rules_of: &(dyn Fn(&str) -> Option<Rules> + Sync),
    ended: &mut Ended,
) -> Result<Decided> {
    if transaction.agenda.is_empty() {
        return Ok(Decided::default());
    }
    let now = time::now();
    let Decision { effects, alarm, has_backlog } = match consult(transaction, rules_of, now).await {
        // No event is to blame for that, and none may be set aside.
        Err(Error::Rejected(why)) => return Err(Error::Unavailable(why)),
        decision => decision?,
    };

    let mut release = Release::new(time::after(now, RELEASE_LEASE));
    for effects in effects.chunks(CHUNK) {
        let rows = transaction.load(&Vec::from_iter(effects.iter().map(|effect| effect.id))).await?;
        let mut rows = HashMap::<_, _>::from_iter(rows.into_iter().map(|row| (row.id, row)));
        for (row, effect) in effects.iter().filter_map(|effect| Some((rows.remove(&effect.id)?, effect))) {
            let mut change = Change::begin(transaction, row);
            change.obey(transaction, *effect, now);
            match (effect.action, &change.row.record.job) {
                (Action::Release, Some(job)) => release.add(job),
                (Action::Expire | Action::Replace(_), _) => ended.add(effect.id, &change.row.record),
                _ => {}
            }
            change.finish(transaction, true);
        }
    }
    let release = Some(release).filter(|release| !release.jobs.is_empty());
    if let Some(release) = &release {
        transaction.add_release(release).await?;
    }
    Ok(Decided { release, alarm, has_backlog })
}

async fn consult(
    transaction: &mut Transaction,
    rules_of: &(dyn Fn(&str) -> Option<Rules> + Sync),
    now: i64,
) -> Result<Decision> {
    let Agenda { news, tenant_changes, woken_for } = mem::take(&mut transaction.agenda);
    let mut gate = Gate::open(transaction.gate(), rules_of, now);
    for change in &tenant_changes {
        let tenant = (held::tenant_id(&change.queue, &change.name), &*change.queue, &*change.name);
        gate.adjust(tenant, |terms| *terms = changed(terms, change)).await?;
    }
    gate.hear(news).await?;
    if let Some(queues) = woken_for {
        gate.wake(&queues).await?;
    }
    gate.close().await
}

fn changed(terms: &Terms, change: &TenantChange) -> Terms {
    let old = held::terms_to_wire(terms);
    held::terms_from_wire(&TenantTerms {
        weight: change.weight.unwrap_or(old.weight),
        concurrency: change.concurrency.unwrap_or(old.concurrency),
        rate: change.rate.clone().unwrap_or(old.rate),
        paused: change.paused.unwrap_or(old.paused),
    })
}
