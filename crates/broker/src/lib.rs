//! Finds or fetches nats-server and runs it.
