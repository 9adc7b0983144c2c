//! Letting a workflow in. It goes to the gate as one event, and so is accepted whole or not at all.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use opentelemetry::Context;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::fingerprint::fingerprint;
use super::keys::{KEY_TRIES, Key};
use super::submitter::{Origin, Submitted, Submitter, refused, undecided};
use crate::lifecycle::held;
use crate::model::settings::ByteSize;
use crate::model::time;
use crate::model::wire::{Event, INLINE_BYTES, Job, Message, Workflow};
use crate::model::workflow::{self, Address, Draft, within};
use crate::{Error, Result};

/// The event must fit a message. So much of it is for the graph and the jobs' options, and so much for payloads.
const MAX_GRAPH_BYTES: usize = 512 << 10;
const PAYLOAD_BYTES: usize = 256 << 10;
const UPLOADS_AT_ONCE: usize = 32;

impl Submitter {
    /// Submits a workflow, within the trace of `parent`. When this succeeds, it is stored and will end.
    pub async fn submit_workflow(&self, draft: Draft, parent: &Context) -> Result<Submitted> {
        let mut workflow = self.prepare_workflow(draft)?;
        let admitted = self.admit_jobs(&workflow).await;
        if !workflow.key.is_empty() {
            workflow.fingerprint = digest(&workflow);
            return self.submit_keyed_workflow(workflow, admitted, parent).await.map_err(
                |error| match error {
                    Error::Conflict(_) => {
                        Error::Conflict("key: already used for a workflow with other jobs".into())
                    }
                    error => error,
                },
            );
        }
        admitted?;
        let id = workflow.uuid();
        self.send_workflow(workflow, false, parent).await.and(Ok(Submitted { id, duplicate: false }))
    }

    fn prepare_workflow(&self, draft: Draft) -> Result<Workflow> {
        let (workflow, mut size) = (draft.into_workflow(time::now())?, 0);
        for (node, job) in workflow.nodes.iter().zip(&workflow.jobs) {
            let refuse = |error| within(&node.name, error);
            self.queues.limits().check_body(job.payload_size())?;
            held::check_priority(job, &self.queues.get(&job.queue).policy).map_err(refuse)?;
            size += node.encoded_len() + job.encoded_len() - job.payload_size() as usize;
            if size > MAX_GRAPH_BYTES {
                let limit = ByteSize(MAX_GRAPH_BYTES as u64);
                let reason = format!("takes the workflow over the limit of {limit} for all but its payloads");
                return Err(refuse(Error::invalid("job", reason)));
            }
        }
        Ok(Workflow { id: Bytes::copy_from_slice(workflow::new_id().as_bytes()), ..workflow })
    }

    async fn admit_jobs(&self, workflow: &Workflow) -> Result<()> {
        for job in &workflow.jobs {
            self.admission.admit(job, &self.queues).await?;
        }
        Ok(())
    }

    async fn submit_keyed_workflow(
        &self,
        workflow: Workflow,
        admitted: Result<()>,
        parent: &Context,
    ) -> Result<Submitted> {
        for _ in 0..KEY_TRIES {
            let first = match self.keys.take(&workflow.key_holder(), admitted.clone()).await? {
                Some(Key::New(reserved)) => {
                    let holder = workflow.key_holder();
                    let stored = self.send_workflow(workflow, false, parent).await;
                    self.keys.conclude(&holder, reserved, &stored).await;
                    return stored.and(Ok(Submitted { id: holder.uuid(), duplicate: false }));
                }
                Some(Key::Known(first)) => first,
                None => continue,
            };
            let holder = Job { id: first.reservation.job_id.clone(), ..workflow.key_holder() };
            let is_confirmed = first.reservation.confirmed;
            // The first sender may have died on the way, or an accident taken it since. The gate admits it only once.
            if !is_confirmed || !self.is_stored(holder.uuid()).await {
                if is_confirmed {
                    admitted.clone().map_err(undecided)?;
                }
                let Some(first) = self.keys.share(&holder, first).await.map_err(undecided)? else { continue };
                let workflow = Workflow { id: holder.id.clone(), ..workflow };
                self.send_workflow(workflow, true, parent).await.map_err(undecided)?;
                self.keys.confirm(&holder, first).await;
            }
            return Ok(Submitted { id: holder.uuid(), duplicate: true });
        }
        Err(Error::Unavailable("the key's reservation keeps changing".into()))
    }

    /// Goes by its first job, since whoever may submit may ask about that.
    async fn is_stored(&self, workflow: Uuid) -> bool {
        let id = Bytes::copy_from_slice(Address::Named(0).id(workflow).as_bytes());
        let known = self.spent.glance(&Job { id, ..Job::default() }).await;
        known.and_then(|record| record.job).is_some_and(|job| job.member.is_some())
    }

    async fn send_workflow(&self, mut workflow: Workflow, is_resent: bool, parent: &Context) -> Result<()> {
        let (id, kind, created_at) = (workflow.id.clone(), workflow.name.clone(), workflow.created_at);
        let mut traced = Job { id, queue: "workflow".into(), kind, created_at, ..Job::default() };
        let span = self.start_send(&mut traced, Origin::Within(parent));
        (workflow.traceparent, workflow.tracestate) = (traced.traceparent, traced.tracestate);
        let send = async {
            for queue in BTreeSet::from_iter(workflow.jobs.iter().map(|job| &job.queue)) {
                self.queues.ensure(queue).await?;
            }
            self.put_payloads_away(&mut workflow).await?;
            let arrival = Event { workflow: Some(workflow.into()), is_resent, ..Event::default() };
            self.mover.hold(&arrival, None).await
        };
        send.await.inspect_err(|error| refused(&span, error))
    }

    /// Moves to the object store all but the smallest payloads that fit the event.
    async fn put_payloads_away(&self, workflow: &mut Workflow) -> Result<()> {
        let id = workflow.uuid();
        let payloads =
            workflow.jobs.iter_mut().enumerate().filter_map(|(at, job)| Some((at, job.payload.as_mut()?)));
        let (mut payloads, mut size) = (Vec::from_iter(payloads), 0);
        payloads.sort_by_key(|(_, payload)| payload.inline.len());
        payloads.retain(|(_, payload)| {
            size += payload.inline.len();
            size > PAYLOAD_BYTES || payload.inline.len() > INLINE_BYTES
        });
        let uploads = payloads
            .into_iter()
            .map(|(at, payload)| self.bodies.put_away(Address::Named(at).id(id), payload));
        stream::iter(Vec::from_iter(uploads)).buffer_unordered(UPLOADS_AT_ONCE).try_collect().await
    }
}

/// As for a job, options do not make another workflow, and nor does the order in which its names are written.
fn digest(workflow: &Workflow) -> Bytes {
    let name = |position: u32| &*workflow.nodes[position as usize].name;
    let described = workflow.nodes.iter().zip(&workflow.jobs).map(|(node, job)| {
        let needs = BTreeSet::from_iter(node.needs.iter().copied().map(name));
        let inputs = BTreeSet::from_iter(node.inputs.iter().map(|input| (&input.field, name(input.node))));
        let for_each = node.for_each.as_ref().map(|it| (&it.field, it.node.map(name)));
        let job = fingerprint(&job.kind, job.payload.as_ref()).to_vec();
        (&node.name, needs, inputs, for_each, node.when, job)
    });
    let described = serde_json::to_vec(&(&workflow.name, BTreeSet::from_iter(described)));
    Bytes::copy_from_slice(&Sha256::digest(described.expect("it is plain data")))
}
