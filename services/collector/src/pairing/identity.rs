//! What the store and the broker each note about the other.

use jetjobs_core::Result;
use jetjobs_core::model::names::note;
use jetjobs_core::topology::Bucket;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::store::Fact;

/// A store, and how far it has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub id: Uuid,
    pub(super) count: u64,
    /// Tells apart two copies that have each come as far.
    pub(super) chance: u32,
    /// Its broker, by the time at which that made `job-keys`.
    pub(super) broker: i64,
}

impl Fact for Identity {
    const NAME: &str = "identity";
}

/// The broker's note of its store.
#[derive(Serialize, Deserialize)]
pub struct Partner {
    #[serde(flatten)]
    pub identity: Identity,
    pub place: String,
    #[serde(skip)]
    pub(super) revision: u64,
    #[serde(skip)]
    pub(super) written_at: i64,
}

/// What a store is to the one that the broker knows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Relation {
    Same,
    /// The broker knows none, or knows this one from before it went to another broker.
    Newcomer,
    OlderCopy,
    Other,
}

impl Identity {
    /// The store `id`, before it has come anywhere.
    pub fn of(id: Uuid) -> Self {
        Self { id, count: 0, chance: 0, broker: 0 }
    }

    pub(super) fn relation(self, partner: Option<&Partner>) -> Relation {
        match partner.map(|partner| partner.identity) {
            Some(theirs) if theirs.id != self.id => Relation::Other,
            Some(theirs) if theirs.count >= self.count && theirs != self => Relation::OlderCopy,
            Some(theirs) if theirs.broker == self.broker => Relation::Same,
            _ => Relation::Newcomer,
        }
    }

    pub fn describe(self, place: &str) -> String {
        format!("{place} (store {})", self.id)
    }
}

impl Partner {
    pub async fn read(notes: &Bucket) -> Result<Option<Self>> {
        Ok(notes.get(note::STORE).await?.map(|entry| {
            let unreadable = || Self {
                identity: Identity::of(Uuid::nil()),
                place: "?".into(),
                revision: 0,
                written_at: 0,
            };
            let partner = serde_json::from_slice(&entry.payload).unwrap_or_else(|_| unreadable());
            Self { revision: entry.sequence, written_at: entry.stored_at(), ..partner }
        }))
    }

    pub fn describe(&self) -> String {
        self.identity.describe(&self.place)
    }
}
