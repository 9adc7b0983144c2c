//! Handlers' processes, none of which outlives its attempt or its worker.

mod group;
mod guardian;
mod launcher;
mod stderr;

pub(crate) use group::{Group, PIPE_PATIENCE, describe};
pub(crate) use guardian::Guardian;
pub(crate) use launcher::Launcher;

const SHELL: &str = "/bin/sh";
