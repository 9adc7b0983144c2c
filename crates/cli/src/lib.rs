//! The jetjobs command line.

pub mod files;
