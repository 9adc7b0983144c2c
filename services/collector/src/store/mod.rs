//! The database. It offers a [`Transaction`] and some lookups, and knows neither the broker nor any rule.
//!
//! SQLite and Postgres run the same statements, but for a few marked places. On both, writers take
//! turns, so that no update is lost and none can deadlock; readers wait for nobody.

mod chores;
mod connect;
mod database;
mod error;
mod list;
mod migrate;
mod pattern;
mod rows;
mod selection;
mod session;
mod set_aside;
mod sql;
mod tally;
mod transaction;
mod triage;

pub use chores::Chore;
pub use connect::READERS;
pub use database::Store;
pub use error::{Error, Result};
pub use list::Cursor;
pub use rows::{Keep, MAX_RECORD_BYTES, Row, is_marker};
pub use selection::Selection;
pub use session::CHUNK;
pub use set_aside::Reject;
pub use tally::Tally;
pub use transaction::Transaction;
