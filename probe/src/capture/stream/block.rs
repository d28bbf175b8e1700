//! A fast reader for the plain block style in which kubectl writes YAML.
//!
//! It passes over unwanted values by their indentation, without reading them. At anything else
//! that it does not know it gives up, and the full parser decides, so it has no errors of its own.

use std::fmt::Display;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Visitor};

/// Reads a mapping; `is_item` says that a dash precedes it.
pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str, is_item: bool) -> Option<T> {
    if memchr::memchr_iter(b'\r', text.as_bytes()).any(|at| !text[at..].starts_with("\r\n")) {
        return None;
    }
    let mut lines = Lines {
        line: "",
        column: None,
        rest: text,
    };
    lines.advance();
    if is_item {
        lines.pass_dash().ok()?;
    }
    let value = T::deserialize(Value {
        lines: &mut lines,
        parent: None,
        follows_key: false,
    });
    value.ok().filter(|_| lines.column.is_none())
}

#[derive(Debug, thiserror::Error)]
#[error("not plain block style")]
struct GaveUp;

impl de::Error for GaveUp {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

type Result<T> = std::result::Result<T, GaveUp>;

struct Lines<'a> {
    /// What is unread of the current line.
    line: &'a str,
    /// Where the current line's content starts; `None` past the end, which is left of every line.
    column: Option<usize>,
    rest: &'a str,
}

impl<'a> Lines<'a> {
    /// Goes to the next line that is neither blank nor a comment.
    fn advance(&mut self) {
        while !self.rest.is_empty() {
            let end = memchr::memchr(b'\n', self.rest.as_bytes());
            let (line, rest) = self.rest.split_at(end.map_or(self.rest.len(), |at| at + 1));
            let column = line.bytes().take_while(|&byte| byte == b' ').count();
            (self.line, self.rest) = (line[column..].trim_ascii_end(), rest);
            if !self.line.is_empty() && !self.line.starts_with('#') {
                self.column = Some(column);
                return;
            }
        }
        (self.line, self.column) = ("", None);
    }

    fn is_at_dash(&self) -> bool {
        self.line == "-" || self.line.starts_with("- ")
    }

    fn pass_dash(&mut self) -> Result<()> {
        let after = self.line.strip_prefix("- ");
        self.line = after.filter(|line| !line.starts_with(' ')).ok_or(GaveUp)?;
        self.column = self.column.map(|column| column + 2);
        Ok(())
    }

    fn key(&mut self) -> Result<&'a str> {
        let colon = memchr::memchr3(b':', b'#', b'\t', self.line.as_bytes()).ok_or(GaveUp)?;
        let (key, after) = self.line.split_at(colon);
        let value = after.strip_prefix(": ").or((after == ":").then_some(""));
        self.line = value.ok_or(GaveUp)?.trim_ascii_start();
        let is_plain = key.starts_with(|c: char| c.is_ascii_alphanumeric()) && !key.ends_with(' ');
        (is_plain && !is_null(key)).then_some(key).ok_or(GaveUp)
    }
}

fn is_null(plain: &str) -> bool {
    plain == "~" || plain.eq_ignore_ascii_case("null")
}

/// A value that starts where `lines` stands.
struct Value<'b, 'a> {
    lines: &'b mut Lines<'a>,
    /// The column of its key or dash.
    parent: Option<usize>,
    follows_key: bool,
}

impl<'b, 'a> Value<'b, 'a> {
    /// A string on one line, and whether it is quoted.
    fn scalar(self) -> Result<(&'a str, bool)> {
        let line = self.lines.line;
        self.lines.advance();
        let scalar = match line.as_bytes() {
            _ if self.lines.column > self.parent => None,
            [b'"', inner @ .., b'"'] => (!inner.iter().any(|byte| matches!(byte, b'"' | b'\\')))
                .then(|| (&line[1..line.len() - 1], true)),
            [first, rest @ ..] if first.is_ascii_alphanumeric() && !is_null(line) => {
                (!rest.iter().any(|byte| matches!(byte, b':' | b'#'))).then_some((line, false))
            }
            _ => None,
        };
        scalar.ok_or(GaveUp)
    }

    /// Passes a value that is written as exactly `text`.
    fn is_literal(&mut self, text: &str) -> bool {
        let found = self.lines.line == text;
        if found {
            self.lines.advance();
        }
        found
    }

    fn entries(self, are_items: bool) -> Result<Entries<'b, 'a>> {
        if self.follows_key {
            if !self.lines.line.is_empty() {
                return Err(GaveUp);
            }
            self.lines.advance();
        }
        let column = self.lines.column;
        // A sequence may stand as far left as its key.
        let is_inside = column > self.parent || (are_items && column == self.parent);
        let lines = self.lines;
        (is_inside && lines.is_at_dash() == are_items)
            .then_some(Entries { lines, column })
            .ok_or(GaveUp)
    }
}

impl<'a> Deserializer<'a> for Value<'_, 'a> {
    type Error = GaveUp;

    /// Only what cannot be a number or a boolean: a quoted string, a word, or an amount with a unit.
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let (text, is_quoted) = self.scalar()?;
        let is_word = text.len() > "infinity".len() && text.starts_with(char::is_alphabetic);
        match is_quoted || is_word || text.ends_with(['i', 'k', 'm', 'M', 'G']) {
            true => visitor.visit_borrowed_str(text),
            false => Err(GaveUp),
        }
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(self.scalar()?.0)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.scalar()? {
            (text, false) => visitor.visit_bool(text.parse().map_err(|_| GaveUp)?),
            _ => Err(GaveUp),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(mut self, visitor: V) -> Result<V::Value> {
        if self.is_literal("null") {
            return visitor.visit_none();
        }
        // Null has other spellings, and a value that is passed over would hide them.
        let line = self.lines.line;
        let is_surely_some = match line.as_bytes().first() {
            None => {
                let mut next = Lines { ..*self.lines };
                next.advance();
                next.is_at_dash() && next.column >= self.parent
                    || next.column > self.parent && next.key().is_ok()
            }
            Some(b'"' | b'{' | b'[') => true,
            Some(first) => first.is_ascii_alphanumeric() && !line.get(..4).is_some_and(is_null),
        };
        match is_surely_some {
            true => visitor.visit_some(self),
            false => Err(GaveUp),
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(mut self, visitor: V) -> Result<V::Value> {
        match self.is_literal("[]") {
            true => visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<()>())),
            false => visitor.visit_seq(self.entries(true)?),
        }
    }

    fn deserialize_map<V: Visitor<'a>>(mut self, visitor: V) -> Result<V::Value> {
        match self.is_literal("{}") {
            true => visitor.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>())),
            false => visitor.visit_map(self.entries(false)?),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let (lines, parent) = (self.lines, self.parent);
        lines.advance();
        while lines.column > parent
            || (self.follows_key && lines.column == parent && lines.is_at_dash())
        {
            lines.advance();
        }
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct enum identifier
    }
}

/// The keys or the dashes in one column.
struct Entries<'b, 'a> {
    lines: &'b mut Lines<'a>,
    column: Option<usize>,
}

impl<'a> Entries<'_, 'a> {
    fn value(&mut self, follows_key: bool) -> Value<'_, 'a> {
        Value {
            lines: self.lines,
            parent: self.column,
            follows_key,
        }
    }

    fn has_more(&self) -> Result<bool> {
        match self.lines.column > self.column {
            true => Err(GaveUp),
            false => Ok(self.lines.column == self.column),
        }
    }
}

impl<'a> de::MapAccess<'a> for Entries<'_, 'a> {
    type Error = GaveUp;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        if !self.has_more()? {
            return Ok(None);
        }
        let key = BorrowedStrDeserializer::new(self.lines.key()?);
        seed.deserialize(key).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(self.value(true))
    }
}

impl<'a> de::SeqAccess<'a> for Entries<'_, 'a> {
    type Error = GaveUp;

    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if !self.has_more()? || !self.lines.is_at_dash() {
            return Ok(None);
        }
        self.lines.pass_dash()?;
        seed.deserialize(self.value(false)).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use hostcap_compute::node::Node;
    use proptest::prelude::*;

    use super::*;
    use crate::capture::tests::{damaged, sample, seeded};

    fn first_item() -> String {
        let list = sample("nodes.yaml");
        let item = list.split("\n- ").nth(1).unwrap();
        let taint = "  spec:\n    taints:\n    - effect: NoSchedule\n      key: gpu\n";
        format!("  {item}\n").replace("  spec:\n", taint)
    }

    #[test]
    fn reads_what_kubectl_writes() {
        let item = first_item();
        let node: Node = parse(&item, false).unwrap();
        assert_eq!(node, serde_saphyr::from_str(&item).unwrap());
        assert!(node.ready && node.cordoned && node.taints.len() == 1);
    }

    proptest! {
        #![proptest_config(seeded(256))]
        #[test]
        fn agrees_with_the_full_parser(text in damaged(first_item())) {
            let text = String::from_utf8_lossy(&text);
            if let Some(fast) = parse::<Node>(&text, false)
                && let Ok(full) = serde_saphyr::from_str::<Node>(&text)
            {
                prop_assert_eq!(fast, full);
            }
        }
    }
}
