//! Doing for a workflow what would hold up a transaction: fetching large results, gathering many, and making the
//! jobs of a wide fan-out a slice at a time.
//!
//! It builds from one look at the workflow, and a slice is only taken if the workflow still wants it. So two
//! collectors that build the same thing waste time, and do no harm.

use jetjobs_core::model::wire::INLINE_BYTES;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jetjobs_core::lifecycle::workflow::{Course, Material, Slice, Task};
use jetjobs_core::model::time;
use jetjobs_core::query::Ended;
use jetjobs_core::queues::Queues;
use jetjobs_core::retry::{Condition, Pause};
use jetjobs_core::submit::Admission;
use jetjobs_core::topology::Connection;
use jetjobs_core::{Error, Result, crash};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::shared::Shared;
use crate::store::{CHUNK, WorkflowRow};

/// Each may hold a few of the largest bodies in memory.
const WORKFLOWS_AT_ONCE: usize = 4;
const TRANSFERS_AT_ONCE: usize = 8;
/// Other collectors leave a workflow alone for this long after each slice.
const LEASE: Duration = Duration::from_secs(3);
const ROOM_PATIENCE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Builder {
    shared: Arc<Shared>,
    queues: Queues,
    admission: Admission,
    /// Writers are served in turn, so with this, the results of other jobs wait for one slice at most.
    turn: Mutex<()>,
}

impl Builder {
    pub fn new(connection: &Connection, queues: &Queues, shared: &Arc<Shared>) -> Self {
        let (shared, queues) = (Arc::clone(shared), queues.clone());
        Self { shared, queues, admission: Admission::new(connection), turn: Mutex::default() }
    }

    /// It goes on for as long as it is polled.
    pub async fn run(self: Arc<Self>) {
        let _ = self.shared.keeper.unread_until.subscribe().wait_for(Option::is_none).await;
        let condition = Arc::new(Condition::sound("building for workflows"));
        let (mut in_hand, mut building) = (HashMap::new(), JoinSet::new());
        loop {
            let due =
                async { self.shared.store.workflows().await?.due(time::now(), 2 * WORKFLOWS_AT_ONCE).await };
            for id in due.await.inspect_err(|error| condition.fail(error)).unwrap_or_default() {
                if in_hand.len() < WORKFLOWS_AT_ONCE && !in_hand.values().any(|held| *held == id) {
                    let (builder, condition) = (Arc::clone(&self), Arc::clone(&condition));
                    let task = building.spawn(async move {
                        if condition.note(builder.build(id).await).is_none() {
                            sleep(LOOK_EVERY).await;
                        }
                    });
                    in_hand.insert(task.id(), id);
                }
            }
            tokio::select! {
                _ = timeout(LOOK_EVERY, self.shared.keeper.builder_wanted.notified()) => {}
                Some(done) = building.join_next_with_id() => {
                    in_hand.remove(&done.map_or_else(|error| error.id(), |(task, ())| task));
                }
            }
        }
    }

    /// Does all that is left to do for a workflow.
    async fn build(&self, id: Uuid) -> Result<()> {
        loop {
            let row = self.shared.store.workflows().await?.get(id).await?;
            let Some(WorkflowRow { mut course, alarm: alarm @ 1.. }) = row else { return Ok(()) };
            let task = course.review(usize::MAX).into_iter().find(|task| task.is_heavy);
            // This takes the lease, and does as many of the small tasks as one transaction may.
            if task.is_none() || alarm <= time::now() {
                self.commit(id, None).await?;
            }
            let Some(task) = task else { continue };
            let slices = course.slices(&task, &self.fetch(&course, &task).await?);
            for mut slice in slices {
                let is_refused = match self.put_away(&mut slice).await {
                    // What fills the broker may be this workflow's own, and would then never go.
                    Err(Error::Full(why)) => {
                        slice = slice.refused(&why);
                        true
                    }
                    done => done.map(|()| false)?,
                };
                if !self.commit(id, Some(slice)).await? || is_refused {
                    break;
                }
                crash::point("collector-after-slice");
            }
        }
    }

    async fn fetch(&self, course: &Course, task: &Task) -> Result<Material> {
        let (Shared { store, effects, .. }, limits) = (&*self.shared, self.queues.limits());
        let mut material =
            course.material(task, store.get_many(&[task.job]).await?.get(&task.job), limits.body.0);
        material.note_room(self.admission.capacity().await?.min(limits.storage.0));
        for ids in course.reads(task).chunks(CHUNK) {
            let records = store.get_many(ids).await?;
            if !ids.iter().all(|id| material.add(records.get(id))) {
                break;
            }
        }
        let fetches = Vec::from_iter(material.unloaded().map(|body| effects.bodies.fetch(body)));
        stream::iter(fetches).buffer_unordered(TRANSFERS_AT_ONCE).try_collect::<()>().await?;
        Ok(material)
    }

    /// Moves a slice's large bodies to the object store.
    async fn put_away(&self, slice: &mut Slice) -> Result<()> {
        for (id, body) in slice.bodies().filter(|(_, body)| body.inline.len() > INLINE_BYTES) {
            let (began, mut pause) = (Instant::now(), Pause::default());
            while let Err(error) = self.admission.admit_outcome(body.size()).await {
                if began.elapsed() > ROOM_PATIENCE {
                    return Err(error);
                }
                pause.wait().await;
            }
            self.shared.effects.bodies.spill(id, body).await?;
        }
        Ok(())
    }

    /// Says whether the workflow wanted the slice.
    async fn commit(&self, id: Uuid, slice: Option<Slice>) -> Result<bool> {
        let _turn = self.turn.lock().await;
        let mut transaction = self.shared.store.begin().await?;
        let (now, row) = (time::now(), transaction.workflows().get(id).await?);
        let slice = row.map(|mut row| {
            let deeds =
                slice.filter(|slice| row.course.wants(slice)).map(|slice| row.course.take(slice, now));
            row.alarm = time::after(now, LEASE);
            transaction.agenda.workflows.push(row);
            deeds
        });
        transaction.agenda.deeds = slice.flatten().unwrap_or_default();
        let is_wanted = !transaction.agenda.deeds.is_empty();
        self.shared.conclude(transaction, Ended::default()).await?;
        Ok(is_wanted)
    }
}
