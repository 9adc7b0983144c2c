//! End-to-end and fault tests of jetjobs.
