//! Stores jetjobs events and answers queries.
