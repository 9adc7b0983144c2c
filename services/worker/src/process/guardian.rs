//! Kills handlers' process groups when the worker dies without a chance to.
//!
//! One shell per worker keeps a list of the groups, and acts when its input closes, which happens
//! however the worker dies. `PR_SET_PDEATHSIG` would reach no grandchild, and macOS lacks it.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use jetjobs::Uuid;
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::SHELL;

/// The variable whose value marks one guardian's processes.
const MARK: &str = "JETJOBS_GUARDIAN";

/// The first loop has built-ins only, so a job costs no process. The last finds, where there is a
/// `/proc`, what the list misses: a process that left its group, or whose start the worker did not outlive.
const SCRIPT: &str = r#"trap '' HUP INT TERM
while read -r change id; do
    if [ "$change" = + ]; then export "group_$id="; else unset "group_$id"; fi
done
set | while IFS== read -r name _; do
    case $name in group_*) kill -s KILL -- "-${name#group_}";; esac
done
for found in $(grep -lsF "$1" /proc/[0-9]*/environ); do
    id=${found#/proc/}
    id=${id%/environ}
    kill -s KILL -- "-$id" "$id"
done"#;

/// Its shell starts only when there is a program to run.
pub(crate) struct Guardian {
    mark: String,
    watch: Mutex<Watch>,
}

#[derive(Default)]
struct Watch {
    groups: BTreeSet<Pid>,
    shell: Option<Shell>,
}

impl Guardian {
    pub(crate) fn new() -> Self {
        Self { mark: Uuid::now_v7().to_string(), watch: Mutex::default() }
    }

    /// The variable that every process must be given.
    pub(super) fn mark(&self) -> (&str, &str) {
        (MARK, &self.mark)
    }

    /// Makes sure of the shell, so that [`Self::watch`] leaves a new group unguarded for only one write.
    pub(super) fn prepare(&self) -> io::Result<()> {
        let mut watch = self.watch.lock();
        if watch.shell.as_mut().is_some_and(Shell::is_running) {
            return Ok(());
        }
        let mut shell = Shell::start(&self.mark)?;
        watch.groups.iter().try_for_each(|group| shell.tell('+', *group))?;
        watch.shell = Some(shell);
        Ok(())
    }

    pub(super) fn watch(&self, group: Pid) -> io::Result<()> {
        let mut watch = self.watch.lock();
        watch.groups.insert(group);
        watch.shell.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.tell('+', group)
    }

    pub(super) fn forget(&self, group: Pid) {
        let mut watch = self.watch.lock();
        watch.groups.remove(&group);
        // A shell that has died is replaced before the next process starts.
        let _ = watch.shell.as_mut().map(|shell| shell.tell('-', group));
    }
}

struct Shell(Child);

impl Shell {
    fn start(mark: &str) -> io::Result<Self> {
        Command::new(SHELL)
            .args(["-c", SCRIPT, "jetjobs-guardian", &format!("{MARK}={mark}")])
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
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
    // Waiting closes its input first, so it acts as if the worker had died.
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
