//! Cuts concatenated XML into its root elements.

use memchr::memmem;

use super::{Role, Splitter, Step, Syntax, between_documents};

pub(super) struct Xml;

impl Splitter for Xml {
    fn syntax(&self) -> Syntax {
        Syntax::Xml
    }

    fn step(&mut self, rest: &[u8], ended: bool) -> Result<Step, String> {
        if let Some(step) = between_documents(rest, ended, |rest| rest.starts_with(b"<")) {
            return Ok(step);
        }
        let step = if rest.starts_with(b"<!--") {
            past(rest, b"-->").map(Step::Skip)
        } else if rest.starts_with(b"<?") {
            past(rest, b"?>").map(Step::Skip)
        } else if rest.starts_with(b"<!DOCTYPE") {
            return Err("libvirt's XML has no DOCTYPE, and hostcap reads none".into());
        } else if rest.starts_with(b"<") {
            element_length(rest).map(|length| Step::Piece(length, Role::Document))
        } else {
            return Err("other text follows the XML".into());
        };
        step.or((!ended).then_some(Step::More))
            .ok_or_else(|| "the XML is truncated: what starts here is never closed".into())
    }
}

fn past(text: &[u8], end: &[u8]) -> Option<usize> {
    Some(memmem::find(text, end)? + end.len())
}

/// None of libvirt's root elements contains another of its own name.
fn element_length(text: &[u8]) -> Option<usize> {
    let mut at = past(text, b">")?;
    let tag = &text[1..at - 1];
    if tag.ends_with(b"/") {
        return Some(at);
    }
    let name = tag.split(u8::is_ascii_whitespace).next()?;
    let close = [b"</", name].concat();
    let closes = memmem::Finder::new(&close);
    let mut end = 0;
    loop {
        if end < at {
            end = at + closes.find(&text[at..])?;
        }
        if let Some(comment) = memmem::find(&text[at..end], b"<!--") {
            at += comment;
            at += past(&text[at..], b"-->")?;
            continue;
        }
        at = end + close.len();
        let after = text[at..].trim_ascii_start();
        if *after.first()? == b'>' {
            return Some(text.len() - after.len() + 1);
        }
    }
}
