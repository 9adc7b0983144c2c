//! The jetjobs command line.
