//! A hub and a leaf node, each with a JetStream of its own, and the same names in both.

use jetjobs_doctor::{DEAD_LETTERS, DeadLetters, Domain, Guard, Outcome, Remedy, Rescue, Rewind, Start};
use jetjobs_local_nats::{Binary, Port, Server};
use serde_json::{Value, json};

use crate::lab::{Lab, PATIENCE, bodies, eventually};
use crate::rescue::rescue_all;

async fn link(binary: Binary, hub_domain: &str) -> ([Server; 2], Lab, Lab) {
    let port = Port::reserve().unwrap();
    let start = async |jetstream: &str, leafnodes: String| {
        let builder = Server::builder().binary(binary.clone()).jetstream(jetstream);
        builder.config(format!("leafnodes {{ {leafnodes} }}")).start().await.unwrap()
    };
    let servers = [
        start(hub_domain, format!("listen: \"{}\"", port.address())).await,
        start("domain: leaf", format!("remotes: [{{ url: \"nats://{}\" }}]", port.address())).await,
    ];
    let (hub, leaf) = (Lab::connect(&servers[0].url()).await, Lab::connect(&servers[1].url()).await);
    eventually("the link", async || hub.client.request("$JS.leaf.API.INFO", "".into()).await.ok()).await;
    (servers, hub, leaf)
}

/// Stream `S` on the subjects `SIDE.>`, with two messages that its consumer `c` has not had yet.
async fn twin(lab: &Lab, side: &str, retention: &str) {
    lab.stream("S", json!({"retention": retention, "subjects": [format!("{side}.>")]})).await;
    lab.consumer("S", "c", json!({"max_deliver": 1})).await;
    lab.fill(side, side, 2).await;
}

/// Lets the deliveries time out, since the test's own naks would cross the link.
async fn exhaust(lab: &Lab) {
    lab.consumer("S", "c", json!({"max_deliver": 1, "ack_wait": 100_000_000})).await;
    eventually("exhaustion", async || {
        lab.pull("S").await;
        let info = lab.info("S").await;
        (info["num_pending"] == 0 && info["num_ack_pending"] == 0).then_some(())
    })
    .await;
}

/// What a command in the other domain must leave as it is. The request follows whatever that sent over the link.
async fn state(of: &Lab, other: &Lab, domain: &str) -> Value {
    other.client.request(format!("$JS.{domain}.API.INFO"), "".into()).await.unwrap();
    let (info, mut streams) = (of.info("S").await, of.api("STREAM.LIST", Value::Null).await);
    let streams = streams["streams"].as_array_mut().unwrap().iter();
    let stored: Vec<_> = streams.map(|it| json!([it["config"]["name"], it["state"]["messages"]])).collect();
    json!([info["num_ack_pending"], info["num_pending"], stored])
}

pub async fn a_rescue_leaves_the_other_domain_alone(binary: Binary) {
    for retention in ["workqueue", "interest"] {
        let (_servers, hub, leaf) = link(binary.clone(), "domain: hub").await;
        twin(&hub, "hub", retention).await;
        twin(&leaf, "leaf", retention).await;
        let _in_flight = (hub.take("S").await, hub.take("S").await);
        exhaust(&leaf).await;
        let before = state(&hub, &leaf, "hub").await;

        let near = Rescue::find(&leaf.domain, "S", "c", PATIENCE).await.unwrap();
        assert_eq!(near.apply(Remedy::Replay, 1).await.unwrap(), Outcome::Copied);
        assert_eq!(state(&hub, &leaf, "hub").await, before);
        let far = Domain::named(&(&hub.domain).into(), "leaf").unwrap();
        let far = Rescue::find(far, "S", "c", PATIENCE).await.unwrap();
        assert_eq!(far.apply(Remedy::DeadLetter, 2).await.unwrap(), Outcome::Copied);
        assert_eq!(state(&hub, &leaf, "hub").await, before);
        assert_eq!((leaf.stored("S").await, leaf.stored(DEAD_LETTERS).await), (1, 1));
    }
}

pub async fn each_domain_keeps_its_own_dead_letters(binary: Binary) {
    let (_servers, hub, leaf) = link(binary, "").await;
    twin(&hub, "hub", "workqueue").await;
    twin(&leaf, "leaf", "workqueue").await;
    let mut guards = Vec::new();
    for lab in [&hub, &leaf] {
        guards.push(Guard::start(&lab.domain, "S", "c", true).await.unwrap());
    }
    // Each guard is sent the other's advisories too: the leaf's are the first that the hub's guard reads.
    exhaust(&leaf).await;
    hub.fill("hub", "later", 1).await;
    hub.api("STREAM.MSG.DELETE.S", json!({"seq": 1})).await;
    exhaust(&hub).await;
    for (guard, sequences) in guards.iter_mut().zip([[2, 3], [1, 2]]) {
        let mut copied = [guard.next().await.unwrap().sequence, guard.next().await.unwrap().sequence];
        copied.sort_unstable();
        assert_eq!(copied, sequences);
    }
    assert_eq!((hub.stored(DEAD_LETTERS).await, leaf.stored(DEAD_LETTERS).await), (2, 2));

    for lab in [&hub, &leaf] {
        assert_eq!(DeadLetters::new(&lab.domain).replay(1).await.unwrap(), Outcome::Copied);
    }
    for lab in [&hub, &leaf] {
        assert_eq!((lab.stored("S").await, lab.stored(DEAD_LETTERS).await), (1, 1));
        eventually("one receipt", async || (lab.stored("jetjobs-journal").await == 1).then_some(())).await;
    }
}

pub async fn another_domains_advisories_name_nothing_here(binary: Binary) {
    let (_servers, hub, leaf) = link(binary, "domain: hub").await;
    twin(&hub, "hub", "limits").await;
    twin(&leaf, "leaf", "limits").await;
    Guard::start(&hub.domain, "S", "c", false).await.unwrap();
    assert_eq!(hub.drain("S", "+ACK").await.len(), 2);
    exhaust(&leaf).await;
    eventually("the advisories", async || (hub.stored("jetjobs-advisories").await == 2).then_some(())).await;
    assert_eq!(Rescue::find(&hub.domain, "S", "c", PATIENCE).await.unwrap().stuck.count, 0);

    // A deliver policy of `new` has a rewind recreate the consumer, which it notes in the journal.
    for lab in [&hub, &leaf] {
        lab.consumer("S", "late", json!({"deliver_policy": "new"})).await;
        Rewind::plan(&lab.domain, "S", "late", Start::Sequence(1)).await.unwrap().apply().await.unwrap();
    }
    let last = async |lab: &Lab| lab.api("STREAM.INFO.jetjobs-journal", Value::Null).await["state"].take();
    assert_eq!((&last(&hub).await["last_seq"], &last(&leaf).await["last_seq"]), (&json!(2), &json!(2)));
}

pub async fn a_replay_that_another_domain_would_store_is_refused(binary: Binary) {
    let (_servers, hub, leaf) = link(binary, "").await;
    twin(&leaf, "leaf", "workqueue").await;
    exhaust(&leaf).await;
    hub.stream("ALL", json!({"subjects": ["leaf.>"]})).await;
    hub.client.request("$JS.leaf.API.INFO", "".into()).await.unwrap();

    for broker in [leaf.domain.clone(), Domain::named(&(&hub.domain).into(), "leaf").unwrap()] {
        let rescue = Rescue::find(broker, "S", "c", PATIENCE).await.unwrap();
        let refusal = rescue.apply(Remedy::Replay, 1).await.unwrap_err().to_string();
        assert!(refusal.contains("another JetStream domain"), "{refusal}");
    }
    assert_eq!(rescue_all(&leaf, "S", Remedy::DeadLetter).await, [Outcome::Copied; 2]);
    assert!(DeadLetters::new(&leaf.domain).replay(1).await.is_err());
    assert_eq!((hub.stored("ALL").await, leaf.stored(DEAD_LETTERS).await), (0, 2));
}

pub async fn dead_letters_stored_without_their_domain_are_kept(binary: Binary) {
    let (_servers, _hub, leaf) = link(binary, "domain: hub").await;
    twin(&leaf, "leaf", "workqueue").await;
    exhaust(&leaf).await;
    leaf.stream(DEAD_LETTERS, json!({"max_msgs": 7})).await;
    let time = leaf.api("STREAM.MSG.GET.S", json!({"seq": 1})).await["message"]["time"].take();
    let time: jiff::Timestamp = time.as_str().unwrap().parse().unwrap();
    let mut headers = async_nats::HeaderMap::new();
    let origin = [("Stream", "S"), ("Consumer", "c"), ("Sequence", "1"), ("Subject", "leaf.work")];
    for (name, value) in origin.into_iter().chain([("Time", &*time.to_string())]) {
        headers.insert(format!("Jetjobs-Origin-{name}"), value);
    }
    let subject = format!("{DEAD_LETTERS}.S.c.1.{}", time.as_nanosecond());
    leaf.client.request_with_headers(subject, headers, "leaf-0".into()).await.unwrap();

    assert_eq!(rescue_all(&leaf, "S", Remedy::DeadLetter).await, [Outcome::AlreadyCopied, Outcome::Copied]);
    assert_eq!(leaf.api(&format!("STREAM.INFO.{DEAD_LETTERS}"), Value::Null).await["config"]["max_msgs"], 7);
    let letters = DeadLetters::new(&leaf.domain);
    while let Some(letter) = letters.next(&Default::default(), 0).await.unwrap() {
        letters.replay(letter.message.sequence).await.unwrap();
    }
    assert_eq!(bodies(&leaf.drain("S", "+ACK").await), ["leaf-0", "leaf-1"]);
}
