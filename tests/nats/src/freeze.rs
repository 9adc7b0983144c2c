use jetjobs_local_nats::Server;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

pub trait Freeze {
    /// Suspends the server: its connections stay open, and it answers nothing until thawed.
    fn freeze(&self);

    fn thaw(&self);
}

impl Freeze for Server {
    fn freeze(&self) {
        // Signals take effect later, so this waits. `NOWAIT` leaves the event for a second freeze to see,
        // and an exit for the server's owner.
        let events = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        if let Some(pid) = signal(self, Signal::STOP) {
            retry_on_intr(|| waitid(WaitId::Pid(pid), events)).expect("the server is our child");
        }
    }

    fn thaw(&self) {
        signal(self, Signal::CONT);
    }
}

fn signal(server: &Server, signal: Signal) -> Option<Pid> {
    let pid = Pid::from_raw(server.pid()?.cast_signed())?;
    kill_process(pid, signal).is_ok().then_some(pid)
}
