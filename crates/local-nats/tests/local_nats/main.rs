//! The crate against real servers, real processes and a local release site.
#![allow(clippy::unwrap_used)]

mod cluster;
mod finding;
mod lifetime;
mod server;

use std::env;
use std::time::Duration;

use async_nats::jetstream;
use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(60);

async fn jetstream_at(url: &str) -> jetstream::Context {
    let urls: Vec<_> = url.split(',').collect();
    let client = async_nats::ConnectOptions::new().connection_timeout(PATIENCE).connect(urls).await.unwrap();
    jetstream::ContextBuilder::new().timeout(PATIENCE).build(client)
}

/// Makes the stream `kept`, holding one message.
async fn store_one(url: &str, num_replicas: usize) {
    let jetstream = jetstream_at(url).await;
    let config = jetstream::stream::Config { name: "kept".into(), num_replicas, ..Default::default() };
    jetstream.create_stream(config).await.unwrap();
    // In a cluster, word of a new stream's subjects reaches the other servers a moment later.
    let publish = async {
        while let Err(error) = jetstream.publish("kept", "one".into()).await.unwrap().await {
            assert_eq!(error.kind(), jetstream::context::PublishErrorKind::StreamNotFound);
        }
    };
    tokio::time::timeout(PATIENCE, publish).await.unwrap();
}

async fn stored(url: &str) -> u64 {
    jetstream_at(url).await.get_stream("kept").await.unwrap().cached_info().state.messages
}

/// Runs one ignored test of this binary as a process with an environment of its own.
fn child_process(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([test, "--exact", "--ignored", "--nocapture"])
        .env("BROKER_TEST_CHILD", "1")
        .kill_on_drop(true);
    command
}

fn is_child_process() -> bool {
    env::var_os("BROKER_TEST_CHILD").is_some()
}
