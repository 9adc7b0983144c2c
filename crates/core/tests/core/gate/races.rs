//! Orders of events that are too rare for the seeds to meet.

use jetjobs_core::lifecycle::next;
use jetjobs_core::model::wire::{Event, Job, State};
use jetjobs_gate::Rules;
use serde_json::json;
use uuid::Uuid;

use super::world::{End, MS, World};

/// Two jobs of one key, of which the first is running.
fn line() -> (World, [Uuid; 2]) {
    let mut world = World::new(Rules::default());
    let ids = [(); 2].map(|()| world.submit(json!({ "ordering_key": "k" })));
    let held = std::mem::take(&mut world.held);
    world.commit(&held, false);
    world.deliver(|_| false).unwrap();
    (world, ids)
}

#[test]
fn a_job_is_retried_although_the_broker_has_forgotten_a_delivery() {
    let (mut world, [first, _]) = line();
    let mut message = world.running[0].message.clone();
    world.running[0].message.deliveries = 2;
    world.report_start(0);
    world.catch_up();

    world.running.clear();
    (world.now, message.deliveries) = (world.now + MS, 0);
    world.inbox.push_back(message);
    world.deliver(|_| false).unwrap();
    world.finish(0, End::Again(State::Retrying, 0));
    world.catch_up();
    assert_eq!(world.deliver(|_| false).map(|job| (job.uuid(), job.attempts)), Some((first, 1)));
}

#[test]
fn a_job_that_is_replayed_before_it_has_stopped_goes_to_the_back() {
    let (mut world, [first, second]) = line();
    let cancel = Event::new(world.running[0].message.job.clone(), State::Cancelled);
    world.commit(&[cancel], false);
    let replay = Job { held: true, ..next::replay(&world.store.records[&first], world.now) };
    world.commit(&[Event::arrival(replay)], false);
    assert!(world.inbox.is_empty());

    world.finish(0, End::As(State::Cancelled));
    world.catch_up();
    assert_eq!(world.deliver(|_| false).map(|job| job.uuid()), Some(second));
}
