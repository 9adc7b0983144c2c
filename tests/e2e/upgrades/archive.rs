//! Packing and unpacking archives. Each is made once; CONTRIBUTING.md has the command.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jetjobs_local_nats::Server;
use jetjobs_tests::*;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;
use tokio::process::Command;

const SETTINGS: &str = "retention = { ended = '3650d', keys = '3650d' }\nqueues.default.lease = '5s'";
const JOBS: &str = "jobs.json";
const DUMP: &str = "postgres.sql";

/// What the API showed, by the part that each plays.
pub type Jobs = BTreeMap<String, Value>;

/// A pipeline whose broker, and whose store if that is SQLite, are in one folder.
pub struct Pipeline {
    pub rig: Rig,
    pub folder: TempDir,
}

/// The archives of this scene and store. With `WRITE_STORED_FORMAT`, `fill_and_stop` first makes that format's.
pub async fn all(
    scene: &str,
    store: Store,
    fill_and_stop: impl AsyncFnOnce(&mut Pipeline) -> Jobs,
) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("stored");
    let prefix = format!("{scene}{store:?}-").to_lowercase();
    if let Ok(format) = env::var("WRITE_STORED_FORMAT") {
        let mut pipeline = Pipeline::empty(store).await;
        let jobs = fill_and_stop(&mut pipeline).await;
        pipeline.pack(&jobs, &folder.join(format!("{prefix}{format}.tar.gz"))).await;
    }
    let files = fs::read_dir(&folder).unwrap().map(Result::unwrap);
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(&prefix));
    let archives: Vec<PathBuf> = files.map(|file| file.path()).collect();
    assert!(!archives.is_empty());
    archives
}

impl Pipeline {
    pub async fn empty(store: Store) -> Self {
        Self::start(TempDir::new().unwrap(), store).await
    }

    /// Only the broker runs.
    pub async fn unpack(store: Store, archive: &Path) -> (Self, Jobs) {
        println!("opening {}", archive.display());
        let folder = TempDir::new().unwrap();
        tar::Archive::new(GzDecoder::new(File::open(archive).unwrap())).unpack(folder.path()).unwrap();
        let pipeline = Self::start(folder, store).await;
        let read = |name| fs::read_to_string(pipeline.folder.path().join(name)).unwrap();
        if let Some(url) = pipeline.rig.database_url() {
            let mut connection = PgConnection::connect(&url).await.unwrap();
            sqlx::raw_sql(AssertSqlSafe(read(DUMP))).execute(&mut connection).await.unwrap();
        }
        let jobs = serde_json::from_str(&read(JOBS)).unwrap();
        (pipeline, jobs)
    }

    pub fn store_url(&self) -> String {
        self.rig.database_url().unwrap_or_else(|| sqlite_in(self.folder.path()))
    }

    async fn start(folder: TempDir, store: Store) -> Self {
        let server = Server::builder().data_dir(folder.path().join("broker"));
        let rig = Rig::builder().config(SETTINGS).store(store).server(server);
        let rig = match store {
            Store::Sqlite => rig.set("store.url", sqlite_in(folder.path())),
            Store::Postgres => rig,
        };
        Self { rig: rig.start().await, folder }
    }

    async fn pack(&self, jobs: &Jobs, path: &Path) {
        let folder = self.folder.path();
        fs::write(folder.join(JOBS), format!("{:#}", json!(jobs))).unwrap();
        if let Some(url) = self.rig.database_url() {
            fs::write(folder.join(DUMP), dump(&url).await).unwrap();
        }
        for of_this_run in ["nats.conf", "nats.log", "nats.lock"] {
            fs::remove_file(folder.join("broker").join(of_this_run)).unwrap();
        }

        let mut archive = tar::Builder::new(GzEncoder::new(File::create(path).unwrap(), Compression::best()));
        archive.mode(tar::HeaderMode::Deterministic);
        archive.append_dir_all(".", folder).unwrap();
        archive.into_inner().unwrap().finish().unwrap();
    }
}

fn sqlite_in(folder: &Path) -> String {
    format!("sqlite://{}/sqlite/jetjobs.db", folder.display())
}

/// Plain SQL that needs no psql.
async fn dump(url: &str) -> String {
    let options = ["--inserts", "--no-owner", "--no-privileges", url];
    let output = Command::new("pg_dump").args(options).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let sql = String::from_utf8(output.stdout).unwrap();
    sql.split_inclusive('\n').filter(|line| !line.starts_with('\\')).collect()
}
