//! Telling workers and submitters how far a job has come.
//!
//! After a restart of the broker they ask about every job of a backlog, so the questions that have gathered
//! are read together. Silence leaves the answer to a collector that knows.

use futures_util::StreamExt;
use jetjobs_core::lifecycle::{is_spent, outline};
use jetjobs_core::model::wire::{Job, Message, Record, SpentQuery};
use jetjobs_core::topology::{Call, Calls};

use crate::shared::Shared;
use crate::store::CHUNK;

/// So many batches of questions may wait for the collector to catch up.
const MOST_WAITING: usize = 4096;

struct Question {
    call: Call,
    copy: Job,
    committed_until: i64,
}

/// Answers for as long as it is polled.
pub async fn answer(shared: &Shared, calls: Calls) {
    let put_off = calls.ready_chunks(CHUNK).then(|calls| async move {
        let questions = Vec::from_iter(calls.into_iter().filter_map(Question::of));
        // Noted before the store is read, since it may catch up meanwhile.
        let earliest_lacking = questions
            .iter()
            .map(|it| it.committed_until)
            .filter(|it| shared.backlog.results.may_lack(*it))
            .min();
        // What is spent stays so. Anything else must wait for the events that are on their way.
        let must_wait = |question: &Question, record: &Record| {
            earliest_lacking.is_some_and(|time| question.committed_until >= time)
                && !is_spent(record, &question.copy)
        };
        answer_unless(shared, questions, must_wait).await
    });
    let answer_later = |questions: Vec<Question>| async move {
        if !questions.is_empty() && shared.backlog.results.catch_up().await.is_ok() {
            answer_unless(shared, questions, |_, _| false).await;
        }
    };
    put_off.for_each_concurrent(MOST_WAITING, answer_later).await;
}

/// Gives back the questions that must wait.
async fn answer_unless(
    shared: &Shared,
    questions: Vec<Question>,
    must_wait: impl Fn(&Question, &Record) -> bool,
) -> Vec<Question> {
    let ids = Vec::from_iter(questions.iter().map(|question| question.copy.uuid()));
    let Ok(records) = shared.store.get_many(&ids).await else { return Vec::new() };
    let (unknown, mut waiting) = (Record::default(), Vec::new());
    for question in questions {
        let record = records.get(&question.copy.uuid()).unwrap_or(&unknown);
        if must_wait(&question, record) {
            waiting.push(question);
        } else {
            question.call.answer(outline(record).encode_to_vec().into()).await;
        }
    }
    waiting
}

impl Question {
    fn of(call: Call) -> Option<Self> {
        let SpentQuery { id, replay, committed_until } = SpentQuery::decode(call.payload.clone()).ok()?;
        Some(Self { call, copy: Job { id, replay, ..Job::default() }, committed_until })
    }
}
