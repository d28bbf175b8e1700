//! Text for people: aligned, wrapped, and safe to show in a terminal.

use std::borrow::Cow;
use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};
use hostcap_compute::text::some_of;
use hostcap_compute::vm::Answer;
use textwrap::WordSplitter;

const WIDTH: usize = 100;
const LABEL_WIDTH: usize = 13;

/// Text under construction. Control and direction characters in anything given to it are escaped.
#[derive(Default)]
pub(crate) struct Page(String);

impl Page {
    /// One line, as it is.
    pub(crate) fn line(&mut self, text: impl Display) {
        self.0.push_str(printable(&text.to_string()).trim_end());
        self.0.push('\n');
    }

    /// The title of a section, after a gap.
    pub(crate) fn section(&mut self, text: impl Display) {
        self.gap();
        self.styled(Style::new().bold(), |page| page.line(text));
    }

    /// A command's answer, in its colour; it opens the text.
    pub(crate) fn verdict(&mut self, answer: Answer, text: impl Display) {
        let colour = match answer {
            Answer::Yes => AnsiColor::Green,
            Answer::Unknown => AnsiColor::Yellow,
            Answer::No => AnsiColor::Red,
        };
        self.styled(colour.on_default().bold(), |page| page.wrapped("", text));
    }

    /// Adds a sentence to the page's first line, or above that if it ends no sentence.
    pub(crate) fn add_to_headline(&mut self, sentence: impl Display) {
        let first = self.0.lines().next().unwrap_or_default();
        let plain = anstream::adapter::strip_str(first).to_string();
        if plain.ends_with('.') {
            self.0.insert_str(first.len(), &format!(" {sentence}"));
        } else {
            self.0.insert_str(0, &format!("{sentence}\n"));
        }
    }

    fn styled(&mut self, style: Style, write: impl FnOnce(&mut Self)) {
        let mut plain = Self::default();
        write(&mut plain);
        for line in plain.0.lines() {
            self.0 += &format!("{style}{line}{style:#}\n");
        }
    }

    /// What to do next; it ends a command's text.
    pub(crate) fn next(&mut self, text: impl Display) {
        self.gap();
        self.wrapped("Next: ", text);
    }

    /// An empty line, unless the page is empty or ends with one.
    pub(crate) fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// `text`, wrapped and indented under the end of `lead`.
    pub(crate) fn wrapped(&mut self, lead: &str, text: impl Display) {
        let indent = " ".repeat(lead.chars().count());
        let options = textwrap::Options::new(WIDTH)
            .initial_indent(lead)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&printable(&text.to_string()), options) {
            self.line(line);
        }
    }

    /// An indented label with its value; the values of successive fields line up.
    pub(crate) fn field(&mut self, label: &str, value: impl Display) {
        self.wrapped(&format!("  {label:LABEL_WIDTH$} "), value);
    }

    /// A field that lists at most `most` of the names. Without names there is no field.
    pub(crate) fn names(
        &mut self,
        label: &str,
        names: impl IntoIterator<Item: AsRef<str>>,
        most: usize,
    ) {
        let names = some_of(names, most);
        if !names.is_empty() {
            self.field(label, names);
        }
    }

    /// An item of a bulleted list.
    pub(crate) fn bullet(&mut self, text: impl Display) {
        self.wrapped("  - ", text);
    }

    /// One field, with a line for each value.
    pub(crate) fn list(&mut self, label: &str, values: impl IntoIterator<Item: Display>) {
        for (at, value) in values.into_iter().enumerate() {
            self.field(if at == 0 { label } else { "" }, value);
        }
    }

    /// Aligned columns under a header, without borders.
    pub(crate) fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header);
        for row in rows {
            table.add_row(row.iter().map(|cell| printable(cell)));
        }
        for column in table.column_iter_mut() {
            column.set_padding((2, 0));
        }
        table.lines().for_each(|line| self.line(line));
    }

    pub(super) fn as_styled(&self) -> &str {
        &self.0
    }
}

/// A message, which is a clause, as a sentence. A first word that is a name keeps its case.
pub(crate) fn sentence(clause: &str) -> String {
    let word = clause.split(' ').next().unwrap_or_default();
    let is_plain = word
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte == b'\'');
    let (first, rest) = clause
        .split_at_checked(usize::from(is_plain))
        .unwrap_or_default();
    format!("{}{}.", first.to_uppercase(), rest.trim_end_matches('.'))
}

/// Escapes what would let a name start a line, drive the terminal, reorder the text or hide in it.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    escaped(text, is_unprintable, |c| c.escape_default().to_string())
}

/// As [`printable`], for a whole document, whose line ends and tabs stay.
pub(super) fn printable_document(text: &str) -> Cow<'_, str> {
    escaped(text, is_unprintable_in_document, |c| {
        c.escape_default().to_string()
    })
}

/// The same JSON value, with JSON's own escapes for what [`printable`] escapes.
pub(super) fn printable_json(json: &str) -> Cow<'_, str> {
    escaped(json, is_unprintable_in_document, |c| {
        format!("\\u{:04x}", u32::from(c))
    })
}

fn escaped(text: &str, must_escape: fn(char) -> bool, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(must_escape) {
        return text.into();
    }
    let each = |c: char| match must_escape(c) {
        true => escape(c),
        false => c.to_string(),
    };
    text.chars().map(each).collect::<String>().into()
}

fn is_unprintable_in_document(c: char) -> bool {
    is_unprintable(c) && !matches!(c, '\n' | '\t')
}

/// Control characters, Unicode's direction marks, overrides and isolates, its line and paragraph
/// separators, and its spaces of no width.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
}

/// The counts that are not zero, each with its words, as in `2 blocked`.
pub(crate) fn counts<const N: usize>(counts: [(usize, &str); N]) -> impl Iterator<Item = String> {
    let counts = counts.into_iter().filter(|(number, _)| *number > 0);
    counts.map(|(number, what)| format!("{number} {what}"))
}

/// The value, or `absent` in its place.
pub(crate) fn shown_or(value: Option<impl Display>, absent: &str) -> String {
    value.map_or_else(|| absent.to_owned(), |value| value.to_string())
}
