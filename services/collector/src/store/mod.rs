//! The database. It offers a [`Transaction`] and some lookups, and knows neither the broker nor any rule.
//!
//! SQLite and Postgres run the same statements, but for a few marked places. On both, writers take
//! turns, so that no update is lost and none can deadlock; readers wait for nobody.

mod activity;
mod agenda;
mod ages;
mod checks;
mod connect;
mod database;
mod effects;
mod error;
mod facts;
mod file;
mod gate;
mod history;
mod holds;
mod list;
mod logs;
mod migrate;
mod parked;
mod pooler;
mod releases;
mod rows;
mod selection;
mod session;
mod set_aside;
mod settings;
mod sql;
mod steps;
mod syncing;
mod tags;
mod tally;
mod ticks;
mod transaction;
mod triage;
mod unfinished;
mod workflows;

pub use activity::Activity;
pub use agenda::Agenda;
pub use connect::READERS;
pub use database::Store;
pub use effects::{Action, Effect, Track};
pub use error::{Error, Result};
pub use facts::{Fact, Gap};
pub use list::Cursor;
pub use releases::Release;
pub use rows::{Keep, MAX_RECORD_BYTES, Row, is_marker};
pub use selection::Selection;
pub use session::CHUNK;
pub use set_aside::Reject;
pub use settings::Setting;
pub use tally::Tally;
pub use transaction::Transaction;
pub use unfinished::Lane;
pub use workflows::WorkflowRow;
