//! Cuts YAML into documents, and a list in block style into its items.
//!
//! YAML requires everything inside an item, multi-line strings included, to be indented further
//! than the item's dash, so indentation alone finds the cuts.

use hostcap_compute::text::omission::{SHORTENED, SHORTENED_BY_COMMENT, find_in_yaml};
use memchr::memmem;

use super::paste::is_wrapping;
use super::{BOM, Role, Splitter, Step, Syntax, line_length};

#[derive(Default)]
pub(super) struct Yaml {
    state: State,
    /// What the document that is being kept will be.
    role: Option<Role>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Outside,
    /// After the line `items:`.
    BeforeItems,
    /// Among items whose dash has this indentation.
    Items(usize),
    /// An item has an anchor that later ones may refer to, so the rest stays in one piece.
    Whole,
}

impl Splitter for Yaml {
    fn syntax(&self) -> Syntax {
        Syntax::Yaml
    }

    fn step(&mut self, rest: &[u8], ended: bool) -> Result<Step, String> {
        let Some(length) = line_length(rest, ended) else {
            let last = self.role.take_if(|_| ended);
            return Ok(last.map_or(Step::More, Step::Finish));
        };
        let line = &rest[..length];
        if is_marker(line) {
            // Dots end a document in YAML, but no document goes on with an indented line.
            match rest.get(length).filter(|_| self.role.is_some()) {
                Some(b' ') if line.starts_with(b"...") => return Err(SHORTENED.to_owned()),
                None if !ended && length == rest.len() => return Ok(Step::More),
                _ => {}
            }
            self.state = State::Outside;
            return Ok(self.role.take().map_or(Step::Skip(3), Step::Finish));
        }
        let Some(indent) = indentation(line) else {
            return Ok(match (self.role, self.state) {
                (Some(_), State::Outside | State::Whole) => Step::Keep(length),
                _ if line.trim_ascii().is_empty() => Step::Skip(length),
                // These comments become a part of no piece, so they are judged together here.
                _ => match comments_length(rest, ended) {
                    None => Step::More,
                    Some(all) if find_in_yaml(&String::from_utf8_lossy(&rest[..all])).is_some() => {
                        return Err(SHORTENED_BY_COMMENT.to_owned());
                    }
                    Some(all) => Step::Skip(all),
                },
            });
        };
        let is_dash = matches!(line[indent..], [b'-', ..=b' ', ..]);
        match self.state {
            State::Outside if self.role.is_none() => {
                if line.starts_with(BOM) {
                    return Ok(Step::Skip(BOM.len()));
                }
                if line.starts_with(b"%YAML") {
                    return Ok(Step::Skip(length));
                }
                if is_dash {
                    self.state = State::Items(indent);
                }
            }
            State::BeforeItems if is_dash => self.state = State::Items(indent),
            State::BeforeItems => self.state = State::Outside,
            State::Items(dash) if !is_dash || indent != dash => self.state = State::Outside,
            _ => {}
        }
        if let State::Items(dash) = self.state {
            let Some(length) = item_length(rest, length, dash, ended) else {
                return Ok(Step::More);
            };
            if self.role.is_none() {
                return Ok(Step::Piece(length, Role::Item));
            }
            self.role = Some(Role::List);
            if !has_anchor(&rest[..length]) {
                return Ok(Step::Piece(length, Role::Item));
            }
            self.state = State::Whole;
        }
        if indent == 0 && is_wrapping(&String::from_utf8_lossy(line)) {
            self.state = State::Outside;
            return Ok(self.role.take().map_or(Step::Skip(length), Step::Finish));
        }
        if self.state == State::Outside && line.trim_ascii_end() == b"items:" {
            self.state = State::BeforeItems;
        }
        self.role.get_or_insert(Role::Document);
        Ok(Step::Keep(length))
    }
}

/// Whether the line starts or ends a document.
fn is_marker(line: &[u8]) -> bool {
    (line.starts_with(b"---") || line.starts_with(b"..."))
        && line.get(3).is_none_or(u8::is_ascii_whitespace)
}

/// `None` for a blank line or a comment.
fn indentation(line: &[u8]) -> Option<usize> {
    match line.trim_ascii_start().first()? {
        b'#' => None,
        _ => line.iter().position(|&byte| byte != b' '),
    }
}

/// The length of the comment lines at the start.
fn comments_length(rest: &[u8], ended: bool) -> Option<usize> {
    let mut at = 0;
    while let Some(length) = line_length(&rest[at..], ended) {
        if !rest[at..at + length].trim_ascii_start().starts_with(b"#") {
            return Some(at);
        }
        at += length;
    }
    ended.then_some(at)
}

fn item_length(rest: &[u8], first_line: usize, dash: usize, ended: bool) -> Option<usize> {
    let mut at = first_line;
    while let Some(length) = line_length(&rest[at..], ended) {
        let line = &rest[at..at + length];
        let is_inside = line.iter().take(dash + 1).all(|&byte| byte == b' ');
        if !is_inside && indentation(line).is_some() {
            return Some(at);
        }
        at += length;
    }
    ended.then_some(at)
}

fn has_anchor(item: &[u8]) -> bool {
    memmem::find_iter(item, b" &").any(|at| {
        matches!(item[..at].trim_ascii_end().last(), Some(b':' | b'-'))
            && item.get(at + 2).is_some_and(u8::is_ascii_alphanumeric)
    })
}
