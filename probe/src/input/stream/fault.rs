//! What the JSON, YAML and XML libraries find wrong, said in the user's terms. Any line may hold
//! a password, so a cause names a key or a column, and quotes neither a line nor a value.

use hostcap_compute::text::fault::{self, missing, name_or, of_serde, wrong_value};
use quick_xml::DeError;
use serde_json::error::Category;
use serde_saphyr::budget::BudgetBreach;

use super::too_deep;

const SOME_FIELD: &str = "a field of this object";

/// The cause of a fault in `text`, without its place.
pub(super) fn of_json(error: &serde_json::Error, text: &str) -> String {
    match error.classify() {
        Category::Data => {
            let message = error.to_string();
            let message = message
                .rsplit_once(" at line ")
                .map_or(&*message, |(cause, _)| cause);
            let line = line_of(text, error.line());
            // A whole document may stand on one line.
            let before = line.get(..error.column()).unwrap_or(line);
            // An object that is read whole before it is typed has all its faults at its end.
            let place = match error.line() == 0 || before.ends_with('}') {
                true => holder_of(message, text),
                false => last_key(before).map(field),
            };
            of_serde(message, place.as_deref().unwrap_or(SOME_FIELD))
        }
        Category::Eof => "the JSON is truncated".to_owned(),
        Category::Io | Category::Syntax => {
            format!("the JSON is not well-formed at column {}", error.column())
        }
    }
}

/// The cause of a fault on the line of `text` with this number, without its place.
pub(super) fn of_yaml(error: &serde_saphyr::Error, text: &str, number: usize) -> String {
    use serde_saphyr::Error;

    let line = line_of(text, number);
    // An object that is read whole before it is typed has all its faults on its first line.
    let near = match only_key(line) {
        _ if number == 1 => SOME_FIELD.to_owned(),
        Some(key) => field(key),
        None => "this line".to_owned(),
    };
    match error {
        Error::WithSnippet { error, .. } | Error::AliasError { error, .. } => {
            of_yaml(error, text, number)
        }
        Error::Message { msg, .. } | Error::SerdeVariantId { msg, .. } => of_serde(msg, &near),
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => too_deep(),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "the YAML is over a limit on one object's values and aliases".to_owned()
        }
        Error::DuplicateMappingKey { key, .. } => format!(
            "{} occurs twice; if two documents were joined, put a line with --- between them",
            name_or(key.as_deref().unwrap_or_default(), "a key")
        ),
        Error::NullIntoString { .. } => "the value is empty, but text is needed".to_owned(),
        Error::InvalidBooleanStrict { .. } => wrong_value("a boolean", &near),
        Error::InvalidScalar { ty: expected, .. } | Error::Unexpected { expected, .. } => {
            wrong_value(expected, &near)
        }
        Error::SerdeInvalidType {
            unexpected,
            expected,
            ..
        }
        | Error::SerdeInvalidValue {
            unexpected,
            expected,
            ..
        } => {
            let holder = holder_of(unexpected, text).filter(|_| number == 1);
            wrong_value(expected, &holder.unwrap_or(near))
        }
        Error::SerdeMissingField { field, .. } => missing(field),
        Error::SerdeUnknownVariant {
            variant: name,
            expected,
            ..
        }
        | Error::SerdeUnknownField {
            field: name,
            expected,
            ..
        } => {
            format!(
                "{} is not one of {}",
                name_or(name, "the text"),
                expected.join(", ")
            )
        }
        Error::UnknownAnchor { .. } => {
            "an alias names no earlier anchor; quote a value that starts with *".to_owned()
        }
        Error::Eof { .. } => "the YAML is truncated".to_owned(),
        _ if line.contains("{{") => {
            "it seems to be a template; render it first, as with `helm template`".to_owned()
        }
        _ if line.trim_start_matches(' ').starts_with('\t') => {
            "the YAML is indented with a tab, where only spaces may stand".to_owned()
        }
        _ => "the YAML is not well-formed; check the indentation and quotes there".to_owned(),
    }
}

fn line_of(text: &str, number: usize) -> &str {
    text.lines()
        .nth(number.saturating_sub(1))
        .unwrap_or_default()
}

fn field(key: &str) -> String {
    format!("the field {}", name_or(key, "there"))
}

/// The key that a line of YAML starts with, unless more may follow in flow style.
fn only_key(line: &str) -> Option<&str> {
    let line = line.trim_start_matches([' ', '-']);
    let (key, value) = line
        .split_once(": ")
        .or(line.strip_suffix(':').zip(Some("")))?;
    (!value.contains(": ")).then_some(key)
}

/// The last key in the start of a JSON text.
fn last_key(json: &str) -> Option<&str> {
    let mut ends = json.rmatch_indices("\":").map(|(at, _)| &json[..at]);
    // A quote with a backslash lies inside a value.
    ends.find(|before| !before.ends_with('\\'))?
        .rsplit('"')
        .next()
}

/// The one field of `text` that has the value which serde quotes in `message`.
fn holder_of(message: &str, text: &str) -> Option<String> {
    let value = message
        .split(['"', '`'])
        .nth(1)
        .filter(|it| !it.is_empty())?;
    let mut keys = text.match_indices(value).filter_map(|(at, _)| {
        let before = text[..at]
            .trim_end_matches([' ', '"', '\''])
            .strip_suffix(':')?;
        let after = text[at + value.len()..].chars().next();
        let key = before
            .trim_end_matches('"')
            .rsplit([' ', '\n', '"', '{', ','])
            .next();
        key.filter(|_| after.is_none_or(|c| "\n\"',} ".contains(c)))
    });
    let key = keys.next()?;
    keys.all(|other| other == key).then(|| field(key))
}

/// The cause of a fault in XML, without its place.
pub(super) fn of_xml(error: &DeError) -> String {
    match error {
        DeError::TooDeeplyNested(_) => too_deep(),
        _ => fault::of_xml(error),
    }
}
