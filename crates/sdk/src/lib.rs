//! Typed client and worker for jetjobs, a job pipeline on NATS JetStream.
