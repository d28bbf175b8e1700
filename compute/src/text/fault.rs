//! What serde and the XML library find wrong, said in the user's terms by every reader.

use quick_xml::errors::IllFormedError;
use quick_xml::{DeError, Error};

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

/// serde hands a format the faults of a value only as text, so they are told apart by their first
/// words. Any other message comes from one of hostcap's own types, and stays as it is.
/// `near` names the value's place. The value itself is left out, since it may be a password.
pub fn of_serde(message: &str, near: &str) -> String {
    // hostcap's own types put a field's path first, which says more than any line.
    if let Some((path, rest)) = message.split_once(": ").filter(|(path, _)| is_path(path)) {
        return format!("{path}: {}", of_serde(rest, "that field"));
    }
    let plain = message.replace('`', "");
    if message.starts_with("invalid type: ") || message.starts_with("invalid value: ") {
        wrong_value(
            message.rsplit(", expected ").next().unwrap_or_default(),
            near,
        )
    } else if message.starts_with("invalid length ") || message.starts_with("data did not match") {
        wrong_value("", near)
    } else if let Some(field) = plain.strip_prefix("missing field ") {
        missing(field)
    } else if let Some(field) = plain.strip_prefix("duplicate field ") {
        format!("{field} occurs twice")
    } else {
        reword_unknown_name(message)
    }
}

fn is_path(text: &str) -> bool {
    let mut parts = text.split(['.', '[']);
    !text.contains(' ') && matches!(parts.next(), Some("metadata" | "spec" | "status"))
}

/// `expected` is in the words of serde, of the YAML library, or of one of hostcap's own types.
pub fn wrong_value(expected: &str, near: &str) -> String {
    let is_integer =
        expected.starts_with(['i', 'u']) && expected.ends_with(|c: char| c.is_ascii_digit());
    let needed = match expected {
        _ if is_integer || expected == "usize" => "a whole number in range",
        _ if expected.starts_with("struct ") => "an object",
        "a map" | "mapping start" => "an object",
        "a sequence" | "sequence start" => "a list",
        "a string" | "string scalar" => "text",
        "a boolean" | "boolean" => "true or false",
        _ if expected.starts_with("a ") || expected.starts_with("an ") => expected,
        _ => return format!("the value in {near} has the wrong form"),
    };
    format!("the value in {near} must be {needed}")
}

/// The cause for a required field that an object lacks.
pub fn missing(field: &str) -> String {
    format!("the object has no {field}")
}

/// Rewords serde's ``unknown variant `x`, expected one of `a`, `b` `` as `x is not one of a, b`.
/// Any other message stays as it is.
fn reword_unknown_name(message: &str) -> String {
    let found = ["unknown variant ", "unknown field "].map(|words| message.split_once(words));
    let Some((before, rest)) = found.into_iter().flatten().next() else {
        return message.to_owned();
    };
    let (name, known) = rest.rsplit_once(", expected ").unwrap_or((rest, "known"));
    let known = known.replace("``, ", "").replace('`', "");
    format!(
        "{before}{} is not {known}",
        name_or(name.trim_matches('`'), "the text")
    )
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
