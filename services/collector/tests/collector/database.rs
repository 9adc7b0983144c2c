//! A database for one test, and a way to look into it.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row, SqliteConnection};
use tempfile::TempDir;
use uuid::Uuid;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

pub struct Database {
    pub engine: Engine,
    pub url: String,
    folder: TempDir,
}

pub enum Link {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Database {
    pub async fn new(engine: Engine) -> Self {
        let mut database = Self { engine, url: String::new(), folder: TempDir::new().unwrap() };
        database.url = match engine {
            Engine::Sqlite => format!("sqlite://{}", database.file().display()),
            Engine::Postgres => {
                let server = env::var("JETJOBS_TEST_POSTGRES").expect("JETJOBS_TEST_POSTGRES is a URL");
                let schema = format!("test_{}", Uuid::now_v7().simple());
                let mut link = Link::Postgres(PgConnection::connect(&server).await.unwrap());
                link.run(&format!("CREATE SCHEMA {schema}")).await;
                let mark = if server.contains('?') { '&' } else { '?' };
                format!("{server}{mark}options=-csearch_path%3D{schema}&application_name={schema}")
            }
        };
        database
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("not yet made/jobs.db")
    }

    pub async fn link(&self) -> Link {
        match self.engine {
            Engine::Sqlite => {
                let options =
                    SqliteConnectOptions::new().filename(self.file()).busy_timeout(Duration::from_secs(60));
                Link::Sqlite(SqliteConnection::connect_with(&options).await.unwrap())
            }
            Engine::Postgres => Link::Postgres(PgConnection::connect(&self.url).await.unwrap()),
        }
    }

    pub async fn run(&self, sql: &str) {
        self.link().await.run(sql).await;
    }

    pub async fn number(&self, sql: &str) -> i64 {
        match self.link().await {
            Link::Sqlite(mut link) => link.fetch_one(AssertSqlSafe(sql)).await.unwrap().get(0),
            Link::Postgres(mut link) => link.fetch_one(AssertSqlSafe(sql)).await.unwrap().get(0),
        }
    }

    pub async fn rows(&self, table: &str) -> i64 {
        self.number(&format!("SELECT count(*) FROM {table}")).await
    }

    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        if self.engine == Engine::Sqlite { sqlite } else { postgres }
    }
}

impl Link {
    pub async fn run(&mut self, sql: &str) {
        match self {
            Self::Sqlite(link) => _ = link.execute(AssertSqlSafe(sql)).await.unwrap(),
            Self::Postgres(link) => _ = link.execute(AssertSqlSafe(sql)).await.unwrap(),
        }
    }
}
