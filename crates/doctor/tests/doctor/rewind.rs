use jetjobs_doctor::{Method, Rewind, Start};
use jetjobs_local_nats::Binary;
use serde_json::{Value, json};

use crate::lab::{Lab, SECOND, bodies};

async fn settings(lab: &Lab) -> Value {
    let mut config = lab.info("S").await["config"].take();
    config.as_object_mut().unwrap().retain(|field, _| field != "deliver_policy" && field != "opt_start_seq");
    config
}

pub async fn history_is_read_again_with_the_same_settings(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    lab.stream("S", json!({"max_msgs": 5})).await;
    lab.consumer(
        "S",
        "c",
        json!({"filter_subject": "S.work", "ack_wait": 77 * SECOND, "description": "mine"}),
    )
    .await;
    lab.fill("S", "event", 6).await;
    lab.publish("S.other", "not for this consumer").await;
    lab.drain("S", "+ACK").await;
    let before = settings(&lab).await;
    let fifth =
        lab.api("STREAM.MSG.GET.S", json!({"seq": 5})).await["message"]["time"].as_str().unwrap().parse();

    for (start, aged_out, expected) in [
        (Start::Sequence(6), false, &["event-5"][..]),
        (Start::Time(fifth.unwrap()), false, &["event-4", "event-5"]),
        (Start::Sequence(1), true, &["event-2", "event-3", "event-4", "event-5"]),
    ] {
        let rewind = Rewind::plan(&lab.domain, "S", "c", start).await.unwrap();
        assert_eq!((rewind.messages, rewind.aged_out), (expected.len() as u64, aged_out), "{start:?}");
        assert_eq!(rewind.method, if lab.is_at_least(14) { Method::Reset } else { Method::Recreate });
        rewind.apply().await.unwrap();
        assert_eq!(bodies(&lab.drain("S", "+ACK").await), expected);
        assert_eq!(settings(&lab).await, before);
    }

    // A rewind that was cut off after saving the consumer and deleting it.
    lab.api("STREAM.DELETE.S", Value::Null).await;
    lab.stream("S", json!({})).await;
    lab.fill("S", "event", 1).await;
    lab.consumer("S", "c", json!({"deliver_policy": "new", "description": "mine"})).await;
    let (described, before) = (lab.info("S").await, settings(&lab).await);
    Rewind::plan(&lab.domain, "S", "c", Start::Sequence(1)).await.unwrap().apply().await.unwrap();
    lab.client.request("jetjobs-journal.rewind.S.c", described.to_string().into()).await.unwrap();
    lab.api("CONSUMER.DELETE.S.c", Value::Null).await;
    Rewind::plan(&lab.domain, "S", "c", Start::Sequence(1)).await.unwrap().apply().await.unwrap();
    assert_eq!(settings(&lab).await, before);
}

pub async fn a_rewind_that_would_lose_work_is_refused(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    for (stream, retention, from, reason) in [
        ("W", "workqueue", 1, "keeps no history"),
        ("I", "interest", 1, "destroys its backlog"),
        ("L", "limits", 3, "would skip work"),
        ("M", "limits", 99, "holds nothing"),
    ] {
        lab.stream(stream, json!({"retention": retention})).await;
        lab.consumer(stream, "c", json!({})).await;
        lab.fill(stream, "job", 3).await;
        let refusal = Rewind::plan(&lab.domain, stream, "c", Start::Sequence(from)).await.unwrap_err();
        assert!(refusal.to_string().contains(reason), "{refusal}");
        assert_eq!(lab.info(stream).await["num_pending"], 3);
    }
}
