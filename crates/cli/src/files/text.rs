//! A cursor over bytes that counts lines and reads every kind of line end as `\n`.

use std::io::{self, Read};

const CHUNK: usize = 32 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Ends the files of some Windows tools.
const CONTROL_Z: u8 = 0x1a;

pub(super) type Source = Box<dyn Read + Send>;

pub(super) struct Text {
    /// `None` once it has ended: a terminal would wait for more if asked again.
    source: Option<Source>,
    buffer: Vec<u8>,
    position: usize,
    after_return: bool,
    line: u64,
    column: usize,
}

/// The start of what is left to read.
pub(super) struct Sample {
    pub(super) bytes: Vec<u8>,
    pub(super) is_whole: bool,
    line: u64,
}

impl Sample {
    pub(super) fn text(&self) -> Text {
        Text {
            source: None,
            buffer: self.bytes.clone(),
            position: 0,
            after_return: false,
            line: self.line,
            column: 0,
        }
    }
}

impl Text {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source: Some(source),
            buffer: Vec::new(),
            position: 0,
            after_return: false,
            line: 1,
            column: 0,
        }
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn column(&self) -> usize {
        self.column
    }

    pub(super) fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.buffer.get(self.position).copied() {
                Some(b'\n') if self.after_return => {
                    (self.position, self.after_return) = (self.position + 1, false)
                }
                Some(b'\r') => return Ok(Some(b'\n')),
                Some(byte) => return Ok(Some(byte)),
                None if self.fill()? => {}
                None => return Ok(None),
            }
        }
    }

    pub(super) fn take(&mut self) -> io::Result<Option<u8>> {
        let Some(byte) = self.peek()? else { return Ok(None) };
        self.after_return = self.buffer[self.position] == b'\r';
        self.position += 1;
        (self.line, self.column) =
            if byte == b'\n' { (self.line + 1, 0) } else { (self.line, self.column + 1) };
        Ok(Some(byte))
    }

    /// Reads no further than it must, so that a slow pipe is not waited for.
    pub(super) fn starts_with(&mut self, prefix: &[u8]) -> io::Result<bool> {
        self.peek()?;
        loop {
            let rest = &self.buffer[self.position..];
            if rest.len() >= prefix.len() || !prefix.starts_with(rest) {
                return Ok(rest.starts_with(prefix));
            }
            if !self.fill()? {
                return Ok(false);
            }
        }
    }

    pub(super) fn skip_while(&mut self, skip: impl Fn(u8) -> bool) -> io::Result<()> {
        while self.peek()?.is_some_and(&skip) {
            self.take()?;
        }
        Ok(())
    }

    pub(super) fn skip_line(&mut self) -> io::Result<()> {
        self.skip_while(|byte| byte != b'\n')?;
        self.take().map(drop)
    }

    /// Skips the marks that begin and end a file, which joining files leaves in the middle.
    pub(super) fn skip_file_marks(&mut self) -> io::Result<()> {
        self.skip_while(|byte| byte == CONTROL_Z)?;
        while self.starts_with(BYTE_ORDER_MARK)? {
            self.position += BYTE_ORDER_MARK.len();
            self.after_return = false;
        }
        Ok(())
    }

    /// Looks ahead, without moving, until it has seen `lines` line ends, 256 KiB or the end.
    pub(super) fn sample(&mut self, lines: usize) -> io::Result<Sample> {
        self.peek()?;
        loop {
            let rest = &self.buffer[self.position..];
            let seen = rest.iter().filter(|&&byte| byte == b'\n').count();
            if seen >= lines || rest.len() >= 256 << 10 || !self.fill()? {
                let bytes = self.buffer[self.position..].to_vec();
                return Ok(Sample { bytes, is_whole: self.source.is_none(), line: self.line });
            }
        }
    }

    fn fill(&mut self) -> io::Result<bool> {
        let Some(source) = &mut self.source else { return Ok(false) };
        self.buffer.drain(..std::mem::take(&mut self.position));
        let mut chunk = [0; CHUNK];
        let count = loop {
            match source.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => break other?,
            }
        };
        self.buffer.extend_from_slice(&chunk[..count]);
        if count == 0 {
            self.source = None;
        }
        Ok(count > 0)
    }
}
