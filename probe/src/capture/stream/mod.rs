//! A file as a stream of text, cut into pieces that parse on their own.

mod batch;
mod block;
mod encoding;
mod format;
mod json;
mod piece;
mod xml;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding::Utf8Reader;
pub(super) use format::{Format, Syntax, UNRECOGNISED, is_noise};
pub(super) use piece::{Piece, Role};

const MIB: usize = 1 << 20;
/// How much is read at a time: enough pieces for every core, and few enough to stay in cache.
const BATCH_BYTES: usize = MIB;
/// A file that is read whole. `cpuid -r` prints about 8 KiB for each CPU.
const MAX_TEXT_BYTES: usize = 64 * MIB;
const MAX_FILE_BYTES: u64 = 8 << 30;
pub(super) const MAX_DEPTH: usize = 64;

pub(super) type Progress<'a> = &'a (dyn Fn(u64) + Sync);

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// How messages name a file.
pub(super) fn place_of(path: &Path) -> String {
    match is_stdin(path) {
        true => "standard input".to_owned(),
        false => path.display().to_string(),
    }
}

pub(super) fn open(path: &Path) -> Result<Box<dyn Read>, String> {
    if is_stdin(path) {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path).map_err(|cause| cause.to_string())?;
    check_file_size(file.metadata().map_or(0, |metadata| metadata.len()))?;
    Ok(Box::new(file))
}

fn check_file_size(bytes: u64) -> Result<(), String> {
    match bytes > MAX_FILE_BYTES {
        true => Err(format!(
            "the file is over the limit of {} GiB",
            MAX_FILE_BYTES >> 30
        )),
        false => Ok(()),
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

trait Splitter {
    fn syntax(&self) -> Syntax;

    /// `rest` is empty only when the input has `ended`, and [`Step::More`] then accepts that end.
    fn step(&mut self, rest: &[u8], ended: bool) -> Result<Step, String>;
}

pub(super) struct Stream<'a, R> {
    reader: Utf8Reader<R>,
    progress: Progress<'a>,
    batch_bytes: usize,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts, and its line.
    at: usize,
    line: usize,
    total: u64,
    ended: bool,
    /// Lines end with CR alone.
    has_cr_lines: bool,
}

impl<'a, R: Read> Stream<'a, R> {
    /// Starts to read, and refuses what is not text.
    pub(super) fn new(content: R, progress: Progress<'a>) -> Result<Self, String> {
        Self::in_batches_of(BATCH_BYTES, content, progress)
    }

    pub(super) fn in_batches_of(
        batch_bytes: usize,
        content: R,
        progress: Progress<'a>,
    ) -> Result<Self, String> {
        let mut stream = Self {
            reader: Utf8Reader::new(content)?,
            progress,
            batch_bytes,
            buffer: Vec::new(),
            at: 0,
            line: 1,
            total: 0,
            ended: false,
            has_cr_lines: false,
        };
        stream.fill()?;
        format::refuse_binary(&stream.buffer)?;
        Ok(stream)
    }

    pub(super) fn format(&mut self) -> Result<Format, String> {
        self.advance(format::preamble(&self.buffer));
        Format::of(&self.buffer[self.at..])
    }

    pub(super) fn manifest_syntax(&mut self) -> Result<Syntax, String> {
        self.advance(format::preamble(&self.buffer));
        Syntax::of_manifest(&self.buffer[self.at..])
    }

    /// The whole text, with its lines where they were.
    pub(super) fn into_text(mut self) -> Result<String, String> {
        self.at = 0;
        while !self.ended {
            self.fill()?;
            if self.buffer.len() > MAX_TEXT_BYTES {
                let limit = MAX_TEXT_BYTES / MIB;
                return Err(format!("the text is over the limit of {limit} MiB"));
            }
        }
        let (preamble, content) = self.buffer.split_at(format::preamble(&self.buffer));
        let mut text = "\n".repeat(count_lines(preamble));
        text.push_str(&encoding::as_text(content, text.len() + 1)?.replace("\r\n", "\n"));
        if let Some(at) = text.find('\x1b') {
            let line = 1 + count_lines(&text.as_bytes()[..at]);
            return Err(format!(
                "line {line} holds a terminal's colour codes; redirect the command to a file"
            ));
        }
        Ok(text)
    }

    fn advance(&mut self, length: usize) {
        self.line += count_lines(&self.buffer[self.at..self.at + length]);
        self.at += length;
    }

    fn fill(&mut self) -> Result<(), String> {
        let mut batch = (&mut self.reader).take(self.batch_bytes as u64);
        let read = (batch.read_to_end(&mut self.buffer)).map_err(|cause| cause.to_string())?;
        if self.total == 0 && !self.buffer.contains(&b'\n') {
            self.has_cr_lines = memchr::memchr_iter(b'\r', &self.buffer).nth(1).is_some();
        }
        if self.has_cr_lines {
            let returns = self.buffer.iter_mut().filter(|byte| **byte == b'\r');
            returns.for_each(|byte| *byte = b'\n');
        }
        self.ended = read < self.batch_bytes;
        self.total += read as u64;
        (self.progress)(read as u64);
        check_file_size(self.total)
    }
}

pub(super) fn too_deep() -> String {
    format!("nesting is over the limit of {MAX_DEPTH} levels")
}

pub(super) fn count_lines(text: &[u8]) -> usize {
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
    let content = content.strip_prefix(encoding::BOM).unwrap_or(content);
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

/// The start of a line, to quote in a message.
pub(super) fn excerpt(rest: &[u8]) -> String {
    let start = String::from_utf8_lossy(&rest[..rest.len().min(40)]);
    format!("{:?}", start.lines().next().unwrap_or_default().trim())
}
