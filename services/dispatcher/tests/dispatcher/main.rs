//! The dispatcher over HTTP, with a real broker, collector and worker.
#![allow(clippy::unwrap_used)]

mod access;
mod bulk;
mod dlq;
mod jobs;
mod lifetime;
mod limits;
mod openapi;
mod queues;
mod stack;
mod telemetry;
