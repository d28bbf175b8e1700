//! UTF-8 and UTF-16, with or without a byte order mark.

use std::io::{self, Cursor, ErrorKind, Read};

use super::count_lines;

pub(super) const BOM: &[u8] = "\u{feff}".as_bytes();
const UTF16_CHUNK_BYTES: u64 = 64 << 10;

/// Gives UTF-8, whichever encoding the input has.
pub(super) struct Utf8Reader<R> {
    input: R,
    /// Decoded, and not yet read.
    ready: Cursor<Vec<u8>>,
    utf16: Option<Utf16>,
}

struct Utf16 {
    unit: fn([u8; 2]) -> u16,
    /// The start of a character whose end has not arrived.
    pending: Vec<u8>,
}

impl<R: Read> Utf8Reader<R> {
    pub(super) fn new(mut input: R) -> Result<Self, String> {
        let mut start = Vec::new();
        let read = (&mut input).take(4).read_to_end(&mut start);
        read.map_err(|cause| cause.to_string())?;
        let utf16 = |unit, pending: &[u8]| {
            let pending = pending.to_vec();
            (Some(Utf16 { unit, pending }), Vec::new())
        };
        let (utf16, ready) = match &start[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
                return Err("it is UTF-32; save it as UTF-8".into());
            }
            [0xff, 0xfe, rest @ ..] | rest @ [1..=255, 0, 1..=255, 0] => {
                utf16(u16::from_le_bytes, rest)
            }
            [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=255, 0, 1..=255] => {
                utf16(u16::from_be_bytes, rest)
            }
            text => (None, text.strip_prefix(BOM).unwrap_or(text).to_vec()),
        };
        Ok(Self {
            input,
            ready: Cursor::new(ready),
            utf16,
        })
    }
}

impl<R: Read> Read for Utf8Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.ready.read(buffer)?, &mut self.utf16) {
            (0, None) => self.input.read(buffer),
            (0, Some(utf16)) if !buffer.is_empty() => {
                self.ready = Cursor::new(utf16.decode_some(&mut self.input)?.into_bytes());
                self.ready.read(buffer)
            }
            (read, _) => Ok(read),
        }
    }
}

impl Utf16 {
    /// Empty only at the end of the input.
    fn decode_some(&mut self, input: impl Read) -> io::Result<String> {
        let invalid = |cause| io::Error::new(ErrorKind::InvalidData, cause);
        let read = input
            .take(UTF16_CHUNK_BYTES)
            .read_to_end(&mut self.pending)?;
        let (pairs, _) = self.pending.as_chunks();
        let mut units: Vec<_> = pairs.iter().map(|pair| (self.unit)(*pair)).collect();
        units.pop_if(|last| (0xd800..0xdc00).contains(last));
        self.pending.drain(..units.len() * 2);
        if (read as u64) < UTF16_CHUNK_BYTES && !self.pending.is_empty() {
            return Err(invalid("the UTF-16 text is truncated"));
        }
        String::from_utf16(&units).map_err(|_| invalid("it is not valid UTF-16"))
    }
}

pub(super) fn as_text(bytes: &[u8], first_line: usize) -> Result<&str, String> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        let line = first_line + count_lines(&bytes[..error.valid_up_to()]);
        format!("line {line}: the text is neither UTF-8 nor UTF-16")
    })
}
