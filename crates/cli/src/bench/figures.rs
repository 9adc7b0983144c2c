//! What was measured, as JSON and as tables.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Measure;
use crate::terminal;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Figures {
    Bulk(Rates),
    Latency {
        jobs: u64,
        #[serde(flatten)]
        spread: Spread,
    },
    Posts {
        #[serde(flatten)]
        rates: Rates,
        #[serde(flatten)]
        spread: Spread,
    },
    Reads(Reads),
}

/// In jobs a second.
#[derive(Serialize)]
pub struct Rates {
    pub jobs: u64,
    pub submit: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<f64>,
    pub end_to_end: f64,
}

pub fn rate(jobs: u64, since: Instant) -> f64 {
    jobs as f64 / since.elapsed().as_secs_f64()
}

#[derive(Serialize)]
pub struct Spread {
    median_ms: f64,
    p99_ms: f64,
}

impl Spread {
    /// By nearest rank, of at least one time.
    pub fn of(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        let percentile =
            |rank: usize| times[(times.len() * rank).div_ceil(100) - 1].as_micros() as f64 / 1000.0;
        Self { median_ms: percentile(50), p99_ms: percentile(99) }
    }
}

pub struct Reads {
    pub stored: u64,
    pub spreads: [(&'static str, Spread); 3],
}

/// Flat, like the other measures.
impl Serialize for Reads {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("stored", &self.stored)?;
        for (read, spread) in &self.spreads {
            map.serialize_entry(&format!("{read}_median_ms"), &spread.median_ms)?;
            map.serialize_entry(&format!("{read}_p99_ms"), &spread.p99_ms)?;
        }
        map.end()
    }
}

pub(super) fn show(measured: &BTreeMap<Measure, Figures>) -> io::Result<()> {
    let (mut throughput, mut latency) = (Vec::new(), Vec::new());
    for (measure, figures) in measured {
        match figures {
            Figures::Bulk(rates) => throughput.push(rates_row(*measure, rates)),
            Figures::Latency { spread, .. } => latency.push(spread_row("submit to result".into(), spread)),
            Figures::Posts { rates, spread } => {
                throughput.push(rates_row(*measure, rates));
                latency.push(spread_row(measure.name(), spread));
            }
            Figures::Reads(Reads { stored, spreads }) => {
                latency.extend(spreads.iter().map(|(read, spread)| {
                    spread_row(format!("{read}, {} stored", HumanCount(*stored)), spread)
                }));
            }
        }
    }
    if !throughput.is_empty() {
        terminal::table(["THROUGHPUT", "JOBS", "SUBMIT", "DRAIN", "END TO END"], throughput)?;
        latency.first().map(|_| terminal::line("")).transpose()?;
    }
    if !latency.is_empty() {
        terminal::table(["LATENCY", "MEDIAN", "P99"], latency)?;
    }
    Ok(())
}

fn rates_row(measure: Measure, rates: &Rates) -> [String; 5] {
    let per_second = |rate: f64| format!("{}/s", HumanCount(rate.round() as u64));
    let drain = rates.drain.map_or_else(|| "-".to_owned(), per_second);
    let jobs = HumanCount(rates.jobs).to_string();
    [measure.name(), jobs, per_second(rates.submit), drain, per_second(rates.end_to_end)]
}

fn spread_row(what: String, spread: &Spread) -> [String; 3] {
    [what, format!("{:.2} ms", spread.median_ms), format!("{:.2} ms", spread.p99_ms)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_times_that_occurred() {
        let spread = Spread::of((1..=200).rev().map(Duration::from_millis).collect());
        assert_eq!((spread.median_ms, spread.p99_ms), (100.0, 198.0));
        let spread = Spread::of(vec![Duration::from_micros(1500)]);
        assert_eq!((spread.median_ms, spread.p99_ms), (1.5, 1.5));
    }
}
