//! Measures one of the systems that jetjobs is compared with, on an empty server, and prints JSON.
//!
//! Every job returns its payload, as the `echo` kind of jetjobs does.

mod bullmq;
mod limit;
mod measure;
mod river;

use clap::{Parser, ValueEnum};

use crate::measure::{Load, Measure};

#[derive(Parser)]
struct Arguments {
    system: Name,
    measure: Measure,
    /// The NATS, Redis or Postgres server. It decides how durable a write is.
    #[arg(long)]
    url: String,
    #[command(flatten)]
    load: Load,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    Limit,
    Bullmq,
    River,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { system, measure, url, load } = Arguments::parse();
    let figures = match system {
        Name::Limit => measure.run::<limit::Limit>(&url, &load).await,
        Name::Bullmq => measure.run::<bullmq::BullMq>(&url, &load).await,
        Name::River => measure.run::<river::River>(&url, &load).await,
    };
    println!("{}", figures?);
    // Shutting the runtime down would close connections under the last acks, and their task would fail the run.
    std::process::exit(0)
}
