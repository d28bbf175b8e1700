//! What the JSON, YAML and XML libraries find wrong in a text, said in the user's terms. Any line may hold
//! a password, so a cause names a key or a column, and quotes neither a line nor a value.

use hostcap_compute::text::fault::{self, name_or};
use quick_xml::DeError;
use serde_json::error::Category;
use serde_saphyr::budget::BudgetBreach;

use super::too_deep;

/// The cause of a fault in JSON, without its place.
pub(super) fn of_json(error: &serde_json::Error) -> String {
    match error.classify() {
        Category::Eof => "the JSON is truncated".to_owned(),
        _ => {
            format!("the JSON is not well-formed at column {}", error.column())
        }
    }
}

/// The cause of a fault on the line of `text` with this number, without its place.
pub(super) fn of_yaml(error: &serde_saphyr::Error, text: &str, number: usize) -> String {
    use serde_saphyr::Error;

    let line = text.lines().nth(number.saturating_sub(1));
    let line = line.unwrap_or_default();
    match error {
        Error::WithSnippet { error, .. } | Error::AliasError { error, .. } => {
            of_yaml(error, text, number)
        }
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

/// The cause of a fault in XML, without its place.
pub(super) fn of_xml(error: &DeError) -> String {
    match error {
        DeError::TooDeeplyNested(_) => too_deep(),
        _ => fault::of_xml(error),
    }
}
