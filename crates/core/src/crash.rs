//! Crash points: places where a test can have the process die. Release builds have none.

/// Kills the process if `JETJOBS_CRASH_AT` names this point.
#[cfg(debug_assertions)]
pub fn point(name: &str) {
    use std::sync::LazyLock;

    static ARMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("JETJOBS_CRASH_AT").ok());
    if ARMED.as_deref() == Some(name) {
        eprintln!("crashing at {name}");
        std::process::abort();
    }
}

/// Does nothing in a release build.
#[cfg(not(debug_assertions))]
#[inline(always)]
pub fn point(_name: &str) {}
