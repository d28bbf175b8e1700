//! What inputs are read for, and what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::platform::Definitions;
use hostcap_compute::text::{count, some_of};

use super::Records;
use crate::input::manifest::Manifest;

/// The three things that an input can hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Subject {
    /// Nodes, and captures in any format.
    #[default]
    Hosts,
    /// VMs, with the objects that complete them or run beside them.
    Vms,
    /// VirtualMachineClasses.
    Classes,
}

/// Which VMs are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmForm {
    /// Those of every platform.
    Any,
    /// KubeVirt's VirtualMachines, which a class can be put on.
    KubeVirt,
    /// Those, and every object's own text as [`Contents::documents`].
    Documents,
}

/// What to take from one input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// What the input is chiefly for. That decides a text which can be read in two ways, as a
    /// guest's `<cpu>` can.
    pub subject: Subject,
    /// Whether to take its hosts.
    pub hosts: bool,
    /// Which of its VMs to take.
    pub vms: Option<VmForm>,
    /// Whether to take what runs beside VMs and decides how they run, although not its VMs.
    pub surroundings: bool,
    /// Whether to take its classes.
    pub classes: bool,
    /// Whether an input of hosts or of classes is faulty if nothing is taken from it.
    pub is_required: bool,
    /// Whether it describes one host, so that XML elements of different kinds merge.
    pub is_one_host: bool,
}

impl Wanted {
    /// Hosts alone, of which the input must have one.
    pub const HOSTS: Self = Self {
        subject: Subject::Hosts,
        hosts: true,
        vms: None,
        surroundings: false,
        classes: false,
        is_required: true,
        is_one_host: false,
    };

    pub(super) fn has_definitions(self) -> bool {
        self.vms.is_some() || self.classes
    }
}

/// All that was taken from some inputs, and what was left.
#[derive(Debug, Default)]
pub struct Contents {
    /// The hosts.
    pub records: Records,
    /// The VMs.
    pub definitions: Definitions,
    /// The classes, in the order of the inputs.
    pub classes: Vec<Manifest<VirtualMachineClass>>,
    /// For [`VmForm::Documents`], in the order of the inputs.
    pub documents: Vec<Manifest<Document>>,
    /// What was recognised, and not wanted.
    pub ignored: Ignored,
    /// The files and folders that were not read.
    pub skipped: BTreeSet<String>,
    /// The files with kustomize patches, which were not applied.
    pub patches: BTreeSet<String>,
}

/// An object as compact JSON, which takes a tenth of the memory of a tree.
#[derive(Debug)]
pub struct Document {
    /// The whole object.
    pub json: Box<str>,
    /// Whether it is the next of the VirtualMachines in [`Contents::definitions`].
    pub is_vm: bool,
}

/// The number of objects of each kind. It displays as a sentence for a note.
#[derive(Debug, Default)]
pub struct Ignored {
    counts: BTreeMap<String, usize>,
    /// The least file and line, since files are read in no fixed order.
    first: Option<(String, usize)>,
}

impl Ignored {
    /// Whether everything was wanted.
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub(super) fn add(&mut self, kind: String, file: &str, line: usize) {
        *self.counts.entry(kind).or_default() += 1;
        if (self.first.as_ref()).is_none_or(|first| (file, line) < (&first.0, first.1)) {
            self.first = Some((file.to_owned(), line));
        }
    }
}

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, line) = self.first.clone().unwrap_or_default();
        let kinds = (self.counts.iter()).map(|(kind, number)| format!("{kind} ({number})"));
        write!(
            f,
            "ignored {} that this command does not need: {}; the first is in {file}, line {line}",
            count(self.counts.values().sum(), "object"),
            some_of(kinds, 6)
        )
    }
}
