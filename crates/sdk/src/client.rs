use jetjobs_core::{Error, Pipeline, Submission, wire};
use opentelemetry::trace::TraceContextExt;
use uuid::Uuid;

use crate::{Body, Handle, Job, JobInfo, Nats, Submit};

/// Submits jobs and looks them up. Clones share one connection, which reconnects by itself.
#[derive(Clone)]
pub struct Client {
    pub(crate) pipeline: Pipeline,
    /// The attempt that this client was made for, if it was.
    pub(crate) parent: Option<opentelemetry::Context>,
}

impl Client {
    /// Connects to a pipeline's broker, and creates its streams if they are missing.
    pub async fn connect(nats: impl Into<Nats>) -> Result<Self, Error> {
        Ok(Self { pipeline: Pipeline::connect(&nats.into(), "jetjobs-client", None).await?, parent: None })
    }

    /// Prepares to submit `job`. Set its options, then await it.
    pub fn submit<J: Job>(&self, job: J) -> Submit<J::Output> {
        let submission = Body::of(&job)
            .map(|payload| Submission { queue: Some(J::QUEUE.to_owned()), ..new(J::KIND, payload) });
        Submit::new(self.clone(), submission, |result| result.parse_as("result"))
    }

    /// Prepares to submit a job whose payload and result are bytes.
    pub fn submit_raw(&self, kind: &str, payload: Body) -> Submit<Body> {
        Submit::new(self.clone(), Ok(new(kind, payload)), Ok)
    }

    /// A handle on a job of type `J` that was submitted earlier.
    pub fn handle<J: Job>(&self, id: Uuid) -> Handle<J::Output> {
        Handle { client: self.clone(), id, is_duplicate: false, read: |result| result.parse_as("result") }
    }

    /// A job as it stands.
    pub async fn get(&self, id: Uuid) -> Result<JobInfo, Error> {
        self.pipeline.describe(self.pipeline.get(id).await?).await
    }

    /// A job's payload, JSON or not.
    pub async fn payload(&self, id: Uuid) -> Result<Body, Error> {
        let job = self.pipeline.get(id).await?.job;
        self.load(id, &job.and_then(|job| job.payload).ok_or(Error::NotFound(id))?).await
    }

    /// A job's result, JSON or not, if it has succeeded.
    pub async fn result(&self, id: Uuid) -> Result<Option<Body>, Error> {
        match self.pipeline.get(id).await?.result {
            Some(result) => self.load(id, &result).await.map(Some),
            None => Ok(None),
        }
    }

    /// Cancels a job that has not ended: it stops, or never starts.
    pub async fn cancel(&self, id: Uuid) -> Result<JobInfo, Error> {
        self.pipeline.cancel(id).await.map(JobInfo::from_record)
    }

    /// Runs a job that has ended once more. It keeps its id and history, and gets fresh attempts.
    pub async fn replay(&self, id: Uuid) -> Result<JobInfo, Error> {
        self.pipeline.replay(id).await.map(JobInfo::from_record)
    }

    pub(crate) async fn load(&self, id: Uuid, body: &wire::Body) -> Result<Body, Error> {
        Ok(Body::loaded(body, self.pipeline.load(body).await?.ok_or(Error::NotFound(id))?))
    }

    /// The span that a job submitted now belongs under.
    pub(crate) fn current_span(&self) -> opentelemetry::Context {
        let current = opentelemetry::Context::current();
        self.parent.clone().filter(|_| !current.has_active_span()).unwrap_or(current)
    }
}

fn new(kind: &str, payload: Body) -> Submission {
    Submission { kind: kind.to_owned(), payload: payload.0, ..Submission::default() }
}
