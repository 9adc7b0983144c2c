//! Many jobs in one request.

use std::collections::BTreeSet;

use jetjobs_dispatcher::api::types::BulkAnswer;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::stack::{DEADLINE, Stack, eventually, read_to_end, read_until};

const CHUNKED: &str = "POST /v1/jobs/bulk HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n";

async fn send_chunk(stream: &mut TcpStream, text: &str) {
    stream.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes()).await.unwrap();
}

/// HTTP/1.0, whose answer is plain lines up to the end of the connection.
async fn begin_upload(stack: &Stack, size: usize) -> TcpStream {
    stack.dial(&format!("POST /v1/jobs/bulk HTTP/1.0\r\ncontent-length: {size}\r\n\r\n")).await
}

async fn answers(stream: TcpStream) -> Vec<BulkAnswer> {
    let response = read_to_end(stream).await;
    response
        .split_once("\r\n\r\n")
        .unwrap()
        .1
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

async fn send_all_then_read(stack: &Stack, upload: &str) -> Vec<BulkAnswer> {
    let mut stream = begin_upload(stack, upload.len()).await;
    timeout(DEADLINE, stream.write_all(upload.as_bytes())).await.unwrap().unwrap();
    answers(stream).await
}

fn line_of(answer: &BulkAnswer) -> u64 {
    let (BulkAnswer::Accepted { line, .. } | BulkAnswer::Refused { line, .. }) = answer;
    *line
}

#[tokio::test]
async fn each_line_is_answered_in_order_whatever_the_others_are() {
    let stack = Stack::bare("limits.body = '1KiB'").await;
    let large = |size| json!({"kind": "echo", "payload": "x".repeat(size)}).to_string();
    let upload = [
        "\u{feff}{\"kind\": \"echo\", \"key\": \"k\", \"queue\": \"new\"}",
        "",
        "{\"kind\": ",
        &large(2000),
        &large(2_000_000),
        r#"{"kind": "echo", "key": "k", "queue": "new"}"#,
        r#"{"kind": "other", "key": "k", "queue": "new"}"#,
        "  ",
        r#"{"kind": "echo"}"#,
    ];
    let answers = stack.post("/v1/jobs/bulk", upload.join("\r\n")).await.lines();
    let summary: Value =
        answers.iter().map(|it| json!([it["line"], it.get("status").unwrap_or(&it["duplicate"])])).collect();
    assert_eq!(summary, json!([[1, false], [3, 400], [4, 413], [5, 413], [6, true], [7, 409], [9, false]]));
    assert_eq!(answers[0]["id"], answers[4]["id"]);
    assert_eq!(stack.queue("new").await["depth"], 1);
    assert!(stack.post("/v1/jobs/bulk", "").await.lines().is_empty());
}

#[tokio::test]
async fn answers_come_while_the_upload_is_open_and_a_shutdown_says_where_it_stopped() {
    let mut stack = Stack::bare("").await;
    let mut stream = stack.dial(&format!("{CHUNKED}expect: 100-continue\r\n\r\n")).await;
    read_until(&mut stream, "100 Continue").await;
    for line in 1..=2 {
        send_chunk(&mut stream, "{\"kind\": \"echo\"}\n").await;
        read_until(&mut stream, &format!(r#"{{"line":{line},"id""#)).await;
    }
    let ((), rest) = tokio::join!(stack.dispatcher.stop(), read_to_end(stream));
    assert!(
        rest.contains(
            r#"{"line":3,"error":"this line and all after it were not read: the dispatcher is shut"#
        ),
        "{rest}"
    );
    assert!(rest.ends_with("0\r\n\r\n"), "{rest}");
}

/// Far more than the sockets hold, in both directions. Most lines are bad, since those are quick.
fn flood(thousands: usize) -> String {
    let bad = format!("{:<400}\n", "x").repeat(999);
    format!("{bad}{{\"kind\": \"echo\"}}\n").repeat(thousands)
}

#[tokio::test]
async fn a_client_may_send_everything_before_it_reads() {
    let stack = Stack::bare("").await;
    let answers = send_all_then_read(&stack, &flood(60)).await;
    assert!(answers.iter().map(line_of).eq(1..=60_000));
    assert_eq!(stack.queue("default").await["depth"], 60);
}

#[tokio::test]
async fn too_many_unread_answers_end_the_upload_and_lose_none() {
    let stack =
        Stack::bare("limits.body = '1KiB'\nhttp = { body_memory = '1MiB', body_timeout = '12s' }").await;
    let mut answers = send_all_then_read(&stack, &flood(100)).await;
    assert!(answers.iter().map(line_of).eq(1..=answers.len() as u64));
    let Some(BulkAnswer::Refused { status: 429, error, .. }) = answers.pop() else {
        panic!("it was not ended")
    };
    assert!(error.contains("were not read") && error.contains("http.body_memory"), "{error}");
    assert_eq!(stack.queue("default").await["depth"], answers.len() / 1000);
}

#[tokio::test]
async fn an_upload_that_a_broker_restart_interrupts_can_be_sent_again() {
    let mut stack = Stack::bare("").await;
    let rows: Vec<String> =
        (0..1000).map(|row| format!("{}\n", json!({"kind": "echo", "key": row.to_string()}))).collect();
    let mut stream = begin_upload(&stack, rows.concat().len()).await;
    stream.write_all(rows[..300].concat().as_bytes()).await.unwrap();
    eventually("the first rows", async || (stack.queue("default").await["depth"] == 300).then_some(())).await;
    stream.write_all(rows[300..600].concat().as_bytes()).await.unwrap();
    stack.broker.stop().await;
    stream.write_all(rows[600..].concat().as_bytes()).await.unwrap();
    let first = answers(stream).await;
    assert!(first.iter().map(line_of).eq(1..=1000));
    assert!(first[600..].iter().all(|answer| matches!(answer, BulkAnswer::Refused { status: 503, .. })));

    stack.broker.restart().await.unwrap();
    eventually("the broker", async || (stack.post("/v1/jobs", &rows[0]).await.status == 200).then_some(()))
        .await;
    let second = send_all_then_read(&stack, &rows.concat()).await;
    let mut ids = BTreeSet::new();
    for (first, second) in first.iter().zip(second) {
        let BulkAnswer::Accepted { id, duplicate, .. } = second else { panic!("{second:?}") };
        if let BulkAnswer::Accepted { id: earlier, .. } = first {
            assert_eq!((id, duplicate), (*earlier, true));
        }
        ids.insert(id);
    }
    assert_eq!(ids.len(), 1000);
    stack.add_collector().await;
    stack.add_worker();
    stack.until("/v1/queues", "/queues/0/depth", json!(0)).await;
    let stats = stack.until("/v1/stats", "/counts/succeeded", json!(1000)).await;
    assert_eq!(stats["totals"]["succeeded"], 1000);
}
