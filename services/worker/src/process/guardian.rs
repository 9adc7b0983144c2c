//! Kills handlers' process groups when the worker dies without a chance to.
//!
//! One shell per worker keeps a list of the groups, and acts when its input closes, which happens
//! however the worker dies. `PR_SET_PDEATHSIG` would reach no grandchild, and macOS lacks it.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use nix::unistd::Pid;
use parking_lot::Mutex;

use super::SHELL;

/// Built-ins only, so a job costs it no process.
const SCRIPT: &str = r#"trap '' HUP INT TERM
while read -r change id; do
    if [ "$change" = + ]; then export "group_$id="; else unset "group_$id"; fi
done
set | while IFS== read -r name _; do
    case $name in group_*) kill -s KILL -- "-${name#group_}";; esac
done"#;

/// Its shell starts with the first group.
#[derive(Default)]
pub(crate) struct Guardian(Mutex<Watch>);

#[derive(Default)]
struct Watch {
    groups: BTreeSet<Pid>,
    shell: Option<Shell>,
}

impl Guardian {
    /// Makes sure of the shell, so that [`Self::watch`] leaves a new group unguarded for only one write.
    pub(super) fn prepare(&self) -> io::Result<()> {
        let mut watch = self.0.lock();
        if watch.shell.as_mut().is_some_and(Shell::is_running) {
            return Ok(());
        }
        let mut shell = Shell::start()?;
        watch.groups.iter().try_for_each(|group| shell.tell('+', *group))?;
        watch.shell = Some(shell);
        Ok(())
    }

    pub(super) fn watch(&self, group: Pid) -> io::Result<()> {
        let mut watch = self.0.lock();
        watch.groups.insert(group);
        watch.shell.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.tell('+', group)
    }

    pub(super) fn forget(&self, group: Pid) {
        let mut watch = self.0.lock();
        watch.groups.remove(&group);
        // A shell that has died is replaced before the next process starts.
        let _ = watch.shell.as_mut().map(|shell| shell.tell('-', group));
    }
}

struct Shell(Child);

impl Shell {
    fn start() -> io::Result<Self> {
        Command::new(SHELL)
            .args(["-c", SCRIPT, "jetjobs-guardian"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of a signal to the worker's whole group.
            .process_group(0)
            .spawn()
            .map(Self)
    }

    fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    fn tell(&mut self, change: char, group: Pid) -> io::Result<()> {
        // One write: half an id would name somebody else's group.
        let line = format!("{change} {group}\n");
        self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }
}

impl Drop for Shell {
    // Every group holds the guardian, so none is left to guard.
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
