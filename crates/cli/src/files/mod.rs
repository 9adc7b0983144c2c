//! Reads a file of jobs, in constant memory, into lines for `POST /v1/jobs/bulk`.
//!
//! Nothing is misread in silence. A row that is wrong is an [`Item::Bad`], and the rest go on. What
//! had to be assumed is an [`Item::Note`]. Where the file could mean two things, reading stops with
//! an [`Error`] that names the line and the fix.

mod encoding;
mod format;
mod header;
mod json;
mod layout;
mod record;
mod request;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use encoding::Decoder;
pub use format::Format;
use format::Shape;
use json::Values;
use table::Table;
use text::Text;

/// The longest row or JSON item that is read. Unoptimised tests would take too long to reach it.
const MAX_ROW_BYTES: usize = if cfg!(test) { 1 << 20 } else { 64 << 20 };

/// How to read a file. Messages name these flags, so commands take them with `#[command(flatten)]`.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "file-options")]
pub struct Options {
    /// Make each row or item the payload of a job of this kind [default: each item is a whole job]
    #[arg(long)]
    pub kind: Option<String>,
    /// Take each job's idempotency key from this column or payload field
    #[arg(long, value_name = "NAME")]
    pub key_column: Option<String>,
    /// The file's format [default: by its name and content]
    #[arg(long)]
    pub format: Option<Format>,
    /// The file's encoding, such as windows-1251 or shift_jis [default: Unicode or Windows-1252]
    #[arg(long, value_name = "NAME", value_parser = encoding::by_name)]
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// What separates a table's cells: one character, or "tab" [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = layout::delimiter_by_name)]
    pub delimiter: Option<u8>,
    /// The line that names a table's columns; every row below it is a job [default: detected]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub header_line: Option<u64>,
}

/// One thing read from a file. Lines count from 1, and name where the row starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<Request = String> {
    /// A job to submit.
    Job {
        /// Where it starts.
        line: u64,
        /// As it is read, a JSON object on one line.
        request: Request,
    },
    /// A row that is not submitted.
    Bad {
        /// Where it starts.
        line: u64,
        /// What is wrong with it.
        reason: String,
    },
    /// An assumption that the user should see. It is not a failure.
    Note {
        /// The line that led to it.
        line: u64,
        /// What was assumed.
        text: String,
    },
}

/// Why the rest of a file is not read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file cannot be opened or read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is a table, or has a key column, and no kind was given.
    #[error("the rows of this file are payloads, so name their kind with --kind")]
    NeedsKind,
    /// Going on would take a guess.
    #[error("line {line}: {reason}")]
    Unreadable {
        /// Where reading stopped.
        line: u64,
        /// The cause and the fix.
        reason: String,
    },
}

impl Error {
    fn at(line: u64, reason: impl Into<String>) -> Self {
        Self::Unreadable { line, reason: reason.into() }
    }
}

/// How much of a file has been read. Clones follow the same file, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    read: Arc<AtomicU64>,
    total: Option<u64>,
}

impl Progress {
    /// Bytes taken from the file so far.
    pub fn bytes_read(&self) -> u64 {
        self.read.load(Ordering::Relaxed)
    }

    /// The file's size, unless it is a stream.
    pub fn total_bytes(&self) -> Option<u64> {
        self.total
    }
}

/// The items of a file, in order. It ends after its first error, and it blocks while it reads.
pub struct JobFile {
    rows: Option<Rows>,
    ready: VecDeque<Item>,
    progress: Progress,
}

enum Rows {
    Json(Values),
    Table(Table),
}

impl JobFile {
    /// Opens `path`, or standard input if it is `-`, and reads far enough to know its layout.
    pub fn open(path: &Path, options: &Options) -> Result<Self, Error> {
        if path == Path::new("-") {
            return Self::new(io::stdin(), None, None, options);
        }
        let file = File::open(path)?;
        let size = Some(file.metadata()?).filter(|about| about.is_file()).map(|about| about.len());
        Self::new(file, size, Format::by_extension(path), options)
    }

    /// A handle for a progress bar.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    fn new(
        source: impl Read + Send + 'static,
        total: Option<u64>,
        named: Option<Format>,
        options: &Options,
    ) -> Result<Self, Error> {
        if options.key_column.is_some() && options.kind.is_none() {
            return Err(Error::NeedsKind);
        }
        let progress = Progress { total, ..Progress::default() };
        let (source, decoder) = Decoder::open(Counted(source, progress.clone()), options.encoding)?;
        let mut text = Text::new(source);
        let mut ready = VecDeque::new();
        let rows = match Shape::detect(&mut text, named, options)? {
            Shape::Json(arrays) => Some(Rows::Json(Values::new(text, decoder, arrays, options))),
            Shape::Table(format) => Table::open(text, decoder, format, options, &mut ready)?.map(Rows::Table),
        };
        Ok(Self { rows, ready, progress })
    }
}

impl Iterator for JobFile {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            let more = match self.rows.as_mut()? {
                Rows::Json(values) => values.read(&mut self.ready),
                Rows::Table(table) => table.read(&mut self.ready),
            };
            if !matches!(more, Ok(true)) {
                self.rows = None;
            }
            if let Err(error) = more {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

struct Counted<R>(R, Progress);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

fn too_large() -> String {
    format!("the row is larger than the limit of {} MiB", MAX_ROW_BYTES >> 20)
}
