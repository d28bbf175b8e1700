//! What the JSON, YAML and XML libraries find wrong in a text, said in the user's terms. Any line may hold
//! a password, so a cause names a key or a column, and quotes neither a line nor a value.

use hostcap_compute::text::fault::{self, name_or};
use hostcap_compute::text::omission::{SHORTENED, is_omission};
use quick_xml::DeError;
use serde_json::error::Category;
use serde_saphyr::budget::BudgetBreach;

use super::too_deep;

const NO_BREAK_SPACE: &str =
    "the text has no-break spaces, as a web page or a mail leaves them; replace them with spaces";

/// The cause of a fault in the JSON `text`, without its place.
pub(super) fn of_json(error: &serde_json::Error, text: &str) -> String {
    let line = text.lines().nth(error.line().saturating_sub(1));
    let line = line.unwrap_or_default();
    let rest = line
        .get(error.column().saturating_sub(1)..)
        .unwrap_or_default();
    let cause = match error.classify() {
        Category::Eof => return "the JSON is truncated".to_owned(),
        _ if is_omission(line) || rest.starts_with("..") => return SHORTENED.to_owned(),
        _ if rest.starts_with('\u{a0}') => return NO_BREAK_SPACE.to_owned(),
        _ if rest.starts_with(['/', '#']) => ": JSON has no comments",
        _ if error.to_string().starts_with("trailing comma") => {
            ": a comma stands before the closing bracket"
        }
        _ => "",
    };
    format!(
        "the JSON is not well-formed at column {}{cause}",
        error.column()
    )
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
        _ if text.lines().any(is_omission) => SHORTENED.to_owned(),
        _ if text.contains('\u{a0}') => NO_BREAK_SPACE.to_owned(),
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
