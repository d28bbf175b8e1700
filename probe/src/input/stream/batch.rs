//! Cuts a stream into pieces, a batch at a time.

use std::io::Read;
use std::ops::Range;

use super::{MIB, Piece, Role, Splitter, Step, Stream, Syntax, json, xml, yaml};

/// One Node, report, manifest or XML element. Kubernetes stores no object above 1.5 MiB.
const MAX_PIECE_BYTES: usize = 16 * MIB;

struct Cutter<'a, R> {
    stream: Stream<'a, R>,
    splitter: Box<dyn Splitter>,
    kept: Kept,
}

/// The pieces that one read completed.
struct Batch {
    text: Vec<u8>,
    cuts: Vec<Cut>,
    is_last: bool,
}

/// A piece as a range of the batch's text, with its line, or as a kept document.
enum Cut {
    InText(Range<usize>, Syntax, Role, usize),
    Kept(Kept, Syntax, Role),
}

/// A document less its items.
#[derive(Default)]
struct Kept {
    text: Vec<u8>,
    line: usize,
    /// The file's line at which `text` ends.
    last_line: usize,
    gap: Range<usize>,
}

impl<R: Read> Stream<'_, R> {
    /// Hands the pieces to `take`, in order. The next batch is read while other threads take one.
    pub(crate) fn split(
        self,
        syntax: Syntax,
        mut take: impl FnMut(&[Piece]) -> Result<(), String> + Send,
    ) -> Result<(), String> {
        let mut cutter = Cutter::new(self, syntax);
        let (mut batch, mut spare) = (cutter.cut(Vec::new())?, Vec::new());
        while !batch.is_last {
            let mut taken = Ok(());
            let next = rayon::in_place_scope(|scope| {
                scope.spawn(|_| taken = take(&batch.pieces()));
                cutter.read_on(spare)
            });
            taken?;
            spare = std::mem::replace(&mut batch, next?).text;
        }
        take(&batch.pieces())
    }
}

impl Batch {
    fn pieces(&self) -> Vec<Piece<'_>> {
        let pieces = self.cuts.iter().map(|cut| match cut {
            Cut::InText(range, syntax, role, line) => {
                Piece::new(&self.text[range.clone()], *syntax, *role, *line)
            }
            Cut::Kept(kept, syntax, role) => {
                Piece::new(&kept.text, *syntax, *role, kept.line).without(kept.gap.clone())
            }
        });
        pieces.collect()
    }
}

impl<'a, R: Read> Cutter<'a, R> {
    fn new(stream: Stream<'a, R>, syntax: Syntax) -> Self {
        Self {
            stream,
            splitter: match syntax {
                Syntax::Json => Box::new(json::Json::default()),
                Syntax::Yaml => Box::new(yaml::Yaml::default()),
                Syntax::Xml => Box::new(xml::Xml),
            },
            kept: Kept::default(),
        }
    }

    fn read_on(&mut self, spare: Vec<u8>) -> Result<Batch, String> {
        self.stream.fill()?;
        self.cut(spare)
    }

    /// Takes the stream's buffer, and leaves it `spare` with what is not yet cut.
    fn cut(&mut self, mut spare: Vec<u8>) -> Result<Batch, String> {
        let cuts = self.cuts();
        let stream = &mut self.stream;
        let cuts = cuts.map_err(|cause| format!("line {}: {cause}", stream.line))?;
        spare.clear();
        spare.extend_from_slice(&stream.buffer[stream.at..]);
        stream.at = 0;
        Ok(Batch {
            text: std::mem::replace(&mut stream.buffer, spare),
            cuts,
            is_last: stream.ended,
        })
    }

    fn cuts(&mut self) -> Result<Vec<Cut>, String> {
        let Self {
            stream,
            splitter,
            kept,
        } = self;
        let mut cuts = Vec::new();
        while stream.at < stream.buffer.len() || stream.ended {
            let (at, line, syntax) = (stream.at, stream.line, splitter.syntax());
            match splitter.step(&stream.buffer[at..], stream.ended)? {
                Step::More => {
                    check_piece_size(stream.buffer.len() - at)?;
                    break;
                }
                Step::Skip(length) => stream.advance(length),
                Step::Piece(length, role) => {
                    check_piece_size(length)?;
                    cuts.push(Cut::InText(at..at + length, syntax, role, line));
                    stream.advance(length);
                }
                Step::Keep(length) => {
                    check_piece_size(kept.text.len() + length)?;
                    if kept.text.is_empty() {
                        kept.line = line;
                    } else if line > kept.last_line {
                        kept.gap = kept.last_line..line;
                    }
                    kept.text.extend_from_slice(&stream.buffer[at..at + length]);
                    stream.advance(length);
                    kept.last_line = stream.line;
                }
                Step::Finish(role) => cuts.push(Cut::Kept(std::mem::take(kept), syntax, role)),
                Step::Yaml => *splitter = Box::new(yaml::Yaml::default()),
            }
        }
        Ok(cuts)
    }
}

fn check_piece_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_PIECE_BYTES {
        let limit = MAX_PIECE_BYTES / MIB;
        return Err(format!("an object is over the limit of {limit} MiB"));
    }
    Ok(())
}
