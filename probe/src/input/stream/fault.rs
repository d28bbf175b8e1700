//! What the JSON, YAML and XML libraries find wrong, said in the user's terms.

use hostcap_compute::text::fault::{self, missing, of_serde, wrong_value};
use quick_xml::DeError;
use serde_json::error::Category;
use serde_saphyr::budget::BudgetBreach;

use super::{excerpt, too_deep};

/// The cause of a fault in `text`, without its place.
pub(super) fn of_json(error: &serde_json::Error, text: &str) -> String {
    let line = text
        .lines()
        .nth(error.line().saturating_sub(1))
        .unwrap_or_default();
    // A whole document may stand on one line, so the quote ends near the fault's column.
    let near = excerpt(
        line.as_bytes()
            .get(error.column().saturating_sub(36)..)
            .unwrap_or_default(),
    );
    match error.classify() {
        Category::Data => {
            let message = error.to_string();
            let message = message
                .rsplit_once(" at line ")
                .map_or(&*message, |(cause, _)| cause);
            of_serde(message, &near)
        }
        Category::Eof => "the JSON is truncated".to_owned(),
        Category::Io | Category::Syntax => format!("the JSON is not well-formed near {near}"),
    }
}

/// The cause of a fault on `line`, without its place. `is_first` says that the line opens its object.
pub(super) fn of_yaml(error: &serde_saphyr::Error, line: &str, is_first: bool) -> String {
    use serde_saphyr::Error;

    let near = excerpt(line.trim_start().as_bytes());
    match error {
        Error::WithSnippet { error, .. } | Error::AliasError { error, .. } => {
            of_yaml(error, line, is_first)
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
            key.as_deref().unwrap_or(&near)
        ),
        Error::NullIntoString { .. } => "the value is empty, but text is needed".to_owned(),
        Error::InvalidBooleanStrict { .. } => wrong_value("a boolean", &near),
        Error::InvalidScalar { ty: expected, .. } | Error::Unexpected { expected, .. } => {
            wrong_value(expected, &near)
        }
        // An object that is read whole before it is typed has all its faults on its first line.
        Error::SerdeInvalidType {
            unexpected,
            expected,
            ..
        } if is_first
            && !line.contains(unexpected.trim_start_matches("string ").trim_matches('"')) =>
        {
            let found = excerpt(
                unexpected
                    .trim_start_matches("string ")
                    .trim_matches('"')
                    .as_bytes(),
            );
            wrong_value(
                expected,
                &format!("a field of this object, found to be {found},"),
            )
        }
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            wrong_value(expected, &near)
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
            format!("{name} is not one of {}", expected.join(", "))
        }
        Error::UnknownAnchor { .. } => format!("the alias in {near} names no earlier anchor"),
        Error::Eof { .. } => "the YAML is truncated".to_owned(),
        _ if line.contains("{{") => {
            format!("{near} seems to be a template; render it first, as with `helm template`")
        }
        _ if line.trim_start_matches(' ').starts_with('\t') => {
            "the YAML is indented with a tab, where only spaces may stand".to_owned()
        }
        _ => format!("the YAML is not well-formed near {near}; check its indentation and quotes"),
    }
}

/// The cause of a fault in XML, without its place.
pub(super) fn of_xml(error: &DeError) -> String {
    match error {
        DeError::TooDeeplyNested(_) => too_deep(),
        _ => fault::of_xml(error),
    }
}
