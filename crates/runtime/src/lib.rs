//! Configuration, telemetry, health and shutdown for the jetjobs services.
