use jetjobs_core::{
    Error,
    bodies::Bodies,
    flow::Mover,
    model::wire,
    query::Queries,
    queues::Queues,
    submit::{Control, Submitter},
    topology::Connection,
};
use uuid::Uuid;

use crate::body::Body;

/// The parts of a pipeline that a client uses.
pub(crate) struct Handles {
    pub(crate) submitter: Submitter,
    pub(crate) control: Control,
    pub(crate) queries: Queries,
    pub(crate) bodies: Bodies,
    pub(crate) queues: Queues,
}

impl Handles {
    pub(crate) fn new(connection: &Connection, queues: Queues, mover: &Mover) -> Self {
        let queries = Queries::new(connection);
        Self {
            submitter: Submitter::new(connection, &queues, mover),
            control: Control::new(connection, &queues, &queries, mover),
            bodies: Bodies::new(connection),
            queries,
            queues,
        }
    }

    /// A payload or result of job `id`, with its bytes.
    pub(crate) async fn load(&self, id: Uuid, body: &wire::Body) -> Result<Body, Error> {
        Ok(Body::loaded(body, self.bodies.load(body).await?.ok_or(Error::NotFound(id))?))
    }
}
