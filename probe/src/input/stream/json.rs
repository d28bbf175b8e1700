//! Cuts JSON into documents, and a list into its items. The pieces' own syntax is checked when
//! they are parsed.

use super::{MAX_DEPTH, Role, Splitter, Step, Syntax, between_documents, too_deep};

#[derive(Default)]
pub(super) enum Json {
    #[default]
    Between,
    /// In a list's `items`, or in an array at the top.
    Array(Role, Expect),
    /// After a list's `items`.
    Tail,
    ListEnded,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expect {
    ValueOrEnd,
    Value,
    CommaOrEnd,
}

const TRUNCATED: &str = "the JSON is truncated: it ends before what starts here is closed";

impl Splitter for Json {
    fn syntax(&self) -> Syntax {
        Syntax::Json
    }

    fn step(&mut self, rest: &[u8], ended: bool) -> Result<Step, String> {
        let step = match *self {
            Self::Between => return self.document(rest, ended),
            Self::Array(role, expect) => self.element(rest, role, expect)?,
            Self::Tail => scan(rest, 1, false)?.map(|end| {
                *self = Self::ListEnded;
                Step::Keep(end.length())
            }),
            Self::ListEnded => {
                *self = Self::Between;
                Some(Step::Finish(Role::List))
            }
        };
        more_unless_ended(step, ended)
    }
}

fn more_unless_ended(step: Option<Step>, ended: bool) -> Result<Step, String> {
    step.or((!ended).then_some(Step::More))
        .ok_or_else(|| TRUNCATED.into())
}

impl Json {
    fn document(&mut self, rest: &[u8], ended: bool) -> Result<Step, String> {
        let is_start = |rest: &[u8]| matches!(rest, [b'{', ..] | [b'[', b'{' | ..=b' ', ..]);
        if rest.starts_with(b"---") {
            return Ok(Step::Yaml);
        }
        if let Some(step) = between_documents(rest, ended, is_start) {
            return Ok(step);
        }
        let step = match rest.first() {
            Some(b'[') => {
                *self = Self::Array(Role::Document, Expect::ValueOrEnd);
                Some(Step::Skip(1))
            }
            Some(b'{') => scan(rest, 0, true)?.map(|end| match end {
                End::Closed(length) => Step::Piece(length, Role::Document),
                End::AtItems(length) => {
                    *self = Self::Array(Role::Item, Expect::ValueOrEnd);
                    Step::Keep(length)
                }
            }),
            _ => return Err("other text follows the JSON".into()),
        };
        more_unless_ended(step, ended)
    }

    fn element(&mut self, rest: &[u8], role: Role, expect: Expect) -> Result<Option<Step>, String> {
        let space = rest.len() - rest.trim_ascii_start().len();
        Ok(match (rest.first(), expect) {
            (None, _) => None,
            _ if space > 0 => Some(Step::Skip(space)),
            (Some(b','), Expect::CommaOrEnd) => {
                *self = Self::Array(role, Expect::Value);
                Some(Step::Skip(1))
            }
            (Some(b']'), Expect::ValueOrEnd | Expect::CommaOrEnd) if role == Role::Item => {
                *self = Self::Tail;
                Some(Step::Keep(1))
            }
            (Some(b']'), Expect::ValueOrEnd | Expect::CommaOrEnd) => {
                *self = Self::Between;
                Some(Step::Skip(1))
            }
            (Some(b'{'), Expect::ValueOrEnd | Expect::Value) => scan(rest, 0, false)?.map(|end| {
                *self = Self::Array(role, Expect::CommaOrEnd);
                Step::Piece(end.length(), role)
            }),
            (_, Expect::CommaOrEnd) => {
                return Err("expected a comma".into());
            }
            _ => return Err("expected an object".into()),
        })
    }
}

enum End {
    Closed(usize),
    /// Just past the bracket that opens the outermost object's `items`.
    AtItems(usize),
}

impl End {
    fn length(self) -> usize {
        let (Self::Closed(length) | Self::AtItems(length)) = self;
        length
    }
}

/// Finds where the brackets close, given how many are open. `None` if `text` ends first.
fn scan(text: &[u8], mut depth: usize, stop_at_items: bool) -> Result<Option<End>, String> {
    let mut at = 0;
    let mut last_string = &text[..0];
    while let Some(&byte) = text.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let Some(length) = string_length(&text[at..]) else {
                    return Ok(None);
                };
                last_string = &text[at..at + length];
                at += length + 1;
            }
            b'[' if stop_at_items && depth == 1 && last_string == b"items" => {
                return Ok(Some(End::AtItems(at)));
            }
            b'{' | b'[' if depth == MAX_DEPTH => {
                return Err(too_deep());
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return Ok(Some(End::Closed(at))),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Ok(None)
}

/// The length of a string's content, up to its closing quote.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}
