//! Turns the rows of a table into payloads: an object of text, in the order of the columns.

use std::collections::HashSet;

use super::layout::Layout;
use super::record::{Record, looks_like_data};
use super::text::Text;
use super::{Error, Format, Item, Options, request};

pub(super) struct Table {
    text: Text,
    layout: Layout,
    /// As written, to recognise it where files were joined.
    header: Vec<String>,
    columns: Vec<Column>,
    kind: String,
    key: Option<usize>,
    takes_every_row: bool,
    /// A row that was read to see whether the one before it was the last.
    ahead: Option<Result<Option<Record>, Error>>,
}

impl Table {
    /// `None` if the file holds no rows at all.
    pub(super) fn open(
        mut text: Text,
        format: Option<Format>,
        options: &Options,
        notes: &mut Vec<Item>,
    ) -> Result<Option<Self>, Error> {
        let Some(layout) = Layout::detect(&mut text, format, options)? else { return Ok(None) };
        let mut title = None;
        let header = loop {
            match Record::read(&mut text, layout.delimiter)? {
                Some(row) if row.line < layout.header_line => title = title.or(Some(row.line)),
                Some(row) => break row,
                None => return Ok(None),
            }
        };
        let kind = options.kind.clone().ok_or(Error::NeedsKind)?;
        let line = header.line;
        if let Some(flaw) = header.flaw {
            return Err(Error::at(line, flaw));
        }
        if let Some(title) = title {
            let text = format!(
                "skipped as a title, down to the header on line {line} (--header-line chooses another)"
            );
            notes.push(Item::Note { line: title, text });
        }

        let width = header.extent().max(layout.row_extent.min(header.cells.len()));
        let columns = columns(&header.cells[..width], line, notes);
        let key = options.key_column.as_ref().map(|name| position(&columns, name, line)).transpose()?;
        let takes_every_row = options.header_line.is_some();
        let header = header.cells;
        Ok(Some(Self { text, layout, header, columns, kind, key, takes_every_row, ahead: None }))
    }

    pub(super) fn read(&mut self) -> Result<Option<Item>, Error> {
        let row = self.ahead.take().unwrap_or_else(|| Record::read(&mut self.text, self.layout.delimiter));
        let Some(row) = row? else { return Ok(None) };
        if !self.takes_every_row && self.columns.len() > 1 && row.cells == self.header {
            let text = "skipped, as it repeats the header".to_owned();
            return Ok(Some(Item::Note { line: row.line, text }));
        }
        Ok(Some(Item::new(row.line, self.flaw_of(&row).map_or_else(|| self.request(&row.cells), Err))))
    }

    fn flaw_of(&mut self, row: &Record) -> Option<String> {
        if row.flaw.is_some() {
            return row.flaw.clone();
        }
        // Empty cells at the end pass only if the header or most rows have them too. In a lone row
        // they mean that a stray delimiter has pushed its cells to the right.
        let (length, width) = (row.cells.len(), self.columns.len());
        if length < width {
            return Some(format!("the row has only {length} of the header's {width} cells"));
        }
        if row.extent() > width || length > self.header.len().max(self.usual_padded_length()) {
            let delimiter = self.layout.delimiter;
            return Some(format!(
                "the row has {length} cells and the header {width}; quote a cell that holds {delimiter:?}"
            ));
        }
        if !self.takes_every_row && looks_like_totals(row) {
            let next = self.ahead.insert(Record::read(&mut self.text, self.layout.delimiter));
            if matches!(next, Ok(None)) {
                let line = self.layout.header_line;
                return Some(format!(
                    "this looks like a row of totals. If it is a job, pass --header-line {line}"
                ));
            }
        }
        None
    }

    fn usual_padded_length(&self) -> usize {
        if self.layout.row_extent <= self.columns.len() { self.layout.row_length } else { 0 }
    }

    fn request(&self, cells: &[String]) -> Result<String, String> {
        let fields =
            self.columns.iter().zip(cells).filter(|(column, cell)| column.is_named || !cell.is_empty());
        let fields: Vec<_> =
            fields.map(|(column, cell)| format!("{}:{}", column.field, request::quoted(cell))).collect();
        request::for_payload(&self.kind, self.key.map(|at| &*cells[at]), &format!("{{{}}}", fields.join(",")))
    }
}

fn looks_like_totals(row: &Record) -> bool {
    const LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "summe", "gesamt"];
    let mut filled = row.cells.iter().filter(|cell| !cell.is_empty());
    let is_label =
        |cell: &String| LABELS.iter().any(|label| cell.trim_end_matches(':').eq_ignore_ascii_case(label));
    row.filled() > 1 && filled.next().is_some_and(is_label) && filled.all(|cell| looks_like_data(cell))
}

struct Column {
    name: String,
    /// The name as a JSON string.
    field: String,
    /// A column without a name is often just a spacer, and appears only where it has a value.
    is_named: bool,
}

/// Gives every column a name of its own, so that no cell is lost.
fn columns(names: &[String], line: u64, notes: &mut Vec<Item>) -> Vec<Column> {
    let names: Vec<_> = names.iter().map(|name| name.trim()).collect();
    let written: HashSet<_> = names.iter().copied().collect();
    let mut taken = HashSet::new();
    let mut columns = Vec::new();
    for (number, given) in (1..).zip(names) {
        let is_named = !given.is_empty();
        let mut name = given.to_owned();
        if !is_named || taken.contains(given) {
            let (stem, mut suffix) = if is_named { (given, 2) } else { ("column", number) };
            while taken.contains(&name) || written.contains(&*name) {
                name = format!("{stem}_{suffix}");
                suffix += 1;
            }
            let why = if is_named { "repeats a name" } else { "has no name" };
            notes.push(Item::Note { line, text: format!("column {number} {why}, and is read as {name:?}") });
        }
        taken.insert(name.clone());
        columns.push(Column { field: request::quoted(&name), name, is_named });
    }
    columns
}

/// The column of this name, in any letter case if that leaves no doubt.
fn position(columns: &[Column], name: &str, line: u64) -> Result<usize, Error> {
    let name = name.trim();
    let mut alike = (0..columns.len()).filter(|&at| columns[at].name.to_lowercase() == name.to_lowercase());
    let only_alike = alike.next().filter(|_| alike.next().is_none());
    columns.iter().position(|column| column.name == name).or(only_alike).ok_or_else(|| {
        let names: Vec<_> = columns.iter().map(|column| &column.name).collect();
        Error::at(line, format!("--key-column {name:?} is not one of the columns {names:?}"))
    })
}
