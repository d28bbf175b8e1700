//! What is wrong in a document, said in the user's terms by every reader.

use std::fmt::{self, Display};

use quick_xml::errors::IllFormedError;
use quick_xml::{DeError, Error};
use serde::de::{self, Expected, Unexpected};

/// The cause of a fault in XML, without its place.
pub fn of_xml(error: &DeError) -> String {
    match error {
        DeError::InvalidXml(Error::IllFormed(IllFormedError::MismatchedEndTag {
            expected,
            found,
        })) => format!("<{expected}> is closed by </{found}>"),
        DeError::InvalidXml(Error::IllFormed(IllFormedError::MissingEndTag(_)))
        | DeError::UnexpectedEof => "the XML is truncated".to_owned(),
        DeError::InvalidXml(Error::Syntax(_)) => {
            "the XML is truncated, or a tag lacks its > or a quote".to_owned()
        }
        DeError::InvalidXml(
            Error::Escape(_) | Error::IllFormed(IllFormedError::UnclosedReference),
        ) => "the XML has an & that starts no known entity".to_owned(),
        DeError::InvalidXml(Error::InvalidAttr(_)) => {
            "an attribute is repeated, or lacks its value or its straight quotes".to_owned()
        }
        DeError::DuplicateField(name) => format!("<{name}> occurs twice"),
        DeError::MixedContent(name) => format!("<{name}> stands where text is needed"),
        _ => "the XML is not well-formed".to_owned(),
    }
}

/// A value of JSON or YAML that does not fit its type. It names the field, and leaves the value
/// out, since that may be a password.
#[derive(Debug)]
pub struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    /// As in `.spec.volumes[0]`.
    path: String,
    cause: String,
    /// The cause quotes what a visitor expects.
    is_of_visitor: bool,
}

impl Fault {
    #[cold]
    fn new(cause: String) -> Self {
        Self(Box::new(Details {
            path: String::new(),
            cause,
            is_of_visitor: false,
        }))
    }

    #[cold]
    pub(super) fn must_be(needed: &str) -> Self {
        Self::new(format!("the value must be {needed}"))
    }

    #[cold]
    fn unknown_name(name: &str, known: &[&str]) -> Self {
        let known: Vec<_> = known.iter().copied().filter(|it| !it.is_empty()).collect();
        let name = name_or(name, "the text");
        Self::new(format!("{name} is not one of {}", known.join(", ")))
    }

    /// The same fault, seen from the object that has the faulty value under this key.
    #[cold]
    #[must_use]
    pub fn in_field(mut self, key: &str) -> Self {
        self.0.path = format!(".{}{}", name_or(key, "?"), self.0.path);
        self
    }

    /// The same fault, seen from the list that has the faulty value at this index.
    #[cold]
    #[must_use]
    pub fn in_item(mut self, index: usize) -> Self {
        self.0.path = format!("[{index}]{}", self.0.path);
        self
    }

    /// serde reads flattened fields from a copy of its own, where they lose their names, and says
    /// what it expects of them in Rust's terms.
    #[cold]
    pub(super) fn of_flattened(self) -> Self {
        match self.0.is_of_visitor && self.0.path.is_empty() {
            true => Self::new("one of its fields has the wrong form".to_owned()),
            false => self,
        }
    }

    /// As in `spec.volumes[0]`. It is empty for the outermost value.
    pub fn path(&self) -> &str {
        self.0.path.strip_prefix('.').unwrap_or(&self.0.path)
    }

    /// What is wrong there.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            "" => f.write_str(self.cause()),
            path => write!(f, "{path}: {}", self.cause()),
        }
    }
}

impl std::error::Error for Fault {}

impl de::Error for Fault {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let mut fault = Self::must_be(&expected.to_string());
        fault.0.is_of_visitor = true;
        fault
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn invalid_length(_: usize, _: &dyn Expected) -> Self {
        Self::new("the list has the wrong length".to_owned())
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown_name(name, known)
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown_name(name, known)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("the object has no {field}"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::new(format!("{field} occurs twice"))
    }
}

/// A key or a keyword as the user wrote it. Anything else may be a stray line with a password, so
/// `other` stands for it.
pub fn name_or<'t>(name: &'t str, other: &'t str) -> &'t str {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    match (1..=80).contains(&name.len()) && name.chars().all(is_plain) {
        true => name,
        false => other,
    }
}

/// The value of a setting, in quotes. It ends where another line, which may hold a password, seems
/// to have been joined to it.
pub fn quoted(value: &str) -> String {
    match value.split_once([':', '=', ' ', '\t', '\n']) {
        Some((start, _)) => format!("{:?}", format!("{start}...")),
        None => format!("{value:?}"),
    }
}
