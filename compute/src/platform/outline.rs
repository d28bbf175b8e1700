//! The outermost structure of a text, which may be only the start of a file, or broken further on.
//! A word in a description or in any other value is no part of it.

use quick_xml::Reader;
use quick_xml::events::Event;

/// The outermost keys of a text's JSON or YAML documents, each with its value if that is plain.
pub(super) struct Outline<'t>(Vec<(&'t str, &'t str)>);

impl<'t> Outline<'t> {
    pub(super) fn of(text: &'t str) -> Self {
        Self(match text.trim_start().bytes().next() {
            Some(b'<') => Vec::new(),
            Some(b'{' | b'[') => json_entries(text),
            _ => text.lines().filter_map(yaml_entry).collect(),
        })
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(own, _)| *own == key)
    }

    pub(super) fn has_only(&self, key: &str) -> bool {
        matches!(self.0[..], [(own, _)] if own == key)
    }

    pub(super) fn has_kind(&self, kind: &str) -> bool {
        self.0.contains(&("kind", kind))
    }
}

/// The key and the value of a line. The key keeps its indentation.
pub(super) fn yaml_entry(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    let quotes = ['"', '\''];
    Some((
        key.trim_end().trim_matches(quotes),
        value.trim().trim_matches(quotes),
    ))
}

fn json_entries(text: &str) -> Vec<(&str, &str)> {
    let (mut entries, mut depth, mut rest) = (Vec::new(), 0_usize, text);
    while let Some(at) = rest.find(['{', '}', '"']) {
        let (sign, after) = rest[at..].split_at(1);
        rest = after;
        match sign {
            "{" => depth += 1,
            "}" => depth = depth.saturating_sub(1),
            _ => {
                let (key, after) = split_string(rest);
                rest = after;
                if let Some(value) = rest.trim_start().strip_prefix(':').filter(|_| depth == 1) {
                    let value = value.trim_start().strip_prefix('"');
                    entries.push((key, value.map_or("", |it| split_string(it).0)));
                }
            }
        }
    }
    entries
}

/// Splits a text that starts inside a JSON string at the closing quote.
fn split_string(text: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let closes = |c| {
        let closes = c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        closes
    };
    text.split_once(closes).unwrap_or((text, ""))
}

/// The name of an XML text's root element, and those of its children. `None` if the text ends or
/// breaks before its root.
pub(super) fn xml_root(text: &str) -> Option<(String, Vec<String>)> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut names = Vec::new();
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) => {
                names.push(tag.local_name().as_ref().to_owned());
                if names.len() > 1 && reader.read_to_end(tag.name()).is_err() {
                    break;
                }
            }
            Ok(Event::End(_) | Event::Eof) | Err(_) => break,
            Ok(_) => {}
        }
    }
    let mut names = names.into_iter();
    Some((names.next()?, names.collect()))
}
