//! What earlier versions left on disk must still open, and its jobs must still end.
//!
//! Each archive in `tests/stored` is a pipeline stopped in mid-flight: the broker's folder, the
//! database, and `jobs.json` with the jobs as they stood. Its due times have all passed. Its ended
//! jobs and its keys are kept for ten years from its making, which is the longest that can be set.

mod archive;
mod held;
mod plain;

use jetjobs_tests::*;

/// Long enough for the pipeline to be stopped first.
const WAIT: &str = "20s";

/// A later version may add fields, and may change none.
fn assert_still_says(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields
                .iter()
                .for_each(|(name, then)| assert_still_says(&now[name], then, &format!("{path}.{name}")));
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_still_says(now, then, path));
        }
        _ => assert!(now == then, "{path} was {:.200}, and is {:.200}", then.to_string(), now.to_string()),
    }
}
