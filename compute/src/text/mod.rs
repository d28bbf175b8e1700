//! Wording that messages share, and what every reader of text needs.

#[doc(hidden)]
pub mod document;
#[doc(hidden)]
pub mod fault;
#[doc(hidden)]
pub mod omission;
#[doc(hidden)]
pub mod sections;
#[doc(hidden)]
pub mod xml;

/// `1 host`, `2 hosts`, `3 classes`.
pub fn count(number: usize, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// A length of time in its largest fitting unit, as in `90 minutes` or `3 days`.
pub fn span(time: std::time::Duration) -> String {
    let minutes = usize::try_from(time.as_secs() / 60).unwrap_or(usize::MAX);
    match minutes {
        0 => "less than a minute".to_owned(),
        1..120 => count(minutes, "minute"),
        120..2880 => count(minutes / 60, "hour"),
        _ => count(minutes / 1440, "day"),
    }
}

/// An estimated time in whole minutes, rounded up, as in `2 h 5 min`.
pub fn duration(seconds: u64) -> String {
    match (seconds.div_ceil(60) / 60, seconds.div_ceil(60) % 60) {
        (0, minutes) => format!("{minutes} min"),
        (hours, 0) => format!("{hours} h"),
        (hours, minutes) => format!("{hours} h {minutes} min"),
    }
}

/// At most `limit` of the names, as in `a, b and 38 more`.
pub fn some_of<S: AsRef<str>>(names: impl IntoIterator<Item = S>, limit: usize) -> String {
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(limit));
    first_of(&shown, shown.len() + names.count())
}

/// The first names of a list of `total`, worded as [`some_of`] does.
pub(crate) fn first_of<S: AsRef<str>>(first: impl IntoIterator<Item = S>, total: usize) -> String {
    let shown = Vec::from_iter(first.into_iter().map(|name| name.as_ref().to_owned()));
    match total.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The known name that `name` is most likely a slip for, if any is close.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distance = |known: &str| strsim::damerau_levenshtein(&name, &known.to_lowercase());
    let (distance, nearest) = known.into_iter().map(|it| (distance(it), it)).min()?;
    (distance <= (name.len() / 3).max(1)).then_some(nearest)
}

/// The end of a message that suggests the [`nearest`] name; empty if there is none.
pub(crate) fn did_you_mean(nearest: Option<&str>) -> String {
    nearest.map_or(String::new(), |known| format!("; did you mean {known}?"))
}

/// A line less the comment at its end, which starts with one of `marks` after a space and outside
/// quotes. `None` if it has none.
pub(crate) fn before_comment<'t>(line: &'t str, marks: &[&str]) -> Option<&'t str> {
    let mut splits = line
        .match_indices([' ', '\t'])
        .map(|(at, _)| line.split_at(at));
    let (before, _) = splits.find(|(before, rest)| {
        marks.iter().any(|mark| rest[1..].starts_with(mark)) && shlex::split(before).is_some()
    })?;
    Some(before.trim_end())
}

/// At most `limit` bytes.
pub fn shortened(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - "...".len()));
        text.push_str("...");
    }
    text
}
