//! Turns a file's bytes into text.
//!
//! UTF-16 and encodings named by the user are converted as the file streams. UTF-8 and Windows-1252
//! agree on all punctuation, so rows are split first and told apart one by one: the first accent of
//! a file may be on its millionth line.

use std::{
    collections::VecDeque,
    io::{Cursor, Read},
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Error, Item, text::Source};

const NOT_TEXT: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a workbook or a zip archive. Save the sheet as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook. Save the sheet as CSV"),
    (b"\x1f\x8b", "compressed. Pipe it through gunzip"),
    (b"\x28\xb5\x2f\xfd", "compressed. Pipe it through unzstd"),
    (b"%PDF", "a PDF. Export the data as CSV or JSON"),
    (b"\xff\xfe\0\0", "in UTF-32. Save it as UTF-8"),
    (b"\0\0\xfe\xff", "in UTF-32. Save it as UTF-8"),
];

pub(super) fn by_name(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("unknown; examples are utf-8, windows-1250, windows-1251, macintosh, shift_jis, gbk, euc-kr")
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Decoder {
    /// Only ASCII so far.
    Undecided,
    Utf8,
    Windows1252,
    /// Already converted, with U+FFFD for whatever was invalid.
    Converted(&'static Encoding),
}

impl Decoder {
    pub(super) fn open(
        mut source: impl Read + Send + 'static,
        chosen: Option<&'static Encoding>,
    ) -> Result<(Source, Self), Error> {
        let mut start = Vec::new();
        source.by_ref().take(4).read_to_end(&mut start)?;
        if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(Error::at(1, format!("this file is {what}")));
        }
        let unmarked = match start[..] {
            [1..=255, 0, ..] => Some(UTF_16LE),
            [0, 1..=255, ..] => Some(UTF_16BE),
            _ => None,
        };
        let encoding = Encoding::for_bom(&start).map(|(encoding, _)| encoding).or(chosen).or(unmarked);
        let source = Cursor::new(start).chain(source);
        Ok(match encoding {
            None => (Box::new(source), Self::Undecided),
            Some(encoding) if encoding == UTF_8 => (Box::new(source), Self::Utf8),
            Some(encoding) => {
                let converted = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(source);
                (Box::new(converted), Self::Converted(encoding))
            }
        })
    }

    /// The inner error spoils one row; the outer one, the file.
    pub(super) fn decode(
        &mut self,
        bytes: Vec<u8>,
        line: u64,
        notes: &mut VecDeque<Item>,
    ) -> Result<Result<String, String>, Error> {
        let invalid =
            |encoding: &'static Encoding| Ok(Err(format!("the row is not valid {}", encoding.name())));
        match (String::from_utf8(bytes), *self) {
            (Ok(text), Self::Converted(encoding)) if text.contains('\u{fffd}') => invalid(encoding),
            (Ok(text), Self::Undecided) if !text.is_ascii() => {
                *self = Self::Utf8;
                Ok(Ok(text))
            }
            (Ok(text), _) => Ok(Ok(text)),
            (Err(_), Self::Utf8 | Self::Converted(_)) => invalid(UTF_8),
            (Err(error), Self::Undecided | Self::Windows1252) => {
                let text = WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into_owned();
                if !reads_as_western(&text) {
                    let reason = "this is not UTF-8, and does not look like Windows-1252. Save the file as \
                                  UTF-8, or name its encoding, as in --encoding windows-1251";
                    return Err(Error::at(line, reason));
                }
                if std::mem::replace(self, Self::Windows1252) == Self::Undecided {
                    let text = "this is not UTF-8, so it is read as Windows-1252 (--encoding names another)";
                    notes.push_back(Item::Note { line, text: text.to_owned() });
                }
                Ok(Ok(text))
            }
        }
    }
}

/// Any bytes decode as Windows-1252. Other encodings give themselves away by what comes out: runs
/// of accents, and symbols or capitals inside words.
fn reads_as_western(text: &str) -> bool {
    let is_punctuation = |c: char| "\u{a0}\u{ad}’´–—…·“”«»°×€£®™".contains(c);
    let (mut first, mut middle) = (' ', ' ');
    text.chars().chain([' ']).all(|last| {
        let run = [first, middle, last].iter().all(|&c| !c.is_ascii() && !is_punctuation(c));
        let in_word = first.is_alphabetic() && last.is_alphabetic();
        let misplaced = middle.is_control()
            || (middle.is_uppercase() && first.is_lowercase())
            || (in_word && !middle.is_alphabetic() && !is_punctuation(middle));
        let is_odd = run || (!middle.is_ascii() && misplaced);
        (first, middle) = (middle, last);
        !is_odd
    })
}
