//! Who gets the slots, when nothing goes wrong. A job's payload is how many milliseconds it takes.

use std::mem;

use jetjobs_core::model::wire::{Job, State};
use jetjobs_gate::{Rate, Rules, Terms, Time};
use serde_json::{Value, json};

use super::world::{End, MS, World};

const SLOTS: usize = 16;
/// The collector commits this often.
const COMMIT: Time = 10 * MS;
const TICK: Time = 2 * MS;

struct Fleet {
    world: World,
    slots: usize,
    end: End,
}

fn length(job: &Job) -> Time {
    str::from_utf8(&job.payload.as_ref().unwrap().inline).unwrap().parse::<Time>().unwrap_or(0) * MS
}

impl Fleet {
    fn fair(change: impl FnOnce(&mut Rules)) -> Self {
        let mut rules = Rules { is_fair: true, slots: SLOTS as i64, ..Rules::default() };
        change(&mut rules);
        Self { world: World::new(rules), slots: SLOTS, end: End::As(State::Succeeded) }
    }

    fn submit(&mut self, count: usize, job: Value) {
        (0..count).for_each(|_| _ = self.world.submit(job.clone()));
    }

    fn set(&mut self, tenant: &str, terms: Terms) {
        let World { store, rules, now, .. } = &mut self.world;
        let released = store.decide(rules, *now, false, Some((tenant, terms)));
        self.world.publish(&released);
    }

    /// Gives the starts within that time.
    fn run_for(&mut self, ms: Time) -> Vec<(Job, Time)> {
        let world = &mut self.world;
        for _ in 0..ms * MS / TICK {
            world.now += TICK;
            for index in (0..world.running.len()).rev() {
                let running = &world.running[index];
                match world.now - running.started_at {
                    age if age >= length(&running.message.job) => _ = world.finish(index, self.end),
                    age if age == 250 * MS => world.report_start(index),
                    _ => {}
                }
            }
            if world.now % COMMIT == 0 {
                let events = [mem::take(&mut world.held), mem::take(&mut world.results)].concat();
                world.commit(&events, true);
            }
            while world.running.len() < self.slots && !world.inbox.is_empty() {
                world.deliver(|_| false);
            }
        }
        mem::take(&mut world.starts)
    }

    /// The percentage of all slot time that each tenant gets, once things have settled.
    fn shares<const N: usize>(&mut self, ms: Time, tenants: [&str; N]) -> [Time; N] {
        self.run_for(ms / 3);
        let starts = self.run_for(ms);
        let used = |tenant| {
            starts.iter().filter(|(job, _)| job.tenant == tenant).map(|(job, _)| length(job)).sum::<Time>()
        };
        tenants.map(|tenant| used(tenant) * 100 / (ms * MS * SLOTS as Time))
    }
}

#[test]
fn a_lone_tenant_gets_every_slot_and_keeps_few_jobs_in_the_inbox() {
    for (job_ms, most_waiting) in [(20, 100), (1000, 5)] {
        let mut fleet = Fleet::fair(|_| {});
        fleet.submit(1000, json!({ "tenant": "a", "payload": job_ms }));
        assert!(fleet.shares(job_ms * 30, ["a"])[0] >= 98);
        assert!(fleet.world.inbox.len() <= most_waiting, "{}", fleet.world.inbox.len());
    }
}

#[test]
fn tenants_share_slot_time_however_long_their_jobs_are() {
    for (short, long, ms) in
        [(10, 100, 900), (100, 1000, 6000), (10, 1000, 3000), (200, 2000, 12_000), (1000, 10_000, 60_000)]
    {
        let mut fleet = Fleet::fair(|_| {});
        fleet.submit((ms * 14 / short) as usize, json!({ "tenant": "short", "payload": short }));
        fleet.submit(300, json!({ "tenant": "long", "payload": long }));
        let shares = fleet.shares(ms, ["short", "long"]);
        assert!(shares.iter().all(|share| (40..=60).contains(share)), "{short} and {long} ms: {shares:?}");
    }
}

#[test]
fn weights_divide_the_slots_and_a_tenant_at_its_limit_holds_up_nobody() {
    let mut fleet = Fleet::fair(|_| {});
    fleet.set("capped", Terms { concurrency: Some(4), weight: Some(100), ..Terms::default() });
    fleet.set("heavy", Terms { weight: Some(3), ..Terms::default() });
    for tenant in ["capped", "heavy", "light"] {
        fleet.submit(250, json!({ "tenant": tenant, "payload": 400 }));
    }
    let [capped, heavy, light] = fleet.shares(6000, ["capped", "heavy", "light"]);
    assert!((15..=25).contains(&capped) && capped + heavy + light >= 98, "{capped} {heavy} {light}");
    assert!((25..=35).contains(&(heavy * 10 / light)), "{heavy} {light}");
}

#[test]
fn a_newcomer_passes_a_backlog_and_priority_counts_only_within_a_tenant() {
    let mut fleet = Fleet::fair(|_| {});
    fleet.submit(1500, json!({ "tenant": "large", "payload": 20, "priority": 50 }));
    fleet.run_for(500);
    fleet.submit(1, json!({ "tenant": "small", "priority": -100 }));
    fleet.submit(1, json!({ "tenant": "large", "priority": 51 }));
    let starts = fleet.run_for(150);
    assert!([-100, 51].iter().all(|rank| starts.iter().any(|(job, _)| job.priority() == *rank)));
}

#[test]
fn a_rate_holds_through_retries_and_after_the_workers_have_been_away() {
    let mut fleet = Fleet::fair(|rules| rules.tenant_rate = Some(Rate { starts: 5, per: 1000 * MS }));
    fleet.end = End::Again(State::Retrying, 10 * MS);
    fleet.submit(30, json!({ "tenant": "a" }));
    let mut starts = fleet.run_for(4000);
    assert!((20..=21).contains(&starts.len()), "{}", starts.len());
    fleet.slots = 0;
    fleet.run_for(5000);
    fleet.slots = SLOTS;
    starts.extend(fleet.run_for(4000));
    let in_a_second = |(_, from): &(Job, Time)| {
        starts.iter().filter(|(_, at)| (0..1000 * MS).contains(&(at - from))).count()
    };
    assert_eq!(starts.iter().map(in_a_second).max(), Some(6));
}

#[test]
fn a_raised_limit_frees_a_tenant_and_a_queue_that_is_no_longer_fair_releases_all_in_order() {
    let mut fleet = Fleet::fair(|rules| rules.tenant_concurrency = Some(1));
    (0..20).for_each(|n| fleet.submit(1, json!({ "tenant": format!("{}", n / 10), "payload": 60_000 })));
    assert_eq!(fleet.run_for(100).len(), 2);
    fleet.world.rules.tenant_concurrency = Some(2);
    assert_eq!(fleet.run_for(100).len(), 2);
    (fleet.world.rules.is_fair, fleet.slots) = (false, 20);
    let ids = Vec::from_iter(fleet.run_for(100).iter().map(|(job, _)| job.uuid().as_u128()));
    assert_eq!(ids, Vec::from_iter((3..=10).chain(13..=20)));
}

#[test]
fn triggers_that_never_pause_run_at_the_latest_time_with_the_last_payload() {
    let mut fleet = Fleet::fair(|_| {});
    let mut starts = Vec::new();
    for n in 0..25 {
        fleet.submit(
            1,
            json!({ "payload": 500 + n, "debounce": { "key": "k", "for": "300ms", "at_most": "1s" } }),
        );
        starts.extend(fleet.run_for(100));
    }
    starts.extend(fleet.run_for(1000));
    let first = starts[0].1;
    let starts = Vec::from_iter(starts.iter().map(|(job, at)| (length(job) / MS, (at - first) / MS)));
    assert_eq!(starts, [(509, 0), (519, 1000), (524, 1700)]);
    assert!(fleet.world.store.records.values().all(|record| record.state().is_end()));
}

#[test]
fn a_decision_reads_no_more_rows_when_more_jobs_tenants_or_keys_wait() {
    let rows_for_each_start = |waiting: usize| {
        let mut fleet = Fleet::fair(|_| {});
        for n in 0..waiting {
            fleet.submit(
                1,
                json!({ "tenant": n.to_string(), "ordering_key": (n / 2).to_string(), "payload": 50 }),
            );
        }
        fleet.run_for(200);
        fleet.world.store.tables.rows_touched = 0;
        let starts = fleet.run_for(200).len();
        fleet.world.store.tables.rows_touched / starts
    };
    let (few, many) = (rows_for_each_start(300), rows_for_each_start(1200));
    assert!(many <= few + 1 && few < 20, "{few} and {many}");
}
