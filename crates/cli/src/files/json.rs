//! Splits JSON Lines, concatenated JSON and JSON arrays into items.
//!
//! This only finds where each item ends, which a parser cannot do after an error; serde_json then
//! judges the item.

use std::{collections::VecDeque, io};

use serde::de::IgnoredAny;

use super::{Error, Item, MAX_ROW_BYTES, Options, encoding::Decoder, request, text::Text, too_large};

pub(super) const ARRAY_IS_AMBIGUOUS: &str = "this array could be one payload or a list of them. Pass \
                                             --format jsonl for a job per array, or --format json for a job per element";
/// Starts each item of an RFC 7464 sequence, as `jq --seq` writes them.
const RECORD_SEPARATOR: u8 = 0x1e;

/// What an array at the top level stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arrays {
    Payloads,
    Lists,
    /// A list, on the assumption that nothing follows it.
    OneList,
}

pub(super) struct Values {
    text: Text,
    decoder: Decoder,
    arrays: Arrays,
    /// The line that opened the list being read.
    list: Option<u64>,
    kind: Option<String>,
    key_field: Option<String>,
}

impl Values {
    pub(super) fn new(text: Text, decoder: Decoder, arrays: Arrays, options: &Options) -> Self {
        Self {
            text,
            decoder,
            arrays,
            list: None,
            kind: options.kind.clone(),
            key_field: options.key_column.clone(),
        }
    }

    /// Moves one step, which yields at most one row. False at the end of the file.
    pub(super) fn read(&mut self, out: &mut VecDeque<Item>) -> Result<bool, Error> {
        skip_filler(&mut self.text)?;
        let line = self.text.line();
        match (self.text.peek()?, self.list) {
            (None, None) => return Ok(false),
            (None, Some(opened)) => return Err(cut_short(line, opened)),
            (Some(b','), _) => drop(self.text.take()?),
            (Some(b'['), None) if self.arrays != Arrays::Payloads => {
                self.text.take()?;
                self.list = Some(line);
            }
            (Some(b']'), Some(_)) => {
                self.text.take()?;
                self.list = None;
                skip_filler(&mut self.text)?;
                if self.arrays == Arrays::OneList && self.text.peek()?.is_some() {
                    return Err(Error::at(line, format!("more follows, so {ARRAY_IS_AMBIGUOUS}")));
                }
            }
            (Some(_), _) => {
                let bytes = self.scan()?;
                let json = match bytes.len() > MAX_ROW_BYTES {
                    true => Err(too_large()),
                    false => self.decoder.decode(bytes, line, out)?,
                };
                out.push_back(match json.and_then(|json| self.request(&json, line)) {
                    Ok(request) => Item::Job { line, request },
                    Err(reason) => Item::Bad { line, reason },
                });
            }
        }
        Ok(true)
    }

    fn request(&self, json: &str, line: u64) -> Result<String, String> {
        serde_json::from_str::<IgnoredAny>(json).map_err(|error| describe(&error, line))?;
        // In valid JSON a line break is never inside a string.
        let json = json.trim_ascii_end().replace('\n', "");
        match &self.kind {
            Some(kind) => {
                let key = self.key_field.as_ref().map(|field| request::key_in(&json, field)).transpose()?;
                request::for_payload(kind, key.as_deref(), &json)
            }
            None if json.starts_with('{') => Ok(json),
            None => {
                Err(r#"a job is an object like {"kind": ..., "payload": ...}; for payloads, pass --kind"#
                    .into())
            }
        }
    }

    /// Takes one item, valid or not, keeping at most one byte over the limit.
    fn scan(&mut self) -> Result<Vec<u8>, Error> {
        let (line, column) = (self.text.line(), self.text.column());
        let in_list = self.list.is_some();
        let mut item = Scan::default();
        let is_closed = loop {
            let Some(byte) = self.text.peek()? else { break !item.is_open() };
            if !item.is_open() && item.previous != 0 && self.ends_before(byte, &item)? {
                break true;
            }
            if byte == b'\n' {
                if item.in_string {
                    break false;
                }
                let was_one_line = self.text.line() == line;
                let length = item.bytes.len();
                while let Some(space @ (b' ' | b'\t' | b'\n')) = self.text.peek()? {
                    item.push(space);
                    self.text.take()?;
                }
                let is_indented = self.text.column() > column;
                if !self
                    .text
                    .peek()?
                    .is_some_and(|next| in_list || is_indented || item.goes_on(next, was_one_line))
                {
                    item.bytes.truncate(length);
                    if was_one_line && !in_list {
                        return Ok(item.bytes);
                    }
                    break false;
                }
            } else {
                item.push(byte);
                self.text.take()?;
            }
        };

        // One broken line spoils only itself. Anywhere else, the next item's start is unknown.
        if !is_closed && (in_list || self.text.line() > line) {
            let cause =
                serde_json::from_slice::<IgnoredAny>(&item.bytes).err().map(|error| describe(&error, line));
            let cause = cause.unwrap_or_else(too_large);
            return Err(Error::at(
                line,
                format!("this item never closes, so nothing after it is read: {cause}"),
            ));
        }
        if let Some(opened) = self.list {
            skip_filler(&mut self.text)?;
            // A number may have lost its last digits.
            if self.text.peek()?.is_none() && item.previous.is_ascii_digit() {
                return Err(cut_short(line, opened));
            }
            if !matches!(self.text.peek()?, Some(b',' | b']' | b'{') | None) {
                let reason =
                    format!("a comma or ] must follow the item from line {line}; fix the array here");
                return Err(Error::at(self.text.line(), reason));
            }
        }
        Ok(item.bytes)
    }

    /// Whether a balanced item stops at `next`. Stray text after it stays part of it, to spoil it.
    fn ends_before(&mut self, next: u8, item: &Scan) -> io::Result<bool> {
        if self.list.is_some() {
            return Ok(matches!(next, b'\n' | b',' | b']' | b':' | b'/'));
        }
        let is_container =
            matches!((item.bytes.first(), item.previous), (Some(b'{'), b'}') | (Some(b'['), b']'));
        let mut ends = next == b'\n';
        if is_container && !item.has_strays {
            for follower in
                [&b"{"[..], b"[", b"//", b",\n", b",\r", b", \n", b",{", b", {", "\u{feff}".as_bytes()]
            {
                ends = ends || self.text.starts_with(follower)?;
            }
        }
        Ok(ends)
    }
}

/// Follows the strings and brackets of one item.
#[derive(Default)]
struct Scan {
    bytes: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The last byte that was not white space, or 0 before the first.
    previous: u8,
    /// Whether something came after the item had closed.
    has_strays: bool,
}

impl Scan {
    fn is_open(&self) -> bool {
        self.depth > 0 || self.in_string
    }

    fn push(&mut self, byte: u8) {
        if self.bytes.len() <= MAX_ROW_BYTES {
            self.bytes.push(byte);
        }
        if byte.is_ascii_whitespace() {
            self.escaped = false;
            return;
        }
        self.has_strays |= self.previous != 0 && !self.is_open();
        self.previous = byte.max(1);
        match (self.in_string, byte) {
            (true, _) if self.escaped => self.escaped = false,
            (true, b'\\') => self.escaped = true,
            (_, b'"') => self.in_string = !self.in_string,
            (false, b'{' | b'[') => self.depth += 1,
            (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    /// Whether a line that is not indented, and starts with `next`, belongs to this open item. If
    /// not, the item was cut short, and must not swallow the good rows below it.
    fn goes_on(&self, next: u8, is_one_line: bool) -> bool {
        let is_laid_out = !is_one_line || self.bytes.trim_ascii_end().len() == 1;
        match next {
            b'}' | b']' | b',' => true,
            b'"' if matches!(self.previous, b',' | b'{') => true,
            _ => is_laid_out && matches!(self.previous, b':' | b',' | b'['),
        }
    }
}

/// Skips what people and tools leave between items: white space, `//` comments and code fences.
pub(super) fn skip_filler(text: &mut Text) -> io::Result<()> {
    loop {
        text.skip_file_marks()?;
        if text.starts_with(b"//")? || text.starts_with(b"```")? {
            text.skip_line()?;
        } else if text.peek()?.is_some_and(|byte| byte.is_ascii_whitespace() || byte == RECORD_SEPARATOR) {
            text.take()?;
        } else {
            return Ok(());
        }
    }
}

fn cut_short(line: u64, opened: u64) -> Error {
    Error::at(line, format!("the file ends inside the array from line {opened}. Was it cut short?"))
}

/// Restates the error's position, which counts from the item, in the lines of the file.
fn describe(error: &serde_json::Error, first_line: u64) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    match error.line() as u64 {
        0 | 1 => format!("invalid JSON: {cause} at byte {} of the item", error.column()),
        nth => format!("invalid JSON: {cause} at line {}, column {}", first_line + nth - 1, error.column()),
    }
}
