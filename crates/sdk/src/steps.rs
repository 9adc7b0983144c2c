//! Durable steps. A handler runs again from the top, and a step that has finished gives back what was stored.

use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use jetjobs_core::lifecycle::Ending;
use jetjobs_core::model::info;
use jetjobs_core::model::settings::Period;
use jetjobs_core::model::wire::step_call::Ask;
use jetjobs_core::model::wire::{Event, Fate, Message, State, Step, StepCall, StepKind, Steps, clip};
use jetjobs_core::model::{steps, time};
use jetjobs_core::retry::persist;
use jetjobs_core::{crash, trace};
use opentelemetry::trace::FutureExt as _;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use uuid::Uuid;

use crate::journal::{Call, Journal};
use crate::{Context, JobError};

tokio::task_local! {
    /// Set while a step's function is being polled.
    static IN_STEP: ();
}

impl<S> Context<S> {
    /// Runs `work` and stores its result, unless an earlier run of the job has done so. Then it gives that result.
    ///
    /// A step that fails, or is cut off before its result is stored, runs again. So `work` is given an idempotency
    /// key, which is the same each time. Steps are matched by `name`, and a run may use each name once.
    pub async fn step<T, F>(&self, name: &str, work: impl FnOnce(Uuid) -> F) -> Result<T, JobError>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, JobError>>,
    {
        let new = self.new_step(name, StepKind::Step, None);
        let (call, mut stored) = self.begin_step(name, &new).await?;
        if stored.is_none() && !self.journal().is_fresh() {
            stored = self.settle(new.clone()).await?.filter(Step::has_finished);
        }
        let stored = match stored {
            Some(stored) => stored,
            None => {
                let (span, since) = (self.span_of(&new), self.journal().since.get().copied().unwrap_or(0));
                let work = async { work(steps::key(self.id(), since, name)).await };
                let result = IN_STEP.scope((), work).with_context(span.clone()).await;
                let result = result
                    .inspect_err(|error| {
                        trace::fail(&span, "failed", &error.message);
                        call.fail(error);
                    })
                    .and_then(|it| {
                        serde_json::to_vec(&it)
                            .map_err(|error| wrong(name, format!("its result is not JSON: {error}")))
                    })?;
                let done = Step { result: result.into(), finished_at: time::now(), ..new };
                done.check().map_err(|error| wrong(name, error))?;
                self.journal().check_room(&done).map_err(|error| wrong(name, error))?;
                crash::point("worker-before-step-stored");
                let stored =
                    self.settle(done).await?.ok_or_else(|| wrong(name, "the store has not kept it"))?;
                crash::point("worker-after-step-stored");
                stored
            }
        };
        call.finish();
        read(&stored)
    }

    /// Suspends the job until `time` has passed since this was first called. Pass its error on with `?`.
    ///
    /// Meanwhile the job holds no slot, and it uses no attempt. It suspends even if the error is ignored.
    pub async fn sleep_for(&self, name: &str, time: Duration) -> Result<(), JobError> {
        self.pause(name, StepKind::Sleep, Some(time)).await.map(drop)
    }

    /// Gives the value of the job's oldest unread signal called `name`, or `None` if none is sent within `timeout`.
    ///
    /// Until then it suspends the job, as [`Self::sleep_for`] does. With `Duration::MAX` it never times out. To read
    /// several signals of one name, number the waits: `item#1`, `item#2`.
    pub async fn wait_for<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> Result<Option<T>, JobError> {
        let step = self.pause(name, StepKind::Wait, Some(timeout).filter(|it| *it != Duration::MAX)).await?;
        (!step.timed_out).then(|| read(&step)).transpose()
    }

    async fn pause(&self, name: &str, kind: StepKind, time: Option<Duration>) -> Result<Step, JobError> {
        if IN_STEP.try_with(|()| ()).is_ok() {
            return Err(wrong(name, "a job cannot sleep or wait inside a step's function"));
        } else if self.run.exchange.is_batched.load(Ordering::Relaxed) {
            return Err(wrong(name, "a job cannot sleep or wait in a handler of batches"));
        } else if time > Some(Period::MAX) {
            return Err(wrong(name, format!("its time must be at most {}", Period(Period::MAX))));
        }
        let new = self.new_step(name, kind, time);
        let (call, stored) = self.begin_step(name, &new).await?;
        let step = match stored {
            Some(stored) if stored.has_finished() => stored,
            stored => {
                let step = self.settle(stored.unwrap_or(new)).await?;
                let step = step.ok_or_else(|| wrong(name, "the store has not kept it"))?;
                if !step.has_finished() && self.journal().rehearsal.is_some() {
                    return Err(wrong(name, "it would wait for ever: send the trial its signal first"));
                } else if !step.has_finished() {
                    let stop = &self.run.exchange.stop;
                    call.suspend(step, stop).await.map_err(|error| wrong(name, error))?;
                    return Err(stopped(*stop.wait().await));
                }
                self.span_of(&step);
                step
            }
        };
        call.finish();
        Ok(step)
    }

    fn journal(&self) -> &Journal {
        self.run.exchange.steps.get_or_init(Box::default)
    }

    fn new_step(&self, name: &str, kind: StepKind, time: Option<Duration>) -> Step {
        let started_at = time::now();
        let until = time.map_or(0, |time| time::after(started_at, time));
        Step {
            name: name.to_owned(),
            kind: kind.into(),
            attempt: self.attempt(),
            started_at,
            until,
            ..Step::default()
        }
    }

    fn span_of(&self, step: &Step) -> opentelemetry::Context {
        let run = &*self.run;
        run.handles.as_ref().map_or_else(|| run.span.clone(), |it| it.tracer.step(step, &run.job, &run.span))
    }

    /// Also gives what is stored under its name.
    async fn begin_step<'a>(
        &'a self,
        name: &'a str,
        new: &Step,
    ) -> Result<(Call<'a>, Option<Step>), JobError> {
        new.check().map_err(|error| wrong(name, error))?;
        let journal = self.journal();
        let call = journal.begin(name, new.kind() != StepKind::Step).map_err(|error| wrong(name, error))?;
        journal.since.get_or_try_init(|| self.read_steps()).await?;
        self.check_stop()?;
        let stored = journal.known(name);
        match &stored {
            None => journal.check_room(new).map_err(|error| wrong(name, error))?,
            Some(stored) => check_kind(stored, new.kind())?,
        }
        Ok((call, stored))
    }

    async fn read_steps(&self) -> Result<u32, JobError> {
        let start = Event { opens_steps: true, ..self.run.event(State::Running) };
        let mut page = self.ask(Ask::Open(start.encode_to_vec().into())).await?;
        let since = page.since;
        while let Some(last) = page.steps.pop().filter(|_| page.has_more) {
            page = self.ask(Ask::After(last.name)).await?;
        }
        Ok(since)
    }

    /// Gives the step as it stands in the store, which is not always as it was sent.
    async fn settle(&self, step: Step) -> Result<Option<Step>, JobError> {
        let kind = step.kind();
        let standing = self.ask(Ask::Settle(step)).await?.steps.pop();
        standing.iter().try_for_each(|step| check_kind(step, kind)).map(|()| standing)
    }

    /// It waits for a collector, for as long as the run is not stopped.
    async fn ask(&self, ask: Ask) -> Result<Steps, JobError> {
        let (run, asked_at) = (&*self.run, Instant::now());
        let answer = match (&run.handles, &self.journal().rehearsal, ask) {
            (_, Some(rehearsal), Ask::Settle(step)) => {
                let mut rehearsal = rehearsal.lock();
                let answer = rehearsal.settle(step);
                let is_last =
                    |name: &mut String| answer.steps.iter().any(|it| it.has_finished() && it.name == *name);
                if rehearsal.crash_after.take_if(is_last).is_some() {
                    let _ = run.exchange.stop.set(Ending::Overtaken);
                }
                answer
            }
            (Some(handles), _, ask) => {
                let signal = if let Ask::Settle(step) = &ask { step.signal() } else { None };
                let call = StepCall {
                    id: Bytes::clone(&run.job.id),
                    replay: run.job.replay,
                    copy: run.job.step,
                    started_at: run.started_at,
                    last_read: signal.and_then(|it| self.journal().last_to_read(it)).unwrap_or_default(),
                    ask: Some(ask),
                };
                let answer = self
                    .untimed(Period::MAX, persist("keeping a step", || handles.queries.call_steps(&call)));
                tokio::select! {
                    biased;
                    Some(answer) = answer => answer.map_err(JobError::permanent)?,
                    ending = run.exchange.stop.wait() => return Err(stopped(*ending)),
                }
            }
            _ => Steps::default(),
        };
        self.journal().learn(&answer.steps, asked_at);
        match answer.fate() {
            Fate::Unspecified => {}
            Fate::Cancelled => _ = run.exchange.stop.set(Ending::Cancelled),
            Fate::Overtaken => _ = run.exchange.stop.set(Ending::Overtaken),
        }
        self.check_stop().map(|()| answer)
    }

    fn check_stop(&self) -> Result<(), JobError> {
        self.run.exchange.stop.get().map_or(Ok(()), |ending| Err(stopped(*ending)))
    }
}

fn check_kind(stored: &Step, kind: StepKind) -> Result<(), JobError> {
    let word = |kind| info::StepKind::from_wire(kind).map_or("", info::StepKind::as_str);
    if stored.kind() == kind {
        return Ok(());
    }
    Err(wrong(
        &stored.name,
        format!("it was stored as a {}, and is now a {}", word(stored.kind()), word(kind)),
    ))
}

fn read<T: DeserializeOwned>(step: &Step) -> Result<T, JobError> {
    serde_json::from_slice(&step.result).map_err(|error| {
        wrong(&step.name, format!("its stored value does not fit {}: {error}", std::any::type_name::<T>()))
    })
}

/// No further attempt would fare better.
fn wrong(name: &str, why: impl Display) -> JobError {
    JobError::permanent(format_args!("the step {:?}: {why}", clip(name.to_owned(), 100)))
}

fn stopped(ending: Ending) -> JobError {
    let message = if matches!(ending, Ending::Suspended { .. }) { "suspended" } else { "stopped" };
    JobError { ending, message: message.to_owned() }
}
