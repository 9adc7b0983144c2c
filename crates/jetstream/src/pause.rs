use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_millis(500);

/// Growing pauses between tries, so that a loop neither spins nor sleeps through the end of an outage.
#[derive(Debug, Default)]
pub struct Pause {
    tries: u32,
}

impl Pause {
    pub async fn wait(&mut self) {
        let pause = SHORTEST.saturating_mul(1 << self.tries.min(16)).min(LONGEST);
        self.tries = self.tries.saturating_add(1);
        tokio::time::sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
    }

    /// Whether nothing has failed since the last reset: only the first failure is worth a log line.
    pub fn is_first(&self) -> bool {
        self.tries == 0
    }

    pub fn reset(&mut self) {
        self.tries = 0;
    }
}
