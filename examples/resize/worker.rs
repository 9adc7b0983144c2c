//! A worker whose payloads and results are PNG files.

mod picture;

use jetjobs::{Body, CancellationToken, Context, JobError, Worker};
use picture::Picture;

struct Settings {
    longest_side: usize,
}

async fn resize(png: Body, cx: Context<Settings>) -> Result<Body, JobError> {
    let side = cx.state().longest_side;
    let shrunk =
        tokio::task::spawn_blocking(move || Picture::decode(png.bytes())?.shrink(side).encode()).await?;
    // The same bytes would fail in the same way again.
    Ok(Body::raw(shrunk.map_err(JobError::permanent)?, "image/png"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let nats = std::env::var("NATS_URL").unwrap_or_else(|_| "nats://127.0.0.1:4222".to_owned());
    let shutdown = CancellationToken::new();
    let on_ctrl_c = shutdown.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| on_ctrl_c.cancel()) });

    let worker = Worker::builder(Settings { longest_side: 128 })
        .handle_raw("resize", resize)
        .queue("images", 1)
        .concurrency(std::thread::available_parallelism()?.get());
    Ok(worker.run(nats, shutdown).await?)
}

#[cfg(test)]
mod tests {
    use jetjobs::testing::Trial;

    use super::*;

    const SAMPLE: &[u8] = include_bytes!("sample.png");

    async fn try_on(png: &'static [u8]) -> Result<Body, JobError> {
        Trial::new(Settings { longest_side: 64 }).run_raw(resize, Body::raw(png, "image/png")).await
    }

    #[tokio::test]
    async fn a_picture_keeps_its_shape() {
        let result = try_on(SAMPLE).await.unwrap();
        let picture = Picture::decode(result.bytes()).unwrap();
        assert_eq!((result.content_type(), picture.width, picture.height), ("image/png", 64, 40));
    }

    #[tokio::test]
    async fn a_broken_file_is_not_retried() {
        assert!(try_on(&SAMPLE[..100]).await.unwrap_err().is_permanent());
    }
}
