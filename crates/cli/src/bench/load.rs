//! The job that is submitted again and again.

use bytes::Bytes;
use clap::value_parser;
use serde_json::json;

use crate::exit::Misuse;
use crate::parse;

const EMPTY_PAYLOAD: &str = r#"{"data":""}"#;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The kind of the jobs
    #[arg(long, default_value = "echo")]
    kind: String,
    /// Their queue
    #[arg(long, default_value = "default", value_parser = parse::name)]
    queue: String,
    /// The size of each payload
    #[arg(long, value_name = "BYTES", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(EMPTY_PAYLOAD.len() as i64..=64 << 20))]
    payload_bytes: u32,
    /// The payload itself, for a kind that needs a certain one
    #[arg(long, value_name = "JSON", conflicts_with = "payload_bytes")]
    payload: Option<String>,
}

pub struct Load {
    pub queue: String,
    /// The job in JSON, on one line that ends in a line break.
    pub line: Bytes,
}

impl Args {
    pub fn prepare(&self) -> Result<Load, Misuse> {
        let payload = match &self.payload {
            // In JSON a line break can only be white space.
            Some(payload) => parse::payload(payload.as_bytes())?.replace(['\n', '\r'], " "),
            None => filler(self.payload_bytes as usize),
        };
        let (kind, queue) = (json!(self.kind), json!(self.queue));
        let line = format!("{{\"kind\":{kind},\"queue\":{queue},\"payload\":{payload}}}\n");
        Ok(Load { queue: self.queue.clone(), line: line.into() })
    }
}

/// Random, or a store that compresses would have less to write than it seems.
fn filler(bytes: usize) -> String {
    let data: String =
        std::iter::repeat_with(fastrand::alphanumeric).take(bytes - EMPTY_PAYLOAD.len()).collect();
    json!({ "data": data }).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_has_the_size_asked_for() {
        for bytes in [EMPTY_PAYLOAD.len(), 100, 10_240] {
            assert_eq!(filler(bytes).len(), bytes);
        }
    }
}
