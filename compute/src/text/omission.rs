//! The marks that people leave where they shorten a text.

use super::xml::{element_length, root_name};

/// The cause where a text has such a mark.
pub const SHORTENED: &str =
    "the text was shortened here, so what it leaves out is not known; give all of it";

/// Elements whose content decides nothing, and may be any text.
const FREE_TEXT: [&[u8]; 6] = [
    b"description",
    b"metadata",
    b"name",
    b"sysinfo",
    b"title",
    b"uuid",
];

/// Whether a text is no more than dots or a few words for them, as in `...`, `[…]`, `-- snip --`,
/// `... 12 more lines ...` or `(devices omitted)`.
pub fn is_omission(text: &str) -> bool {
    let inner = text.trim_matches(|c: char| c.is_whitespace() || "[]()<>-/,".contains(c));
    let words = inner.trim_matches(|c: char| c.is_whitespace() || ".…[]()<>-/,".contains(c));
    if words.is_empty() {
        return text.contains('…') || text.matches('.').nth(1).is_some();
    }
    let is_phrase = words.len() <= 40 && words.chars().all(|c| c.is_alphanumeric() || c == ' ');
    let is_mark = |word: &str| {
        ["snip", "snipped", "omitted", "truncated"]
            .iter()
            .any(|it| word.eq_ignore_ascii_case(it))
    };
    let follows_dots = ["...", "…"].iter().any(|it| inner.starts_with(it));
    is_phrase && (follows_dots || words.split(' ').any(is_mark))
}

/// Whether a line ends in dots, or is a comment of nothing else.
pub(crate) fn trails_off(line: &str) -> bool {
    let line = line.trim();
    [" ...", "#...", "…"].iter().any(|it| line.ends_with(it))
        && (!line.starts_with('#') || is_omission(&line[1..]))
}

/// The cause where a comment of YAML is such a mark.
pub const SHORTENED_BY_COMMENT: &str = "the comment here says that the text was shortened, so what \
    it leaves out is not known; give all of it, or remove the comment if nothing is missing";

/// The index of the line on which a comment stands for YAML that was left out, as in `# ...`.
pub fn find_in_yaml(yaml: &str) -> Option<usize> {
    let lines = Vec::from_iter(
        yaml.contains('#')
            .then(|| yaml.lines())
            .into_iter()
            .flatten(),
    );
    let follows_example = |at: usize| {
        let above = at.checked_sub(1).map_or("", |it| lines[it].trim_start());
        above.starts_with('#') && (above.contains(':') || above.contains(" - "))
    };
    (0..lines.len()).find(|&at| {
        let Some((before, comment)) = lines[at].split_once('#') else {
            return false;
        };
        let stands_for_lines = match before.trim() {
            // Below YAML that is commented out, the dots belong to that.
            "" => !follows_example(at),
            key => before.ends_with(' ') && [":", "{}", "[]"].iter().any(|it| key.ends_with(it)),
        };
        stands_for_lines && stands_for_yaml(comment.trim()) && !is_in_block_of_text(&lines[..=at])
    })
}

/// People also explain in comments why a field is omitted, so that word alone is no mark.
fn stands_for_yaml(comment: &str) -> bool {
    let lower = comment.to_ascii_lowercase();
    let starts_with = |starts: &[&str]| starts.iter().any(|it| lower.starts_with(it));
    let trails_off = lower.ends_with("...") || lower.ends_with('…');
    ["for brevity", "-8<-"].iter().any(|it| lower.contains(it))
        || trails_off && starts_with(&["etc", "more ", "other ", "rest ", "the rest"])
        || is_omission(comment)
            && (starts_with(&[".", "…", "(", "[", "<", "-"]) || !lower.contains(' '))
}

/// Whether the last of these lines of YAML is below a `|` or a `>`, where a `#` is plain text.
fn is_in_block_of_text(lines: &[&str]) -> bool {
    let mut least = usize::MAX;
    let filled = lines.iter().rev().filter(|line| !line.trim().is_empty());
    let mut parents = filled.filter(|line| {
        let indentation = line.len() - line.trim_start().len();
        let is_parent = indentation < least;
        least = least.min(indentation);
        is_parent
    });
    parents.any(|line| {
        let value = line.split(" #").next().unwrap_or_default().trim_end();
        let value = value.trim_end_matches(|c: char| c.is_ascii_digit() || "+-".contains(c));
        value.ends_with(" |") || value.ends_with(" >")
    })
}

/// The offset at which an element was shortened, with the cause. libvirt writes no text between
/// elements, so any but a comment stands for some that are missing.
pub fn find_in_xml(xml: &str) -> Option<(usize, &'static str)> {
    const STRAY: &str = "text stands between the elements here, as where some were cut out; \
        give all of the XML, or put the text between <!-- and -->";
    let mut at = xml.find('<')?;
    let mut is_after_start_tag = false;
    loop {
        let rest = &xml[at..];
        let (length, is_mark) = if let Some(comment) = rest.strip_prefix("<!--") {
            let end = comment.find("-->")?;
            ("<!---->".len() + end, is_omission(&comment[..end]))
        } else if rest.starts_with("<![") {
            (rest.find("]]>")? + "]]>".len(), false)
        } else if FREE_TEXT.contains(&root_name(rest.as_bytes())) {
            is_after_start_tag = false;
            (element_length(rest.as_bytes())?, false)
        } else {
            // An attribute's value may hold a `>`, but no `<`.
            let tag = &rest[..rest[1..].find('<')? + 1];
            let tag = &tag[..=tag.rfind('>')?];
            is_after_start_tag = !tag.starts_with("</") && !tag.ends_with("/>");
            (tag.len(), tag.len() < 16 && is_omission(tag))
        };
        if is_mark {
            return Some((at, SHORTENED));
        }
        let after = xml[at + length..].trim_start();
        let (text, next) = after.split_at(after.find('<')?);
        let is_value = is_after_start_tag && (next.starts_with("</") || next.starts_with("<!"));
        let is_comment =
            |line: &str| line.is_empty() || line.starts_with('#') || line.starts_with("//");
        if !text.is_empty() && is_omission(text) || !is_value && text.lines().any(trails_off) {
            return Some((xml.len() - after.len(), SHORTENED));
        } else if !is_value && !text.lines().map(str::trim).all(is_comment) {
            return Some((xml.len() - after.len(), STRAY));
        }
        at = xml.len() - next.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortened_xml_is_found_at_its_mark() {
        for mark in [
            "...",
            "[…]",
            ". . .",
            "(snip)",
            "<snip/>",
            "<!-- ... -->",
            "40 more",
            "# ...",
            "<!-- ... more devices ... -->",
            "<!-- devices omitted -->",
        ] {
            for (before, after) in [("<cpu><a/>\n", "\n</cpu>"), ("<cpu>", "<a/></cpu>")] {
                let found = find_in_xml(&format!("{before}{mark}{after}"));
                assert_eq!(found.map(|(at, _)| at), Some(before.len()), "{mark}");
            }
        }
        assert_eq!(
            find_in_xml("<a><devices>...</devices></a>"),
            Some((12, SHORTENED))
        );
    }

    #[test]
    fn a_comment_that_stands_for_yaml_is_found() {
        for mark in [
            "  # ...",
            "#…",
            "  # ... other fields",
            "  # (devices omitted)",
            "  # ...\n  # ours",
            "  # more devices ...",
            "# --8<-- snip --8<--",
            "  # rest of the spec omitted for brevity",
            "  c: # ...",
            "  c: {} # ...",
        ] {
            let yaml = format!("a: |\n  text\nb:\n{mark}\n  d: 1\n");
            assert_eq!(find_in_yaml(&yaml), Some(3), "{mark}");
        }
        for whole in [
            "a:\n  userData: |-\n    runcmd:\n      # ...\n",
            "- >\n  # ...\n",
            "# spec:\n#   ...\na: 1\n",
            "a: 1 # ...\nb: 'c: #...'\n",
            "# Name truncated.\n# Defaults to Halted if omitted.\na: {} # intentionally omitted\n",
        ] {
            assert_eq!(find_in_yaml(whole), None, "{whole}");
        }
    }

    #[test]
    fn values_and_comments_are_no_marks() {
        for whole in [
            "<a><uuid>...</uuid><description>wait... a > b</description></a>",
            "<a><metadata><x>a <b>c</b> ...</x></metadata><b c='d>e'/></a>",
            "<a><b>1 <!-- GiB --></b><!-- <c/> ... or so --><b><![CDATA[<...>]]></b></a>",
            "<a>\n# ours\n<b/>\n</a>",
        ] {
            assert_eq!(find_in_xml(whole), None, "{whole}");
        }
    }
}
