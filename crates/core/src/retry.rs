//! Trying again.

pub use jetjobs_jetstream::Pause;

use crate::Result;

/// Tries `step` until it succeeds or fails for good. Only its first failure is logged.
pub async fn persist<T, F>(doing: &str, mut step: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut pause = Pause::default();
    loop {
        match step().await {
            Err(error) if error.is_transient() && pause.is_first() => {
                tracing::warn!("still {doing}: {error}")
            }
            Err(error) if error.is_transient() => {}
            result => return result,
        }
        pause.wait().await;
    }
}
