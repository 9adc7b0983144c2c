use uuid::Uuid;

use crate::{Digest, Queue, Tenant, Ticket, Time};

/// Where the gate keeps its state. Each lookup is for many rows at once, and none decides anything.
///
/// Nobody else may change the tables while a [`crate::Gate`] is open on them.
#[expect(async_fn_in_trait, reason = "callers know the type, and so whether its futures can be sent")]
pub trait Tables {
    type Error;

    async fn tickets(&mut self, ids: &[Uuid]) -> Result<Vec<Ticket>, Self::Error>;
    async fn of_bursts(&mut self, keys: &[Digest]) -> Result<Vec<Ticket>, Self::Error>;
    /// For each line, the ticket with the lowest place.
    async fn first_of_lines(&mut self, lines: &[Digest]) -> Result<Vec<Ticket>, Self::Error>;
    /// For each tenant, the ready tickets with the highest priority, and of those the ones with the lowest place.
    async fn best_ready(&mut self, tenants: &[Digest], each: usize) -> Result<Vec<Ticket>, Self::Error>;
    /// The ready tickets with the lowest places.
    async fn oldest_ready(&mut self, queue: &str, limit: usize) -> Result<Vec<Ticket>, Self::Error>;
    async fn blocking(&mut self, queue: &str, limit: usize) -> Result<Vec<Ticket>, Self::Error>;
    /// Those with the earliest alarms, up to `now`.
    async fn due_tickets(&mut self, now: Time, limit: usize) -> Result<Vec<Ticket>, Self::Error>;
    async fn write_tickets(&mut self, changed: &[&Ticket], gone: &[Uuid]) -> Result<(), Self::Error>;

    async fn tenants(&mut self, ids: &[Digest]) -> Result<Vec<Tenant>, Self::Error>;
    /// Those with the lowest rank, and of equals the ones with the earliest `since`.
    async fn best_tenants(&mut self, queue: &str, limit: usize) -> Result<Vec<Tenant>, Self::Error>;
    async fn due_tenants(&mut self, now: Time, limit: usize) -> Result<Vec<Tenant>, Self::Error>;
    /// Sets the alarm of every tenant that has ready tickets and no rank.
    async fn alarm_hindered(&mut self, queue: &str, at: Time) -> Result<(), Self::Error>;
    async fn write_tenants(&mut self, changed: &[&Tenant], gone: &[Digest]) -> Result<(), Self::Error>;

    async fn queue(&mut self, name: &str) -> Result<Option<Queue>, Self::Error>;
    async fn write_queue(&mut self, queue: &Queue) -> Result<(), Self::Error>;
}
