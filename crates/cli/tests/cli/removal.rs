use serde_json::json;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::rig::{Dev, eventually, feed, interrupt};

fn counts(dev: &Dev) -> serde_json::Value {
    dev.ok("status --json").json()["counts"].take()
}

#[test]
fn retiring_a_queue_stops_jobs_in_every_state_and_spares_the_others() {
    let hang = "[handlers.hang]\ncommand = ['sh', '-c', 'echo run >> runs; exec sleep 600']";
    let mut dev = Dev::start(&format!("[worker]\nqueues = ['old']\nconcurrency = 1\n{hang}"));
    dev.ok("submit fail {} --queue old --backoff 1h");
    eventually(|| counts(&dev)["retrying"] == 1);
    for options in ["--queue old", "--queue old --key k", "--queue old --delay 1h", "--queue default"] {
        dev.ok(&format!("submit hang {options}"));
    }
    eventually(|| counts(&dev)["running"] == 1);

    dev.ok("queue remove old --cancel").prints("Cancelled 4 jobs.");
    let left = counts(&dev);
    assert_eq!(json!([left["cancelled"], left["queued"]]), json!([4, 1]), "{left}");
    // It returns only once the handler has been stopped.
    dev.stop();
    assert_eq!(std::fs::read_to_string(dev.folder.path().join("runs")).unwrap(), "run\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_removal_is_finished_by_the_next_and_covers_plain_json() {
    let dev = Dev::start("");
    let jobs = "{\"kind\": \"echo\"}\n".repeat(1200);
    feed(&mut dev.command(&["submit", "--file", "-", "--queue", "old"]), jobs).exits(0);
    let nats = async_nats::connect(&dev.nats).await.unwrap();
    for message in [r#"{"kind": "echo"}"#, r#"{"kind": "echo", "delay": "1h"}"#, "no job"] {
        nats.request("jobs.inbox.old", message.into()).await.unwrap();
    }

    let mut first = dev.command(&["queue", "remove", "old", "--cancel"]).spawn().unwrap();
    eventually(|| counts(&dev)["cancelled"] != 0);
    interrupt(&first);
    first.wait().unwrap();
    dev.ok("queue remove old --cancel");
    let expected = json!({"scheduled": 0, "waiting": 0, "queued": 0, "running": 0, "retrying": 0, "succeeded": 0, "dead": 1, "cancelled": 1202});
    assert_eq!(counts(&dev), expected);
    assert_eq!(dev.ok("queue list --json").json()["queues"].as_array().unwrap().len(), 1);
    let streams = async_nats::jetstream::new(nats);
    let messages = |stream| {
        let found = block_in_place(|| Handle::current().block_on(streams.get_stream(stream)));
        found.unwrap().cached_info().state.messages
    };
    assert_eq!(messages("job-inbox"), 0);
    eventually(|| messages("job-schedule") == 0);
    assert_eq!(dev.ok("queue remove old --cancel --json").json(), json!({"cancelled": 0}));
}
