//! Schemas, lifecycle rules, topology and dedup shared by the jetjobs services.
