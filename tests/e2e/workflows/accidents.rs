//! Every workflow ends, and no join runs early or twice, whatever is killed or lost.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;

use super::*;

on_both_stores!(
    words_are_counted_right_while_everything_is_killed,
    a_store_that_goes_back_runs_no_job_again_by_itself,
    a_resend_of_what_the_store_has_forgotten_runs_nothing_again,
    a_forgotten_replay_goes_on_as_it_was_asked_for,
    a_forgotten_replay_waits_to_hear_of_all_the_jobs_that_it_sent,
);

async fn words_are_counted_right_while_everything_is_killed(store: Store) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let (example, docs) = (root.join("examples/word-count"), root.join("docs"));
    let handlers = fs::read_to_string(example.join("jetjobs.toml")).unwrap();
    let mut rig = Rig::builder().store(store).set("queues.default.lease", "2s").start().await;
    fs::copy(example.join("words.py"), rig.folder().join("words.py")).unwrap();
    let api = rig.serve().await;
    let worker = Service::worker().config(handlers).set("worker.concurrency", 2);
    let workers = [rig.start(worker.clone()).await, rig.start(worker).await];
    let mut document: Value =
        serde_json::from_slice(&fs::read(example.join("workflow.json")).unwrap()).unwrap();
    document["jobs"]["split"]["payload"]["folder"] = json!(docs);
    let id = api.try_submit_workflow(&document).await.id();

    let collectors = rig.collectors();
    let victims =
        [Some(workers[0]), Some(collectors[0]), None, Some(workers[1]), collectors.last().copied(), None];
    for (victim, done) in victims.into_iter().zip((1..).step_by(8)) {
        until("more jobs to succeed", async || api.workflow(id).await.counts[&State::Succeeded] >= done)
            .await;
        if let Some(process) = victim {
            rig.kill(process).await;
            rig.restart(process).await;
        } else {
            rig.kill_node(0).await;
            rig.restart_node(0).await;
        }
    }

    let mut expected = BTreeMap::<String, u64>::new();
    for path in fs::read_dir(docs)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
    {
        let text = fs::read_to_string(path).unwrap().to_lowercase();
        let words = text.split(|letter: char| !letter.is_ascii_lowercase()).filter(|word| !word.is_empty());
        words.for_each(|word| *expected.entry(word.to_owned()).or_default() += 1);
    }
    let workflow = api.workflow_ended(id).await;
    assert!(
        workflow.state == State::Succeeded && result(&workflow, "merge")["counts"] == json!(expected),
        "{:?}",
        workflow.error
    );
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_child_that_is_reported_twice_does_not_stand_in_for_one_that_is_retrying() {
    let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let api = rig.api_of(dispatcher);
    let collector = rig.start(Service::collector()).await;
    let each = fan_out([&[Act::Succeed], &[Act::Fail, Act::AwaitLatch]]);
    let id = api
        .submit_workflow(
            json!({"each": each, "join": part([Act::Succeed], json!({"inputs": {"all": "each"}}))}),
        )
        .await;
    api.counted(State::Queued, 2).await;

    // The next collector commits the reports and dies, so that a third gets them again.
    rig.stop(collector).await;
    rig.start(Service::recorder()).await;
    rig.emptied("job-inbox").await;
    let doomed = rig.spawn(Service::collector().crash_at("collector-before-ack")).await;
    rig.exited(doomed).await;
    rig.restart(collector).await;
    let children = elements(&api, id, "each", 2).await;
    rig.started(children[1].id, 2).await;
    rig.emptied("job-results").await;
    assert_eq!(states(&api.workflow(id).await), "each running, join waiting");

    rig.open_latch();
    assert_eq!(runs(&rig, &api.workflow_ended(id).await), [0, 1]);
    rig.verify().await;
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_collector_that_dies_in_the_middle_of_a_fan_out_leaves_one_job_for_each_element() {
    let mut rig = Rig::new().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let (api, collector) =
        (rig.api_of(dispatcher), rig.start(Service::collector().crash_at("collector-after-slice")).await);
    let each = json!({"kind": "script", "for_each": vec![0; 1200], "as": "n", "payload": json!(job([Act::Succeed]))["payload"]});
    let id = api.submit_workflow(json!({"each": each})).await;
    rig.exited(collector).await;
    rig.restart(collector).await;
    rig.start(Service::recorder()).await;

    assert_eq!(api.workflow_ended(id).await.state, State::Succeeded);
    assert_eq!(rig.runs().len(), 1200);
    rig.verify().await;
}

async fn a_store_that_goes_back_runs_no_job_again_by_itself(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let api = rig.serve().await;
    let mut each = fan_out([&[Act::Succeed], &[Act::Succeed]]);
    each["after"] = json!("first");
    let last = part([Act::Succeed], json!({"inputs": {"all": "each"}, "when": "ended"}));
    let id = api
        .submit_workflow(json!({"first": part([Act::Succeed], json!({})), "each": each, "last": last}))
        .await;
    api.counted(State::Queued, 1).await;
    let snapshot = rig.snapshot_store().await;
    rig.start(Service::recorder()).await;
    api.workflow_ended(id).await;
    rig.store_noted_since(snapshot.taken_at).await;

    rig.restore_store(&snapshot).await;
    let workflow = api.workflow_ended(id).await;
    assert!(workflow.jobs.values().all(|job| job.dead_reason == Some(DeadReason::Lost)), "{workflow:?}");
    assert_eq!(rig.runs().len(), 4);

    // The broker would take the jobs of the fan-out for repeats of those that it has just had.
    api.replay_workflow(id).await;
    assert_eq!((api.workflow_ended(id).await.state, rig.runs().len()), (State::Succeeded, 8));
}

async fn a_forgotten_replay_goes_on_as_it_was_asked_for(store: Store) {
    let (mut rig, api) = pipeline(Rig::builder().store(store), Service::recorder()).await;
    let mut failed = Vec::new();
    for failures in [1, 1, 2] {
        let first = part([vec![Act::FailForGood; failures], vec![Act::AwaitLatch]].concat(), json!({}));
        let report = part([Act::Succeed], json!({"after": "first", "when": "ended"}));
        let id = api.submit_workflow(json!({"first": first, "report": report})).await;
        failed.push((id, api.workflow_ended(id).await.jobs["first"].id));
    }
    let snapshot = rig.snapshot_store().await;
    // The whole; one job; and one job, after a replay of the whole that is over.
    api.replay_workflow(failed[0].0).await;
    api.replay(failed[1].1).await;
    api.replay_workflow(failed[2].0).await;
    api.workflow_ended(failed[2].0).await;
    api.replay(failed[2].1).await;
    api.counted(State::Running, 3).await;
    rig.store_noted_since(snapshot.taken_at).await;

    rig.restore_store(&snapshot).await;
    api.counted(State::Dead, 0).await;
    rig.open_latch();
    for ((id, _), expected) in failed.into_iter().zip([[2, 2], [2, 1], [3, 2]]) {
        let workflow = api.workflow_ended(id).await;
        assert_eq!((workflow.state, runs(&rig, &workflow)), (State::Succeeded, expected.into()));
    }
}

async fn a_forgotten_replay_waits_to_hear_of_all_the_jobs_that_it_sent(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let (api, worker) = (rig.serve().await, rig.start(Service::recorder()).await);
    let inputs = json!({"early": "early", "late": "late"});
    let jobs = json!({
        "early": part([Act::FailForGood, Act::Succeed], json!({})),
        "late": part([Act::FailForGood, Act::AwaitLatch], json!({})),
        "join": part([Act::Succeed], json!({"inputs": inputs})),
        "report": part([Act::Succeed], json!({"inputs": inputs, "when": "ended"})),
    });
    let id = api.submit_workflow(jobs).await;
    api.workflow_ended(id).await;
    rig.stop(worker).await;
    let snapshot = rig.snapshot_store().await;
    api.replay_workflow(id).await;
    until("the replay to be sent", async || rig.messages("job-inbox").await == 2).await;
    rig.store_noted_since(snapshot.taken_at).await;
    for collector in rig.collectors() {
        rig.stop(collector).await;
    }

    // More comes between the two ends than fits into one transaction.
    api.submit_all((0..60).map(|_| job([Act::Return(100_000)]))).await;
    rig.restart(worker).await;
    until("all but one job to end", async || rig.messages("job-inbox").await == 1).await;
    rig.open_latch();
    rig.emptied("job-inbox").await;
    rig.restore_store(&snapshot).await;

    let workflow = api.workflow_ended(id).await;
    let report = api.ended(workflow.jobs["report"].id).await;
    let told: Value = serde_json::from_str(report.payload.as_ref().unwrap().get()).unwrap();
    assert_eq!((workflow.state, &told["late"]["state"]), (State::Succeeded, &json!("succeeded")));
    assert_eq!(api.ended(workflow.jobs["join"].id).await.replays, 1);
}

async fn a_resend_of_what_the_store_has_forgotten_runs_nothing_again(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let api = rig.serve().await;
    let snapshot = rig.snapshot_store().await;
    rig.start(Service::recorder()).await;
    let ordered = || job([Act::Succeed]).with("ordering_key", "a").keyed();
    let (held, second) = (ordered(), part([Act::Succeed], json!({"inputs": {"a": "a"}})));
    let workflow = json!({"key": "k", "jobs": {"a": part([Act::Succeed], json!({})), "b": second}});
    let send = async || (api.insist(&held).await.id(), api.try_submit_workflow(&workflow).await.id());
    let (job, id) = send().await;
    tokio::join!(api.ended(job), api.workflow_ended(id));
    for stream in ["job-held", "job-inbox", "job-results"] {
        rig.emptied(stream).await;
    }
    rig.store_noted_since(snapshot.taken_at).await;
    rig.restore_store(&snapshot).await;
    api.counted(State::Succeeded, 0).await;

    assert_eq!(send().await, (job, id));
    let lost = api.workflow_ended(id).await;
    assert!(lost.jobs.values().all(|job| job.dead_reason == Some(DeadReason::Lost)), "{lost:?}");
    // It does not hold up its key until an audit has looked for it.
    assert_eq!(api.job(job).await.dead_reason, Some(DeadReason::Lost));
    assert_eq!((api.ended(api.submit(ordered()).await).await.state, rig.runs().len()), (State::Succeeded, 4));

    api.replay_workflow(id).await;
    send().await;
    let ends = [api.ended(job).await.state, api.workflow_ended(id).await.state];
    assert_eq!((ends, rig.runs().len()), ([State::Succeeded; 2], 7));
}

#[tokio::test]
async fn a_resend_runs_if_the_first_try_came_too_late_for_the_store_that_is_gone() {
    let (mut rig, api) = pipeline(Rig::builder().store(Store::Sqlite), Service::recorder()).await;
    let snapshot = rig.snapshot_store().await;
    api.ended(api.submit(job([Act::Succeed])).await).await;
    rig.store_noted_since(snapshot.taken_at).await;
    rig.stop(rig.collectors()[0]).await;
    api.submit(job([Act::Succeed]).with("ordering_key", "a")).await;
    // Clocks may differ, so the first try counts as later only if it clearly is.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let workflow = json!({"key": "k", "jobs": {"a": part([Act::Succeed], json!({}))}});
    let id = api.try_submit_workflow(&workflow).await.id();
    // As if its dispatcher had died with only the key stored.
    rig.stream("job-held").await.delete(2).await.unwrap();

    rig.restore_store(&snapshot).await;
    assert_eq!(api.try_submit_workflow(&workflow).await.id(), id);
    assert_eq!(api.workflow_ended(id).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_held_job_that_has_run_is_reported_lost_although_it_is_resent_while_no_store_answers() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let (api, held) = (rig.serve().await, job([Act::Succeed]).with("ordering_key", "a").keyed());
    rig.start(Service::recorder()).await;
    let id = api.ended(api.submit(&held).await).await.id;
    for stream in ["job-held", "job-inbox", "job-results"] {
        rig.emptied(stream).await;
    }
    rig.stop(rig.collectors()[0]).await;
    assert_eq!(api.submit(&held).await, id);
    rig.start(Service::collector().set("store.url", "sqlite://new.db")).await;
    assert_eq!((api.ended(id).await.dead_reason, rig.runs().len()), (Some(DeadReason::Lost), 1));
}

#[tokio::test]
async fn resends_that_no_store_can_answer_keep_to_the_limits() {
    let mut rig = Rig::builder().set("limits.held", 10).start().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let (api, held) = (rig.api_of(dispatcher), job([Act::Succeed]).with("ordering_key", "a").keyed());
    let workflow = json!({"key": "k", "jobs": {"a": part([Act::Succeed], json!({}))}});
    api.submit(&held).await;
    api.try_submit_workflow(&workflow).await.id();

    let refusal = |reply: Reply| (!reply.is_success()).then_some(reply);
    let of_job = until_some("a refusal", async || refusal(api.try_submit(&held).await)).await;
    let of_workflow =
        until_some("a refusal", async || refusal(api.try_submit_workflow(&workflow).await)).await;
    for reply in [of_job, of_workflow] {
        assert!(reply.status == 503 && reply.text.contains("limits.held"), "{reply:?}");
    }
}

#[tokio::test]
async fn a_cancel_may_be_repeated_although_the_workflow_is_then_dead() {
    let (_rig, api) = pipeline(Rig::builder(), Service::recorder()).await;
    let jobs = json!({"a": part([Act::FailForGood], json!({})), "b": part([Act::Hang], json!({}))});
    let id = api.submit_workflow(jobs).await;
    api.counted(State::Dead, 1).await;
    for _twice in 0..2 {
        let reply = api.cancel_workflow(id).await;
        assert!(reply.is_success() && reply.parse::<WorkflowInfo>().state == State::Dead, "{reply:?}");
    }
}

#[tokio::test]
async fn the_cancel_of_a_wide_workflow_is_answered_only_once_every_job_is_stopped() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let id = api.submit_workflow(json!({"each": {"kind": "echo", "for_each": vec![0; 4500]}})).await;
    api.counted(State::Queued, 4500).await;
    until("an answer to the cancel", async || api.cancel_workflow(id).await.is_success()).await;
    assert_eq!(rig.messages("KV_job-cancels").await, 4500);
}

#[tokio::test]
async fn a_job_whose_workflow_went_with_the_store_runs_as_any_other_and_is_not_kept_for_ever() {
    let mut rig = Rig::builder().store(Store::Sqlite).set("retention.ended", "1s").start().await;
    let api = rig.serve().await;
    let id = api
        .submit_workflow(
            json!({"a": part([Act::Succeed], json!({})), "b": part([Act::Succeed], json!({"after": "a"}))}),
        )
        .await;
    let first = api.workflow(id).await.jobs["a"].id;
    until("its release", async || rig.messages("job-inbox").await == 1).await;
    rig.stop(rig.collectors()[0]).await;
    rig.start(Service::collector().set("store.url", "sqlite://new.db")).await;

    assert_eq!(api.job(first).await.workflow, None);
    rig.start(Service::recorder()).await;
    rig.started(first, 1).await;
    until("the job to be removed", async || api.get(&format!("/v1/jobs/{first}")).await.status == 404).await;
}

#[tokio::test]
async fn a_run_that_the_broker_forgot_is_shown_even_if_only_the_store_knows_of_the_cancel() {
    let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await;
    let api = rig.serve().await;
    let id = api.submit_workflow(json!({"a": part([Act::Abort(1)], json!({}))})).await;
    until("its release", async || rig.messages("job-inbox").await == 1).await;
    let undelivered = rig.snapshot_broker();
    let doomed = rig.spawn(Service::recorder()).await;
    rig.exited(doomed).await;
    api.cancel_workflow(id).await;
    // The broker hears of a workflow's cancel after the store, and a worker may get the job in between.
    let take_back = async |rig: &Rig| {
        until("the cancellation", async || rig.messages("KV_job-cancels").await == 1).await;
        rig.purge("KV_job-cancels").await;
    };
    take_back(&rig).await;
    // As a broker that is killed forgets its last deliveries. The collector then cancels the job again.
    rig.cut_power(&undelivered, |stream| stream == "job-inbox").await;
    take_back(&rig).await;
    rig.restart(doomed).await;
    for stream in ["job-inbox", "job-results"] {
        rig.emptied(stream).await;
    }
    let job = api.job(api.workflow(id).await.jobs["a"].id).await;
    let outcomes = Vec::from_iter(job.attempts.iter().map(|attempt| attempt.outcome));
    assert_eq!((job.state, outcomes), (State::Cancelled, vec![Some(Outcome::LeaseLost)]));
}

#[tokio::test]
async fn a_resend_brings_back_a_workflow_or_a_held_job_that_was_purged_on_its_way_to_the_store() {
    let mut rig = Rig::new().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let (api, held) = (rig.api_of(dispatcher), job([Act::Succeed]).with("ordering_key", "a").keyed());
    let workflow = json!({"key": "k", "jobs": {"a": part([Act::Succeed], json!({}))}});
    let send = async || (api.submit(&held).await, api.try_submit_workflow(&workflow).await.id());
    let ids = send().await;
    rig.purge("job-held").await;
    rig.start(Service::collector()).await;
    rig.start(Service::recorder()).await;

    for _twice in 0..2 {
        assert_eq!(send().await, ids);
        assert_eq!(
            [api.ended(ids.0).await.state, api.workflow_ended(ids.1).await.state],
            [State::Succeeded; 2]
        );
    }
    rig.verify().await;
    assert_eq!(rig.runs().len(), 2);
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn the_broker_may_hear_of_a_cancel_after_its_replay() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let (api, collector) =
        (rig.api_of(dispatcher), rig.start(Service::collector().crash_at("collector-after-effects")).await);
    let id = api.submit_workflow(json!({"a": part([Act::Succeed], json!({}))})).await;
    until("its release", async || rig.messages("job-inbox").await == 1).await;
    api.cancel_workflow(id).await;
    rig.exited(collector).await;
    rig.restart(collector).await;
    until("its replay", async || api.replay_workflow(id).await.is_success()).await;

    let mut store = SqliteConnectOptions::new().filename(rig.store_file()).connect().await.unwrap();
    let mut pending = async || sqlx::query("SELECT 1 FROM effects").fetch_optional(&mut store).await.unwrap();
    until("the cancel to be told again", async || pending().await.is_none()).await;
    rig.start(Service::recorder()).await;
    assert_eq!((api.workflow_ended(id).await.state, rig.runs().len()), (State::Succeeded, 1));
    rig.verify().await;
}
