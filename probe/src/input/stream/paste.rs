//! What comes along when a text is copied: prompts, Markdown fences, a mail's quote marks and the
//! indentation of a code block. No reader of a format knows of these.

use hostcap_compute::text::omission::{SHORTENED, is_omission};

use super::first_line;

/// `head` and `tail` start a line so before each of several files.
const TITLE_OF_FILE: &str = "==> ";

/// Removes the quote marks or the indentation that the lines of a whole text start with.
pub(super) fn remove_margin(text: &mut Vec<u8>) {
    while let Some(margin) = margin_of(text) {
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        // An empty line of a quote has no space after its mark.
        let marks = margin.trim_ascii_end();
        let bare = lines.map(|line| {
            let rest = line.strip_prefix(margin).or(line.strip_prefix(marks));
            rest.unwrap_or(line)
        });
        *text = Vec::from_iter(bare).concat();
    }
}

fn margin_of(text: &[u8]) -> Option<&[u8]> {
    let lines = text.split(|&byte| byte == b'\n');
    let mut content = lines.filter(|line| !is_noise(&first_line(line)));
    let first = content.next()?;
    let marks = first.iter().take_while(|byte| b"> \t".contains(byte));
    let margin = &first[..marks.count()];
    if let Some(last) = margin.iter().rposition(|&byte| byte == b'>') {
        let is_quote = content
            .next()
            .is_none_or(|it| it.starts_with(&margin[..=last]));
        // Spaces beyond the first are the text's own.
        return is_quote.then(|| margin.get(..last + 2).unwrap_or(margin));
    }
    (!margin.is_empty() && content.all(|line| line.starts_with(margin))).then_some(margin)
}

/// The length of the blank lines, comments and prompts at the start.
pub(super) fn preamble(text: &[u8]) -> usize {
    // Further down, a line that starts with `>` may be a part of the content that was quoted.
    let is_command = |line: &str| line.starts_with("> ") && !line.contains([':', '<', '{']);
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let heads = lines.map(|line| (line.len(), first_line(line.trim_ascii_start())));
    let noise = heads.take_while(|(_, line)| is_noise(line) || is_command(line));
    noise.map(|(length, _)| length).sum()
}

/// A text of lines, in which each prompt, fence and comment is a line that starts with `#`.
pub(super) fn commented_out(text: &str, first_line: usize) -> Result<String, String> {
    let mut clean = String::with_capacity(text.len());
    for (number, line) in (first_line..).zip(text.split_inclusive('\n')) {
        if line.contains('\x1b') {
            return Err(format!(
                "line {number} holds a terminal's colour codes; redirect the command to a file"
            ));
        } else if line.starts_with(TITLE_OF_FILE) {
            return Err(format!(
                "line {number}: head or tail has joined several files; give each by itself, or their folder"
            ));
        } else if !is_noise(line)
            && line
                .split([':', '='])
                .next()
                .is_some_and(|key| key.contains("\\_"))
        {
            return Err(format!(
                "line {number} has Markdown's \\_ for an underscore; give the raw text"
            ));
        } else if is_omission(line) {
            return Err(format!("line {number}: {SHORTENED}"));
        }
        let is_kept = line.starts_with(|c: char| c == '#' || c.is_whitespace()) || !is_noise(line);
        clean.push_str(if is_kept { line } else { "#\n" });
    }
    Ok(clean)
}

/// Whether a fence or a quote starts somewhere below the first line.
pub(crate) fn has_block_below(text: &str) -> bool {
    let mut later = text.lines().skip(1);
    later.any(|line| ["```", "~~~", "> "].iter().any(|it| line.starts_with(it)))
}

/// Whether a line that has passed [`commented_out`] says nothing.
pub(crate) fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|c| c == '#')
}

/// Whether a line is blank, a comment, or came along when the text was copied.
pub(crate) fn is_noise(line: &str) -> bool {
    let line = line.trim();
    is_blank_or_comment(line)
        || line.starts_with("//")
        || line.starts_with(';')
        || (line.starts_with("/*") && line.ends_with("*/"))
        || is_wrapping(line)
}

/// Whether a line is a prompt, a fence, or the title of a file or of a mail's quote.
pub(super) fn is_wrapping(line: &str) -> bool {
    let line = line.trim_end();
    is_fence(line)
        || line.starts_with(TITLE_OF_FILE)
        || (line.ends_with(" wrote:") && !line.contains(": "))
        || is_prompt(line)
}

/// Markdown's or a forum's, with at most a language after it. Anything more may be content.
fn is_fence(line: &str) -> bool {
    let language = line.trim_start_matches(['`', '~']);
    let is_word = language
        .trim()
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '-');
    let is_tag = ["[CODE]", "[/CODE]"].contains(&line)
        || line.starts_with("[CODE=") && line.find(']') == Some(line.len() - 1);
    is_tag || line.len() - language.len() >= 3 && is_word
}

/// As in `$ cpuid -r`, `[root@a ~]# lscpu`, `me@a ~ %` or `PS C:\> kubectl get nodes`.
fn is_prompt(line: &str) -> bool {
    // cmd.exe puts no space after its prompt, and some prompts have a line of their own above them.
    if line.get(1..3) == Some(":\\") && line.contains('>') || line.starts_with(['┌', '╭']) {
        return true;
    }
    let is_end = |word: &str| word.ends_with(['$', '#', '%', '>', '❯', '➜']);
    let words = Vec::from_iter(line.split_whitespace().take(4));
    let Some(end) = words.iter().position(|word| is_end(word)) else {
        return false;
    };
    let prompt = &words[..=end];
    let names_place = prompt.iter().any(|word| word.contains(['@', '~', '\\']));
    // No line of any format has a key, a tag or a string where a prompt stands.
    let is_content = |word: &&str| {
        word.ends_with(':')
            || word.contains(['<', '"', '{', '='])
            || (word.contains(':') && !names_place)
    };
    match prompt {
        [first, ..] if *first == "-" || (first.starts_with('>') && line != ">") => false,
        // `virsh #` is a prompt, and `[libvirt] # cpu` a line with a comment.
        [first, .., "#"] if !names_place && *first != "virsh" => false,
        _ => !prompt.iter().any(is_content),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_setting_is_taken_for_a_prompt() {
        for prompt in [
            "$",
            "pve1#",
            "virsh # dumpxml db",
            "(env) me@a:~$ ls",
            "a ~ # lscpu",
            ">",
        ] {
            assert!(is_wrapping(prompt), "{prompt}");
        }
        for setting in [
            "cpu:host # fast",
            "cpu_mode = custom # old",
            "password=abc$",
            "[workarounds] # ours",
            "description: as Ann wrote:",
            "> hostpci0: 01:00",
            "- 50%",
        ] {
            assert!(!is_wrapping(setting), "{setting}");
        }
    }
}
