use std::path::Path;
use std::time::Duration;

use jetjobs::JobError;
use jetjobs_tests::*;
use uuid::Uuid;

use super::{Cx, HOUR, Shop, deed, order, signal, steps};

on_both_stores!(
    a_crash_around_a_step_repeats_it_only_if_it_was_not_stored,
    a_worker_that_has_lost_its_lease_overwrites_nothing,
    a_store_that_goes_back_resumes_no_wait_and_keeps_no_stale_step,
    a_store_that_goes_back_gives_no_run_a_signal_twice
);

async fn submit_order(api: &Api) -> Uuid {
    let id = api.submit(job([Act::Order(1)])).await;
    for (name, value) in [("go", 1), ("more", 2), ("more", 3)] {
        signal(api, id, name, json!(value)).await.id();
        api.note_signal(id, name, value);
    }
    id
}

async fn calls(rig: &Rig, id: Uuid, name: &str) -> usize {
    let notes = rig.history().await.steps;
    notes.iter().filter(|it| it.job == id && it.name == name && matches!(it.note, Note::Called(..))).count()
}

async fn a_crash_around_a_step_repeats_it_only_if_it_was_not_stored(store: Store) {
    let mut rig = Rig::builder().store(store).set("queues.default.lease", "2s").start().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let (api, collector) =
        (rig.api_of(dispatcher), rig.start(Service::collector().crash_at("collector-after-step")).await);
    for (point, runs) in [("worker-after-step-stored", 1), ("worker-before-step-stored", 2)] {
        let id = submit_order(&api).await;
        let worker = rig.spawn(Service::recorder().crash_at(point)).await;
        if runs == 1 {
            rig.exited(collector).await;
            rig.restart(collector).await;
        }
        rig.exited(worker).await;
        rig.restart(worker).await;
        assert_eq!(api.ended(id).await.state, State::Succeeded);
        assert_eq!([calls(&rig, id, "reserve").await, calls(&rig, id, "ship").await], [runs, 1], "{point}");
        rig.stop(worker).await;
    }
    rig.verify().await;
}

async fn a_worker_that_has_lost_its_lease_overwrites_nothing(store: Store) {
    let mut rig = Rig::builder().store(store).set("queues.default.lease", "2s").start().await;
    let api = rig.serve().await;
    let handler = |name: &str| {
        let script = format!(
            r#"echo '{{"type": "ready"}}' >&4
            while read -r line <&3; do
              id=$(echo "$line" | sed -E 's/.*"id":"([^"]*)".*/\1/'); say() {{ echo "{{\"id\": \"$id\", $1}}" >&4; }}
              case $line in
                *'"type":"job"'*) say '"type": "step", "name": "a"';;
                *step_run*) touch {name}; until [ -e go-{name} ]; do sleep 0.02; done
                  say '"type": "step_result", "name": "a", "result": "{name}"';;
                *step_done*) touch done-{name}; say '"type": "wait", "name": "end"';;
                *cancel*) touch stopped-{name}; say '"type": "error"';;
              esac
            done"#
        );
        Service::worker().config(format!("handlers.test.resident = {}", json!(["sh", "-c", script])))
    };
    let folder = rig.folder().to_owned();
    let until_file = async |name: &str| until(name, async || folder.join(name).exists()).await;
    let old = rig.start(handler("old")).await;
    let id = api.submit(json!({"kind": "test"})).await;
    until_file("old").await;
    rig.freeze(old);
    std::fs::write(folder.join("go-new"), "").unwrap();
    rig.start(handler("new")).await;
    api.reached(id, State::Waiting).await;

    std::fs::write(folder.join("go-old"), "").unwrap();
    rig.thaw(old);
    assert!(rig.stop(old).await.success());
    assert_eq!(super::steps(&api, id).await["steps"][0]["result"], "new");
    assert!(!folder.join("done-old").exists());
    assert_eq!(api.job(id).await.state, State::Waiting);
}

#[tokio::test]
async fn parallel_steps_get_their_own_values_in_whatever_order_they_finish() {
    async fn race(_: Value, cx: Cx) -> Result<Value, JobError> {
        let step = async |name: &'static str, ms: [u64; 2]| {
            tokio::time::sleep(Duration::from_millis(ms[cx.attempt() as usize - 1])).await;
            cx.step(name, async |_| Ok(name.to_owned())).await
        };
        let (a, b) = tokio::try_join!(step("a", [0, 100]), step("b", [100, 0]))?;
        if cx.attempt() == 1 { Err(JobError::retry("crash")) } else { Ok(json!([a, b])) }
    }
    let shop = Shop::open(Rig::builder(), race).await;
    assert_eq!(
        shop.result(shop.api.submit(json!({"kind": "test", "backoff": ["1ms"]})).await).await,
        json!(["a", "b"])
    );
}

#[tokio::test]
async fn a_step_waits_for_a_collector_and_that_is_no_part_of_the_timeout() {
    async fn one(_: Value, cx: Cx) -> Result<Value, JobError> {
        cx.state().lock().push("began".to_owned());
        deed(&cx, "a").await.map(|_| Value::Null)
    }
    let mut shop = Shop::open(Rig::builder(), one).await;
    let collector = shop.rig.collectors()[0];
    shop.rig.stop(collector).await;
    let id = shop.api.submit(json!({"kind": "test", "timeout": "500ms", "max_attempts": 1})).await;
    until("the run", async || !shop.deeds.lock().is_empty()).await;
    let overdue = tokio::time::Instant::now() + Duration::from_secs(1);
    until("its time to pass", async || tokio::time::Instant::now() > overdue).await;
    assert_eq!(shop.deeds(), ["began"]);
    shop.rig.restart(collector).await;
    shop.result(id).await;
    assert_eq!(shop.deeds(), ["a"]);
}

#[tokio::test]
async fn a_suspended_job_outlasts_a_wiped_broker() {
    let mut shop = Shop::open(Rig::builder(), super::order).await;
    let id = shop.api.reached(shop.submit(Value::Null).await, State::Waiting).await.id;
    shop.rig.wipe_broker().await;
    until("a signal to be taken", async || {
        signal(&shop.api, id, "approved?key=k", json!(1)).await.is_success()
    })
    .await;
    assert_eq!(shop.result(id).await[1], 1);
    assert_eq!(shop.deeds(), ["charge", "ship"]);
}

async fn pass(latch: &Path) {
    while !latch.exists() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn a_store_that_goes_back_resumes_no_wait_and_keeps_no_stale_step(store: Store) {
    async fn handler(latch: Value, cx: Cx) -> Result<Value, JobError> {
        let Some(latch) = latch.as_str() else { return order(latch, cx).await };
        deed(&cx, "before").await?;
        pass(Path::new(latch)).await;
        Ok(json!(deed(&cx, "after").await?))
    }
    let mut shop = Shop::open(Rig::builder().store(store), handler).await;
    let shipped = shop.submit(json!(0)).await;
    shop.api.reached(shipped, State::Waiting).await;
    let backup = shop.rig.snapshot_store().await;
    signal(&shop.api, shipped, "approved", json!("yes")).await.id();
    shop.result(shipped).await;

    let latch = shop.rig.folder().join("go-on");
    let running = shop.submit(json!(latch)).await;
    shop.api.reached(running, State::Running).await;
    until("the first step", async || steps(&shop.api, running).await["steps"][0].is_object()).await;
    shop.rig.emptied("job-results").await;
    shop.rig.restore_store(&backup).await;
    assert_eq!(shop.api.ended(shipped).await.dead_reason, Some(DeadReason::Lost));

    std::fs::write(latch, "").unwrap();
    shop.result(running).await;
    assert_eq!(shop.deeds(), ["charge", "ship", "before", "after"]);
    assert!(shop.api.replay(running).await.is_success());
    shop.result(running).await;
    assert_eq!(shop.deeds(), ["before", "after"]);
}

async fn a_store_that_goes_back_gives_no_run_a_signal_twice(store: Store) {
    async fn handler(folder: Value, cx: Cx) -> Result<Value, JobError> {
        let mut items = Vec::new();
        for name in ["item#1", "item#2"] {
            pass(&Path::new(folder.as_str().unwrap()).join(name)).await;
            items.push(cx.wait_for::<u32>(name, HOUR).await?);
        }
        Ok(json!(items))
    }
    let mut shop = Shop::open(Rig::builder().store(store), handler).await;
    let id = shop.submit(json!(shop.rig.folder())).await;
    shop.api.reached(id, State::Running).await;
    for item in [1, 2] {
        signal(&shop.api, id, "item", json!(item)).await.id();
    }
    until("both signals", async || steps(&shop.api, id).await["signals"][1].is_object()).await;
    let backup = shop.rig.snapshot_store().await;
    std::fs::write(shop.rig.folder().join("item#1"), "").unwrap();
    until("the first to be read", async || steps(&shop.api, id).await["steps"][0].is_object()).await;
    shop.rig.restore_store(&backup).await;

    std::fs::write(shop.rig.folder().join("item#2"), "").unwrap();
    assert_eq!(shop.result(id).await, json!([1, 2]));
}
