//! The jetjobs HTTP API, schedule forwarder and dashboard.
