//! The jetjobs command line.

pub mod files;
pub mod heal;
