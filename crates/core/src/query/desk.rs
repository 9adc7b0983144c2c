use bytes::Bytes;
use uuid::Uuid;

use crate::Result;
use crate::topology::{Calls, Connection};

/// What one collector is asked.
pub struct Desk {
    /// Its answer to a roll call.
    pub name: Bytes,
    pub roll_calls: Calls,
    /// The queries of `query.proto`, from those who heard its name first.
    pub queries: Calls,
    /// Copies of jobs, each to be answered with the outline of its record.
    pub spent_checks: Calls,
}

impl Desk {
    /// Subscribes, under a new name.
    pub async fn open(connection: &Connection) -> Result<Self> {
        let (names, name) = (connection.names(), Uuid::now_v7().simple().to_string());
        // In this order, so that whoever hears the name can use it.
        let queries = connection.topic(names.query(&name)).listen().await?;
        let spent_checks = connection.topic(names.spent()).listen().await?;
        let roll_calls = connection.topic(names.collectors()).listen().await?;
        Ok(Self { name: name.into(), roll_calls, queries, spent_checks })
    }
}
