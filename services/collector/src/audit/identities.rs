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

    /// A sentence for each stream that has lost messages since `earlier`.
    pub fn losses_since(&self, earlier: &Self) -> Vec<String> {
        let loss = |(name, now): (&String, &Sighting)| {
            let Sighting { created_at, last_sequence } = *earlier.0.get(name)?;
            if now.created_at != created_at {
                return Some(format!("the stream {name} has been deleted and made anew"));
            }
            (now.last_sequence < last_sequence).then(|| {
                format!(
                    "the stream {name} has gone back from sequence {last_sequence} to {}",
                    now.last_sequence
                )
            })
        };
        self.0.iter().filter_map(loss).collect()
    }
}
