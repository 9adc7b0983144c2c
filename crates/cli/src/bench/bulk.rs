//! Throughput through one streamed `POST /v1/jobs/bulk`.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::stream;
use memchr::{memchr_iter, memmem, memrchr};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Method};

use super::figures::{Figures, Rates, rate};
use super::load::Load;
use super::queue::Queue;
use crate::api::Api;

const CHUNK_BYTES: usize = 256 << 10;

/// Submits while the workers run or, `in_turn`, to a paused queue that is then resumed. The clock does not
/// stop in between.
pub async fn measure(queue: &mut Queue<'_>, jobs: u64, in_turn: bool) -> Result<Figures> {
    if in_turn {
        queue.pause().await?;
    }
    let began = Instant::now();
    submit(queue.api, queue.load, jobs).await?;
    let (submit, submitted) = (rate(jobs, began), Instant::now());
    if in_turn {
        let early = queue.succeeded().await?;
        ensure!(early == 0, "{early} jobs ran although the queue was paused, so the drain cannot be timed");
        queue.resume().await?;
    }
    queue.finish(jobs).await?;
    let drain = in_turn.then(|| rate(jobs, submitted));
    Ok(Figures::Bulk(Rates { jobs, submit, drain, end_to_end: rate(jobs, began) }))
}

async fn submit(api: &Api, load: &Load, jobs: u64) -> Result<()> {
    let body = stream::iter(chunks(&load.line, jobs as usize).map(Ok::<_, Infallible>));
    let request = api.lengthy(Method::POST, "/v1/jobs/bulk").header(CONTENT_TYPE, "application/x-ndjson");
    let mut response = api.send(request.body(Body::wrap_stream(body))).await?;
    let mut answers = Answers::default();
    while let Some(chunk) = response.chunk().await.context("the answers broke off")? {
        answers.read(&chunk)?;
    }
    ensure!(answers.accepted == jobs, "only {} of {jobs} jobs were answered", answers.accepted);
    Ok(())
}

/// `line`, so many times, as slices of one buffer.
fn chunks(line: &Bytes, times: usize) -> impl Iterator<Item = Bytes> + use<> {
    let (length, per_chunk) = (line.len(), CHUNK_BYTES.div_ceil(line.len()));
    let chunk = Bytes::from(line.repeat(per_chunk));
    (0..times).step_by(per_chunk).map(move |sent| chunk.slice(..length * per_chunk.min(times - sent)))
}

/// Counts answers without parsing them.
#[derive(Default)]
struct Answers {
    accepted: u64,
    unread: Vec<u8>,
}

impl Answers {
    fn read(&mut self, chunk: &[u8]) -> Result<()> {
        self.unread.extend(chunk);
        let lines = &self.unread[..memrchr(b'\n', &self.unread).map_or(0, |end| end + 1)];
        if let Some(at) = memmem::find(lines, br#""error""#) {
            let line = &lines[memrchr(b'\n', &lines[..at]).map_or(0, |end| end + 1)..];
            let line = String::from_utf8_lossy(line);
            bail!("a job was refused: {}", line.lines().next().unwrap_or_default());
        }
        self.accepted += memchr_iter(b'\n', lines).count() as u64;
        self.unread.drain(..lines.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_has_as_many_lines_as_jobs() {
        for (length, jobs) in [(150, 1), (150, 10_000), (1024, 512), (CHUNK_BYTES + 1, 3)] {
            let line = Bytes::from(vec![b'x'; length]);
            assert_eq!(chunks(&line, jobs).map(|chunk| chunk.len()).sum::<usize>(), length * jobs);
        }
    }

    #[test]
    fn a_refusal_is_found_wherever_the_answers_are_cut() {
        let accepted = b"{\"line\":1,\"id\":\"a\"}\n{\"line\":2,\"id\":\"b\"}\n";
        for size in 1..accepted.len() {
            let mut answers = Answers::default();
            accepted.chunks(size).try_for_each(|chunk| answers.read(chunk)).unwrap();
            assert_eq!(answers.accepted, 2);
            let refused =
                b"{\"line\":3,\"error\":\"full\"}\n".chunks(size).try_for_each(|chunk| answers.read(chunk));
            assert_eq!(refused.unwrap_err().to_string(), r#"a job was refused: {"line":3,"error":"full"}"#);
        }
    }
}
