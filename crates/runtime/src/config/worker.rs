use std::collections::BTreeSet;

use jetjobs_core::Result;
use jetjobs_core::model::names;
use jetjobs_core::model::settings::Period;
use serde::{Deserialize, Deserializer, de};
use smart_default::SmartDefault;

use super::{between, require};

const MAX_WEIGHT: u32 = 1000;

#[derive(Clone, Debug, PartialEq, Deserialize, SmartDefault)]
#[serde(default)]
pub struct Worker {
    #[default(vec![WeightedQueue { name: names::DEFAULT_QUEUE.to_owned(), weight: 1 }])]
    pub queues: Vec<WeightedQueue>,
    #[default(16)]
    pub concurrency: usize,
    /// How long running jobs get to finish at shutdown, before they are handed back.
    #[default(Period::seconds(25))]
    pub shutdown_grace: Period,
}

/// A queue and its share of a worker, written `NAME` or `NAME:WEIGHT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WeightedQueue {
    pub name: String,
    pub weight: u32,
}

impl Worker {
    pub(super) fn check(&self) -> Result<()> {
        require("queues", !self.queues.is_empty(), "needs at least one queue")?;
        let mut seen = BTreeSet::new();
        for WeightedQueue { name, weight } in &self.queues {
            names::check_name("queues", name)?;
            require("queues", seen.insert(name), &format!("{name} is listed twice"))?;
            let reason = format!("the weight of {name} must be a number from 1 to {MAX_WEIGHT}");
            require("queues", (1..=MAX_WEIGHT).contains(weight), &reason)?;
        }
        between("concurrency", self.concurrency, 1..=50_000)
    }
}

impl<'de> Deserialize<'de> for WeightedQueue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = WeightedQueue;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(r#"a queue such as "default", or with a weight, "urgent:5""#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<WeightedQueue, E> {
                let (name, weight) = text.split_once(':').unwrap_or((text, "1"));
                let weight = weight.parse().map_err(|_| E::invalid_type(de::Unexpected::Str(text), &self))?;
                Ok(WeightedQueue { name: name.to_owned(), weight })
            }
        }
        deserializer.deserialize_str(Text)
    }
}
