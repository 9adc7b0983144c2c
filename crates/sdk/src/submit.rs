use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use jetjobs_core::Error;
use jetjobs_core::model::{Submission, When};
use jetjobs_core::submit::Origin;
use jiff::Timestamp;
use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;

use crate::handles::Handles;
use crate::{Backoff, Body, Debounce, Handle};

/// A job about to be submitted. Awaiting it gives a [`Handle`] once the broker has stored the job.
#[must_use = "a job is only submitted when this is awaited"]
pub struct Submit<Output> {
    pub(crate) handles: Arc<Handles>,
    /// The attempt that submits it, if one does.
    pub(crate) parent: Option<Context>,
    pub(crate) submission: Result<Submission, Error>,
    pub(crate) read: fn(Body) -> Result<Output, Error>,
}

impl<Output> Submit<Output> {
    /// Makes resending safe: while the key is kept, it stands for one job in its queue.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.with(|job| job.key = Some(key.into()))
    }

    /// Sends the job to this queue.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        self.with(|job| job.queue = Some(queue.into()))
    }

    /// Lets the job start no sooner than this long from now.
    pub fn delay(self, delay: Duration) -> Self {
        self.with(|job| job.start = Some(When::After(delay)))
    }

    /// Lets the job start no sooner than this. jiff's, chrono's and time's instants all convert.
    pub fn run_at(self, time: impl TryInto<SystemTime>) -> Self {
        self.with_time("run_at", time, |job| &mut job.start)
    }

    /// Says on whose behalf the job runs. A fair queue is shared between its tenants.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        self.with(|job| job.tenant = Some(tenant.into()))
    }

    /// Ranks the job among its tenant's, from -100 to 100. The highest goes first. It needs a fair queue.
    pub fn priority(self, priority: i32) -> Self {
        self.with(|job| job.priority = Some(priority))
    }

    /// Has the job run after the earlier jobs of its queue with this key, and never beside one of them.
    pub fn ordering_key(self, key: impl Into<String>) -> Self {
        self.with(|job| job.ordering_key = Some(key.into()))
    }

    /// Has the job replace the last one of its burst, and wait for the next to replace it.
    pub fn debounce(self, debounce: Debounce) -> Self {
        self.with(|job| job.debounce = Some(debounce))
    }

    /// Ends the job as dead unless it has started this long from now.
    pub fn expires_in(self, wait: Duration) -> Self {
        self.with(|job| job.expires = Some(When::After(wait)))
    }

    /// Ends the job as dead unless it has started by this time.
    pub fn expires_at(self, time: impl TryInto<SystemTime>) -> Self {
        self.with_time("expires", time, |job| &mut job.expires)
    }

    /// Overrides the queue's number of attempts.
    pub fn max_attempts(self, attempts: u32) -> Self {
        self.with(|job| job.max_attempts = Some(attempts))
    }

    /// Overrides the queue's waits between attempts.
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.with(|job| job.backoff = Some(backoff))
    }

    /// Overrides the queue's limit on the length of one attempt.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|job| job.timeout = Some(timeout))
    }

    fn with_time(
        self,
        name: &str,
        time: impl TryInto<SystemTime>,
        field: fn(&mut Submission) -> &mut Option<When>,
    ) -> Self {
        match time.try_into().ok().and_then(|time| Timestamp::try_from(time).ok()) {
            Some(time) => self.with(|job| *field(job) = Some(When::At(time))),
            None => Self { submission: Err(Error::invalid(name, "is out of range")), ..self },
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Submission)) -> Self {
        if let Ok(submission) = &mut self.submission {
            change(submission);
        }
        self
    }
}

impl<Output: 'static> IntoFuture for Submit<Output> {
    type Output = Result<Handle<Output>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { handles, parent, submission, read } = self;
        Box::pin(async move {
            let current = Context::current();
            let span = parent.filter(|_| !current.has_active_span()).unwrap_or(current);
            let submitted = handles.submitter.submit(submission?, Origin::Within(&span)).await?;
            Ok(Handle { handles, id: submitted.id, is_duplicate: submitted.duplicate, read })
        })
    }
}
