//! The output of `pdsh` and `clush`, which put the host's name before each line and mix the
//! lines of several hosts.

use std::collections::BTreeMap;

use crate::input::stream::is_noise;

/// What each host printed, and what pdsh itself said of the hosts that failed.
#[derive(Default)]
pub(crate) struct Outputs<'a> {
    pub(crate) by_host: BTreeMap<&'a str, String>,
    pub(crate) failures: BTreeMap<&'a str, &'a str>,
}

/// Whether the lines start with names, and a name recurs as no key of a YAML document may.
pub(super) fn is_pdsh(start: &str) -> bool {
    // The last line may be cut short.
    let whole_lines = start.rsplit_once('\n').map_or("", |(whole, _)| whole);
    let lines = whole_lines.lines().filter(|line| !is_noise(line));
    let mut names: Vec<_> = lines.map_while(|line| Some(split_line(line)?.0)).collect();
    names.sort_unstable();
    // Two YAML files that were joined repeat each key, but a capture has more lines than that.
    names.chunk_by(|a, b| a == b).any(|same| same.len() > 2)
}

/// Sorts the lines by host.
pub(crate) fn split(text: &str) -> Result<Outputs<'_>, String> {
    let mut outputs = Outputs::default();
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let content = line.trim_end_matches('\n');
        match split_line(content) {
            Some((name, rest)) if name.starts_with("pdsh@") || name == "clush" => {
                let (host, cause) = rest.split_once(": ").unwrap_or((name, rest));
                outputs.failures.insert(host, cause);
            }
            Some((_, rest)) if rest.starts_with("Warning: Permanently added") => {}
            Some((name, rest)) => {
                // A last line without an end stays so, since that shows where a text was cut.
                let end = &line[content.len()..];
                outputs.by_host.entry(name).or_default().extend([rest, end]);
            }
            None if is_noise(line) => {}
            None => {
                return Err(format!(
                    "line {number}: it does not start with a host's name, as pdsh's lines do"
                ));
            }
        }
    }
    Ok(outputs)
}

/// Splits `kvm-1: text`.
fn split_line(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let name = name.strip_suffix(':')?;
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-@:".contains(c));
    is_name.then_some((name, rest))
}
