//! What is removed, when, and with what.

use std::time::Duration;

use jetjobs_core::bodies::Bodies;
use jetjobs_core::model::wire::{Body, Event, Filter, INLINE_BYTES, Job, State};
use jetjobs_core::model::{Submission, time};
use jetjobs_core::queues::Queues;
use jetjobs_core::submit::{Origin, Submitted, Submitter};
use opentelemetry::Context;
use uuid::Builder;

use crate::database::Engine;
use crate::events::{dead, job, job_in, progress, queued, retrying, succeeded};
use crate::rig::{Rig, counted, until};

on_both_databases!(
    each_rule_removes_its_own_jobs,
    a_removed_job_takes_its_key_and_objects_along,
    a_ghost_goes_and_a_job_that_waits_stays,
    old_objects_without_a_job_are_removed,
);

fn hours_ago(hours: i64, event: Event) -> Event {
    Event { at: time::now() - hours * 3_600_000_000, ..event }
}

async fn expect_gone(rig: &Rig, job: &Job) {
    until("the job has gone", async || rig.get(job).await.is_none().then_some(())).await;
}

async fn submit(rig: &Rig, key: Option<&str>, payload: Vec<u8>) -> (Submitted, Job) {
    let payload = Body::raw(payload, "");
    let submission =
        Submission { kind: "echo".into(), key: key.map(Into::into), payload, ..Submission::default() };
    let submitter =
        Submitter::new(&rig.connection, &Queues::follow(&rig.connection).await.unwrap(), &rig.mover);
    let submitted = submitter.submit(submission, Origin::Within(&Context::new())).await.unwrap();
    let id = submitted.id.as_bytes().to_vec().into();
    (submitted, rig.get(&Job { id, ..job() }).await.unwrap().job.unwrap())
}

async fn each_rule_removes_its_own_jobs(engine: Engine) {
    let mut rig = Rig::with(engine, "[retention]\nended = '1s'\nkeys = '10h'").await;
    let keyed = || Job { key: "k".into(), ..job() };
    let kept = [
        queued(&job()),
        hours_ago(9, succeeded(&keyed())),
        hours_ago(1, dead(&job(), "no")),
        hours_ago(9, dead(&keyed(), "no")),
    ];
    let old_dead = [hours_ago(3, dead(&job(), "no")), hours_ago(11, dead(&keyed(), "no"))];
    let expired =
        [hours_ago(11, succeeded(&keyed())), succeeded(&job()), Event::new(job(), State::Cancelled)];
    rig.store(kept.iter().chain(&old_dead).chain(&expired).cloned()).await;
    for job in expired.iter().flat_map(|event| &event.job) {
        expect_gone(&rig, job).await;
    }
    assert_eq!(counted(&rig.settled().await, State::Dead), (4, 4));

    rig.stop_collectors().await;
    rig.config.retention.dead = Some(jetjobs_core::model::settings::Period(Duration::from_hours(2)));
    rig.start_collector();
    rig.expect_letters(kept[2..].iter().flat_map(|event| &event.job)).await;
    let stats = rig.settled().await;
    assert_eq!([State::Succeeded, State::Dead].map(|state| counted(&stats, state)), [(1, 3), (2, 4)]);
    let kept = kept.iter().rev().flat_map(|event| &event.job).map(Job::uuid);
    assert_eq!(rig.listed(&Filter::default(), 10).await, Vec::from_iter(kept));
}

async fn a_removed_job_takes_its_key_and_objects_along(engine: Engine) {
    let rig = Rig::with(engine, "[retention]\nended = '1s'").await;
    let large = || vec![1; INLINE_BYTES + 1];
    let ((_, purged), (_, expired)) =
        (submit(&rig, Some("k"), large()).await, submit(&rig, None, large()).await);
    let (_, kept) = submit(&rig, None, large()).await;
    rig.store([dead(&purged, "no"), succeeded(&expired)]).await;
    assert!(submit(&rig, Some("k"), large()).await.0.duplicate);

    assert_eq!(rig.queries.purge(Filter::default(), 10).await.unwrap(), 1);
    expect_gone(&rig, &expired).await;
    rig.expect_letters([]).await;
    let objects = Bodies::new(&rig.connection).list(None).await.unwrap();
    assert_eq!(Vec::from_iter(objects.iter().map(|(_, id, _)| *id)), [kept.uuid()]);
    assert!(!submit(&rig, Some("k"), large()).await.0.duplicate);
}

async fn a_ghost_goes_and_a_job_that_waits_stays(engine: Engine) {
    let rig = Rig::with(engine, "[retention]\nended = '1s'").await;
    let old = || Job { created_at: 1, ..job() };
    let (ghosts, accepted, waiting) =
        ([old(), old(), old()], job_in("other", "echo"), job_in("paused", "echo"));
    rig.connection.inbox().publish(rig.connection.names().queue("paused"), &[], "{}".into()).await.unwrap();
    rig.store([progress(&waiting), progress(&accepted), queued(&accepted)]).await;
    rig.store([queued(&ghosts[0]), progress(&ghosts[1]), retrying(&ghosts[2], "no")]).await;
    for ghost in &ghosts {
        expect_gone(&rig, ghost).await;
    }
    assert_eq!(rig.listed(&Filter::default(), 10).await, [&waiting, &accepted].map(Job::uuid));
    assert_eq!(rig.settled().await.counts.iter().map(|count| count.jobs).sum::<u64>(), 2);
}

async fn old_objects_without_a_job_are_removed(engine: Engine) {
    let (mut rig, owner, young) = (Rig::new(engine).await, job(), job());
    rig.store([queued(&owner)]).await;
    rig.stop_collectors().await;
    for (job, hours) in [(&owner, 25), (&young, 23), (&job(), 25)] {
        let begun =
            Builder::from_unix_timestamp_millis((time::now() / 1000 - hours * 3_600_000) as u64, &[0; 10]);
        let subject = format!("$O.{}.C.{}.{}", rig.connection.names().bodies, job.uuid(), begun.into_uuid());
        rig.connection.inbox().publish(subject, &[], "chunk".into()).await.unwrap();
    }
    rig.start_collector();
    let look =
        async || Bodies::new(&rig.connection).list(None).await.ok().filter(|objects| objects.len() < 3);
    let left = until("the orphan has gone", look).await;
    assert_eq!(Vec::from_iter(left.iter().map(|(_, id, _)| *id)), [owner.uuid(), young.uuid()]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn disk_use_levels_off_under_steady_load() {
    const ROUND: u64 = 1000;
    let rig = Rig::with(Engine::Sqlite, "[retention]\nended = '1s'").await;
    let pages = || rig.database.number("PRAGMA page_count");
    let (empty, mut one_round) = (pages().await, 0);
    for round in 0..10 {
        // A kind that never comes again must not leave anything behind either.
        let jobs = Vec::from_iter((0..ROUND).map(|n| job_in("default", &format!("kind-{round}-{}", n % 50))));
        rig.store(jobs.iter().map(queued)).await;
        if round == 0 {
            one_round = pages().await - empty;
        }
        rig.send(jobs.iter().map(|job| hours_ago(1, succeeded(job)))).await;
        until("the round has expired", async || (rig.database.rows("records").await == 0).then_some(()))
            .await;
    }
    assert!(pages().await - empty < 3 * one_round, "{} pages, {one_round} a round", pages().await);
    assert_eq!(counted(&rig.settled().await, State::Succeeded), (0, 10 * ROUND));

    rig.store([succeeded(&job())]).await;
    let rows = async || rig.database.rows("records").await + rig.database.rows("lanes").await;
    until("markers and lanes have gone", async || (rows().await == 0).then_some(())).await;
}
