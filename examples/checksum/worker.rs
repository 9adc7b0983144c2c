//! A worker with one typed handler.

mod job;

use std::io::ErrorKind;

use jetjobs::{CancellationToken, Context, JobError, Worker};
use job::{Checksum, Sum};
use sha2::{Digest, Sha256};
use tokio::{fs::File, io::AsyncReadExt};

async fn checksum(job: Checksum, cx: Context) -> Result<Sum, JobError> {
    let mut file = match File::open(&job.path).await {
        // Another attempt would not bring it back.
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(JobError::permanent(error)),
        opened => opened?,
    };
    let size = file.metadata().await?.len();
    let (mut hash, mut bytes, mut block) = (Sha256::new(), 0, vec![0; 1 << 20]);
    while let count @ 1.. = file.read(&mut block).await? {
        hash.update(&block[..count]);
        bytes += count as u64;
        cx.progress(bytes as f64 / size as f64, "reading");
    }
    Ok(Sum { sha256: hex::encode(hash.finalize()), bytes })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let shutdown = CancellationToken::new();
    let on_ctrl_c = shutdown.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| on_ctrl_c.cancel()) });

    Ok(Worker::builder(()).handle(checksum).concurrency(8).run(job::nats_url(), shutdown).await?)
}
