//! The commands that heal other people's streams.

use jetjobs_local_nats::Server;
use serde_json::{Value, json};

use crate::rig::run;

#[tokio::test]
async fn a_harmful_replay_is_refused_and_its_dry_run_says_so() {
    let server = Server::start().await.unwrap();
    let (url, client) = (server.url(), async_nats::connect(server.url()).await.unwrap());
    let ask = async |subject: &'static str, body: Value| {
        client.request(subject, body.to_string().into()).await.unwrap();
    };
    let consumer =
        |name| json!({"stream_name": "S", "config": {"durable_name": name, "ack_policy": "explicit"}});
    ask("$JS.API.STREAM.CREATE.S", json!({"name": "S", "subjects": ["S.>"], "max_msgs": 2})).await;
    ask("$JS.API.CONSUMER.DURABLE.CREATE.S.audit", consumer("audit")).await;
    ask("S.work", json!("unread")).await;
    let letters = json!({"name": "jetjobs-dead-letters", "subjects": ["jetjobs-dead-letters.>"]});
    ask("$JS.API.STREAM.CREATE.jetjobs-dead-letters", letters).await;
    for sequence in ["7", "8"] {
        let origin =
            [("Stream", "S"), ("Consumer", "c"), ("Subject", "S.work"), ("Time", "2020-01-01T00:00:00Z")];
        let mut headers = async_nats::HeaderMap::new();
        for (name, value) in origin.into_iter().chain([("Sequence", sequence)]) {
            headers.insert(format!("Jetjobs-Origin-{name}"), value);
        }
        let subject = format!("jetjobs-dead-letters.S.c.{sequence}.0");
        client.request_with_headers(subject, headers, "failed".into()).await.unwrap();
    }
    let dlq = |line: &str| {
        run(&["dlq"].into_iter().chain(line.split(' ')).chain(["--nats", &url]).collect::<Vec<_>>())
    };
    let left = || dlq("list --json").json()["dead_letters"].as_array().unwrap().len();

    for mode in ["--dry-run", "--yes"] {
        dlq(&format!("replay {mode}")).exits(1).says("consumer audit").says("--accept-repeats");
    }
    dlq("replay --dry-run --accept-repeats").exits(1).says("Would replay 1 message").says("is full");
    assert_eq!(left(), 2);
    dlq("replay --yes --accept-repeats").exits(1).says("Replayed 1 message").says("is full");
    assert_eq!(left(), 1);
    run(&["dlq", "replay", "--accept-repeats"]).exits(2).says("needs --nats");
    // As an unset variable gives it. It must not stand for the selected context, or for localhost.
    run(&["dlq", "replay", "--yes", "--nats", ""]).exits(2).says("--nats");
}
