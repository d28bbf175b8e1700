//! A part of a file that parses on its own.

use std::fmt::Display;
use std::ops::Range;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;

use super::{MAX_DEPTH, Syntax, block, encoding, too_deep};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::capture) enum Role {
    Document,
    /// One item of a list. In YAML it still has its dash.
    Item,
    /// A list, less the items that were cut out of it.
    List,
}

pub(in crate::capture) struct Piece<'a> {
    bytes: &'a [u8],
    pub(in crate::capture) syntax: Syntax,
    pub(in crate::capture) role: Role,
    /// The file's line on which the piece starts.
    pub(in crate::capture) line: usize,
    /// The file's lines that were cut out of the piece.
    gap: Range<usize>,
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

    pub(in crate::capture) fn text(&self) -> Result<&'a str, String> {
        encoding::as_text(self.bytes, self.line)
    }

    pub(in crate::capture) fn fault(&self, cause: impl Display) -> String {
        self.fault_on(1, cause)
    }

    /// `line` counts from the piece's first.
    pub(in crate::capture) fn fault_on(&self, line: usize, cause: impl Display) -> String {
        let line = self.line + line.saturating_sub(1);
        let cut_out = if line >= self.gap.start {
            self.gap.len()
        } else {
            0
        };
        format!("line {}: {cause}", line + cut_out)
    }

    pub(in crate::capture) fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.parse_yaml_as(false)
    }

    /// As YAML 1.1, in which `no` is false and `0644` is octal.
    pub(in crate::capture) fn parse_as_kubectl<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.parse_yaml_as(true)
    }

    fn parse_yaml_as<T: DeserializeOwned>(&self, kubectl: bool) -> Result<T, String> {
        let text = self.text()?;
        if self.syntax == Syntax::Json {
            return serde_json::from_str(text)
                .map_err(|error| self.parse_fault(error.line(), error));
        }
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! { max_depth: MAX_DEPTH },
            strict_booleans: !kubectl,
            legacy_octal_numbers: kubectl,
            with_snippet: false,
        };
        let parsed = match self.role {
            Role::Item => serde_saphyr::from_str_with_options(text, options).map(|(item,)| item),
            _ => serde_saphyr::from_str_with_options(text, options),
        };
        parsed.map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            let line = usize::try_from(line).unwrap_or(1);
            match error {
                serde_saphyr::Error::Budget { breach, .. } => {
                    self.fault_on(line, over_budget(&breach))
                }
                serde_saphyr::Error::NullIntoString { .. } => {
                    self.parse_fault(line, "the value is empty, but text is needed")
                }
                _ => self.parse_fault(line, error),
            }
        })
    }

    /// As [`parse`](Self::parse), but much faster on YAML, in which it does not check what `T`
    /// does not need.
    pub(in crate::capture) fn skim<T: DeserializeOwned>(&self) -> Result<T, String> {
        if self.syntax == Syntax::Yaml
            && let Some(value) = block::parse(self.text()?, self.role == Role::Item)
        {
            return Ok(value);
        }
        self.parse()
    }

    /// The parsers end their messages with a place in the piece, not in the file.
    fn parse_fault(&self, line: usize, error: impl Display) -> String {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map(|(cause, _)| cause);
        self.fault_on(line, cause.unwrap_or(&message))
    }

    /// The items that could not be cut out of a YAML list, each as JSON.
    pub(in crate::capture) fn inner_items(&self) -> Result<Vec<String>, String> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<serde_json::Value>>,
        }
        let items = self.parse_as_kubectl::<List>()?.items.into_iter().flatten();
        Ok(items.map(|item| item.to_string()).collect())
    }

    pub(in crate::capture) fn inner_item<'b>(&self, json: &'b str) -> Piece<'b> {
        Piece::new(json.as_bytes(), Syntax::Json, Role::Item, self.line)
    }
}

fn over_budget(breach: &BudgetBreach) -> String {
    match breach {
        BudgetBreach::Depth { .. } => too_deep(),
        _ => format!("the YAML is over a limit on one object's values and aliases: {breach:?}"),
    }
}
