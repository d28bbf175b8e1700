//! The hosts, VMs and classes of a command, from its inputs or from the cluster.

use std::collections::HashSet;
use std::mem::take;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::fleet::Gap;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::platform::kubevirt::VirtualMachine;
use hostcap_compute::platform::{Definitions, Workloads};
use hostcap_compute::text::some_of;
use hostcap_controller::{client, read};
use hostcap_probe::capture::{Contents, Document, Records, Subject, VmForm, Wanted};
use hostcap_probe::input::manifest::Manifest;

use super::{Hosts, Loader};
use crate::context::Context;
use crate::output;

const NO_HOSTS: &str =
    "no hosts are given: name an INPUT that holds them or --nodes INPUT, or use --cluster";
const NO_VMS: &str =
    "no VMs are given: name an INPUT that holds them or --vms INPUT, or use --cluster";
const NO_VM_CRD: &str =
    "the cluster has no KubeVirt VirtualMachine CRD; name the VMs with --vms INPUT";

/// How many unreadable hosts an error lists.
const ERRORS_SHOWN: usize = 10;

/// What a [`Loader`] has read. Each kind is handed out once, and the cluster is asked only then.
pub(crate) struct Input<'a> {
    pub(super) loader: Loader<'a>,
    pub(super) context: &'a Context,
    pub(super) plan: Vec<(&'a Path, Wanted)>,
    /// The classes of the cluster that were asked for by name.
    pub(super) live_classes: Vec<&'a str>,
    pub(super) contents: Contents,
}

impl<'a> Input<'a> {
    /// The inputs that were read for what `is_for` says.
    pub(crate) fn paths(&self, is_for: impl Fn(&Wanted) -> bool) -> Vec<&'a Path> {
        let inputs = self.plan.iter().filter(|(_, wanted)| is_for(wanted));
        inputs.map(|(path, _)| *path).collect()
    }

    pub(crate) fn hosts(&mut self) -> Result<Hosts> {
        let faults = self.contents.records.faults().map(|it| it.to_string());
        self.hosts_despite(faults.collect())
    }

    /// For a question about moves. A host that `hostcap collect` could not read is no error here,
    /// since the answer names it.
    pub(crate) fn hosts_for_moves(&mut self) -> Result<Hosts> {
        let Records { hosts, invalid, .. } = &self.contents.records;
        match hosts.is_empty() {
            true => self.hosts(),
            false => self.hosts_despite(invalid.iter().map(ToString::to_string).collect()),
        }
    }

    /// For a command that also works without hosts.
    pub(crate) fn hosts_if_any(&mut self) -> Result<Option<Hosts>> {
        let (flags, records) = (self.loader.hosts, &self.contents.records);
        if flags.are_given() || flags.selector.is_some() || !records.hosts.is_empty() {
            return self.hosts().map(Some);
        }
        (records.faults()).for_each(|fault| output::warn(format_args!("skipped {fault}")));
        Ok(None)
    }

    /// `faults` are an error, unless the user lets them be skipped.
    fn hosts_despite(&mut self, mut faults: Vec<String>) -> Result<Hosts> {
        let (flags, mut records) = (self.loader.hosts, take(&mut self.contents.records));
        if flags.cluster {
            let nodes = self.context.cluster.read(read::nodes)?;
            ensure!(!nodes.is_empty(), "the cluster has no Nodes");
            records.hosts = nodes.into_iter().map(Node::into_host).collect();
        }
        if records.hosts.is_empty() || !(faults.is_empty() || flags.skip_invalid) {
            let is_given = !self.paths(|it| it.subject == Subject::Hosts).is_empty();
            let lacks_hosts = records.hosts.is_empty() && (faults.is_empty() || !is_given);
            let more = faults.drain(ERRORS_SHOWN.min(faults.len())..).count();
            faults.extend((more > 0).then(|| format!("and {more} more")));
            faults.extend(lacks_hosts.then(|| NO_HOSTS.to_owned()));
            bail!(faults.join("\n"));
        }
        (faults.iter()).for_each(|fault| output::warn(format_args!("skipped {fault}")));
        Ok(Hosts {
            all: records.hosts,
            failed_reads: records.failed_reads,
            selector: flags.selector.clone(),
        })
    }

    /// The VMs, with what runs beside them and what could not be read.
    pub(crate) fn workloads(&mut self) -> Result<Workloads> {
        self.workloads_if_any()?.context(self.why_no_vms())
    }

    /// Also gives KubeVirt's VirtualMachines as they are written, if `wants_manifests`.
    pub(crate) fn workloads_and_manifests(
        &mut self,
        wants_manifests: bool,
    ) -> Result<(Workloads, Vec<VirtualMachine>)> {
        let definitions = self.definitions()?.context(self.why_no_vms())?;
        let manifests = if wants_manifests {
            definitions.vms.clone()
        } else {
            Vec::new()
        };
        Ok((
            self.workloads_of(definitions)?.context(self.why_no_vms())?,
            manifests,
        ))
    }

    /// For a command that also works without VMs.
    pub(crate) fn workloads_if_any(&mut self) -> Result<Option<Workloads>> {
        self.definitions()?
            .map_or(Ok(None), |it| self.workloads_of(it))
    }

    fn workloads_of(&self, definitions: Definitions) -> Result<Option<Workloads>> {
        // Only a cluster and collected hosts show that there is no VM.
        let may_be_empty = definitions.has_inventory() || self.has_live_vms();
        let workloads = definitions.into_workloads_and_pods()?;
        if may_be_empty || !workloads.vms.is_empty() {
            return Ok(Some(workloads));
        }
        let given = self.paths(|wanted| wanted.subject == Subject::Vms);
        ensure!(
            given.is_empty(),
            "{} holds no KubeVirt VM, libvirt domain, Proxmox VM, ProxmoxMachine or nova.conf",
            some_of(given.iter().map(|path| path.to_string_lossy()), 4)
        );
        Ok(None)
    }

    /// For a command whose result has no place for the VMs that a cluster did not show.
    pub(crate) fn whole_workloads_if_any(&mut self) -> Result<Option<Workloads>> {
        let workloads = self.workloads_if_any()?;
        self.check_whole(workloads.iter().flat_map(|it| &it.gaps))?;
        Ok(workloads)
    }

    /// KubeVirt's VirtualMachines as they are written, for the commands that change them.
    pub(crate) fn kubevirt_vms(&mut self) -> Result<Definitions> {
        let definitions = self.definitions()?.context(self.why_no_vms())?;
        self.check_whole(&definitions.context.gaps())?;
        let advice = match self.loader.subject {
            Subject::Hosts => "; this command's --vms is only for KubeVirt, so leave it out",
            _ => "",
        };
        ensure!(
            self.has_live_vms() || !definitions.vms.is_empty(),
            "the inputs hold no kubevirt.io VirtualMachine{advice}"
        );
        if !definitions.context.has_config() && self.loader.vm_form != VmForm::Documents {
            output::note("no KubeVirt object was read, so KubeVirt's defaults were assumed");
        }
        Ok(definitions)
    }

    /// The pods and the settings that lie in the inputs of a command without VMs.
    pub(crate) fn surroundings(&mut self) -> Definitions {
        take(&mut self.contents.definitions)
    }

    pub(crate) fn documents(&mut self) -> Vec<Manifest<Document>> {
        take(&mut self.contents.documents)
    }

    /// Whether the VMs are the cluster's own.
    pub(crate) fn has_live_vms(&self) -> bool {
        self.loader.hosts.cluster && self.paths(|wanted| wanted.vms.is_some()).is_empty()
    }

    /// `None` if no input is for VMs, or the cluster has neither KubeVirt nor Deckhouse's VMs.
    fn definitions(&mut self) -> Result<Option<Definitions>> {
        let mut definitions = self.read_definitions()?;
        if let Some(definitions) = &mut definitions {
            definitions.upgrade = self.loader.upgrade;
            if let Some(release) = self.context.catalog().stack().kubevirt {
                definitions.context.allow_for(release);
            }
        }
        Ok(definitions)
    }

    fn read_definitions(&mut self) -> Result<Option<Definitions>> {
        let cluster = &self.context.cluster;
        if self.has_live_vms() {
            let namespace = self.loader.enough_namespace;
            return cluster
                .read(async |client| read::kubevirt::definitions(client, namespace).await);
        }
        let mut definitions = take(&mut self.contents.definitions);
        // What is only written out again meets no pod, quota or budget.
        if self.loader.hosts.cluster && self.loader.vm_form != VmForm::Documents {
            cluster.read(async |client| {
                read::add_surroundings(client, &mut definitions).await;
                Ok(())
            })?;
        }
        Ok((!self.paths(|wanted| wanted.vms.is_some()).is_empty()).then_some(definitions))
    }

    fn why_no_vms(&self) -> &'static str {
        match self.loader.hosts.cluster {
            true => NO_VM_CRD,
            false => NO_VMS,
        }
    }

    fn check_whole<'g>(&self, gaps: impl IntoIterator<Item = &'g Gap>) -> Result<()> {
        let hides_vms = |gap: &&Gap| gap.filled_by.is_none() && self.has_live_vms();
        match gaps.into_iter().find(hides_vms) {
            Some(gap) => bail!("cannot see {}: {}; {}", gap.subject, gap.cause, gap.remedy),
            None => Ok(()),
        }
    }

    /// Whether the classes are all of the cluster's, rather than a choice of the user's.
    pub(crate) fn has_live_classes(&self) -> bool {
        self.loader.hosts.cluster && self.paths(|wanted| wanted.classes).is_empty()
    }

    /// Sorted by name.
    pub(crate) fn classes(&mut self) -> Result<Vec<VirtualMachineClass>> {
        if self.has_live_classes() {
            return self.context.cluster.read(read::classes);
        }
        let classes = self.classes_if_any()?;
        ensure!(
            !classes.is_empty(),
            "no class is given: name an INPUT that holds one or --class INPUT, or use --cluster"
        );
        Ok(classes)
    }

    /// For a command that also works without classes, and in a cluster without their CRD.
    pub(crate) fn classes_if_any(&mut self) -> Result<Vec<VirtualMachineClass>> {
        let cluster = &self.context.cluster;
        if self.has_live_classes() {
            return cluster.read(async |client| match read::classes(client).await {
                Err(client::Error::MissingCrd(_)) => Ok(Vec::new()),
                classes => classes,
            });
        }
        let found = take(&mut self.contents.classes);
        check_classes(&found)?;
        let mut classes: Vec<_> = found.into_iter().map(|found| found.value).collect();
        for name in &self.live_classes {
            classes.push(cluster.read(async |client| read::class(client, name).await)?);
        }
        classes.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(classes)
    }
}

fn check_classes(classes: &[Manifest<VirtualMachineClass>]) -> Result<()> {
    let mut names = HashSet::new();
    for Manifest { value, place, .. } in classes {
        let name = value.name();
        ensure!(!name.is_empty(), "{place}: the class has no name");
        ensure!(names.insert(name), "{place}: class {name} is given twice");
        // An unusable spec is for each command to report.
        for fault in value.faults().iter().filter(|_| value.spec().is_ok()) {
            output::warn(format_args!("class {name} would not be admitted: {fault}"));
        }
        let unknown = some_of(value.unknown_fields(), 5);
        if !unknown.is_empty() {
            output::warn(format_args!("{place}: ignored the unknown {unknown}"));
        }
    }
    Ok(())
}
