//! Starting, outages and shutting down.

use jetjobs_local_nats::Server;
use jetjobs_test_nats::Freeze;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::stack::{Stack, eventually, read_to_end, read_until};

#[tokio::test]
async fn it_answers_503_whenever_the_broker_is_away() {
    let mut broker = Server::start().await.unwrap();
    broker.stop().await;
    let mut stack = Stack::on(broker, "").await;
    let job = json!({"kind": "echo"});
    for _before_the_first_connection_and_after in 0..2 {
        eventually("unreadiness", async || (stack.get("/readyz").await.status == 503).then_some(())).await;
        for path in ["/v1/jobs", "/v1/jobs/bulk"] {
            assert!(stack.post(path, &job).await.problem(503, None).contains("broker"));
        }
        stack.get("/v1/queues").await.problem(503, None);
        assert_eq!(stack.get("/healthz").await.status, 200);
        assert_eq!(stack.get("/v1/info").await.ok(200)["roles"], json!(["submit", "read", "admin"]));

        stack.broker.restart().await.unwrap();
        stack.ready().await;
        eventually("a submit", async || (stack.post("/v1/jobs", &job).await.status == 202).then_some(()))
            .await;
        stack.broker.kill().await;
        eventually("the loss", async || {
            stack.get("/readyz").await.text().contains("not connected").then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_frozen_broker_gives_no_false_answer() {
    let stack = Stack::bare("").await;
    stack.broker.freeze();
    let (submit, queues, workers, metrics) = tokio::join!(
        stack.post("/v1/jobs", json!({"kind": "echo"})),
        stack.get("/v1/queues"),
        stack.get("/v1/workers"),
        stack.get("/metrics"),
    );
    for reply in [submit, queues, workers] {
        reply.problem(503, None);
    }
    assert!(metrics.status == 200 && !metrics.text().contains("jetjobs_queue_"));
}

#[tokio::test]
async fn settings_that_cannot_work_end_it_with_the_reason() {
    let mut stack = Stack::bare("queues = { a = {}, b = {} }").await;
    stack.restart_dispatcher("limits.queues = 3\nqueues.c = {}").await;
    assert!(stack.dispatcher.ended().await.unwrap_err().to_string().contains("limits.queues"));

    let guarded = Server::builder().config("authorization { token: secret }").start().await.unwrap();
    let error = Stack::on(guarded, "").await.dispatcher.ended().await.unwrap_err();
    assert!(error.to_string().contains("cannot connect to NATS"), "{error}");
}

#[tokio::test]
async fn a_shutdown_answers_waiters_and_finishes_requests() {
    let mut stack = Stack::bare("").await;
    stack.add_collector().await;
    let job = r#"{"kind": "echo"}"#;
    let head = |query| {
        format!("POST /v1/jobs{query} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n", job.len())
    };
    let waiter = stack.dial(&format!("{}\r\n{job}", head("?wait=5m"))).await;
    stack.until("/v1/stats", "/counts/queued", json!(1)).await;
    let mut sender = stack.dial(&format!("{}expect: 100-continue\r\n\r\n", head(""))).await;
    read_until(&mut sender, "100 Continue").await;

    let clients = async {
        let waited = read_to_end(waiter).await;
        assert!(waited.starts_with("HTTP/1.1 200") && waited.contains(r#""state":"queued""#), "{waited}");
        assert!(TcpStream::connect(stack.address).await.is_err());
        sender.write_all(job.as_bytes()).await.unwrap();
        assert!(read_to_end(sender).await.starts_with("HTTP/1.1 202"));
    };
    tokio::join!(stack.dispatcher.stop(), clients);
}
