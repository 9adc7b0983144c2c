//! Telling a stream from one of the same name that was made anew, or taken back in time.

use std::collections::BTreeMap;

use jetjobs_core::Result;
use jetjobs_core::topology::Stream;
use serde::{Deserialize, Serialize};

use crate::store::Fact;

/// The streams as they were at some moment, by name.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Sightings(BTreeMap<String, Sighting>);

impl Fact for Sightings {
    const NAME: &str = "streams";
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Sighting {
    created_at: i64,
    last_sequence: u64,
}

impl Sightings {
    pub async fn of(streams: &[Stream]) -> Result<Self> {
        let mut sightings = BTreeMap::new();
        for stream in streams {
            let info = stream.info().await?;
            let sighting =
                Sighting { created_at: info.created.as_microsecond(), last_sequence: info.state.last_seq };
            sightings.insert(stream.name().to_owned(), sighting);
        }
        Ok(Self(sightings))
    }

    /// The streams that have lost messages since `earlier`, each with a sentence that says how.
    pub fn losses_since(&self, earlier: &Self) -> BTreeMap<String, String> {
        let loss = |(name, now): (&String, &Sighting)| {
            let Sighting { created_at, last_sequence } = *earlier.0.get(name)?;
            let how = if now.created_at != created_at {
                "been deleted and made anew".to_owned()
            } else if now.last_sequence < last_sequence {
                format!("gone back from sequence {last_sequence} to {}", now.last_sequence)
            } else {
                return None;
            };
            Some((name.clone(), format!("the stream {name} has {how}")))
        };
        self.0.iter().filter_map(loss).collect()
    }
}
