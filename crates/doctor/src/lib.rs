//! Diagnosis and rescue for any JetStream stream.
