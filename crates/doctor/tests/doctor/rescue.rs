use std::time::Duration;

use futures_util::StreamExt;
use jetjobs_doctor::{Code, DEAD_LETTERS, DeadLetters, Error, Guard, Outcome, Remedy, Rescue};
use jetjobs_local_nats::{Binary, Server};
use serde_json::json;

use crate::lab::{Lab, PATIENCE, SECOND, bodies, eventually};
use crate::service::{Service, once_each};

pub async fn rescue_all(lab: &Lab, stream: &str, remedy: Remedy) -> Vec<Outcome> {
    let rescue = Rescue::find(&lab.domain, stream, "c", PATIENCE).await.unwrap();
    let mut outcomes = Vec::new();
    for message in &rescue.stuck.messages {
        outcomes.push(rescue.apply(remedy, message.sequence).await.unwrap());
    }
    outcomes
}

/// Leaves `count` messages exhausted behind a delivery that is returned unanswered, which pins the ack floor.
pub async fn exhaust_above_the_floor(lab: &Lab, stream: &str, count: u64) -> async_nats::Message {
    lab.fill(stream, "slow", 1).await;
    let slow = lab.take(stream).await;
    lab.fill(stream, "failed", count).await;
    eventually("exhaustion", async || {
        while let Some(message) = lab.pull(stream).await {
            lab.answer(&message, "-NAK").await;
        }
        let info = lab.info(stream).await;
        (info["num_pending"] == 0 && info["num_ack_pending"] == 1).then_some(())
    })
    .await;
    slow
}

pub async fn exhausted_messages_are_replayed_once_under_live_traffic(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    lab.queue("RESULTS", json!({"max_deliver": 3, "ack_wait": 600 * SECOND})).await;
    let slow = exhaust_above_the_floor(&lab, "RESULTS", 220).await;
    let before = lab.info("RESULTS").await;
    assert_eq!((&before["num_redelivered"], &before["ack_floor"]["stream_seq"]), (&json!(220), &json!(0)));

    let service = Service::start(&lab, "RESULTS").await;
    let cure = async {
        assert_eq!(lab.finds("RESULTS", Code::StuckMessages).await.count, Some(220));
        assert_eq!(rescue_all(&lab, "RESULTS", Remedy::Replay).await, [Outcome::Copied; 220]);
        lab.is_clear("RESULTS", Code::StuckMessages).await;
    };
    tokio::select! { () = lab.keep_alive(&slow) => {}, () = cure => {} }
    lab.answer(&slow, "+ACK").await;

    assert_eq!(service.finish().await, once_each("failed", 220));
    let after = lab.info("RESULTS").await;
    assert_eq!((&after["created"], &after["config"]), (&before["created"], &before["config"]));
    assert_eq!(after["num_redelivered"], 0);
    eventually("an empty stream", async || (lab.stored("RESULTS").await == 0).then_some(())).await;
}

pub async fn a_message_waiting_on_a_nak_is_never_touched(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    lab.queue("S", json!({"max_deliver": 2, "ack_wait": 600 * SECOND})).await;
    let waiting = exhaust_above_the_floor(&lab, "S", 5).await;
    lab.answer(&waiting, "-NAK 1h").await;
    let service = Service::start(&lab, "S").await;

    let rescue = Rescue::find(&lab.domain, "S", "c", Duration::from_secs(1)).await.unwrap();
    let stuck = &rescue.stuck;
    assert_eq!((stuck.count, stuck.messages.len()), (5, 0), "{stuck:#?}");
    assert_eq!(stuck.undecided[0].preview, "slow-0");
    assert!(matches!(rescue.apply(Remedy::Replay, 1).await, Err(Error::Refused(_))));
    assert!(service.finish().await.is_empty());
}

pub async fn an_interrupted_rescue_neither_loses_nor_doubles(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    // A window this short leaves nothing to the server's deduplication.
    let window = Duration::from_millis(100);
    lab.stream("S", json!({"retention": "workqueue", "duplicate_window": window.as_nanos()})).await;
    lab.consumer("S", "c", json!({"max_deliver": 1})).await;
    lab.fill("S", "failed", 2).await;
    lab.drain("S", "-NAK").await;

    for (sequence, remedy, copies) in
        [(1, Remedy::Replay, "S.>"), (2, Remedy::DeadLetter, "jetjobs-dead-letters.>")]
    {
        // The rescue is dropped the moment that its copy is sent, before it can read the confirmation.
        let mut copies = lab.client.subscribe(copies).await.unwrap();
        let rescue = Rescue::find(&lab.domain, "S", "c", PATIENCE).await.unwrap();
        tokio::select! {
            biased;
            _ = copies.next() => {}
            outcome = rescue.apply(remedy, sequence) => panic!("not interrupted: {outcome:?}"),
        }
    }
    let delivered = lab.take("S").await;
    lab.answer(&delivered, "+ACK").await;
    assert_eq!(delivered.payload, "failed-0");
    tokio::time::sleep(3 * window).await;

    assert_eq!(rescue_all(&lab, "S", Remedy::Replay).await, [Outcome::AlreadyCopied, Outcome::Copied]);
    assert_eq!(bodies(&lab.drain("S", "+ACK").await), ["failed-1"]);
    assert_eq!((lab.stored("S").await, lab.stored(DEAD_LETTERS).await), (0, 0));
}

pub async fn a_push_consumer_is_rescued(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    let mut deliveries = lab.client.subscribe("deliveries").await.unwrap();
    lab.stream("S", json!({"retention": "workqueue", "deny_delete": true})).await;
    lab.consumer(
        "S",
        "c",
        json!({"max_deliver": 1, "deliver_subject": "deliveries", "filter_subject": "S.work"}),
    )
    .await;
    lab.publish("S.other", "not this consumer's").await;
    lab.fill("S", "failed", 1).await;
    lab.answer(&deliveries.next().await.unwrap(), "-NAK").await;
    eventually("exhaustion", async || (lab.info("S").await["num_ack_pending"] == 0).then_some(())).await;

    assert_eq!(rescue_all(&lab, "S", Remedy::Replay).await, [Outcome::Copied]);
    let replayed = deliveries.next().await.unwrap();
    lab.answer(&replayed, "+ACK").await;
    assert_eq!(replayed.payload, "failed-0");
    eventually("only the other subject's message", async || (lab.stored("S").await == 1).then_some(())).await;
}

/// This user may not ask whether there are leaf nodes, so every precaution is taken.
pub async fn a_user_with_the_manuals_permissions_replays(binary: Binary) {
    let users = r#"no_auth_user: u
        authorization { users: [{ user: u, password: p, permissions: {
            publish: ["$JS.API.>", "$JS.ACK.>", "S.>"]
            subscribe: ["_INBOX.>", "$JS.ACK.>", "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>", "jetjobs-journal.>"]
        } }] }"#;
    let server = Server::builder().binary(binary).config(users).start().await.unwrap();
    let lab = Lab::connect(&server.url()).await;
    lab.queue("S", json!({"max_deliver": 2})).await;
    lab.fill("S", "failed", 1).await;
    lab.drain("S", "-NAK").await;

    assert_eq!(rescue_all(&lab, "S", Remedy::Replay).await, [Outcome::Copied]);
    assert_eq!(bodies(&lab.drain("S", "+ACK").await), ["failed-0"]);
    assert_eq!(lab.info("S").await["num_redelivered"], 0);
}

pub async fn a_replay_never_evicts_other_work(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    lab.stream("S", json!({"retention": "workqueue", "max_msgs": 3})).await;
    lab.consumer("S", "c", json!({"max_deliver": 1})).await;
    lab.fill("S", "failed", 3).await;
    lab.drain("S", "-NAK").await;

    let rescue = Rescue::find(&lab.domain, "S", "c", PATIENCE).await.unwrap();
    assert!(rescue.apply(Remedy::Replay, 3).await.unwrap_err().to_string().contains("is full"));
    assert_eq!(rescue_all(&lab, "S", Remedy::DeadLetter).await, [Outcome::Copied; 3]);
    for id in 1..=3 {
        assert_eq!(DeadLetters::new(&lab.domain).replay(id).await.unwrap(), Outcome::Copied);
    }
    assert_eq!(bodies(&lab.drain("S", "+ACK").await), ["failed-0", "failed-1", "failed-2"]);
}

pub async fn a_shared_stream_is_rescued_from_its_advisories(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    for (stream, retention) in [("L", "limits"), ("I", "interest")] {
        lab.stream(stream, json!({"retention": retention})).await;
        lab.consumer(stream, "c", json!({"max_deliver": 2})).await;
        lab.consumer(stream, "audit", json!({})).await;
        lab.fill(stream, "fine", 2).await;
        lab.drain(stream, "+ACK").await;
        Guard::start(&lab.domain, stream, "c", false).await.unwrap();
        lab.fill(stream, "failed", 2).await;
        lab.drain(stream, "-NAK").await;

        let rescue = eventually("both advisories", async || {
            Some(Rescue::find(&lab.domain, stream, "c", PATIENCE).await.unwrap())
                .filter(|it| it.stuck.messages.len() == 2)
        })
        .await;
        assert_eq!(rescue.audience().await.unwrap(), ["consumer audit"]);
        assert!(matches!(rescue.apply(Remedy::Replay, 3).await, Err(Error::Refused(_))));
        let rescue = rescue.accept_repeats(true);
        for sequence in [3, 4] {
            assert_eq!(rescue.apply(Remedy::Replay, sequence).await.unwrap(), Outcome::Copied);
        }
        assert_eq!(bodies(&lab.drain(stream, "+ACK").await), ["failed-0", "failed-1"]);
        assert_eq!(Rescue::find(&lab.domain, stream, "c", PATIENCE).await.unwrap().stuck.count, 0);
        assert_eq!(lab.stored(stream).await, 6, "the other consumer still needs all of them");
    }
}
