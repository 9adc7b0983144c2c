//! Tests of the shared crate that need no pipeline.
#![allow(clippy::unwrap_used)]

mod generated;
