//! What a job that does not succeed means for the others, and how the workflow is resumed.

use super::*;

on_both_stores!(replaying_the_dead_job_resumes_the_workflow_and_replaying_that_redoes_what_saw_it_dead);

const ONCE: &[Act] = &[Act::FailForGood, Act::Succeed];

/// `each`, and a job for each `when` after it.
async fn with_followers(api: &Api, each: Value) -> Uuid {
    let follower = |when: &str| part([Act::Succeed], json!({"inputs": {"of": "each"}, "when": when}));
    let last = part([Act::Succeed], json!({"after": "join"}));
    api.submit_workflow(json!({"each": each, "ended": follower("ended"), "failed": follower("failed"), "join": follower("succeeded"), "last": last})).await
}

async fn replaying_the_dead_job_resumes_the_workflow_and_replaying_that_redoes_what_saw_it_dead(
    store: Store,
) {
    let (rig, api) = pipeline(Rig::builder().store(store), Service::recorder()).await;
    let mut ids = Vec::new();
    for _ in 0..2 {
        let id = with_followers(&api, fan_out([&[Act::Succeed], ONCE, &[Act::Fail, Act::Succeed]])).await;
        let workflow = api.workflow_ended(id).await;
        assert_eq!(
            states(&workflow),
            "each dead, ended succeeded, failed succeeded, join cancelled, last cancelled"
        );
        assert_eq!((workflow.state, workflow.error.as_deref()), (State::Dead, Some("each[1] is dead")));
        assert_eq!(workflow.jobs["last"].error.as_deref(), Some("not run: each[1] is dead"));
        assert_eq!(workflow.jobs["each"].failures[0].error, "told to fail for good");
        assert_eq!(
            payload(&api, &workflow, "failed").await["of"],
            json!({"state": "dead", "result": null, "error": "each[1] is dead"})
        );
        ids.push((id, workflow.jobs["each"].failures[0].id));
    }
    assert_eq!(api.counts().await[&State::Dead], 2, "only the elements are dead letters");

    assert!(api.replay(ids[0].1).await.is_success());
    let workflow = api.workflow_ended(ids[0].0).await;
    assert_eq!((workflow.state, runs(&rig, &workflow)), (State::Succeeded, vec![0, 1, 1, 1, 1]));

    assert!(api.replay_workflow(ids[1].0).await.is_success());
    let workflow = api.workflow_ended(ids[1].0).await;
    assert_eq!(
        states(&workflow),
        "each succeeded, ended succeeded, failed cancelled, join succeeded, last succeeded"
    );
    assert_eq!((workflow.state, runs(&rig, &workflow)), (State::Succeeded, vec![0, 2, 1, 1, 1]));
    assert_eq!(
        payload(&api, &workflow, "ended").await["of"]["result"],
        payload(&api, &workflow, "join").await["of"]
    );

    for (id, _) in ids {
        let runs =
            Vec::from_iter(elements(&api, id, "each", 3).await.iter().map(|job| rig.runs_of(job.id).len()));
        assert_eq!(runs, [1, 2, 2]);
        assert_eq!([api.replay_workflow(id).await.status, api.cancel_workflow(id).await.status], [409, 409]);
    }
}

#[tokio::test]
async fn a_child_that_is_cancelled_expires_or_is_purged_ends_the_workflow_which_names_it() {
    let (rig, api) = pipeline(Rig::builder().config("[queues.nobody]"), Service::recorder()).await;

    let id = with_followers(&api, fan_out([&[Act::Succeed], &[Act::Hang]])).await;
    api.cancel(elements(&api, id, "each", 2).await[1].id).await;
    let workflow = api.workflow_ended(id).await;
    assert_eq!(
        (workflow.state, workflow.error.as_deref()),
        (State::Cancelled, Some("each[1] was cancelled"))
    );
    assert_eq!(runs(&rig, &workflow), [0, 1, 0, 0, 0]);

    let mut each = fan_out([&[Act::Succeed]]);
    (each["queue"], each["ordering_key"], each["expires"]) = (json!("nobody"), json!("k"), json!("2s"));
    api.submit(job([Act::Succeed]).with("queue", "nobody").with("ordering_key", "k")).await;
    let workflow = api.workflow_ended(with_followers(&api, each).await).await;
    assert_eq!((workflow.state, runs(&rig, &workflow)), (State::Dead, vec![0, 1, 1, 0, 0]));
    assert!(workflow.error.unwrap().starts_with("each"));

    let id = with_followers(&api, fan_out([&[Act::FailForGood], &[Act::AwaitLatch]])).await;
    api.ended(elements(&api, id, "each", 2).await[0].id).await;
    assert_eq!(api.send(Method::POST, "/v1/dlq/purge", json!({"workflow": id})).await.json()["done"], 1);
    assert_eq!(api.workflow(id).await.state, State::Running);
    rig.open_latch();
    let workflow = api.workflow_ended(id).await;
    assert_eq!((workflow.state, workflow.error.as_deref()), (State::Dead, Some("each[0] was purged")));
    assert_eq!(runs(&rig, &workflow), [0, 1, 1, 0, 0]);
    let refusal = api.replay_workflow(id).await;
    assert!(refusal.status == 409 && refusal.text.contains("was purged"), "{refusal:?}");
}

#[tokio::test]
async fn a_job_expires_while_it_waits_for_others_and_holds_up_no_key() {
    let (_rig, api) =
        pipeline(Rig::builder().set("queues.default.ordering_on_dead", "hold"), Service::recorder()).await;
    let id = api
        .submit_workflow(json!({
            "slow": part([Act::Hang], json!({})),
            "stale": part([Act::Succeed], json!({"after": "slow", "expires": "100ms"})),
            "quick": part([Act::Succeed], json!({})),
            "wrong": {"kind": "script", "for_each": "quick", "ordering_key": "k"},
        }))
        .await;
    let jobs = api.workflow(id).await.jobs;
    assert_eq!(api.ended(jobs["stale"].id).await.dead_reason, Some(DeadReason::Expired));
    assert!(!api.ended(jobs["wrong"].id).await.blocks_key);
    api.ended(api.submit(job([Act::Succeed]).with("ordering_key", "k")).await).await;
}

#[tokio::test]
async fn a_cancel_stops_everything_and_a_replay_goes_on_from_there() {
    let (rig, api) = pipeline(Rig::builder(), Service::recorder()).await;
    let id = with_followers(&api, fan_out([&[Act::Succeed], &[Act::Hang, Act::Succeed]])).await;
    let children = elements(&api, id, "each", 2).await;
    api.ended(children[0].id).await;
    rig.started(children[1].id, 1).await;

    for _ in 0..2 {
        let workflow: WorkflowInfo = api.cancel_workflow(id).await.parse();
        assert!(
            workflow.state == State::Cancelled
                && workflow.jobs.values().all(|job| job.state == State::Cancelled)
        );
    }
    until("the handler to stop", async || rig.runs_of(children[1].id)[0].ending() == Some(Ending::Dropped))
        .await;

    api.replay_workflow(id).await;
    let workflow = api.workflow_ended(id).await;
    assert_eq!((workflow.state, runs(&rig, &workflow)), (State::Succeeded, vec![0, 1, 0, 1, 1]));
    assert_eq!(Vec::from_iter(children.iter().map(|job| rig.runs_of(job.id).len())), [1, 2]);
    rig.verify().await;
}

#[tokio::test]
async fn a_wide_fan_out_is_cancelled_by_its_own_job_and_none_of_it_runs() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let each = json!({"kind": "script", "for_each": vec![0; 3000], "as": "n", "payload": json!(job([Act::Succeed]))["payload"]});
    let id = api.submit_workflow(json!({"each": each})).await;
    api.counted(State::Queued, 3000).await;

    api.cancel(api.workflow(id).await.jobs["each"].id).await;
    let workflow = api.workflow_ended(id).await;
    assert_eq!((workflow.state, workflow.counts[&State::Cancelled]), (State::Cancelled, 3000));
    rig.emptied("job-inbox").await;
}

#[tokio::test]
async fn a_fan_out_whose_list_is_made_again_begins_anew() {
    let list = r#"handlers.list.command = ['sh', '-c', 'grep -q dead && echo "[1, 2, 3]" || echo [4]']"#;
    let (_rig, api) = pipeline(Rig::builder(), Service::worker().config(list)).await;
    let id = api
        .submit_workflow(json!({
            "first": {"kind": "fail", "payload": {"times": 1}, "max_attempts": 1},
            "list": {"kind": "list", "inputs": "first", "when": "ended"},
            "each": {"kind": "echo", "for_each": "list"},
        }))
        .await;
    assert_eq!(result(&api.workflow_ended(id).await, "each"), json!([1, 2, 3]));
    api.replay_workflow(id).await;
    let workflow = api.workflow_ended(id).await;
    assert_eq!(
        (workflow.state, result(&workflow, "each"), workflow.counts[&State::Succeeded]),
        (State::Succeeded, json!([4]), 3)
    );
}

#[tokio::test]
async fn the_elements_of_an_outdated_list_neither_run_nor_stay_dead_letters() {
    let list =
        r#"handlers.list.command = ['sh', '-c', 'grep -q dead && echo "[{\"times\": 1}]" || echo []']"#;
    let (_rig, api) = pipeline(Rig::builder(), Service::worker().config(list)).await;
    let id = api
        .submit_workflow(json!({
            "first": {"kind": "fail", "payload": {"times": 1}, "max_attempts": 1},
            "list": {"kind": "list", "inputs": "first", "when": "ended"},
            "each": {"kind": "fail", "for_each": "list", "max_attempts": 1},
        }))
        .await;
    assert_eq!(states(&api.workflow_ended(id).await), "each dead, first dead, list succeeded");
    let outdated = elements(&api, id, "each", 1).await[0].id;
    api.replay_workflow(id).await;
    assert_eq!(result(&api.workflow_ended(id).await, "each"), json!([]));
    let outdated = api.job(outdated).await;
    assert_eq!((outdated.state, outdated.attempts.len()), (State::Cancelled, 1));
}

#[tokio::test]
async fn an_element_that_is_replayed_after_its_success_renews_the_list_of_results() {
    let (rig, api) =
        pipeline(Rig::builder(), Service::worker().config("handlers.read.command = ['cat', 'value']")).await;
    let write = |value| std::fs::write(rig.folder().join("value"), value).unwrap();
    write("1");
    let id = api.submit_workflow(json!({"each": {"kind": "read", "for_each": [0, 0]}})).await;
    assert_eq!(result(&api.workflow_ended(id).await, "each"), json!([1, 1]));
    write("2");
    api.replay(elements(&api, id, "each", 2).await[1].id).await;
    assert_eq!(result(&api.workflow_ended(id).await, "each"), json!([1, 2]));
}

#[tokio::test]
async fn a_list_that_could_not_be_made_is_tried_again_with_the_job_that_lacked_it() {
    let mut rig = Rig::builder().set("limits.body", "200KiB").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let each = fan_out([&[Act::Return(150_000)], &[Act::Return(150_000)]]);
    let id = api
        .submit_workflow(
            json!({"each": each, "join": part([Act::Succeed], json!({"inputs": {"all": "each"}}))}),
        )
        .await;
    assert_eq!(states(&api.workflow_ended(id).await), "each succeeded, join dead");

    for process in [rig.collectors(), vec![rig.dispatcher()]].concat() {
        rig.stop(process).await;
    }
    let dispatcher = rig.start(Service::dispatcher().set("limits.body", "1MiB")).await;
    rig.start(Service::collector().set("limits.body", "1MiB")).await;
    let api = rig.api_of(dispatcher);
    api.replay_workflow(id).await;
    assert_eq!((api.workflow_ended(id).await.state, rig.runs().len()), (State::Succeeded, 3));
}

#[tokio::test]
async fn cancelled_elements_that_a_replay_has_no_use_for_count_as_skipped() {
    let (_rig, api) = pipeline(Rig::builder(), Service::recorder()).await;
    let mut undo = fan_out([&[Act::Hang]]);
    undo["after"] = json!("alarm");
    let alarm = part([Act::Succeed], json!({"after": "a", "when": "failed"}));
    let a = part([Act::FailForGood, Act::Succeed], json!({}));
    let id = api.submit_workflow(json!({"a": a, "alarm": alarm, "undo": undo})).await;
    let element = elements(&api, id, "undo", 1).await[0].id;
    api.cancel_workflow(id).await;
    api.replay_workflow(id).await;

    assert_eq!(api.workflow_ended(id).await.state, State::Succeeded);
    let element = api.job(element).await;
    assert_eq!(
        (element.state, element.error.as_deref()),
        (State::Cancelled, Some("its fan-out has begun anew"))
    );
}
