//! What only tests do with nats-server: run it as a cluster, and make it hang.

mod cluster;
mod freeze;
mod monitoring;

pub use cluster::{Cluster, ClusterBuilder};
pub use freeze::Freeze;
