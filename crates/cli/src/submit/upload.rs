//! Sends a file's rows to the dispatcher.
//!
//! One batch is on its way at a time. So of two rows with one key the first wins, and a lost
//! connection leaves at most one batch in doubt.

use indicatif::ProgressBar;
use jetjobs_core::model::names::DEFAULT_QUEUE;
use jetjobs_dispatcher::api::types::{Accepted, BulkAnswer};
use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;

use super::account::{Account, Fate, Row};
use super::export::Request;
use super::rows::Read;
use super::{Listing, Source};
use crate::api::{self, Api};
use crate::files::Item;
use crate::terminal::{self, counted, say};

/// Submits the rows of `source`. Asked to stop, it finishes its batch, so as to leave no doubt.
pub async fn upload(
    api: &Api,
    mut source: Source,
    listing: &mut Listing,
    stop: &CancellationToken,
) -> anyhow::Result<Account> {
    let bar = terminal::progress("Submitting", source.progress.length());
    let account = Account::after(source.skipped);
    let mut upload = Upload { api, name: source.name.clone(), listing, bar, account };
    while upload.account.is_complete() {
        match stop.run_until_cancelled(source.next_batch()).await {
            None => upload.account.stopped_by = Some("interrupted".to_owned()),
            Some(batch) if batch.is_empty() => break,
            Some(batch) => upload.send(batch).await?,
        }
        upload.listing.flush(&upload.bar)?;
        upload.bar.set_position(source.progress.position());
        upload.bar.set_message(counted(upload.account.rows(), "row"));
    }
    Ok(upload.account)
}

struct Upload<'a> {
    api: &'a Api,
    name: String,
    listing: &'a mut Listing,
    bar: ProgressBar,
    account: Account,
}

/// The dispatcher refuses a bulk request as a whole only before it reads a line.
fn read_nothing(error: &api::Error) -> bool {
    matches!(error, api::Error::Refused { .. }) || !error.leaves_doubt()
}

/// As much of a line as the upload goes by.
#[derive(Default, serde::Deserialize)]
struct Outline {
    queue: Option<String>,
    ordering_key: Option<IgnoredAny>,
}

fn outline(job: &str) -> Outline {
    serde_json::from_str(job).unwrap_or_default()
}

impl Upload<'_> {
    /// Sends lines together, and each payload of bytes by itself, in the order of the file.
    async fn send(&mut self, batch: Vec<Read>) -> anyhow::Result<()> {
        let mut lines = Vec::new();
        for item in batch {
            let Ok(Item::Job { line, request: Request::Bytes { options, media_type, payload } }) = item
            else {
                lines.push(item);
                continue;
            };
            self.send_lines(std::mem::take(&mut lines)).await?;
            if !self.account.is_complete() {
                return Ok(());
            }
            if options.has("backoff") {
                self.remark(line, "note: a payload that is sent as bytes takes its backoff from its queue");
            }
            let answer = self.api.submit_raw(&options.pairs(), &media_type, payload).await;
            if answer.is_ok() {
                self.account.queues.insert(options.queue().to_owned());
            }
            let is_full =
                matches!(&answer, Err(api::Error::Refused { status, .. }) if status.as_u16() == 429);
            let refusal = answer
                .as_ref()
                .err()
                .filter(|_| is_full && options.has("ordering_key"))
                .map(ToString::to_string);
            self.judge_one(line, answer)?;
            refusal.iter().for_each(|error| self.stop_for_order(error));
            if !self.account.is_complete() {
                return Ok(());
            }
        }
        self.send_lines(lines).await
    }

    fn judge_one(&mut self, line: u64, answer: Result<Accepted, api::Error>) -> anyhow::Result<()> {
        let error = match answer {
            Ok(Accepted { id, duplicate, .. }) => {
                return self.record(Row { line, fate: Fate::Stored { id, duplicate } });
            }
            Err(error) => error,
        };
        let is_about_row = matches!(&error, api::Error::Refused { status, .. } if matches!(status.as_u16(), 400 | 409 | 413 | 429));
        if is_about_row || error.leaves_doubt() {
            let fate = Fate::Failed { error: error.to_string(), in_doubt: !is_about_row };
            self.record(Row { line, fate })?;
        }
        self.account.stopped_by = (!is_about_row).then(|| error.to_string());
        Ok(())
    }

    async fn send_lines(&mut self, batch: Vec<Read>) -> anyhow::Result<()> {
        let mut body = String::new();
        for item in &batch {
            if let Ok(Item::Job { request: Request::Line(request), .. }) = item {
                body.extend([request, "\n"]);
            }
        }
        let (given, broken) = if body.is_empty() { Default::default() } else { self.api.bulk(body).await };
        if let Some(error) = broken.as_ref().filter(|error| given.is_empty() && read_nothing(error)) {
            self.account.stopped_by = Some(error.to_string());
            return Ok(());
        }
        let mut answers = given.into_iter();
        for item in batch {
            match item {
                Ok(Item::Job { line, request }) => {
                    let answer = answers.next();
                    if let (Some(BulkAnswer::Refused { status: 429, error, .. }), Request::Line(job)) =
                        (&answer, &request)
                        && outline(job).ordering_key.is_some()
                    {
                        self.stop_for_order(error);
                    }
                    let Some(fate) = self.judge(answer, broken.as_ref()) else { break };
                    if let (Fate::Stored { .. }, Request::Line(job)) = (&fate, &request) {
                        self.account
                            .queues
                            .insert(outline(job).queue.unwrap_or_else(|| DEFAULT_QUEUE.to_owned()));
                    }
                    self.record(Row { line, fate })?;
                }
                Ok(Item::Bad { line, reason }) => {
                    self.record(Row { line, fate: Fate::Failed { error: reason, in_doubt: false } })?;
                }
                Ok(Item::Note { line, text }) => self.remark(line, &format!("note: {text}")),
                Err(error) => self.account.stopped_by = Some(format!("{}: {error}", self.name)),
            }
        }
        Ok(())
    }

    /// `None` if the dispatcher stopped before this row, which is then as good as unsent.
    fn judge(&mut self, answer: Option<BulkAnswer>, broken: Option<&api::Error>) -> Option<Fate> {
        let error = match answer {
            Some(BulkAnswer::Accepted { id, duplicate, .. }) => return Some(Fate::Stored { id, duplicate }),
            Some(BulkAnswer::Refused { error, .. }) if error.starts_with(BulkAnswer::UNREAD) => {
                let cause = error.trim_start_matches(BulkAnswer::UNREAD).trim_start_matches(": ");
                self.account.stopped_by.get_or_insert_with(|| cause.to_owned());
                return None;
            }
            Some(BulkAnswer::Refused { error, status: ..500, .. }) => {
                return Some(Fate::Failed { error, in_doubt: false });
            }
            Some(BulkAnswer::Refused { error, .. }) => error,
            None => broken.map_or("the dispatcher stopped answering".into(), ToString::to_string),
        };
        self.account.stopped_by.get_or_insert_with(|| error.clone());
        Some(Fate::Failed { error, in_doubt: true })
    }

    /// A later request would be free to take the rows that belong behind the one that was refused.
    fn stop_for_order(&mut self, error: &str) {
        self.account
            .stopped_by
            .get_or_insert_with(|| format!("{error}, and later rows must not pass that one"));
    }

    fn record(&mut self, row: Row) -> anyhow::Result<()> {
        if let Fate::Failed { error, in_doubt: false } = &row.fate {
            self.remark(row.line, error);
        }
        self.account.add(&row);
        self.listing.add(&row)
    }

    fn remark(&self, line: u64, text: &str) {
        self.bar.suspend(|| say(format!("{}: line {line}: {text}", self.name)));
    }
}
