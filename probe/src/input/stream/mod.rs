//! A file as a stream of text, cut into pieces that parse on their own.

mod batch;
mod fault;
mod json;
mod paste;
mod piece;
mod syntax;
mod xml;
mod yaml;

use std::io::{self, ErrorKind, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
pub(crate) use paste::{has_block_below, is_blank_or_comment, is_noise};
pub(crate) use piece::{Piece, Role};
pub(crate) use syntax::{Syntax, first_line};

/// Files that were joined each keep their byte order mark.
const BOM: &[u8] = "\u{feff}".as_bytes();
const MIB: usize = 1 << 20;
/// How much is read at a time: enough pieces for every core, and few enough to stay in cache.
const BATCH_BYTES: usize = MIB;
/// A file that is read whole. `cpuid -r` prints about 8 KiB for each CPU.
const MAX_TEXT_BYTES: usize = 64 * MIB;
const MAX_FILE_BYTES: u64 = 8 << 30;
pub(super) const MAX_DEPTH: usize = 64;

/// Is called with the number of bytes of each read.
pub(crate) type Progress<'a> = &'a (dyn Fn(u64) + Sync);

pub(super) fn check_file_size(bytes: u64) -> Result<(), String> {
    if bytes > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 30;
        return Err(format!("the file is over the limit of {limit} GiB"));
    }
    Ok(())
}

/// Why a read failed. The kinds named here come from gzip, not from the operating system.
pub(super) fn read_failure(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData
            if error.raw_os_error().is_none() =>
        {
            "the compressed data is truncated or damaged".to_owned()
        }
        _ => error.to_string(),
    }
}

/// What a splitter makes of the next bytes, each with their number.
enum Step {
    /// It cannot tell before more is read.
    More,
    Skip(usize),
    Piece(usize, Role),
    /// A part of a document, other than the items of a list.
    Keep(usize),
    /// The document whose parts were kept is complete.
    Finish(Role),
    /// JSON turns out to be the start of YAML documents.
    Yaml,
}

/// Finds where the pieces of one syntax begin and end.
trait Splitter {
    fn syntax(&self) -> Syntax;

    /// `rest` is empty only when the input has `ended`, and [`Step::More`] then accepts that end.
    fn step(&mut self, rest: &[u8], ended: bool) -> Result<Step, String>;
}

/// A file's text as UTF-8 with LF line ends, read a batch at a time.
pub(crate) struct Stream<'a, R> {
    reader: DecodeReaderBytes<R, Vec<u8>>,
    progress: Progress<'a>,
    batch_bytes: usize,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts, and its line.
    at: usize,
    line: usize,
    total: u64,
    ended: bool,
    /// The last byte read was a CR, so an LF that follows ends no further line.
    after_cr: bool,
}

impl<'a, R: Read> Stream<'a, R> {
    /// Starts to read, refuses what is not text, and passes what was pasted above the content.
    pub(crate) fn new(content: R, progress: Progress<'a>) -> Result<Self, String> {
        Self::in_batches_of(BATCH_BYTES, content, progress)
    }

    pub(crate) fn in_batches_of(
        batch_bytes: usize,
        content: R,
        progress: Progress<'a>,
    ) -> Result<Self, String> {
        let mut stream = Self {
            reader: DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .strip_bom(true)
                .build(content),
            progress,
            batch_bytes,
            buffer: Vec::new(),
            at: 0,
            line: 1,
            total: 0,
            ended: false,
            after_cr: false,
        };
        stream.fill()?;
        syntax::refuse_binary(&stream.buffer)?;
        // Nobody pastes more than a batch.
        if stream.ended {
            paste::remove_margin(&mut stream.buffer);
        }
        // A line that the batch cuts short may not be what it starts like.
        let last_line = memchr::memrchr(b'\n', &stream.buffer).map_or(0, |at| at + 1);
        let whole_lines = if stream.ended {
            stream.buffer.len()
        } else {
            last_line
        };
        stream.advance(paste::preamble(&stream.buffer[..whole_lines]));
        Ok(stream)
    }

    /// The first batch of the text, by which its format is told.
    pub(crate) fn start(&self) -> &[u8] {
        &self.buffer[self.at..]
    }

    /// The whole text, with its lines where they were, and comments in place of prompts and fences.
    pub(crate) fn into_text(mut self) -> Result<String, String> {
        self.at = 0;
        while !self.ended {
            self.fill()?;
            if self.buffer.len() > MAX_TEXT_BYTES {
                let limit = MAX_TEXT_BYTES / MIB;
                return Err(format!("the text is over the limit of {limit} MiB"));
            }
        }
        let (preamble, content) = self.buffer.split_at(paste::preamble(&self.buffer));
        let first_line = count_lines(preamble) + 1;
        let content = paste::commented_out(as_text(content, first_line)?, first_line)?;
        Ok("\n".repeat(first_line - 1) + &content)
    }

    fn advance(&mut self, length: usize) {
        self.line += count_lines(&self.buffer[self.at..self.at + length]);
        self.at += length;
    }

    fn fill(&mut self) -> Result<(), String> {
        let before = self.buffer.len();
        let mut batch = (&mut self.reader).take(self.batch_bytes as u64);
        let read = batch.read_to_end(&mut self.buffer);
        let read = read.map_err(|error| read_failure(&error))?;
        self.unify_line_ends(before);
        self.ended = read < self.batch_bytes;
        self.total += read as u64;
        (self.progress)(read as u64);
        check_file_size(self.total)
    }

    /// Turns each CRLF and each CR in the buffer from `start` on into LF.
    fn unify_line_ends(&mut self, start: usize) {
        if !self.after_cr && !self.buffer[start..].contains(&b'\r') {
            return;
        }
        for byte in self.buffer.split_off(start) {
            match (byte, std::mem::replace(&mut self.after_cr, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\r', _) => self.buffer.push(b'\n'),
                _ => self.buffer.push(byte),
            }
        }
    }
}

fn as_text(bytes: &[u8], first_line: usize) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|error| {
        let line = first_line + count_lines(&bytes[..error.valid_up_to()]);
        format!("line {line}: the text is neither UTF-8 nor UTF-16; save it as UTF-8")
    })
}

fn too_deep() -> String {
    format!("nesting is over the limit of {MAX_DEPTH} levels")
}

fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// The length of the first line with its end; `None` while that line may go on.
fn line_length(rest: &[u8], ended: bool) -> Option<usize> {
    let end = memchr::memchr(b'\n', rest).map(|at| at + 1);
    end.or((ended && !rest.is_empty()).then_some(rest.len()))
}

/// Passes what may stand between two JSON or XML documents: space, a comment or a prompt.
/// `None` when `rest` starts with none of these.
fn between_documents(rest: &[u8], ended: bool, is_start: fn(&[u8]) -> bool) -> Option<Step> {
    let content = rest.trim_ascii_start();
    let content = content.strip_prefix(BOM).unwrap_or(content);
    if content.len() < rest.len() {
        return Some(Step::Skip(rest.len() - content.len()));
    }
    if is_start(rest) {
        return None;
    }
    match line_length(rest, ended) {
        None => Some(Step::More),
        Some(length) => {
            is_noise(&String::from_utf8_lossy(&rest[..length])).then_some(Step::Skip(length))
        }
    }
}
