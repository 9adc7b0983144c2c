use std::fmt;
use std::time::Duration;

use serde::de::{self, value};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Period;
use crate::model::wire;
use crate::{Error, Result};

const MAX_STEPS: usize = 100;

/// How long a job waits between attempts.
#[derive(Clone, Debug, PartialEq)]
pub struct Backoff(wire::Backoff);

impl Backoff {
    /// These waits in turn, the last one repeating.
    pub fn steps(waits: impl IntoIterator<Item = Duration>) -> Self {
        Self(wire::Backoff { steps_ms: waits.into_iter().map(millis).collect(), ..Default::default() })
    }

    /// `initial` at first, then `factor` times as long each time, up to `max`.
    pub fn exponential(initial: Duration, factor: f64, max: Duration) -> Self {
        Self(wire::Backoff { steps_ms: Vec::new(), initial_ms: millis(initial), factor, max_ms: millis(max) })
    }

    /// The wait after the given number of failed attempts, before jitter.
    pub fn wait_after(&self, failures: u32) -> Duration {
        let Self(backoff) = self;
        let earlier = failures.saturating_sub(1);
        let grown = || (backoff.initial_ms as f64 * backoff.factor.powf(earlier.into())) as u64;
        let listed = backoff.steps_ms.get(earlier as usize).or(backoff.steps_ms.last());
        Duration::from_millis(listed.copied().unwrap_or_else(|| grown().min(backoff.max_ms))).min(Period::MAX)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self(backoff) = self;
        let reason = match backoff.steps_ms.len() {
            1..=MAX_STEPS => return Ok(()),
            0 if backoff.factor != 0.0 && !(1.0..=100.0).contains(&backoff.factor) => {
                "factor must be 1 to 100".into()
            }
            0 if backoff.max_ms < backoff.initial_ms => "max must not be less than initial".into(),
            0 if backoff.factor != 0.0 => return Ok(()),
            _ => format!("needs 1 to {MAX_STEPS} waits, or a factor of 1 to 100"),
        };
        Err(Error::invalid("backoff", reason))
    }

    #[doc(hidden)]
    pub fn from_wire(backoff: wire::Backoff) -> Self {
        Self(backoff)
    }

    pub(crate) fn into_wire(self) -> wire::Backoff {
        self.0
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::steps([5, 10, 15].map(Duration::from_secs))
    }
}

fn millis(duration: Duration) -> u64 {
    duration.min(Period::MAX).as_millis() as u64
}

fn period(millis: u64) -> Period {
    Period(Duration::from_millis(millis))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Exponential {
    initial: Period,
    factor: Option<f64>,
    max: Option<Period>,
}

impl Serialize for Backoff {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let wire::Backoff { steps_ms, initial_ms, factor, max_ms } = &self.0;
        if steps_ms.is_empty() {
            Exponential { initial: period(*initial_ms), factor: Some(*factor), max: Some(period(*max_ms)) }
                .serialize(serializer)
        } else {
            serializer.collect_seq(steps_ms.iter().copied().map(period))
        }
    }
}

// By hand, because an untagged enum would hide which wait or field was wrong.
impl<'de> Deserialize<'de> for Backoff {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EitherForm;
        impl<'de> de::Visitor<'de> for EitherForm {
            type Value = Backoff;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a list such as ["5s", "1m"], or { initial, factor, max }"#)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, seq: A) -> Result<Backoff, A::Error> {
                let waits = Vec::<Period>::deserialize(value::SeqAccessDeserializer::new(seq))?;
                Ok(Backoff::steps(waits.into_iter().map(|wait| wait.0)))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Backoff, A::Error> {
                let Exponential { initial, factor, max } =
                    Exponential::deserialize(value::MapAccessDeserializer::new(map))?;
                let max = max.unwrap_or(initial.max(Period::seconds(3600)));
                Ok(Backoff::exponential(initial.0, factor.unwrap_or(2.0), max.0))
            }
        }
        deserializer.deserialize_any(EitherForm)
    }
}
