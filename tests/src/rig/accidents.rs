//! Accidents: harm that destroys data or takes it back in time, and parts that run on although they are broken.
//!
//! The checker hears of the first sort only if it is done between [`Rig::hold_still`] and [`Rig::release`].

use std::fs;
use std::path::{Path, PathBuf};

use jetjobs_core::model::names::note;
use jetjobs_jetstream::Stored;
use serde_json::Value;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};
use tempfile::TempDir;
use tokio::process::Command;

use super::Rig;
use crate::check::{Accident, Harm, Mishap, Target};
use crate::{ProcessId, clock, recorder, until};

const STORE_FILE: &str = "jetjobs.db";

/// The files of a broker or a store, as they once were.
pub struct Snapshot {
    folder: TempDir,
    /// When it was made.
    pub taken_at: i64,
}

impl Rig {
    /// Empties a stream, as `nats stream purge` does.
    pub async fn purge(&self, stream: &str) {
        self.ask_broker(&format!("STREAM.PURGE.{stream}")).await;
    }

    /// Deletes a stream with its consumers.
    pub async fn delete_stream(&self, stream: &str) {
        self.ask_broker(&format!("STREAM.DELETE.{stream}")).await;
    }

    /// Kills every node, and starts it again with no data.
    pub async fn wipe_broker(&mut self) {
        for node in 0..self.nodes() {
            self.kill_node(node).await;
            fs::remove_dir_all(self.node(node).store_dir()).expect("the broker's folder");
        }
        for node in 0..self.nodes() {
            self.restart_node(node).await;
        }
    }

    /// Copies the streams of a lone broker, as they are on its disk just now.
    pub fn snapshot_broker(&mut self) -> Snapshot {
        let snapshot = Snapshot::new();
        self.freeze_node(0);
        copy_files(&self.streams_folder(), &snapshot.path());
        self.thaw_node(0);
        snapshot
    }

    /// Kills a lone broker, and starts it again with those streams that are `chosen` as `snapshot` has them.
    pub async fn cut_power(&mut self, snapshot: &Snapshot, chosen: impl Fn(&str) -> bool) {
        self.kill_node(0).await;
        let streams = self.streams_folder();
        for old in fs::read_dir(snapshot.path()).expect("a snapshot").flatten() {
            if chosen(&old.file_name().to_string_lossy()) {
                let _ = fs::remove_dir_all(streams.join(old.file_name()));
                copy_files(&old.path(), &streams.join(old.file_name()));
            }
        }
        self.restart_node(0).await;
    }

    /// Backs up the store with the database's own tool, while it is in use.
    pub async fn snapshot_store(&self) -> Snapshot {
        let snapshot = Snapshot::new();
        if let Some(url) = self.database_url() {
            run(Command::new("pg_dump")
                .args(["--format=custom", "--dbname", &url, "--file"])
                .arg(snapshot.path()))
            .await;
        } else {
            let options = SqliteConnectOptions::new().filename(self.store_file()).read_only(true);
            let mut store = options.connect().await.expect("the store's file");
            let vacuum = AssertSqlSafe(format!("VACUUM INTO '{}'", snapshot.path().display()));
            sqlx::raw_sql(vacuum).execute(&mut store).await.expect("a copy of the store");
            store.close().await.expect("the store's file");
        }
        Snapshot { taken_at: clock::now(), ..snapshot }
    }

    /// Waits until the broker has heard that the store has come further, so that it knows an earlier copy for one.
    /// Jobs must change meanwhile, or just have.
    pub async fn store_noted_since(&self, time: i64) {
        let notes = self.connection().await.keys();
        let is_later = |note: Stored| note.stored_at() > time;
        let is_noted = async || notes.get(note::STORE).await.is_ok_and(|note| note.is_some_and(is_later));
        until("the broker to know of a later store", is_noted).await;
    }

    /// Stops the collectors, puts `snapshot` in the store's place, and starts them again without waiting.
    pub async fn restore_store(&mut self, snapshot: &Snapshot) {
        for collector in self.collectors() {
            self.stop(collector).await;
        }
        if let Some(url) = self.database_url() {
            let restore = ["--clean", "--single-transaction", "--dbname", &url];
            run(Command::new("pg_restore").args(restore).arg(snapshot.path())).await;
        } else {
            for beside in ["db-wal", "db-shm"] {
                let _ = fs::remove_file(self.store_file().with_extension(beside));
            }
            fs::copy(snapshot.path(), self.store_file()).expect("a writable scratch folder");
        }
        self.collectors().into_iter().for_each(|collector| self.revive(collector));
    }

    /// Has a recording worker fail every job.
    pub fn break_handler(&self, id: ProcessId) {
        self.begin_accident(Mishap::FailingWorker, Target::Worker(id));
        fs::write(self.process(id).file(recorder::BROKEN), "").expect("a writable scratch folder");
    }

    /// Ends that.
    pub fn mend_handler(&self, id: ProcessId) {
        fs::remove_file(self.process(id).file(recorder::BROKEN)).expect("a broken handler");
        self.end_accident(Mishap::FailingWorker, Target::Worker(id));
    }

    /// Has every write of a node fail. It may lose what it is sent, and nothing that it has confirmed.
    pub fn fill_disk(&mut self, node: usize) {
        self.begin_accident(Mishap::FullDisk, Target::Node(node));
        self.faults.begin(Target::Node(node), Harm::Sever);
        self.limit_files_of_node(node, Some(0));
    }

    /// Makes room again, and restarts the node.
    pub async fn free_disk(&mut self, node: usize) {
        self.limit_files_of_node(node, None);
        self.restart_node(node).await;
        self.faults.end(Target::Node(node), &[Harm::Sever]);
        self.end_accident(Mishap::FullDisk, Target::Node(node));
    }

    /// Kills a process, and starts it with a clock that is this many seconds ahead from then on.
    pub async fn skew_clock(&mut self, id: ProcessId, seconds: i64) {
        self.kill(id).await;
        self.begin_accident(Mishap::SkewedClock, self.process(id).target);
        self.processes[id.0].environment.extend(clock::skewed(seconds));
        self.revive(id);
    }

    fn streams_folder(&mut self) -> PathBuf {
        let of_accounts =
            ["TEAM", "$G"].map(|account| self.node(0).store_dir().join(account).join("streams"));
        of_accounts.into_iter().find(|folder| folder.exists()).expect("a broker with streams")
    }

    fn begin_accident(&self, mishap: Mishap, target: Target) {
        self.accidents.lock().push(Accident::new(mishap, target, clock::now(), i64::MAX));
    }

    fn end_accident(&self, mishap: Mishap, target: Target) {
        for accident in
            self.accidents.lock().iter_mut().filter(|it| (it.mishap, it.target) == (mishap, target))
        {
            accident.until = accident.until.min(clock::now());
        }
    }

    /// The SQLite file, if that is the store.
    pub fn store_file(&self) -> PathBuf {
        self.folder().join(STORE_FILE)
    }

    pub(super) async fn ask_broker(&self, operation: &str) {
        let broker = self.jetstream().await;
        until(operation, async || broker.api::<Value>(operation, &Value::Null).await.is_ok()).await;
    }
}

impl Snapshot {
    fn new() -> Self {
        Self { folder: TempDir::new().expect("a scratch folder"), taken_at: clock::now() }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("snapshot")
    }
}

/// Copies a file or a folder, with its times.
pub fn copy_files(from: &Path, to: &Path) {
    assert!(
        std::process::Command::new("cp").arg("-Rp").args([from, to]).status().expect("cp runs").success()
    );
}

/// Without blocking, since the processes' proxies run on this thread.
async fn run(command: &mut Command) {
    let output = command.output().await.expect("Postgres's tools are on the path");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
