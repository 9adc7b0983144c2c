use std::time::Duration;

use jetjobs::{Body, CancellationToken, Client, Context, Debounce, JobError, Worker};

use super::*;

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_with_the_reason() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let debounce = json!({"key": "k", "for": "1m"});
    for (fields, field, reason) in [
        (json!({"priority": 1}), "priority", "fair = true"),
        (json!({"priority": 101}), "priority", "between -100 and 100"),
        (json!({"tenant": "x".repeat(257)}), "tenant", "256 bytes"),
        (json!({"ordering_key": ""}), "ordering_key", "1 to 512 bytes"),
        (json!({"debounce": {"key": "k"}}), "debounce", "`for`"),
        (json!({"debounce": {"key": "k", "for": "1m", "at_most": "1s"}}), "debounce.at_most", "1m"),
        (json!({"debounce": debounce, "delay": "1s"}), "debounce", "delay"),
        (json!({"debounce": debounce, "expires": "1s"}), "expires", "could never start"),
        (json!({"delay": "1m", "expires": "1m"}), "expires", "could never start"),
        (json!({"expires": "2030-01-01 09:00"}), "expires", "no time zone"),
        (json!({"expires": "soon"}), "expires", "not a duration"),
    ] {
        let mut job = fields;
        job["kind"] = "echo".into();
        let reply = api.try_submit(&job).await;
        assert!(
            reply.status == 400 && reply.json()["field"] == field && reply.text.contains(reason),
            "{reply:?}"
        );
    }
    for (field, value) in [("priority", json!(1)), ("expires", json!("2030-01-01T00:00:00Z"))] {
        let schedule = json!({"cron": "@daily", "job": {"kind": "echo", field: value}});
        assert_eq!(
            api.send(Method::PUT, "/v1/schedules/s", schedule).await.json()["field"],
            format!("job.{field}")
        );
    }
    assert_eq!(
        api.send(Method::PATCH, "/v1/queues/default/tenants/a", json!({"weight": 2})).await.status,
        409
    );
    assert_eq!(api.get("/v1/queues/defualt/tenants").await.status, 404);
    let contradiction = json!({"fair": false, "tenant_rate": "1/s"});
    assert_eq!(api.send(Method::PATCH, "/v1/queues/default", contradiction).await.json()["field"], "fair");

    rig.start(Service::recorder()).await;
    let plain = json!(ordered("a", [Act::Succeed])).to_string();
    rig.stream("job-inbox").await.publish("jobs.inbox.default".into(), &[], plain.into()).await.unwrap();
    api.counted(State::Dead, 1).await;
    let dead: Value = api.fetch("/v1/jobs").await;
    assert!(
        dead["jobs"][0]["error"].as_str().unwrap().contains("ordering_key: needs the HTTP API")
            && rig.runs().is_empty()
    );
}

#[tokio::test]
async fn jobs_are_accepted_in_the_order_of_their_lines_while_no_collector_runs() {
    let mut rig = Rig::new().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let api = rig.api_of(dispatcher);
    let line = |n| match (ordered("a", [Act::Succeed]), n % 5) {
        (job, _) if n == 7 => job.sized(300_000),
        (job, 0 | 3) => job.keyed(),
        (job, _) => job,
    };
    let jobs = Vec::from_iter((0..100).map(line));
    let ids = api.submit_all(&jobs).await;
    assert_eq!(api.try_submit(&jobs[0]).await.json(), json!({"id": ids[0], "duplicate": true}));

    rig.start(Service::collector()).await;
    assert_eq!(api.job(ids[99]).await.state, State::Waiting);
    rig.start(Service::recorder()).await;
    rig.verify().await;
    assert_eq!(order(&rig, &ids), Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_full_gate_refuses_the_tenant_that_has_filled_it_and_the_rest_of_a_refused_key() {
    let mut rig = Rig::builder().set("limits.held", 40).start().await;
    let api = rig.serve().await;
    let line = |tenant, key| json!(ordered(key, [Act::Succeed]).with("tenant", tenant)).to_string();
    let lines =
        Vec::from_iter((0..41).map(|_| line("large", "a")).chain([line("small", "a"), line("small", "b")]));
    let answers = api.bulk(&lines).await;
    assert_eq!(Vec::from_iter(answers[39..].iter().map(|it| it.status)), [None, Some(429), Some(429), None]);
    assert!(answers[40].error.as_ref().unwrap().contains("limits.held"));
    assert!(
        answers[41].error.as_ref().unwrap().contains("an earlier job with this ordering_key was refused")
    );

    // Another dispatcher knows only what the collector has noted.
    let notes = rig.connection().await.keys();
    let is_noted = async || jetjobs_core::submit::noted_crowding(&notes).await.unwrap().jobs == 41;
    until("the collector's note", is_noted).await;
    let other = rig.start(Service::dispatcher()).await;
    let other = rig.api_of(other);
    other
        .try_submit(ordered("c", [Act::Succeed]).with("tenant", "large"))
        .await
        .assert_refused("limits.held");
    other.submit(ordered("c", [Act::Succeed]).with("tenant", "small")).await;
    other.submit(of("large", [Act::Succeed])).await;
    rig.start(Service::recorder()).await;
    other.insist(ordered("a", [Act::Succeed]).with("tenant", "large").keyed()).await;
    rig.verify().await;
}

#[tokio::test]
async fn the_sdk_raw_submits_and_schedules_take_every_option_and_a_handlers_jobs_inherit_its_tenant() {
    async fn delegate(_: Body, cx: Context) -> Result<Body, JobError> {
        Ok(cx.client()?.submit_raw("whose", Body::of(&())?).await?.output().await?)
    }
    async fn whose(_: Body, cx: Context) -> Result<Body, JobError> {
        Ok(Body::of(&cx.tenant())?)
    }
    let mut rig = Rig::builder().set("queues.default.fair", true).start().await;
    let (api, stop) = (rig.serve().await, CancellationToken::new());
    let worker = Worker::builder(()).handle_raw("delegate", delegate).handle_raw("whose", whose);
    let worker = tokio::spawn(worker.run(rig.nats(), stop.clone()));

    let client = Client::connect(rig.nats()).await.unwrap();
    let submit =
        client.submit_raw("delegate", Body::of(&()).unwrap()).tenant("acme").priority(7).ordering_key("k");
    let debounce = Debounce::new("d", Duration::from_millis(1)).at_most(Duration::from_secs(60));
    let by_sdk = submit.debounce(debounce).expires_in(Duration::from_secs(600)).await.unwrap().id();
    let query = "kind=delegate&tenant=acme&priority=7&ordering_key=k&debounce_key=d&debounce_for=1ms&debounce_at_most=1m";
    let raw = Reply::to(api.request(Method::POST, &format!("/v1/jobs/raw?{query}&expires=10m"))).await.id();
    let options = json!({"tenant": "acme", "priority": 7, "ordering_key": "k", "debounce": {"key": "d", "for": "1ms", "at_most": "1m"}});
    let mut tick = options.clone();
    (tick["kind"], tick["expires"]) = (json!("delegate"), json!("10m"));
    api.ended(raw).await;
    api.send(Method::PUT, "/v1/schedules/s", json!({"cron": "@every 1s", "job": tick})).await;
    let last_job =
        async || api.fetch::<Value>("/v1/schedules").await["schedules"][0]["last_job"].as_str()?.parse().ok();

    for id in [by_sdk, raw, until_some("a tick", last_job).await] {
        let job = json!(api.ended(id).await);
        options.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&job[field], value));
        assert!(
            job["expires"].is_string() && (job["result"] == "acme" || job["replaced_by"].is_string()),
            "{job}"
        );
    }
    stop.cancel();
    worker.await.unwrap().unwrap();
}
