//! Jobs that other systems drop on the way.

use std::time::Duration;

use jetjobs_core::model::time;
use jetjobs_tests::*;
use tokio::time::sleep;

#[tokio::test]
async fn three_nodes_lose_nothing_to_leader_changes_and_restarts() {
    let mut rig =
        Rig::builder().nodes(3).config("[queues.default]\nlease = '5s'\nbackoff = ['500ms']").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;

    for round in 0..4 {
        for n in 0..50 {
            api.insist(job([if n % 10 == 0 { Act::Fail } else { Act::Sleep(300) }]).keyed()).await;
        }
        if round == 0 {
            rig.move_leader("job-inbox", None).await;
            rig.move_leader("job-inbox", Some("queue-default")).await;
        } else {
            rig.restart_node(round - 1).await;
            rig.leaders_elected().await;
        }
    }

    rig.verify().await;
    let counts = api.counts().await;
    assert_eq!((counts[&State::Succeeded], counts[&State::Dead]), (180, 20));
    let dead: Value = api.fetch("/v1/jobs?state=dead").await;
    let acts: Vec<_> = dead["jobs"].as_array().unwrap().iter().map(|job| &job["payload"]["acts"]).collect();
    assert_eq!(acts, [&json!(["fail"]); 20]);
}

#[tokio::test]
async fn retries_outlast_dispatcher_restarts_and_scaling() {
    const BACKOFF: i64 = 4_000_000;
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let ids =
        api.submit_all((0..50).map(|_| job([Act::Fail, Act::Succeed]).with("backoff", json!(["4s"])))).await;
    until("every job to have run", async || rig.runs().len() >= ids.len()).await;

    for _ in 0..3 {
        rig.restart(rig.dispatcher()).await;
    }
    for _ in 1..5 {
        rig.spawn(Service::recorder()).await;
    }

    assert_eq!(rig.verify().await.extra_runs, 0);
    let waits = ids.iter().map(|id| match rig.runs_of(*id)[..] {
        [Run { end: Some((failed_at, _)), .. }, second] => second.started_at - failed_at,
        ref runs => panic!("{runs:?}"),
    });
    let waits: Vec<_> = waits.collect();
    assert!(waits.iter().all(|wait| *wait >= BACKOFF), "{waits:?}");
    // On time means by the server's schedule, not by the sweep that finds what is long overdue.
    assert!(!rig.log(rig.dispatcher()).contains("did not fire"));
}

#[tokio::test]
async fn delayed_jobs_on_three_nodes_run_once_through_a_restart() {
    let mut rig = Rig::builder().nodes(3).start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let mut due = Vec::new();
    for seconds in [8, 6, 4, 2] {
        let at = time::after(time::now(), Duration::from_secs(seconds));
        let run_at = time::timestamp(at).unwrap().to_string();
        due.push((api.insist(job([Act::Succeed]).with("run_at", run_at).keyed()).await.id(), at));
    }

    sleep(Duration::from_secs(3)).await;
    let info: Value = rig.jetstream().await.api("STREAM.INFO.job-schedule", &Value::Null).await.unwrap();
    let leader = info["cluster"]["leader"].as_str().unwrap().trim_start_matches('n').parse().unwrap();
    rig.restart_node(leader).await;

    rig.verify().await;
    for (id, at) in due {
        let runs = rig.runs_of(id);
        assert!(matches!(runs[..], [run] if run.started_at >= at), "due at {at}: {runs:?}");
    }
}

#[tokio::test]
async fn a_replay_outranks_a_cancellation_and_snoozes_are_no_duplicates() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    // No worker yet, so the job is cancelled before it runs however slow the machine is.
    let delayed = api.submit(job([Act::Succeed]).with("delay", "3s")).await;
    assert!(api.cancel(delayed).await.is_success());
    api.reached(delayed, State::Cancelled).await;
    assert!(api.replay(delayed).await.is_success());
    rig.start(Service::recorder()).await;
    let snooze = Act::Snooze(50);
    let snoozing = api.submit(job([snooze, snooze, snooze, Act::Succeed]).max_attempts(1)).await;

    // This also waits for the cancelled copy to fall due.
    assert_eq!(rig.verify().await.extra_runs, 0);
    assert_eq!(api.counts().await[&State::Succeeded], 2);
    assert_eq!((rig.runs_of(delayed).len(), rig.runs_of(snoozing).len()), (1, 4));
}
