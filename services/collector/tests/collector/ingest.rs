//! Events become jobs, whatever their order, and bad ones block nothing.

use jetjobs_core::lifecycle;
use jetjobs_core::model::wire::{Body, Event, EventBatch, Filter, Job, Message, Record, State};

use crate::database::Engine;
use crate::events::{dead, job, progress, queued, retrying, succeeded};
use crate::rig::{PATIENCE, Rig, counted};

on_both_databases!(
    a_job_is_what_its_events_make_it,
    racing_collectors_lose_no_update,
    bad_events_are_set_aside_and_block_nothing,
    only_the_latest_bad_events_are_kept,
    an_event_that_the_database_refuses_is_set_aside_alone,
    a_job_whose_end_the_database_refuses_ends_all_the_same,
    a_held_job_that_the_database_refuses_is_dead_and_the_rest_go_on,
    odd_text_comes_back_as_it_went_in,
);

async fn a_job_is_what_its_events_make_it(engine: Engine) {
    let (mut rig, job) = (Rig::new(engine).await, job());
    let second = Job { attempts: 1, ..jetjobs_core::lifecycle::next::step(&job) };
    let events = [progress(&job), queued(&job), retrying(&job, "once"), queued(&job), succeeded(&second)];
    let (queries, id) = (rig.queries.clone(), job.uuid());
    let waiter = tokio::spawn(async move { queries.wait_for_accepted(id, PATIENCE).await });
    let mut expected = Record::default();
    for event in events.iter().chain(&events) {
        lifecycle::apply(&mut expected, event.clone());
        rig.send([event.clone()]).await;
        assert_eq!(rig.get(&job).await.as_ref(), Some(&expected));
    }
    assert_eq!(waiter.await.unwrap().unwrap(), expected);
    assert_eq!(rig.listed(&Filter::default(), 10).await, [id]);

    rig.stop_collectors().await;
    rig.send([queued(&self::job())]).await;
    rig.start_collector();
    let stats = rig.settled().await;
    assert_eq!([State::Queued, State::Succeeded].map(|state| counted(&stats, state)), [(1, 0), (1, 1)]);
    assert_eq!(stats.counts.iter().map(|count| count.jobs).sum::<u64>(), 2);
    assert_eq!(rig.database.rows("failures").await, 0);
}

async fn racing_collectors_lose_no_update(engine: Engine) {
    let mut rig = Rig::without_collector(engine, "").await;
    (0..3).for_each(|_| rig.start_collector());
    rig.settled().await;
    let mut jobs = Vec::from_iter((0..150).map(|_| job()));
    for step in 0..12 {
        jobs.reverse();
        rig.send(jobs.iter().map(|job| retrying(&Job { step, ..job.clone() }, "again"))).await;
    }
    let stats = rig.store(jobs.iter().map(|job| succeeded(&Job { step: 12, ..job.clone() }))).await;
    assert_eq!(counted(&stats, State::Succeeded), (150, 150));
    assert_eq!(counted(&stats, State::Retrying), (0, 0));
    for job in &jobs {
        assert_eq!(rig.queries.get(job.uuid()).await.unwrap().runs.len(), 13);
    }
    rig.stop_collectors().await;
}

async fn bad_events_are_set_aside_and_block_nothing(engine: Engine) {
    let (rig, good, huge) = (Rig::new(engine).await, job(), job());
    let bad = [
        Event::default(),
        Event { state: 99, ..queued(&job()) },
        Event { job: None, ..queued(&job()) },
        queued(&Job { id: "short".into(), ..job() }),
        queued(&Job { queue: "a.\0>".into(), ..job() }),
        queued(&Job { payload: None, ..job() }),
    ];
    let mut events = Vec::from_iter(bad.iter().map(|event| event.encode_to_vec().into()));
    events.extend([vec![0xff; 9].into(), queued(&good).encode_to_vec().into()]);
    for batch in [b"\xffnot a batch".to_vec(), EventBatch { events, ..EventBatch::default() }.encode_to_vec()]
    {
        rig.connection.results().publish(rig.connection.names().events(), &[], batch.into()).await.unwrap();
    }
    // Each fits a message, and the two together would not.
    let body = Some(Body::raw(vec![7; 600 << 10], ""));
    let stats = rig
        .store([
            queued(&Job { payload: body.clone(), ..huge.clone() }),
            Event { result: body, ..succeeded(&huge) },
        ])
        .await;

    assert_eq!((stats.set_aside, rig.database.rows("set_aside").await), (9, 9));
    assert_eq!(rig.database.rows("set_aside WHERE reason = 'payload: is missing'").await, 1);
    assert_eq!(counted(&stats, State::Queued), (2, 0));
    assert_eq!(rig.state(&good).await, Some(State::Queued));
}

async fn only_the_latest_bad_events_are_kept(engine: Engine) {
    let rig = Rig::new(engine).await;
    assert_eq!(rig.store(vec![Event::default(); 1200]).await.set_aside, 1200);
    assert_eq!(rig.database.rows("set_aside").await, 1000);
}

async fn an_event_that_the_database_refuses_is_set_aside_alone(engine: Engine) {
    let rig = Rig::new(engine).await;
    let refuse = rig.database.either(
        "CREATE TRIGGER no BEFORE INSERT ON records WHEN new.created_at = 13 BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE records ADD CHECK (created_at <> 13)",
    );
    rig.database.run(refuse).await;
    let stats = rig.store((1..=20).map(|created_at| succeeded(&Job { created_at, ..job() }))).await;
    assert_eq!((counted(&stats, State::Succeeded), stats.set_aside), ((19, 19), 1));
}

async fn a_job_whose_end_the_database_refuses_ends_all_the_same(engine: Engine) {
    let (rig, job) = (Rig::new(engine).await, job());
    let refuse = rig.database.either(
        "CREATE TRIGGER no BEFORE INSERT ON failures WHEN new.error = 'odd' BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE failures ADD CHECK (error <> 'odd')",
    );
    rig.database.run(refuse).await;
    rig.store([queued(&job)]).await;
    assert_eq!(rig.store([dead(&job, "odd")]).await.set_aside, 1);
    rig.connection.inbox().purge(">").await.unwrap();
    assert!(rig.queries.wait(job.uuid(), PATIENCE).await.unwrap().is_lost());
}

async fn a_held_job_that_the_database_refuses_is_dead_and_the_rest_go_on(engine: Engine) {
    let rig = Rig::new(engine).await;
    let refuse = rig.database.either(
        "CREATE TRIGGER no BEFORE INSERT ON records WHEN length(new.record) > 9000 BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE records ADD CHECK (length(record) <= 9000)",
    );
    rig.database.run(refuse).await;
    let held = |bytes| Job { held: true, payload: Some(Body::raw(vec![7; bytes], "")), ..job() };
    let jobs = [held(1), held(10_000), held(1)];
    rig.hold(&jobs).await;
    let refused = rig.get(&jobs[1]).await.unwrap();
    assert!(refused.state() == State::Dead && refused.error.contains("the database refuses"), "{refused:?}");
    for job in [&jobs[0], &jobs[2]] {
        assert_eq!(rig.state(job).await, Some(State::Queued));
    }
}

#[tokio::test]
#[ignore = "needs Postgres: set JETJOBS_TEST_POSTGRES"]
async fn a_held_job_is_admitted_by_a_commit_that_postgres_syncs() {
    let rig = Rig::with(Engine::Postgres, "store.sync = 'normal'").await;
    rig.database.run("ALTER TABLE records ADD CHECK (current_setting('synchronous_commit') <> 'off')").await;
    let job = Job { held: true, ..job() };
    rig.hold(std::slice::from_ref(&job)).await;
    assert_eq!(rig.state(&job).await, Some(State::Queued));
}

async fn odd_text_comes_back_as_it_went_in(engine: Engine) {
    let (rig, error) = (Rig::new(engine).await, "nul \0 'quote' \"%_\\ ? $1 \r\n ÜBER 🦀");
    let job = Job { payload: Some(Body::raw(Vec::from_iter(0..=255), "")), ..job() };
    assert_eq!(rig.store([dead(&job, error), dead(&self::job(), "other")]).await.set_aside, 0);
    let record = rig.get(&job).await.unwrap();
    assert_eq!((record.error.as_str(), record.job.as_ref()), (error, Some(&job)));
    for text in ["l \0 '", "%_\\", "über", "? $1"] {
        assert_eq!(rig.listed(&Filter { error: text.into(), ..Filter::default() }, 5).await, [job.uuid()]);
    }
}
