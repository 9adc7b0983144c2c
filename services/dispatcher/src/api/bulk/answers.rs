//! Answers that the client has not read yet.
//!
//! Many clients send their whole upload before they read a byte. If unread answers held the upload
//! up, each side would wait for the other; so they pile up here, at less than half their size as JSON.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::{Stream, stream};
use jetjobs_core::submit::Submitted;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::window::Outcome;
use crate::api::memory::{Memory, Share};
use crate::api::types::{BulkAnswer, Problem, Result};

/// One request may fill this part of `http.body_memory` with unread answers.
const PART_OF_MEMORY: u64 = 4;
const JSON_BYTES_PER_ANSWER: usize = 80;

type Answer = (u64, Result<Submitted, Arc<Problem>>);

pub(super) struct Answers {
    batches: mpsc::UnboundedSender<Batch>,
    unread: watch::Sender<Unread>,
    /// In an outage, line after line is refused in the same words. They share one copy.
    last_refusal: Option<Arc<Problem>>,
}

struct Batch {
    answers: Box<[Answer]>,
    bytes: u64,
}

struct Unread {
    bytes: u64,
    limit: u64,
    share: Share,
    fits: bool,
}

impl Unread {
    fn set(&mut self, bytes: u64) {
        self.bytes = bytes;
        self.fits = self.share.resize(bytes).is_ok() && bytes <= self.limit;
    }
}

impl Answers {
    /// No answers yet, and the response body that will take them.
    pub(super) fn new(memory: &Memory) -> (Self, impl Stream<Item = Result<Bytes, Infallible>> + use<>) {
        let (batches, mut waiting) = mpsc::unbounded_channel::<Batch>();
        let limit = memory.total / PART_OF_MEMORY;
        let unread = watch::Sender::new(Unread { bytes: 0, limit, share: memory.empty_share(), fits: true });
        let answers = Self { batches, unread: unread.clone(), last_refusal: None };
        let body = stream::poll_fn(move |cx| {
            let Some(batch) = std::task::ready!(waiting.poll_recv(cx)) else { return None.into() };
            unread.send_modify(|unread| unread.set(unread.bytes - batch.bytes));
            Some(Ok(to_json_lines(&batch.answers))).into()
        });
        (answers, body)
    }

    pub(super) fn send(&mut self, outcomes: Vec<Outcome>) {
        let mut bytes = 2 * size_of::<Batch>() + outcomes.len() * size_of::<Answer>();
        let mut share = |problem: Problem| {
            let last = self.last_refusal.take().filter(|last| **last == problem).unwrap_or_else(|| {
                bytes += 2 * size_of::<Problem>() + problem.detail.len();
                Arc::new(problem)
            });
            Arc::clone(self.last_refusal.insert(last))
        };
        let mut answers = Vec::with_capacity(outcomes.len());
        answers.extend(outcomes.into_iter().map(|(line, outcome)| (line, outcome.map_err(&mut share))));
        self.unread.send_modify(|unread| unread.set(unread.bytes + bytes as u64));
        let _ = self.batches.send(Batch { answers: answers.into(), bytes: bytes as u64 });
    }

    /// Returns once more answers fit. Fails if the client has gone, or does not read within `patience`.
    pub(super) async fn room(&self, patience: Duration) -> Result<()> {
        let mut unread = self.unread.subscribe();
        let has_room = !self.batches.is_closed()
            && (unread.borrow().fits || timeout(patience, unread.wait_for(|it| it.fits)).await.is_ok());
        let reason =
            "too many answers are unread (http.body_memory): read while sending, or send fewer lines";
        if has_room { Ok(()) } else { Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, reason)) }
    }
}

fn to_json_lines(answers: &[Answer]) -> Bytes {
    let mut json = Vec::with_capacity(answers.len() * JSON_BYTES_PER_ANSWER);
    for &(line, ref outcome) in answers {
        let answer = match outcome.as_ref().map_err(Arc::as_ref) {
            Ok(&Submitted { id, duplicate }) => BulkAnswer::Accepted { line, id, duplicate },
            Err(Problem { detail, status, field, .. }) => {
                BulkAnswer::Refused { line, error: detail.clone(), status: *status, field: field.clone() }
            }
        };
        serde_json::to_writer(&mut json, &answer).expect("answers are plain data");
        json.push(b'\n');
    }
    json.into()
}
