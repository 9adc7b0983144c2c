//! Submitting, reading, cancelling and replaying single jobs.

use reqwest::Method;
use serde_json::json;

use crate::stack::{NO_JOB, Stack, send};

#[tokio::test]
async fn a_payload_comes_back_byte_for_byte_however_large() {
    let stack = Stack::whole("").await;
    for padding in [0, 700_000] {
        let payload =
            format!(r#"{{ "z": 1.50, "a": 12345678901234567890123,  "\u00e9": "{}" }}"#, "x".repeat(padding));
        let job = format!(r#"{{"kind": "echo", "payload": {payload}}}"#);
        let as_curl_sends_it = stack
            .request(Method::POST, "/v1/jobs?wait=60s")
            .header("content-type", "application/x-www-form-urlencoded");
        let reply = send(as_curl_sends_it.body(job)).await;
        assert_eq!(reply.ok(200)["state"], "succeeded");
        let path = reply.headers["location"].to_str().unwrap();
        for job in [&reply, &stack.get(path).await] {
            assert!(job.text().contains(&format!(r#""payload":{payload},"result":{payload},"#)));
        }
        assert_eq!(stack.get(&format!("{path}/result")).await.text(), payload);
    }
    let listed = stack.get("/v1/jobs?limit=1").await.ok(200);
    assert_eq!(listed["jobs"][0]["payload_body"]["content_type"], "application/json");
}

#[tokio::test]
async fn raw_bodies_keep_their_type_and_cannot_run_in_a_browser() {
    let stack = Stack::whole("").await;
    let bytes: Vec<u8> = b"<script>\xff\x00".repeat(30_000);
    let submit = || stack.request(Method::POST, "/v1/jobs/raw?kind=echo&wait=60s");
    let job = send(submit().header("content-type", "text/html").body(bytes.clone())).await.ok(200);
    assert_eq!(job["result_body"], json!({"content_type": "text/html", "size": bytes.len()}));
    for part in ["payload", "result"] {
        let reply = stack.get(&format!("/v1/jobs/{}/{part}", job["id"].as_str().unwrap())).await;
        assert_eq!(reply.bytes, bytes);
        assert_eq!(reply.headers["content-type"], "text/html");
        assert_eq!(reply.headers["content-disposition"], "attachment");
        assert_eq!(reply.headers["x-content-type-options"], "nosniff");
        assert!(reply.headers["content-security-policy"].to_str().unwrap().starts_with("sandbox"));
    }
    let as_json = || submit().header("content-type", "application/json; charset=utf-8");
    assert_eq!(send(as_json().body("[1]")).await.ok(200)["result"], json!([1]));
    send(as_json().body("[1")).await.problem(400, Some("payload"));
}

#[tokio::test]
async fn bad_input_names_its_field_and_stores_nothing() {
    let stack = Stack::bare("").await;
    let jobs = [
        ("", "job"),
        (r#"{"kind": "echo""#, "job"),
        (r#"[{"kind": "echo"}]"#, "job"),
        (r#"{"kind": "a b"}"#, "kind"),
        (r#"{"kind": "echo", "paylod": 1}"#, "paylod"),
        (r#"{"kind": "echo", "queue": "a.>"}"#, "queue"),
        (r#"{"kind": "echo", "key": ""}"#, "key"),
        (r#"{"kind": "echo", "delay": "soon"}"#, "delay"),
        (r#"{"kind": "echo", "run_at": "2030-02-30T00:00:00Z"}"#, "run_at"),
        (r#"{"kind": "echo", "max_attempts": 0}"#, "max_attempts"),
        (r#"{"kind": "echo", "backoff": ["1s", 2]}"#, "backoff[1]"),
    ];
    for (job, field) in jobs {
        stack.post("/v1/jobs", job).await.problem(400, Some(field));
    }
    let posts = [
        ("/v1/jobs?wait=10", "wait"),
        ("/v1/jobs?wait=1s&wait=2s", "wait"),
        ("/v1/jobs/raw", "kind"),
        ("/v1/jobs/raw?kind=echo&key=%ff", "query"),
        ("/v1/jobs/raw?kind=echo&max_attempts=many", "max_attempts"),
        ("/v1/jobs/raw?kind=echo&delay=1s&run_at=2030-01-01T00:00:00Z", "run_at"),
    ];
    for (path, field) in posts {
        stack.post(path, r#"{"kind": "echo"}"#).await.problem(400, Some(field));
    }
    stack.post("/v1/jobs/7/cancel", "").await.problem(400, Some("id"));
    for (query, field) in
        [("state=done", "state"), ("limit=0", "limit"), ("since=today", "since"), ("queue=*", "queue")]
    {
        stack.get(&format!("/v1/jobs?{query}")).await.problem(400, Some(field));
    }
    let compressed = stack.request(Method::POST, "/v1/jobs").header("content-encoding", "gzip");
    send(compressed.body("x")).await.problem(415, Some("Content-Encoding"));
    stack.get("/v1/job").await.problem(404, None);
    for path in ["/v1/jobs", "/healthz"] {
        let wrong_method = stack.call(Method::DELETE, path, "").await;
        wrong_method.problem(405, None);
        assert!(wrong_method.headers["allow"].to_str().unwrap().contains("GET"));
    }
    assert_eq!(stack.queue("default").await["depth"], 0);
}

#[tokio::test]
async fn a_key_makes_resending_safe() {
    let stack = Stack::bare("").await;
    let keyed = |job: &'static str| {
        send(stack.request(Method::POST, "/v1/jobs").header("idempotency-key", "k").body(job))
    };
    let first = keyed(r#"{"kind": "echo", "payload": 1}"#).await.ok(202);
    let again = stack.post("/v1/jobs", json!({"kind": "echo", "payload": 1, "key": "k"})).await;
    assert_eq!(again.ok(200), json!({"id": first["id"], "duplicate": true}));
    assert_eq!(again.headers["jetjobs-duplicate"], "true");
    let with_keys = |keys: &[&str]| {
        let request = stack.request(Method::POST, "/v1/jobs").body(r#"{"kind": "echo", "payload": 1}"#);
        send(keys.iter().fold(request, |request, key| request.header("idempotency-key", *key)))
    };
    assert_eq!(with_keys(&[r#""k""#]).await.ok(200)["id"], first["id"]);
    with_keys(&["k", "other"]).await.problem(400, Some("Idempotency-Key"));
    keyed(r#"{"kind": "echo", "payload": 2}"#).await.problem(409, None);
    keyed(r#"{"kind": "echo", "payload": 1, "key": "other"}"#).await.problem(400, Some("key"));
    assert_eq!(stack.queue("default").await["depth"], 1);
}

#[tokio::test]
async fn without_a_collector_a_job_is_accepted_and_never_not_found() {
    let mut stack = Stack::bare("").await;
    let accepted = stack.post("/v1/jobs?wait=50ms", json!({"kind": "echo"})).await.ok(202);
    let path = format!("/v1/jobs/{}", accepted["id"].as_str().unwrap());
    assert!(stack.get(&path).await.problem(503, None).contains("collector"));
    stack.add_collector().await;
    assert_eq!(stack.get(&format!("{path}?wait=50ms")).await.ok(200)["state"], "queued");
    stack.get(&format!("/v1/jobs/{NO_JOB}?wait=60s")).await.problem(404, None);
}

#[tokio::test]
async fn cancel_and_replay_follow_the_state() {
    let stack = Stack::whole("").await;
    let act = async |job: &str, action: &str| stack.post(&format!("{job}/{action}"), "").await;
    let delayed = stack.submit(json!({"kind": "echo", "payload": 7, "delay": "1h"})).await;
    assert_eq!(stack.get(&delayed).await.ok(200)["state"], "scheduled");
    act(&delayed, "replay").await.problem(409, None);
    stack.get(&format!("{delayed}/result")).await.problem(409, None);
    assert_eq!(act(&delayed, "cancel").await.ok(200)["state"], "cancelled");
    assert_eq!(act(&delayed, "replay").await.ok(200)["replays"], 1);
    assert_eq!(stack.get(&format!("{delayed}?wait=60s")).await.ok(200)["result"], 7);
    act(&delayed, "cancel").await.problem(409, None);

    let running = stack.submit(json!({"kind": "hang"})).await;
    stack.until("/v1/workers", "/workers/0/jobs/0/kind", json!("hang")).await;
    act(&running, "cancel").await.ok(200);
    stack.until(&running, "/attempts/0/outcome", json!("cancelled")).await;
    act(&format!("/v1/jobs/{NO_JOB}"), "cancel").await.problem(404, None);
}

#[tokio::test]
async fn lists_are_paged_and_filtered_and_the_counts_add_up() {
    let stack = Stack::whole("").await;
    // Together they are more than the collector fits in one answer.
    let payload = "x".repeat(100_000);
    for _ in 0..15 {
        stack.submit(json!({"kind": "big", "queue": "idle", "payload": payload})).await;
    }
    stack.submit(json!({"kind": "echo"})).await;
    let stats = stack.until("/v1/stats", "/totals/succeeded", json!(1)).await;
    let counts = json!({
        "scheduled": 0, "queued": 15, "running": 0, "retrying": 0, "succeeded": 1, "dead": 0, "cancelled": 0,
        "waiting": 0,
    });
    assert_eq!((&stats["counts"], &stats["queues"]["idle"]["queued"]), (&counts, &json!(15)));

    let first = stack.get("/v1/jobs?state=queued&queue=idle&kind=&limit=13&cursor=").await.ok(200);
    let rest =
        stack.get(&format!("/v1/jobs?kind=big&cursor={}", first["next"].as_str().unwrap())).await.ok(200);
    let ids =
        [&first, &rest].map(|page| page["jobs"].as_array().unwrap().iter().map(|job| job["id"].to_string()));
    assert_eq!((ids[0].len(), ids[1].len(), &rest["next"]), (13, 2, &json!(null)));
    assert!(ids.into_iter().flatten().is_sorted_by(|newer, older| newer > older));
    stack.get("/v1/jobs?cursor=nonsense").await.problem(400, Some("cursor"));
}

#[tokio::test]
async fn times_are_read_alike_in_bodies_and_queries() {
    let stack = Stack::whole("").await;
    let year = jiff::Timestamp::now().strftime("%Y").to_string().parse::<u32>().unwrap() + 2;
    let in_body =
        stack.submit(json!({"kind": "echo", "run_at": format!("{year}-01-05 07:00:00 +0200")})).await;
    let in_query =
        stack.post(&format!("/v1/jobs/raw?kind=echo&run_at={year}-01-05T07:00:00+02:00"), "").await;
    for job in [&*in_body, in_query.headers["location"].to_str().unwrap()] {
        assert_eq!(stack.get(job).await.ok(200)["run_at"], format!("{year}-01-05T05:00:00Z"));
    }
    stack.get("/v1/jobs?since=2027-01-05%2007:00:00%20+0200&until=2028-01-05+07:00:00+UTC").await.ok(200);
    let filter = json!({"filter": {"until": "2027-01-05 07:00:00 UTC"}, "dry_run": true});
    stack.post("/v1/dlq/purge", filter).await.ok(200);
    let said = stack.get("/v1/jobs?since=2027-01-05+07:00").await.problem(400, Some("since"));
    assert!(said.contains("write 2027-01-05T07:00:00Z"), "{said}");
}
