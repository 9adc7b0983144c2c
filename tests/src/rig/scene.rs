//! Holding a pipeline still around an accident, so that the checker is told exactly what that destroyed.

use std::time::Duration;

use jetjobs_core::model::wire::Job;
use jetjobs_core::query::Desk;
use jetjobs_core::topology::{Consumer, Delivery};
use tokio::time::sleep;
use uuid::Uuid;

use super::damage::{self, Traces};
use super::traces::{Messages, Records};
use super::{Rig, watch};
use crate::check::{Accident, Mishap, Target};
use crate::service::Role;
use crate::{Link, Proxy, clock, until, until_some};

/// The collectors are held this long before the workers, and those before the dispatchers, so that the streams fill.
const FILLING: Duration = Duration::from_millis(300);

/// A pipeline that is held still, as it was before an accident.
#[must_use]
pub struct Scene {
    from: i64,
    records: Records,
    messages: Messages,
    in_hand: Vec<Uuid>,
}

impl Rig {
    /// Stalls every process, which must be [proxied](crate::Service::proxied), and reads the store and the streams.
    pub async fn hold_still(&self) -> Scene {
        self.link_all(&[Role::Collector], Link::Stalled);
        // What they commit from here on they cannot ack, so it stays in the stream.
        let (records, ()) = tokio::join!(self.records(), sleep(FILLING));
        self.link_all(&[Role::Worker, Role::Recorder], Link::Stalled);
        sleep(FILLING).await;
        self.link_all(&[Role::Dispatcher], Link::Stalled);
        self.guests.iter().for_each(|proxy| proxy.set(Link::Stalled));
        let messages = self.messages_at_rest().await;
        Scene { from: clock::now(), records, messages, in_hand: Vec::new() }
    }

    /// Deletes a consumer, and notes in `scene` which jobs it had handed out.
    pub async fn delete_consumer(&self, scene: &mut Scene, stream: &str, consumer: &str) {
        let inbox = self.connection().await.inbox();
        let in_hand =
            until_some("the jobs in hand", async || watch::in_hand(&inbox, Some(consumer)).await).await;
        scene.in_hand.extend(in_hand.into_iter().map(|(job, _)| job));
        self.ask_broker(&format!("CONSUMER.DELETE.{stream}.{consumer}")).await;
    }

    /// Records what has happened since `scene` as an accident, and lets the pipeline go on.
    pub async fn release(&self, scene: Scene, mishap: Mishap) -> Accident {
        let messages = self.messages_at_rest().await;
        let mut restored = None;
        if mishap == Mishap::RestoredStore {
            let records = restored.insert(self.records().await);
            records.doubt(&messages);
            self.add_letters(records).await;
        }
        let target = if restored.is_some() { Target::Database } else { Target::Node(0) };
        let before = Traces(&scene.records, &scene.messages);
        let after = Traces(restored.as_ref().unwrap_or(&scene.records), &messages);
        let (mut jobs, garbage) = (damage::assess(before, after), damage::erased_garbage(before, after));
        let workflows = damage::erased_workflows(before, after);
        scene.in_hand.iter().for_each(|job| jobs.entry(*job).or_default().is_rewound = true);

        self.link_all(&[Role::Collector], Link::Open);
        if mishap == Mishap::PowerCut {
            // As the runbook says: a worker that finds no collector runs what the broker has got back.
            until("a collector", async || Desk::is_staffed(self.connection().await).await).await;
        }
        self.link_all(&[Role::Worker, Role::Recorder, Role::Dispatcher], Link::Open);
        self.guests.iter().for_each(|proxy| proxy.set(Link::Open));
        let accident =
            Accident { jobs, garbage, workflows, ..Accident::new(mishap, target, scene.from, clock::now()) };
        self.accidents.lock().push(accident.clone());
        accident
    }

    /// Describes the first copy that is due, was stored by the time of `accident`, and is of a job that this brought back.
    pub async fn first_revived(&self, accident: &Accident) -> Option<String> {
        let copies = until_some("the streams", async || self.copies().await.ok()).await;
        let is_revived = |id| accident.jobs.get(&id).is_some_and(|damage| damage.is_revived);
        let (job, Delivery { subject, sequence, .. }) = copies
            .into_iter()
            .find(|(job, copy)| copy.stored_at < accident.until && is_revived(job.uuid()))?;
        let (id, consumer) =
            (job.uuid(), self.connection().await.inbox().consumer(&Consumer::name_for(&job.queue)).await);
        Some(format!(
            "{subject} {sequence}: job {id}, {:?}, {:?}, {consumer:?}",
            Job { payload: None, ..job },
            accident.jobs[&id]
        ))
    }

    /// A plain client of the broker, which is held still with the services.
    pub async fn guest(&mut self) -> async_nats::Client {
        let mut servers = Vec::new();
        for node in 0..self.nodes() {
            let proxy = Proxy::start(format!("127.0.0.1:{}", self.node(node).port())).await;
            servers.push(proxy.address().to_string());
            self.guests.push(proxy);
        }
        let options = async_nats::ConnectOptions::new().ignore_discovered_servers();
        options.connect(servers).await.expect("a connection to the broker")
    }

    fn link_all(&self, roles: &[Role], link: Link) {
        roles.iter().flat_map(|role| self.with_role(*role)).for_each(|id| self.link(id, link));
    }
}
