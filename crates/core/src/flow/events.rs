//! Writing events to `job-results` or `job-held`, in batches and without waiting for one to fill: each message
//! carries whatever gathered while the last was in flight.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::encoding::encode_varint;
use tokio::sync::{SetOnce, mpsc};

use crate::model::wire::{EventBatch, FORMAT, Message};
use crate::topology::Stream;
use crate::{Error, Result};

const BATCH_BYTES: usize = 512 << 10;
const BATCH_EVENTS: usize = 1000;
/// The protobuf key of `EventBatch.events`.
const EVENTS_FIELD: u8 = 0x0a;

#[derive(Clone)]
pub(super) struct Events {
    batches: Arc<Mutex<VecDeque<Batch>>>,
    wake: mpsc::Sender<()>,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    events: usize,
    stored: Arc<SetOnce<Result<()>>>,
}

/// An event on its way to the broker.
#[derive(Clone)]
pub struct Recording(Arc<SetOnce<Result<()>>>);

impl Events {
    pub(super) fn start(stream: Stream, subject: String) -> Self {
        let batches = Arc::default();
        let (wake, woken) = mpsc::channel(1);
        tokio::spawn(send(stream, subject, Arc::clone(&batches), woken));
        Self { batches, wake }
    }

    /// Adds the event that `parts` encode when they are joined.
    pub(super) fn add(&self, parts: &[&[u8]]) -> Recording {
        self.add_to(&mut self.batches.lock(), parts)
    }

    /// The same, unless an `earlier` event has failed. So this one is never stored without that.
    pub(super) fn add_after(&self, parts: &[&[u8]], earlier: Option<&Recording>) -> Option<Recording> {
        let mut batches = self.batches.lock();
        earlier
            .is_none_or(|earlier| earlier.outcome() != Some(false))
            .then(|| self.add_to(&mut batches, parts))
    }

    fn add_to(&self, batches: &mut VecDeque<Batch>, parts: &[&[u8]]) -> Recording {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        let has_room =
            |batch: &mut Batch| batch.events < BATCH_EVENTS && batch.bytes.len() + size <= BATCH_BYTES;
        let mut batch = batches.pop_back_if(has_room).unwrap_or_else(|| {
            let _ = self.wake.try_send(());
            Batch {
                bytes: EventBatch { format: FORMAT, events: Vec::new() }.encode_to_vec(),
                ..Batch::default()
            }
        });
        batch.bytes.push(EVENTS_FIELD);
        encode_varint(size as u64, &mut batch.bytes);
        parts.iter().for_each(|part| batch.bytes.extend_from_slice(part));
        batch.events += 1;
        let stored = Arc::clone(&batch.stored);
        batches.push_back(batch);
        Recording(stored)
    }
}

impl Recording {
    /// Whether it was stored, once that is known.
    pub(super) fn outcome(&self) -> Option<bool> {
        self.0.get().map(Result::is_ok)
    }

    /// Waits for the broker's confirmation.
    pub async fn stored(&self) -> Result<()> {
        self.0.wait().await.clone()
    }
}

async fn send(
    stream: Stream,
    subject: String,
    batches: Arc<Mutex<VecDeque<Batch>>>,
    mut woken: mpsc::Receiver<()>,
) {
    let next = || batches.lock().pop_front();
    while woken.recv().await.is_some() {
        while let Some(batch) = next() {
            // No `Nats-Msg-Id`: a repeat is batched differently, and the store takes any event twice.
            let sent = stream.publish(subject.clone(), &[], batch.bytes.into()).await;
            // Never `Full`, which promises that nothing was stored: the event's job may have been.
            let sent = sent
                .map(drop)
                .map_err(|error| Error::Unavailable(format!("cannot write to {}: {error}", stream.name())));
            let _ = batch.stored.set(sent.clone());
            if sent.is_err() {
                // The rest would each wait out a timeout of their own.
                batches.lock().drain(..).for_each(|waiting| drop(waiting.stored.set(sent.clone())));
            }
        }
    }
}
