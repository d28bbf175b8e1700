//! A part of a file that parses on its own.

use std::fmt::Display;
use std::ops::Range;

use hostcap_compute::text::document::Document;
use hostcap_compute::text::omission;
use hostcap_compute::text::xml::root_name;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{MAX_DEPTH, Syntax, as_text, count_lines, fault};

/// What a piece is within its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Document,
    /// One item of a list. In YAML it still has its dash.
    Item,
    /// A list, less the items that were cut out of it.
    List,
}

pub(crate) struct Piece<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) syntax: Syntax,
    pub(crate) role: Role,
    /// The file's line on which the piece starts.
    pub(crate) line: usize,
    /// The file's lines that were cut out of the piece.
    gap: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum YamlDialect {
    Standard,
    /// YAML 1.1, in which `no` is false and `0644` is octal.
    Kubectl,
}

impl<'a> Piece<'a> {
    pub(super) fn new(bytes: &'a [u8], syntax: Syntax, role: Role, line: usize) -> Self {
        Self {
            bytes,
            syntax,
            role,
            line,
            gap: 0..0,
        }
    }

    pub(super) fn without(self, gap: Range<usize>) -> Self {
        Self { gap, ..self }
    }

    pub(crate) fn text(&self) -> Result<&'a str, String> {
        as_text(self.bytes, self.line)
    }

    /// A message that puts `cause` on the piece's first line.
    pub(crate) fn fault(&self, cause: impl Display) -> String {
        self.fault_on(1, cause)
    }

    /// `line` counts from the piece's first.
    fn fault_on(&self, line: usize, cause: impl Display) -> String {
        let line = self.line + line.saturating_sub(1);
        let cut_out = if line >= self.gap.start {
            self.gap.len()
        } else {
            0
        };
        format!("line {}: {cause}", line + cut_out)
    }

    /// Parses JSON, or YAML as kubectl does, once for any number of types.
    pub(crate) fn document(&self) -> Result<Document<'a>, String> {
        self.check_is_whole_yaml()?;
        let parsed = self.parse_text(self.text()?, YamlDialect::Kubectl);
        parsed.map_err(|(line, cause)| self.fault_on(line, cause))
    }

    /// Gives the piece's [`document`](Self::document) a type.
    pub(crate) fn decode<T: DeserializeOwned>(&self, document: &Document) -> Result<T, String> {
        T::deserialize(document.root()).map_err(|fault| self.fault(fault))
    }

    /// Parses JSON or YAML straight into a type, which is faster, and takes any YAML scalar for
    /// text. It compiles the type three times, so it is only for Nodes, reports and small heads.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.check_is_whole_yaml()?;
        self.peek()
    }

    /// As [`parse`](Self::parse), for the head of an object that may not be wanted, and so need not be whole.
    pub(crate) fn peek<T: DeserializeOwned>(&self) -> Result<T, String> {
        let (text, dialect) = (self.text()?, YamlDialect::Standard);
        let parsed = self.parse_text(text, dialect).map_err(|(line, cause)| {
            // The libraries quote values and speak of Rust's types, so a document finds the words.
            match self.parse_text::<Document>(text, dialect) {
                Ok(document) => {
                    let fault = T::deserialize(document.root()).err();
                    (line, fault.map_or(cause, |fault| fault.to_string()))
                }
                Err(not_well_formed) => not_well_formed,
            }
        });
        parsed.map_err(|(line, cause)| self.fault_on(line, cause))
    }

    /// The error has the line within the piece, and the cause if the text is not well-formed.
    fn parse_text<T: Deserialize<'a>>(
        &self,
        text: &'a str,
        dialect: YamlDialect,
    ) -> Result<T, (usize, String)> {
        if self.syntax == Syntax::Json {
            return serde_json::from_str(text).map_err(|it| (it.line(), fault::of_json(&it, text)));
        }
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! { max_depth: MAX_DEPTH },
            strict_booleans: dialect == YamlDialect::Standard,
            legacy_octal_numbers: dialect == YamlDialect::Kubectl,
            with_snippet: false,
        };
        let parsed = match self.role {
            Role::Item => serde_saphyr::from_str_with_options(text, options).map(|(item,)| item),
            _ => serde_saphyr::from_str_with_options(text, options),
        };
        parsed.map_err(|error| {
            let number = error
                .location()
                .and_then(|at| usize::try_from(at.line()).ok());
            let number = number.unwrap_or(1);
            (number, fault::of_yaml(&error, text, number))
        })
    }

    /// The name of an XML piece's root element.
    pub(crate) fn root_name(&self) -> Result<&'a str, String> {
        as_text(root_name(self.bytes), self.line)
    }

    fn check_is_whole_yaml(&self) -> Result<(), String> {
        let yaml = (self.syntax == Syntax::Yaml)
            .then(|| self.text())
            .transpose()?;
        yaml.and_then(omission::find_in_yaml)
            .map_or(Ok(()), |index| {
                Err(self.fault_on(index + 1, omission::SHORTENED_BY_COMMENT))
            })
    }

    /// Refuses XML from which elements were cut out.
    pub(crate) fn check_is_whole_xml(&self) -> Result<(), String> {
        omission::find_in_xml(self.text()?).map_or(Ok(()), |(at, cause)| {
            Err(self.fault_on(1 + count_lines(&self.bytes[..at]), cause))
        })
    }

    /// Parses XML, whatever the name of its root element.
    pub(crate) fn parse_xml<T: Deserialize<'a>>(&self) -> Result<T, String> {
        let mut deserializer = quick_xml::de::Deserializer::from_str(self.text()?);
        T::deserialize(&mut deserializer).map_err(|error| {
            let read = usize::try_from(deserializer.get_ref().get_ref().buffer_position());
            let before = read.ok().and_then(|read| self.bytes.get(..read));
            self.fault_on(
                1 + count_lines(before.unwrap_or_default()),
                fault::of_xml(&error),
            )
        })
    }

    /// The items that could not be cut out of a YAML list, each as JSON.
    pub(crate) fn inner_items(&self) -> Result<Vec<String>, String> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<serde_json::Value>>,
        }
        let items = self
            .decode::<List>(&self.document()?)?
            .items
            .into_iter()
            .flatten();
        Ok(items.map(|item| item.to_string()).collect())
    }

    /// One of [`inner_items`](Self::inner_items), as a piece on the list's first line.
    pub(crate) fn inner_item<'b>(&self, json: &'b str) -> Piece<'b> {
        Piece::new(json.as_bytes(), Syntax::Json, Role::Item, self.line)
    }
}
