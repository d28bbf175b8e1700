//! Text for people: aligned, wrapped, and safe to show in a terminal.

use std::borrow::Cow;
use std::fmt::Display;

use comfy_table::{Table, presets};

const WIDTH: usize = 100;
const LABEL_WIDTH: usize = 13;

/// Text under construction. Control characters in anything given to it are escaped.
#[derive(Default)]
pub(crate) struct Page(String);

impl Page {
    /// One line, as it is.
    pub(crate) fn line(&mut self, text: impl Display) {
        self.0.push_str(printable(&text.to_string()).trim_end());
        self.0.push('\n');
    }

    /// An empty line, unless the page is empty or ends with one.
    pub(crate) fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// `text`, wrapped and indented under the end of `lead`.
    pub(crate) fn wrapped(&mut self, lead: &str, text: impl Display) {
        let indent = lead.chars().count();
        let mut line = lead.to_owned();
        for (at, word) in text.to_string().split(' ').enumerate() {
            if at > 0 && line.chars().count() + 1 + word.chars().count() > WIDTH {
                self.line(std::mem::replace(&mut line, " ".repeat(indent)));
            } else if at > 0 {
                line.push(' ');
            }
            line.push_str(word);
        }
        self.line(line);
    }

    /// An indented label with its value; the values of successive fields line up.
    pub(crate) fn field(&mut self, label: &str, value: impl Display) {
        self.wrapped(&format!("  {label:LABEL_WIDTH$} "), value);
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
        table.column_iter_mut().for_each(|column| {
            column.set_padding((2, 0));
        });
        table.lines().for_each(|line| self.line(line));
    }

    pub(crate) fn into_string(self) -> String {
        self.0
    }
}

/// Escapes control characters, so that a name cannot start a line or drive the terminal.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect::<String>().into()
}
