//! A progress bar for long reads, shown on a terminal only.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hostcap_probe::capture::Wanted;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A read that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);

/// The bar is cleared when this is dropped.
pub(super) struct Progress<'a> {
    inputs: &'a [(&'a Path, Wanted)],
    /// `None` without a terminal.
    due: Option<Instant>,
    bytes: AtomicU64,
    bar: OnceLock<ProgressBar>,
}

impl<'a> Progress<'a> {
    pub(super) fn of(inputs: &'a [(&'a Path, Wanted)]) -> Self {
        Self {
            inputs,
            due: io::stderr().is_terminal().then(|| Instant::now() + DELAY),
            bytes: AtomicU64::new(0),
            bar: OnceLock::new(),
        }
    }

    pub(super) fn advance(&self, bytes: u64) {
        let read = self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if self.due.is_some_and(|due| Instant::now() >= due) {
            self.bar.get_or_init(|| self.new_bar()).set_position(read);
        }
    }

    fn new_bar(&self) -> ProgressBar {
        let size =
            |(path, _): &(&Path, _)| Some(path.metadata().ok().filter(|m| m.is_file())?.len());
        let (bar, template) = match self.inputs.iter().map(size).sum() {
            Some(total) => (
                ProgressBar::new(total),
                "Reading {bar:30} {bytes} of {total_bytes}",
            ),
            None => (ProgressBar::no_length(), "Reading {bytes}"),
        };
        let style = ProgressStyle::with_template(template);
        bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear)
    }
}
