//! The keys of JSON or YAML, which may be only the start of a file, or broken.

use crate::input::stream::Syntax;

/// A key of JSON or YAML, with its value if that is plain.
pub(crate) struct Entry<'t> {
    pub(crate) key: &'t str,
    pub(crate) value: &'t str,
    pub(crate) is_outermost: bool,
}

/// The keys of a text at any depth, in order. Only as much is scanned as is asked for.
pub(crate) fn entries(text: &str) -> Box<dyn Iterator<Item = Entry<'_>> + '_> {
    match Syntax::of(text.as_bytes()) {
        Ok(Some(Syntax::Json)) => Box::new(json_entries(text)),
        _ => Box::new(yaml_entries(text)),
    }
}

fn yaml_entries(text: &str) -> impl Iterator<Item = Entry<'_>> {
    let indentation = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
    let lines = text.lines().filter(|line| line.contains(':'));
    let outermost = lines.clone().next().map_or(0, indentation);
    lines.flat_map(move |line| {
        // In flow style a line has several keys.
        let is_flow = line.contains('{');
        let parts = line[indentation(line)..].split(move |c| is_flow && "{,".contains(c));
        let parts = parts.enumerate();
        parts.filter_map(move |(at, part)| {
            let (key, value) = part.split_once(':')?;
            let padding = [' ', '"', '\'', '}'];
            Some(Entry {
                key: key.trim_matches(padding),
                value: value.trim_matches(padding),
                is_outermost: at == 0 && indentation(line) <= outermost,
            })
        })
    })
}

fn json_entries(mut rest: &str) -> impl Iterator<Item = Entry<'_>> {
    let mut depth = 0_usize;
    std::iter::from_fn(move || {
        loop {
            let (sign, after) = rest[rest.find(['{', '}', '"'])?..].split_at(1);
            rest = after;
            match sign {
                "{" => depth += 1,
                "}" => depth = depth.saturating_sub(1),
                _ => {
                    let (key, after) = split_string(rest);
                    rest = after;
                    if let Some(value) = rest.trim_start().strip_prefix(':') {
                        let value = value.trim_start().strip_prefix('"');
                        return Some(Entry {
                            key,
                            value: value.map_or("", |it| split_string(it).0),
                            is_outermost: depth == 1,
                        });
                    }
                }
            }
        }
    })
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
