//! A replay goes ahead only where it harms nobody.

use jetjobs_doctor::{DEAD_LETTERS, DeadLetterFilter, DeadLetters, Error, Guard};
use jetjobs_local_nats::Binary;
use serde_json::{Value, json};

use crate::lab::{Lab, bodies};

/// Creates a stream, and dead-letters `count` messages of its subject `NAME.work`.
async fn with_dead_letters(lab: &Lab, stream: &str, config: Value, count: u64) {
    lab.stream(stream, config).await;
    lab.consumer(stream, "c", json!({"max_deliver": 1})).await;
    let mut guard = Guard::start(&lab.domain, stream, "c", true).await.unwrap();
    lab.fill(stream, "failed", count).await;
    lab.drain(stream, "-NAK").await;
    for _ in 0..count {
        guard.next().await.unwrap();
    }
}

/// Replays a stream's dead letters, and returns why each was refused, if it was. A dry run must say the same.
async fn replay(lab: &Lab, stream: &str, accept_repeats: bool) -> Vec<Option<String>> {
    let filter = DeadLetterFilter { stream: Some(stream.to_owned()), consumer: None };
    let mut verdicts = [Vec::new(), Vec::new()];
    for (dry_run, verdicts) in [true, false].into_iter().zip(&mut verdicts) {
        let letters = DeadLetters::new(&lab.domain).accept_repeats(accept_repeats).dry_run(dry_run);
        let mut id = 0;
        while let Some(letter) = letters.next(&filter, id).await.unwrap() {
            id = letter.message.sequence;
            let before = (lab.stored(stream).await, lab.stored(DEAD_LETTERS).await);
            let refusal = match letters.replay(id).await {
                Ok(_) => None,
                Err(Error::Refused(reason)) => Some(reason),
                Err(error) => panic!("{stream}: {error}"),
            };
            if dry_run || refusal.is_some() {
                assert_eq!((lab.stored(stream).await, lab.stored(DEAD_LETTERS).await), before);
            }
            verdicts.push(refusal);
        }
    }
    let [rehearsed, real] = verdicts;
    assert_eq!(rehearsed, real, "{stream}");
    real
}

/// `expected` holds, for each dead letter, a part of its refusal, or nothing if it is replayed.
async fn expect(lab: &Lab, stream: &str, accept_repeats: bool, expected: &[&str]) {
    let verdicts = replay(lab, stream, accept_repeats).await;
    let fits = |(verdict, part): (&Option<String>, &&str)| match verdict {
        Some(reason) => !part.is_empty() && reason.contains(part),
        None => part.is_empty(),
    };
    assert!(
        verdicts.len() == expected.len() && verdicts.iter().zip(expected).all(fits),
        "{stream}: {verdicts:?}"
    );
}

pub async fn a_replay_evicts_nothing_unread(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    for retention in ["limits", "interest", "workqueue"] {
        for (limit, discard) in [("max_msgs", "old"), ("max_msgs_per_subject", "old"), ("max_msgs", "new")] {
            let stream = &format!("{retention}-{limit}-{discard}");
            with_dead_letters(&lab, stream, json!({"retention": retention, limit: 4, "discard": discard}), 2)
                .await;
            lab.api(&format!("STREAM.PURGE.{stream}"), Value::Null).await;
            lab.fill(stream, "unread", 3).await;
            // The first replay takes the last free place.
            expect(&lab, stream, true, &["", "is full"]).await;
            assert_eq!(
                bodies(&lab.drain(stream, "+ACK").await),
                ["unread-0", "unread-1", "unread-2", "failed-0"]
            );
        }
    }
    with_dead_letters(&lab, "BYTES", json!({"max_bytes": 2000}), 1).await;
    lab.client.request("BYTES.work", vec![0; 1900].into()).await.unwrap();
    expect(&lab, "BYTES", true, &["is full"]).await;
}

pub async fn a_replay_may_push_out_history_that_is_done_with(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    with_dead_letters(&lab, "OWN", json!({"max_msgs": 2}), 2).await;
    expect(&lab, "OWN", false, &["", ""]).await;
    assert_eq!(bodies(&lab.drain("OWN", "+ACK").await), ["failed-0", "failed-1"]);

    for (stream, answer, verdict) in [("READ", "+ACK", ""), ("STUCK", "-NAK", "is full")] {
        with_dead_letters(&lab, stream, json!({"max_msgs": 2}), 1).await;
        let advisories = lab.stored("jetjobs-advisories").await;
        lab.fill(stream, "later", 2).await;
        lab.drain(stream, answer).await;
        let captured = async || answer == "+ACK" || lab.stored("jetjobs-advisories").await == advisories + 2;
        crate::lab::eventually("the advisories", async || captured().await.then_some(())).await;
        expect(&lab, stream, false, &[verdict]).await;
    }
}

pub async fn a_replay_never_replaces_a_newer_value(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    for (stream, config) in [
        ("LAST", json!({"max_msgs_per_subject": 1})),
        ("LAST_NEW", json!({"max_msgs_per_subject": 1, "discard": "new"})),
        ("KV_history", json!({"max_msgs_per_subject": 5, "discard": "new"})),
        ("ROLLUP", json!({"allow_rollup_hdrs": true})),
    ] {
        with_dead_letters(&lab, stream, config, 1).await;
        let mut headers = async_nats::HeaderMap::new();
        headers.insert(if stream == "ROLLUP" { "Nats-Rollup" } else { "Note" }, "sub");
        lab.client.request_with_headers(format!("{stream}.work"), headers, "newer".into()).await.unwrap();
        lab.drain(stream, "+ACK").await;
        expect(&lab, stream, true, &["newer"]).await;
    }
    with_dead_letters(&lab, "KV_latest", json!({"max_msgs_per_subject": 1}), 1).await;
    lab.publish("KV_latest.other", "another key").await;
    expect(&lab, "KV_latest", false, &[""]).await;
}

pub async fn a_replay_repeats_for_others_only_when_asked(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    for stream in ["limits", "interest"] {
        with_dead_letters(&lab, stream, json!({"retention": stream}), 1).await;
        lab.consumer(stream, "audit", json!({})).await;
        expect(&lab, stream, false, &["consumer audit"]).await;
        expect(&lab, stream, true, &[""]).await;
    }
    with_dead_letters(&lab, "APART", json!({"republish": {"src": "APART.other", "dest": "seen"}}), 1).await;
    lab.consumer("APART", "audit", json!({"filter_subject": "APART.other"})).await;
    let other = json!({"name": "APART", "filter_subject": "APART.other"});
    lab.stream("PART", json!({"sources": [other]})).await;
    expect(&lab, "APART", false, &[""]).await;

    with_dead_letters(&lab, "SEEN", json!({"republish": {"src": "SEEN.>", "dest": "seen.>"}}), 1).await;
    expect(&lab, "SEEN", false, &["subscribers of seen.>"]).await;
    with_dead_letters(&lab, "COPIED", json!({}), 1).await;
    lab.stream("MIRROR", json!({"subjects": [], "mirror": {"name": "COPIED"}})).await;
    expect(&lab, "COPIED", false, &["stream MIRROR"]).await;
    lab.stream("SMALL", json!({"sources": [{"name": "COPIED"}], "max_msgs": 1})).await;
    crate::lab::eventually("the source", async || (lab.stored("SMALL").await == 1).then_some(())).await;
    expect(&lab, "COPIED", true, &["stream SMALL is full"]).await;
}
