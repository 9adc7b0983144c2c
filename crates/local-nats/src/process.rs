//! A child process that cannot outlive this one.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{self, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use parking_lot::Mutex;

/// Leads the child's process group, and kills the group when its input closes, which happens
/// however we die. `PR_SET_PDEATHSIG` would not do: macOS lacks it, and it fires when the spawning
/// *thread* ends. An orphaned group with a stopped member is sent SIGHUP, hence the trap.
const GUARDIAN: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

#[derive(Debug)]
pub(crate) struct Process {
    pid: Pid,
    state: Mutex<State>,
    _guardian: Guardian,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Running,
    Frozen,
    /// The pid may belong to someone else by now, and is never signalled.
    Reaped,
}

#[derive(Debug)]
struct Guardian(Child);

impl Process {
    /// Runs `command` in a new process group, out of reach of the terminal's Ctrl-C.
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        // The guardian starts first, so the child is never unguarded.
        let guardian = Command::new("/bin/sh")
            .args(["-c", GUARDIAN, "nats-server-guardian"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Guardian)?;
        let child = command.process_group(guardian.0.id().cast_signed()).spawn()?;
        let pid = Pid::from_raw(child.id().cast_signed());
        Ok(Self { pid, state: Mutex::new(State::Running), _guardian: guardian })
    }

    pub(crate) fn id(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let mut state = self.state.lock();
        if *state == State::Reaped || signal::kill(self.pid, signal).is_err() {
            return;
        }
        match signal {
            // Signals take effect later. Once this returns, the child must answer nothing more.
            Signal::SIGSTOP if *state == State::Running => self.wait(&mut state, WaitPidFlag::WUNTRACED),
            Signal::SIGCONT => *state = State::Running,
            _ => {}
        }
    }

    pub(crate) fn has_exited(&self) -> bool {
        let mut state = self.state.lock();
        self.wait(&mut state, WaitPidFlag::WNOHANG);
        *state == State::Reaped
    }

    pub(crate) async fn exited(&self) {
        while !self.has_exited() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn wait(&self, state: &mut State, flags: WaitPidFlag) {
        while *state != State::Reaped {
            match waitpid(self.pid, Some(flags)) {
                Err(Errno::EINTR) => {}
                Ok(WaitStatus::StillAlive) => return,
                Ok(WaitStatus::Stopped(..)) => {
                    *state = State::Frozen;
                    return;
                }
                _ => *state = State::Reaped,
            }
        }
    }
}

impl Drop for Process {
    // Blocks for the moment that dying takes, so that the child's port and files are free afterwards.
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait(&mut self.state.lock(), WaitPidFlag::empty());
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = signal::killpg(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}
