//! `hostcap probe`: one host's report.

mod advice;
mod flags;
mod text;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hostcap_compute::host::labels::{LabelOptions, all_labels};
use hostcap_compute::host::{Host, HostReport, NoteKind};
use hostcap_compute::k8s::{check_key, check_value};
use hostcap_probe::live;

pub(super) use self::flags::{LabelArgs, SourceArgs, seconds};
pub(super) use self::text::with_fix;
use crate::context::Context;
use crate::output::{self, Format, emit};
use crate::{Outcome, input};

/// Node Feature Discovery skips a longer feature file whole.
const MAX_NFD_BYTES: usize = 65536;

const EXAMPLES: &str = "\
Examples:
  hostcap probe                             what this host can give a guest
  hostcap probe -o json > $(hostname).json  a report to keep, or to give to other commands
  hostcap probe --libvirt qemu:///system    with machine types, and checked against libvirt
  hostcap probe --root /host -o labels      from a container
  hostcap probe domcapabilities.xml         another host's capture";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A capture to read instead of this host: a file, a directory or -
    #[arg(conflicts_with = "sources")]
    input: Option<PathBuf>,

    #[command(flatten)]
    sources: SourceArgs,

    #[command(flatten)]
    labels: LabelArgs,

    /// What to print
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
    Yaml,
    /// Node labels, one key=value on each line
    Labels,
    /// A feature file for Node Feature Discovery
    Nfd,
    /// KVM's raw answers, which replay as an INPUT
    Kvm,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let sources = args.sources.options();
    let host = || match &args.input {
        Some(path) => input::host(path, context),
        None => Ok(live::probe_record(&sources, context.catalog())?),
    };
    let options = args.labels.options();
    let print_report = |format| {
        let mut report = HostReport::new(host()?, &options);
        drop_invalid(&mut report.labels);
        emit(format, &report, |page| text::write(page, &report.host))
    };
    match args.output {
        Output::Text => print_report(Format::Text)?,
        Output::Json => print_report(Format::Json)?,
        Output::Yaml => print_report(Format::Yaml)?,
        Output::Labels => {
            let report = HostReport::new(host()?, &options);
            for failure in failures(&report.host) {
                output::warn(format_args!("some labels may be missing: {failure}"));
            }
            output::print(&label_lines(report.labels))?;
        }
        Output::Nfd => output::print(&feature_file(&host()?, &options)?)?,
        Output::Kvm => {
            ensure!(
                args.input.is_none(),
                "-o kvm records this host, so it takes no INPUT"
            );
            let answers = live::record_kvm(&sources.root, context.catalog())?;
            emit(Format::Json, &answers, |_| {})?;
        }
    }
    Ok(Outcome::Yes)
}

/// A feature file gets published, so what libvirt offers without KVM stays out of it.
fn feature_file(host: &Host, options: &LabelOptions) -> Result<String> {
    if let Some(failure) = failures(host).next() {
        bail!("Node Feature Discovery would remove what this partial probe lacks: {failure}");
    }
    let lines = label_lines(all_labels(host, host.guest.as_deref(), options));
    ensure!(
        lines.len() <= MAX_NFD_BYTES,
        "the labels take {} bytes, and Node Feature Discovery reads at most {MAX_NFD_BYTES}",
        lines.len()
    );
    Ok(lines)
}

fn failures(host: &Host) -> impl Iterator<Item = String> {
    let notes = host.notes.iter();
    notes.filter(|n| n.kind == NoteKind::Failed).map(with_fix)
}

fn label_lines(mut labels: BTreeMap<String, String>) -> String {
    drop_invalid(&mut labels);
    let line = |(key, value)| format!("{key}={value}\n");
    labels.into_iter().map(line).collect()
}

fn drop_invalid(labels: &mut BTreeMap<String, String>) {
    labels.retain(|key, value| {
        let checked = check_key(key).and_then(|()| check_value(value));
        let warn = |error: &_| output::warn(format_args!("skipped a label: {error}"));
        checked.inspect_err(warn).is_ok()
    });
}
