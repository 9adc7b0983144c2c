//! A user's worker. Like `../ledger.py`, it writes down every run, and answers with the job's text.

mod ledger;

use std::{env, fs::File, io::Write};

use jetjobs::{CancellationToken, Context, JobError, Worker};
use ledger::Entry;

async fn record(entry: Entry, cx: Context<File>) -> Result<String, JobError> {
    let line = format!("{} {} {} rust\n", entry.name, cx.id(), cx.attempt());
    cx.state().write_all(line.as_bytes())?;
    cx.progress(0.5, "halfway");
    if entry.fail_first && cx.attempt() == 1 {
        return Err(JobError::retry("the first attempt fails"));
    }
    Ok(entry.text)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let ledger = File::options().append(true).open(env::var("LEDGER")?)?;
    let shutdown = CancellationToken::new();
    let on_ctrl_c = shutdown.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| on_ctrl_c.cancel()) });

    Ok(Worker::builder(ledger).handle(record).concurrency(2).run(env::var("NATS_URL")?, shutdown).await?)
}
