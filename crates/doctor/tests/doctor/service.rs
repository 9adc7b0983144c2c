//! Somebody's service under live traffic, which is never without a message in flight.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::lab::{Lab, body, eventually};

const HANDLING_TIME: Duration = Duration::from_millis(15);

pub struct Service {
    runs: Arc<Mutex<BTreeMap<String, u32>>>,
    stop: watch::Sender<bool>,
    task: JoinHandle<u64>,
}

impl Service {
    /// Each message is acked only once the next has been delivered, so the consumer is never seen idle.
    pub async fn start(lab: &Lab, stream: &'static str) -> Self {
        let runs = Arc::new(Mutex::new(BTreeMap::new()));
        let (stop, stopped) = watch::channel(false);
        let (lab, counts) = (lab.clone(), Arc::clone(&runs));
        let task = tokio::spawn(async move {
            let (mut published, mut held) = (0, None);
            loop {
                let stopping = *stopped.borrow();
                if !stopping {
                    lab.publish(&format!("{stream}.work"), &format!("live-{published}")).await;
                    published += 1;
                    tokio::time::sleep(HANDLING_TIME).await;
                }
                let next = lab.pull(stream).await;
                if let Some(message) = &next {
                    *counts.lock().unwrap().entry(body(message)).or_default() += 1;
                } else if !stopping {
                    continue;
                }
                if let Some(done) = std::mem::replace(&mut held, next) {
                    lab.answer(&done, "+ACK").await;
                } else if stopping && held.is_none() && lab.info(stream).await["num_pending"] == 0 {
                    return published;
                }
            }
        });
        eventually("live traffic", async || (runs.lock().unwrap().len() > 3).then_some(())).await;
        Self { runs, stop, task }
    }

    /// Works off the backlog, checks that every live message ran exactly once, and returns the other runs.
    pub async fn finish(self) -> BTreeMap<String, u32> {
        self.stop.send(true).unwrap();
        let published = self.task.await.unwrap();
        let mut runs = self.runs.lock().unwrap().clone();
        for number in 0..published {
            assert_eq!(runs.remove(&format!("live-{number}")), Some(1), "runs of live-{number}");
        }
        runs
    }
}

pub fn once_each(prefix: &str, count: u64) -> BTreeMap<String, u32> {
    (0..count).map(|number| (format!("{prefix}-{number}"), 1)).collect()
}
