//! Results go to stdout, and diagnostics to stderr.

mod age;
pub(crate) mod drain;
mod file;
mod text;
pub(crate) mod verdict;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, StdoutLock, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

pub(crate) use age::{rest_on_reads, take_age};
use anyhow::{Context, Result};
pub(crate) use file::{Readers, write_file};
use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;
pub(crate) use text::{Page, counts, printable, sentence, shown_or};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

/// For a result that the VM watch has gauges of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum GaugedFormat {
    Text,
    Json,
    Yaml,
    /// The VM watch's gauges, for node_exporter's textfile collector
    Prometheus,
}

impl GaugedFormat {
    /// `None` for the gauges.
    pub(crate) fn format(self) -> Option<Format> {
        match self {
            Self::Text => Some(Format::Text),
            Self::Json => Some(Format::Json),
            Self::Yaml => Some(Format::Yaml),
            Self::Prometheus => None,
        }
    }
}

/// Prints a result; `text` writes its form for people.
pub(crate) fn emit(
    format: Format,
    result: &impl Serialize,
    text: impl FnOnce(&mut Page),
) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    if format != Format::Text {
        note_age();
    }
    match format {
        Format::Json => stream(text::printable_json, |out| {
            serde_json::to_writer_pretty(&mut *out, result)?;
            Ok(out.write_all(b"\n")?)
        }),
        Format::Yaml => {
            let escape: Escape = if is_terminal {
                text::printable_document
            } else {
                |text| text.into()
            };
            stream(escape, |out| Ok(serde_saphyr::to_io_writer(out, result)?))
        }
        Format::Text => {
            let mut page = Page::default();
            text(&mut page);
            if let Some(age) = take_age() {
                page.add_to_headline(format_args!("The hosts were {age}."));
            }
            // This drops the colours for a pipe, a dumb terminal and NO_COLOR.
            let mut stdout = anstream::stdout().lock();
            finish(stdout.write_all(page.as_styled().as_bytes()))
        }
    }
}

/// A document has no headline, so its age goes to standard error.
fn note_age() {
    if let Some(age) = take_age() {
        note(format_args!("the hosts were {age}"));
    }
}

pub(crate) fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

/// Prints a document. A terminal gets its control and direction characters escaped; a file or a
/// pipe gets the data as it is.
///
/// A reader that has closed the pipe is no error, and leaves the exit code as it would be.
pub(crate) fn print(text: &str) -> Result<()> {
    note_age();
    let mut stdout = io::stdout().lock();
    let text = if stdout.is_terminal() {
        text::printable_document(text)
    } else {
        text.into()
    };
    let written = stdout.write_all(text.as_bytes());
    finish(written.and_then(|()| stdout.flush()))
}

fn finish(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

type Escape = fn(&str) -> Cow<str>;

/// Standard output, with text escaped on its way. No write may end inside a character.
struct EscapedStdout {
    out: StdoutLock<'static>,
    escape: Escape,
    is_closed: bool,
}

/// Prints a document as it is serialized, since one with every VM's hosts can exceed memory.
fn stream(
    escape: Escape,
    serialize: impl FnOnce(&mut BufWriter<EscapedStdout>) -> Result<()>,
) -> Result<()> {
    let stdout = EscapedStdout {
        out: io::stdout().lock(),
        escape,
        is_closed: false,
    };
    // A serializer writes each piece of text whole, and a `BufWriter` never splits a write.
    let mut stream = BufWriter::with_capacity(1 << 15, stdout);
    match serialize(&mut stream) {
        Err(_) if stream.get_ref().is_closed => Ok(()),
        Err(error) => Err(error.context("cannot write the result")),
        Ok(()) => finish(stream.flush()),
    }
}

impl Write for EscapedStdout {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        // Unlike `all`, a fold has no early exit, so it is vectorised.
        let is_plain = |all: bool, byte: &u8| all & matches!(byte, b' '..=b'~' | b'\n');
        let written = if text.iter().fold(true, is_plain) {
            self.out.write_all(text)
        } else {
            self.out
                .write_all((self.escape)(&String::from_utf8_lossy(text)).as_bytes())
        };
        self.is_closed = matches!(&written, Err(error) if error.kind() == ErrorKind::BrokenPipe);
        written.map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Runs `work`, with a spinner on a terminal if that takes long.
pub(crate) fn working<T>(what: &'static str, work: impl FnOnce() -> T) -> T {
    let (done, waiting) = mpsc::channel::<()>();
    thread::scope(|scope| {
        if io::stderr().is_terminal() {
            scope.spawn(move || {
                let mut spinner = None;
                while waiting.recv_timeout(Duration::from_millis(500))
                    == Err(RecvTimeoutError::Timeout)
                {
                    let new = || {
                        ProgressBar::new_spinner()
                            .with_message(what)
                            .with_finish(ProgressFinish::AndClear)
                    };
                    spinner.get_or_insert_with(new).tick();
                }
            });
        }
        let result = work();
        drop(done);
        result
    })
}

/// Shows a page that is no result, such as what a question is about.
pub(crate) fn tell(page: &Page) {
    let _ = anstream::stderr().write_all(page.as_styled().as_bytes());
}

/// Shows one line of progress.
pub(crate) fn tell_line(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

/// An error may have several lines; the later ones are indented.
pub(crate) fn error(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(printable).collect();
    diagnose("error", &lines.join("\n  "));
}

pub(crate) fn warn(message: impl Display) {
    diagnose("warning", &printable(&message.to_string()));
}

pub(crate) fn note(message: impl Display) {
    diagnose("note", &printable(&message.to_string()));
}

fn diagnose(level: &str, message: &str) {
    // There is nowhere left to report a failure to write this.
    let _ = writeln!(io::stderr(), "{level}: {message}");
}
