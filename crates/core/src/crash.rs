//! Crash points: places where a test can have the process die. Release builds have none.

use std::sync::LazyLock;

/// Kills the process if `JETJOBS_CRASH_AT` names this point.
#[inline]
pub fn point(name: &str) {
    static ARMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("JETJOBS_CRASH_AT").ok());
    if cfg!(debug_assertions) && ARMED.as_deref() == Some(name) {
        eprintln!("crashing at {name}");
        std::process::abort();
    }
}
