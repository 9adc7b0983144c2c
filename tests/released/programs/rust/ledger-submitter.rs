//! A user's client. It submits the job on each line of its input, and prints the job's id.

mod ledger;

use std::{env, io, time::Duration};

use jetjobs::{Body, Client};
use ledger::Entry;
use serde::Deserialize;

#[derive(Deserialize)]
struct Request {
    payload: Entry,
    delay: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(env::var("NATS_URL")?).await?;
    for line in io::stdin().lines() {
        let Request { payload, delay } = Body::json(line?)?.parse()?;
        let mut submit = client.submit(payload.clone()).key(payload.name);
        if let Some(delay) = delay {
            submit = submit.delay(Duration::from_millis(delay.trim_end_matches("ms").parse()?));
        }
        println!("{}", submit.await?.id());
    }
    Ok(())
}
