//! Works out, from a table's first rows, what separates its cells and which row is its header.

use super::{
    Error, Format, Options,
    record::{Record, looks_like_data},
    text::{Sample, Text},
};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 50;

pub(super) struct Layout {
    pub(super) delimiter: u8,
    pub(super) header_line: u64,
    /// How many cells most rows have.
    pub(super) row_length: usize,
    /// How many of those are ever used.
    pub(super) row_extent: usize,
}

pub(super) fn delimiter_by_name(name: &str) -> Result<u8, &'static str> {
    match name.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err("expected one ASCII character other than a quote, or \"tab\""),
    }
}

impl Layout {
    /// Leaves `text` at the start of a row, at or above the header. `None` if there are no rows.
    pub(super) fn detect(
        text: &mut Text,
        format: Option<Format>,
        options: &Options,
    ) -> Result<Option<Self>, Error> {
        let declared = take_sep_line(text)?;
        while text.line() < options.header_line.unwrap_or(1) && text.peek()?.is_some() {
            text.skip_line()?;
        }
        text.skip_while(|byte| byte == b'\n' && options.header_line.is_none())?;
        let sample = text.sample(SAMPLE_ROWS)?;
        let chosen =
            options.delimiter.or(declared).or((options.format == Some(Format::Tsv)).then_some(b'\t'));
        let delimiter = match chosen {
            Some(delimiter) => delimiter,
            None => detect_delimiter(&sample, format, options.header_line.is_some())?,
        };

        let rows = rows_of(&sample, delimiter);
        let row_length = usual_length(&rows);
        let usual = rows.iter().filter(|row| row.cells.len() == row_length);
        let row_extent = usual.map(Record::extent).max().unwrap_or(0);
        let header_line = match (options.header_line, rows.first()) {
            (Some(line), Some(first)) if first.line == line => line,
            (Some(line), _) => {
                return Err(Error::at(line, "--header-line names a line that holds no header"));
            }
            (None, None) if text.peek()?.is_none() => return Ok(None),
            (None, None) => text.line(),
            (None, Some(first)) if format.is_none() && row_extent == 1 && first.extent() == 1 => {
                let reason = "the format is unclear. Pass --format csv if this line names a column, or \
                              --format jsonl if every line is a JSON value";
                return Err(Error::at(first.line, reason));
            }
            (None, Some(_)) => find_header(&rows, row_extent)?,
        };
        Ok(Some(Self { delimiter, header_line, row_length, row_extent }))
    }
}

/// Excel's `sep=;`.
fn take_sep_line(text: &mut Text) -> Result<Option<u8>, Error> {
    text.skip_file_marks()?;
    let sample = text.sample(1)?;
    let line = sample.bytes.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let line = line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(line);
    match line.split_at_checked(4) {
        Some((key, [delimiter, padding @ ..]))
            if key.eq_ignore_ascii_case(b"sep=")
                && delimiter.is_ascii()
                && padding.iter().all(|byte| DELIMITERS.contains(byte)) =>
        {
            text.skip_line()?;
            Ok(Some(*delimiter))
        }
        _ => Ok(None),
    }
}

/// The whole rows of the sample that hold something. An error is left for the real reading to meet.
fn rows_of(sample: &Sample, delimiter: u8) -> Vec<Record> {
    let mut text = sample.text();
    let mut rows = Vec::new();
    while let Ok(Some(row)) = Record::read(&mut text, delimiter) {
        let is_cut = !sample.is_whole && text.column() > 0;
        if is_cut || rows.len() == SAMPLE_ROWS {
            break;
        }
        if !row.is_blank() && !row.is_fence() {
            rows.push(row);
        }
    }
    rows
}

/// The median over the later rows, where titles have ended and a bad row is outvoted.
fn usual_length(rows: &[Record]) -> usize {
    let mut lengths: Vec<_> = rows[rows.len() / 2..].iter().map(|row| row.cells.len()).collect();
    lengths.sort_unstable();
    lengths.get(lengths.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

/// The delimiter that cuts the most rows to the same length.
fn detect_delimiter(sample: &Sample, format: Option<Format>, starts_at_header: bool) -> Result<u8, Error> {
    let mut scores = DELIMITERS.map(|delimiter| {
        let rows = rows_of(sample, delimiter);
        let first = rows.first().map_or(0, |row| row.cells.len());
        let usual = if starts_at_header { first } else { usual_length(&rows) };
        let agreeing =
            |length| rows.iter().filter(|row| row.cells.len() == length && row.flaw.is_none()).count();
        let score = [first, usual].into_iter().filter(|&length| length > 1).map(agreeing).max();
        (score.unwrap_or(0), delimiter)
    });
    scores.sort_by_key(|&(score, _)| std::cmp::Reverse(score));
    let [(best, delimiter), (second, rival), ..] = scores;
    let tab_score = scores.iter().find(|&&(_, delimiter)| delimiter == b'\t').map(|&(score, _)| score);
    if format == Some(Format::Tsv) && tab_score == Some(best) {
        return Ok(b'\t');
    }
    if best > 0 && best == second {
        let (one, other) = (char::from(delimiter), char::from(rival));
        let reason =
            format!("the cells could be separated by {one:?} or by {other:?}. Choose with --delimiter");
        return Err(Error::at(sample.text().line(), reason));
    }
    Ok(delimiter)
}

/// The first row as wide as the data, if nothing speaks against it.
fn find_header(rows: &[Record], extent: usize) -> Result<u64, Error> {
    let is_full = |row: &Record| {
        let is_comment = row.cells.first().is_some_and(|cell| cell.starts_with(b"# "));
        let has_index_column = row.filled() + 1 == row.extent() && row.cells[0].is_empty();
        let is_wide = row.extent() >= extent && (row.filled() * 2 > row.extent() || has_index_column);
        is_wide && !(is_comment && row.cells.len() != usual_length(rows).max(2))
    };
    let has_data = |row: &Record| row.cells.iter().any(|cell| looks_like_data(cell));
    let follows_gap = |index: usize| {
        let above = &rows[index - 1];
        let breaks = above.cells.iter().flatten().filter(|&&byte| byte == b'\n').count();
        rows[index].line > above.line + breaks as u64 + 1
    };

    let first = rows[0].line;
    let unclear = || {
        let reason = format!(
            "this line names fewer columns than the rows below have. If it is the header, pass --header-line \
             {first}; if it is a title, pass the header's line"
        );
        Error::at(first, reason)
    };
    // A first row that the data agrees with is the header, however many bad rows are wider.
    let fits_first = |row: &Record| row.cells.len() == rows[0].cells.len() && has_data(row);
    let is_confirmed = rows[0].filled() == rows[0].cells.len().max(2) && rows[1..].iter().any(fits_first);
    let full = rows.iter().position(is_full).filter(|&at| !(is_confirmed && has_data(&rows[at])));
    let index =
        full.or((is_confirmed || rows.first().is_some_and(is_full)).then_some(0)).ok_or_else(unclear)?;
    let (header, below) = (&rows[index], &rows[index + 1..]);
    let line = header.line;
    let under_comments =
        rows[..index].iter().all(|row| row.cells.first().is_some_and(|cell| cell.starts_with(b"#")));
    let stands_out = index > 0 && (follows_gap(index) || (!below.is_empty() && below.iter().all(has_data)));
    if index > 0 && (has_data(header) || !(under_comments || stands_out)) {
        return Err(unclear());
    }
    if let Some(cell) = header.cells.iter().find(|cell| looks_like_data(cell)) {
        let cell = String::from_utf8_lossy(cell);
        let reason = format!(
            "{cell:.60?} looks like data, not the name of a column. Add a header line, or pass --header-line \
             with the header's line ({line} if this is it)"
        );
        return Err(Error::at(line, reason));
    }

    // A row of units, or the real header under group names or export details.
    let rival = (index + 1..rows.len().min(index + 10)).find(|&at| {
        let (row, rest) = (&rows[at], &rows[at + 1..]);
        let is_set_apart = follows_gap(at) && !rest.is_empty() && !follows_gap(at + 1);
        let heads_data = |(column, cell): (usize, &Vec<u8>)| {
            let is_data = |row: &Record| row.cells.get(column).is_some_and(|cell| looks_like_data(cell));
            !is_missing_value(cell) && rest.len() >= 2 && rest.iter().all(is_data)
        };
        let is_label = row.cells.len() >= extent
            && row.cells != header.cells
            && !has_data(row)
            && row.cells.iter().enumerate().any(heads_data);
        let is_next = at == index + 1;
        (is_label && (is_next || is_set_apart)) || (extent == 1 && is_next && is_set_apart && !has_data(row))
    });
    match rival.map(|at| rows[at].line) {
        None => Ok(line),
        Some(rival) => Err(Error::at(
            rival,
            format!(
                "this looks like a second header. Pass --header-line {rival} if it names the columns, or \
                 --header-line {line} if it is data; delete it if it is neither"
            ),
        )),
    }
}

/// How spreadsheets and data frames write that a number is not there.
fn is_missing_value(cell: &[u8]) -> bool {
    const MARKS: [&str; 9] = ["", "-", "na", "n/a", "nan", "null", "none", "inf", "infinity"];
    matches!(cell, [b'#', _, ..]) || MARKS.iter().any(|mark| cell.eq_ignore_ascii_case(mark.as_bytes()))
}
