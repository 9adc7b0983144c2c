//! A user's client that makes every call of `Client`, and fails at the first wrong answer.

mod ledger;

use std::{env, time::Duration};

use anyhow::ensure;
use jetjobs::{Backoff, Body, Client, DeadReason, Error, Outcome, OutputError, State, Uuid};
use ledger::Entry;

const PATIENCE: Duration = Duration::from_secs(60);

fn entry(name: &str) -> Entry {
    Entry { name: name.into(), text: name.into(), fail_first: false }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(env::var("NATS_URL")?).await?;

    let first = client.submit(entry("keyed")).key("tour").await?;
    ensure!(first.output().await? == "keyed");
    let again = client.submit(entry("keyed")).key("tour").await?;
    ensure!(again.is_duplicate() && again.id() == first.id());
    ensure!(matches!(client.submit(entry("other")).key("tour").await, Err(Error::Conflict(_))));
    ensure!(matches!(client.get(Uuid::nil()).await, Err(Error::NotFound(_))));

    let large = Entry { text: "large ".repeat(100_000), ..entry("large") };
    let id = client.submit_raw("ledger", Body::of(&large)?).await?.id();
    ensure!(client.handle::<Entry>(id).output().await? == large.text, "a large result changed");
    ensure!(client.payload(id).await? == Body::of(&large)?, "a large payload changed");
    ensure!(client.result(id).await? == Some(Body::of(&large.text)?), "a large result changed");

    let flaky = |name| client.submit(Entry { fail_first: true, ..entry(name) });
    let retried = flaky("retried").backoff(Backoff::steps([Duration::from_millis(100)])).await?;
    let outcomes: Vec<_> = retried.wait(PATIENCE).await?.attempts.iter().map(|run| run.outcome).collect();
    ensure!(outcomes == [Some(Outcome::Failed), Some(Outcome::Succeeded)]);

    let dead = flaky("dead").max_attempts(1).await?;
    let output = dead.output().await;
    ensure!(matches!(output, Err(OutputError::Dead { reason: Some(DeadReason::Exhausted), .. })));
    client.replay(dead.id()).await?;
    ensure!(dead.output().await? == "dead");
    ensure!(client.get(dead.id()).await?.replays == 1);

    let delayed = client.submit(entry("delayed")).delay(Duration::from_millis(200)).await?;
    ensure!(delayed.output().await? == "delayed");

    let cancelled = client.submit(entry("cancelled")).delay(Duration::from_secs(3600)).await?;
    ensure!(client.get(cancelled.id()).await?.state == State::Scheduled);
    client.cancel(cancelled.id()).await?;
    ensure!(cancelled.output().await == Err(OutputError::Cancelled));
    Ok(())
}
