//! Splits a table into rows of cells.
//!
//! The `csv` crate accepts any input by design: after one stray quote it joins the rest of the file
//! into a cell, with no error and no bound. Here that would lose jobs in silence.

use super::{Error, MAX_ROW_BYTES, text::Text, too_large};

/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

pub(super) struct Record {
    pub(super) line: u64,
    pub(super) cells: Vec<Vec<u8>>,
    /// Why the cells cannot be trusted.
    pub(super) flaw: Option<String>,
}

impl Record {
    /// Spaces around a cell are dropped, unless they are inside its quotes.
    pub(super) fn read(text: &mut Text, delimiter: u8) -> Result<Option<Self>, Error> {
        text.skip_file_marks()?;
        if text.peek()?.is_none() {
            return Ok(None);
        }
        let is_padding = |byte| byte != delimiter && matches!(byte, b' ' | b'\t');
        let ends_cell = |byte| byte == delimiter || byte == b'\n';
        let mut record = Self { line: text.line(), cells: Vec::new(), flaw: None };
        let mut room = MAX_ROW_BYTES + 1;
        loop {
            let mut cell = Vec::new();
            let mut keep = |byte| {
                if room > 0 {
                    room -= 1;
                    cell.push(byte);
                }
            };
            text.skip_while(is_padding)?;
            if text.peek()? == Some(b'"') {
                let opened = text.line();
                let is_closed = read_quoted(text, keep)?;
                text.skip_while(is_padding)?;
                let is_clean = text.peek()?.is_none_or(ends_cell);
                if !is_closed || (!is_clean && text.line() > opened) {
                    let reason = "a quote opens here and is not properly closed, so the rows below cannot be told \
                                  apart. Close it, and write a quote inside a cell as \"\"";
                    return Err(Error::at(opened, reason));
                }
                if !is_clean {
                    let column = record.cells.len() + 1;
                    record.flaw = Some(format!(
                        "cell {column} goes on after its closing quote; write a quote inside a cell as \"\""
                    ));
                    text.skip_while(|byte| !ends_cell(byte))?;
                }
            } else {
                while let Some(byte) = text.peek()?.filter(|&byte| !ends_cell(byte)) {
                    keep(byte);
                    text.take()?;
                }
                cell.truncate(cell.trim_ascii_end().len());
            }

            if room == 0 {
                record.flaw.get_or_insert_with(too_large);
            } else if record.cells.len() == MAX_COLUMNS {
                record.flaw.get_or_insert_with(|| format!("the row has more than {MAX_COLUMNS} cells"));
            } else {
                record.cells.push(cell);
            }
            if text.take()? != Some(delimiter) {
                return Ok(Some(record));
            }
        }
    }

    /// How many cells hold something.
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, without the empty ones at the end.
    pub(super) fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub(super) fn is_blank(&self) -> bool {
        self.flaw.is_none() && self.extent() == 0
    }

    /// Whether this is the code fence around a table copied from a chat or a README.
    pub(super) fn is_fence(&self) -> bool {
        matches!(&self.cells[..], [only] if only.strip_prefix(b"```").is_some_and(|tag| tag.iter().all(u8::is_ascii_alphabetic)))
    }
}

/// False if the file ends before the closing quote.
fn read_quoted(text: &mut Text, mut keep: impl FnMut(u8)) -> Result<bool, Error> {
    text.take()?;
    while let Some(byte) = text.take()? {
        if byte == b'"' {
            if text.peek()? != Some(b'"') {
                return Ok(true);
            }
            text.take()?;
        }
        keep(byte);
    }
    Ok(false)
}

/// Whether a cell is a number, date, address or the like, which no one would name a column.
pub(super) fn looks_like_data(cell: &[u8]) -> bool {
    let cell = String::from_utf8_lossy(cell);
    let is_numeric = cell.contains(|c: char| c.is_ascii_digit())
        && cell.chars().all(|c| c.is_ascii_digit() || " \u{a0}.,:/+-%$€£".contains(c));
    let is_email = cell.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    let is_file = cell.rsplit_once('.').is_some_and(|(_, extension)| {
        ["csv", "gif", "jpeg", "jpg", "mp3", "mp4", "pdf", "png", "txt", "webp", "zip"]
            .contains(&&*extension.to_lowercase())
    });
    is_numeric || is_file || cell.contains("://") || (is_email && !cell.contains(' '))
}
