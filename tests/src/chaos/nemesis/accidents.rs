//! The accidents. Each begins when no fault is open, and the faults that follow hit the recovery.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Cure, Nemesis, OUTAGE, Victim};
use crate::chaos::stage::{PACED_QUEUE, WORKERS};
use crate::check::{Accident, Mishap};
use crate::wait::within;
use crate::{Act, PATIENCE, Scene, clock, job, json};

/// Each stream through which jobs travel, and a consumer of it.
const STREAMS: [(&str, &str); 4] = [
    ("job-inbox", "queue-default"),
    ("job-results", "collector"),
    ("job-schedule", "forwarder"),
    ("job-held", "gate"),
];
/// How far back a power cut takes a stream, in milliseconds, beyond the time that the pipeline is held.
const TAIL: std::ops::Range<u64> = 200..1500;
/// Longer than the audit takes to notice that a job has gone.
const NOT_DUE: &str = "20s";
const FAILING_FOR: Duration = Duration::from_secs(5);
/// In seconds.
const SKEWS: [i64; 4] = [-7200, -90, 90, 7200];

impl Nemesis<'_> {
    pub(super) async fn strike(&mut self, mishap: Mishap) {
        self.rig.leaders_elected().await;
        match mishap {
            Mishap::Purge | Mishap::DeletedStream | Mishap::DeletedConsumer => self.remove(mishap).await,
            Mishap::PowerCut => self.cut_power().await,
            Mishap::RestoredStore => self.restore_store().await,
            Mishap::FullDisk => {
                let node = self.rng.usize(..self.plan.nodes);
                self.rig.fill_disk(node);
                let length = Duration::from_millis(self.rng.u64(OUTAGE));
                self.open.push((Victim::Broker, Cure::FreeDisk(node), Instant::now() + length));
            }
            Mishap::SkewedClock => {
                let id = self.processes[self.rng.usize(..self.processes.len())];
                self.rig.skew_clock(id, SKEWS[self.rng.usize(..SKEWS.len())]).await;
            }
            Mishap::FailingWorker => {
                let id = self.processes[self.processes.len() - 1 - self.rng.usize(..WORKERS)];
                self.rig.break_handler(id);
                self.open.push((Victim::Process(id), Cure::MendHandler(id), Instant::now() + FAILING_FOR));
            }
        }
    }

    async fn remove(&mut self, mishap: Mishap) {
        // They take turns, so that a few accidents reach them all.
        let (stream, consumer) = STREAMS[self.next_stream % STREAMS.len()];
        self.next_stream = self.next_stream.wrapping_add(1);
        self.lay_bait().await;
        let mut scene = self.rig.hold_still().await;
        match mishap {
            Mishap::Purge => self.rig.purge(stream).await,
            Mishap::DeletedStream => self.rig.delete_stream(stream).await,
            _ => self.rig.delete_consumer(&mut scene, stream, consumer).await,
        }
        self.release(scene, mishap).await;
    }

    async fn cut_power(&mut self) {
        self.lay_bait().await;
        let synced = self.rig.snapshot_broker();
        self.lay_bait().await;
        sleep(Duration::from_millis(self.rng.u64(TAIL))).await;
        // Each stream is synced at a time of its own, so any of them may be spared.
        let spared = STREAMS.get(self.rng.usize(..2 * STREAMS.len())).map(|(stream, _)| *stream);
        let scene = self.rig.hold_still().await;
        let is_cut = |name: &str| Some(name) != spared && STREAMS.iter().any(|(stream, _)| *stream == name);
        self.rig.cut_power(&synced, is_cut).await;
        let accident = self.release(scene, Mishap::PowerCut).await;
        // Jobs do not wait for the store. So no collector is harmed until it has been asked about these.
        let mut left = None;
        let look = async || {
            self.supervise();
            left = self.rig.first_revived(&accident).await;
            left.is_none().then_some(())
        };
        within(PATIENCE, look).await;
        assert!(
            left.is_none(),
            "a copy that came back has not been dealt with: {}",
            left.unwrap_or_default()
        );
    }

    async fn restore_store(&mut self) {
        self.lay_bait().await;
        let backup = self.rig.snapshot_store().await;
        self.lay_bait().await;
        // The first may tell of a step that the backup has.
        for _ in 0..2 {
            self.rig.store_noted_since(clock::now()).await;
        }
        // First, or a stalled link would keep their last acks until after the restore.
        for collector in self.rig.collectors() {
            self.rig.kill(collector).await;
        }
        let scene = self.rig.hold_still().await;
        self.rig.restore_store(&backup).await;
        self.release(scene, Mishap::RestoredStore).await;
    }

    async fn release(&self, scene: Scene, mishap: Mishap) -> Accident {
        let accident = self.rig.release(scene, mishap).await;
        self.load.owed_signals.add_erased_by(&accident);
        accident
    }

    /// Gives an accident jobs to hit in every state, however light the load is.
    async fn lay_bait(&mut self) {
        let bait = (0..8).flat_map(|n| {
            [
                job([Act::Succeed]).with("delay", NOT_DUE),
                job([Act::Succeed]).with("delay", "2s"),
                job([Act::Fail, Act::Succeed]).with("backoff", json!([NOT_DUE])),
                job([Act::Sleep(n * 300)]),
                job([Act::Succeed]).with("queue", PACED_QUEUE),
                job([Act::Succeed]).with("queue", PACED_QUEUE).keyed(),
            ]
        });
        self.load.send(bait.collect(), self.rng.usize(..)).await;
    }
}
