//! Decides whether a file is JSON or a table, and what a JSON array in it stands for.

use std::path::Path;

use serde::de::IgnoredAny;

use super::{Error, Options, json::Arrays, text::Text};

/// The formats of a file of jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One JSON value after another, usually one a line
    #[value(alias = "ndjson")]
    Jsonl,
    /// A JSON array
    Json,
    /// A table with a header, its cells separated by commas, semicolons, tabs or bars
    Csv,
    /// A table with a header, its cells separated by tabs
    Tsv,
}

impl Format {
    pub(super) fn by_extension(path: &Path) -> Option<Self> {
        clap::ValueEnum::from_str(path.extension()?.to_str()?, true).ok()
    }
}

pub(super) enum Shape {
    Json(Arrays),
    /// With no format if only the content suggests a table.
    Table(Option<Format>),
}

impl Shape {
    /// `--format` is obeyed. A file's extension is only a hint, as files are often misnamed.
    pub(super) fn detect(text: &mut Text, named: Option<Format>, options: &Options) -> Result<Self, Error> {
        let has_kind = options.kind.is_some();
        let elements = if has_kind { Arrays::OneList } else { Arrays::Lists };
        match options.format {
            Some(Format::Jsonl) if has_kind => return Ok(Self::Json(Arrays::Payloads)),
            Some(Format::Jsonl | Format::Json) => return Ok(Self::Json(Arrays::Lists)),
            Some(table) => return Ok(Self::Table(Some(table))),
            None => {}
        }

        let mut lines = 1;
        let (mut ahead, opening) = loop {
            let sample = text.sample(lines)?;
            let mut ahead = sample.text();
            super::json::skip_filler(&mut ahead)?;
            match ahead.peek()? {
                None if !sample.is_whole && lines < 100 => lines += 1,
                opening => break (ahead, opening),
            }
        };
        let is_json = match named {
            Some(Format::Jsonl | Format::Json) => true,
            Some(Format::Csv | Format::Tsv) => ahead.starts_with(b"{\"")? || ahead.starts_with(b"[{")?,
            None => matches!(opening, Some(b'{' | b'[') | None),
        };
        match opening {
            _ if !is_json => Ok(Self::Table(named)),
            _ if !has_kind => Ok(Self::Json(elements)),
            Some(b'[') => match (named == Some(Format::Jsonl), starts_with_two_values(text, lines + 1)?) {
                (true, true) => Ok(Self::Json(Arrays::Payloads)),
                (false, false) => Ok(Self::Json(elements)),
                _ => Err(Error::at(ahead.line(), super::json::ARRAY_IS_AMBIGUOUS)),
            },
            _ => Ok(Self::Json(Arrays::Payloads)),
        }
    }
}

fn starts_with_two_values(text: &mut Text, lines: usize) -> Result<bool, Error> {
    let mut ahead = text.sample(lines)?.text();
    super::json::skip_filler(&mut ahead)?;
    let rest = ahead.sample(0)?.bytes;
    let mut values = serde_json::Deserializer::from_slice(&rest).into_iter::<IgnoredAny>();
    let is_complete = matches!(values.next(), Some(Ok(_)));
    Ok(is_complete
        && rest[values.byte_offset()..].trim_ascii_start().first().is_some_and(|next| b"[{\"".contains(next)))
}
