//! Decides what each input is read for, and reads it once.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use hostcap_compute::cpu::KubeVirtRelease;
use hostcap_compute::host::Host;
use hostcap_compute::platform::Definitions;
use hostcap_compute::text::{count, some_of};
use hostcap_controller::read;
use hostcap_probe::capture::{Reader, Subject, VmForm, Wanted};

use super::progress::Progress;
use super::{HostArgs, Input};
use crate::context::Context;
use crate::output;

/// What a command reads. Each kind comes from the inputs after its flag, else from the cluster,
/// else from the positional inputs, and where there are none from those after the other flags.
#[derive(Clone, Copy)]
pub(crate) struct Loader<'a> {
    /// What the positional inputs are chiefly for.
    pub(super) subject: Subject,
    inputs: &'a [PathBuf],
    pub(super) hosts: &'a HostArgs,
    /// The inputs after `--vms`; `None` if the command needs no VMs.
    vms: Option<&'a [PathBuf]>,
    pub(super) vm_form: VmForm,
    classes: Option<&'a [PathBuf]>,
    needs_surroundings: bool,
    pub(super) is_one_host: bool,
    pub(super) upgrade: Option<KubeVirtRelease>,
    pub(super) enough_namespace: Option<&'a str>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(subject: Subject, inputs: &'a [PathBuf], hosts: &'a HostArgs) -> Self {
        Self {
            subject,
            inputs,
            hosts,
            vms: None,
            vm_form: VmForm::Any,
            classes: None,
            needs_surroundings: false,
            is_one_host: false,
            upgrade: None,
            enough_namespace: None,
        }
    }

    /// Also reads VMs, unless `flag` is `None`.
    pub(crate) fn vms(mut self, flag: impl Into<Option<&'a Vec<PathBuf>>>, form: VmForm) -> Self {
        (self.vms, self.vm_form) = (flag.into().map(Vec::as_slice), form);
        self
    }

    /// Also reads the VMs as they would be under another release.
    pub(crate) fn upgrade(self, upgrade: Option<KubeVirtRelease>) -> Self {
        Self { upgrade, ..self }
    }

    /// Makes do with one namespace of a cluster, if the user may read no more.
    pub(crate) fn enough_namespace(self, enough_namespace: Option<&'a str>) -> Self {
        Self {
            enough_namespace,
            ..self
        }
    }

    /// Also reads pods and the cluster's settings, as any command does that reads VMs.
    pub(crate) fn surroundings(mut self) -> Self {
        self.needs_surroundings = true;
        self
    }

    /// Also reads classes, unless `flag` is `None`.
    pub(crate) fn classes(mut self, flag: impl Into<Option<&'a Vec<PathBuf>>>) -> Self {
        self.classes = flag.into().map(Vec::as_slice);
        self
    }

    pub(crate) fn load(self, context: &'a Context) -> Result<Input<'a>> {
        self.check_hosts()?;
        let plan = self.plan();
        let (mut files, mut models, mut live_classes) = (Vec::new(), Vec::new(), Vec::new());
        for &(path, wanted) in &plan {
            match name_of_no_file(path) {
                Some(name) if wanted.hosts && name.starts_with(Host::MODEL_PREFIX) => {
                    models.push(model_host(name, context)?);
                }
                Some(name) if wanted.subject == Subject::Classes && self.hosts.cluster => {
                    live_classes.push(name);
                }
                Some(name) if wanted.subject == Subject::Classes => {
                    bail!("there is no file {name}; the name of a live class needs --cluster");
                }
                _ => files.push((path, wanted)),
            }
        }
        // An object in the files replaces the cluster's own, so the cluster comes first.
        let mut definitions = Definitions::default();
        if self.hosts.cluster && plan.iter().any(|(_, wanted)| wanted.vms.is_some()) {
            definitions.context = context.cluster.read(read::kubevirt::context_for_files)?;
        }
        let mut contents = {
            let progress = Progress::of(&files);
            let advance = |bytes| progress.advance(bytes);
            let reader = Reader::new(context.catalog()).with_progress(&advance);
            reader.contents(&files, definitions)?
        };
        if !contents.skipped.is_empty() {
            let skipped = count(contents.skipped.len(), "file");
            let names = some_of(&contents.skipped, 3);
            output::note(format_args!("skipped {skipped}: {names}"));
        }
        if !contents.patches.is_empty() {
            output::note(format_args!(
                "did not apply the kustomize patches in {}; the output of `kustomize build` has them applied",
                some_of(&contents.patches, 3)
            ));
        }
        if !contents.ignored.is_empty() {
            output::note(&contents.ignored);
        }
        let hosts = &mut contents.records.hosts;
        output::rest_on_reads(hosts.iter().filter_map(|host| host.read_at));
        if !models.is_empty() {
            hosts.extend(models);
            hosts.sort_by(|a, b| a.name.cmp(&b.name));
            hosts.dedup();
        }
        Ok(Input {
            loader: self,
            context,
            plan,
            live_classes,
            contents,
        })
    }

    fn check_hosts(&self) -> Result<()> {
        let mut names = self.hosts.nodes.iter().filter_map(|it| name_of_no_file(it));
        if let Some(name) = names.find(|name| !name.starts_with(Host::MODEL_PREFIX)) {
            bail!(
                "--nodes takes files, folders and archives of hosts, and none is called {name}; to \
                 keep only some hosts, use -l 'kubernetes.io/hostname in ({name})', and to name a \
                 command's own HOST, put it before --nodes"
            );
        }
        let has_inputs = self.subject == Subject::Hosts && !self.inputs.is_empty();
        ensure!(
            !self.hosts.cluster || (self.hosts.nodes.is_empty() && !has_inputs),
            "--cluster gives the hosts, so no input can; choose among them with -l, and give VMs \
             with --vms and classes with --class"
        );
        Ok(())
    }

    /// Each input once, with all that is wanted of it.
    fn plan(&self) -> Vec<(&'a Path, Wanted)> {
        let flags = [
            (Subject::Hosts, Some(&self.hosts.nodes[..])),
            (Subject::Vms, self.vms),
            (Subject::Classes, self.classes),
        ];
        let is_open =
            |paths: Option<&[_]>| paths.is_some_and(<[_]>::is_empty) && !self.hosts.cluster;
        let open = flags.iter().filter(|(_, paths)| is_open(*paths));
        let mut open: Vec<_> = open.map(|(kind, _)| *kind).collect();
        let positional = match open.first() {
            Some(first) if !open.contains(&self.subject) => *first,
            _ => self.subject,
        };
        let mut plan: Vec<(&Path, Wanted)> = Vec::new();
        let mut add = |paths: &'a [PathBuf], subject, others: &[Subject], is_required| {
            let earlier = plan.len();
            for path in paths {
                let at = plan[..earlier].iter().position(|(it, _)| it == path);
                let at = at.unwrap_or_else(|| {
                    let wanted = Wanted {
                        subject,
                        is_required,
                        is_one_host: self.is_one_host,
                        ..Wanted::default()
                    };
                    plan.push((path, wanted));
                    plan.len() - 1
                });
                let (wanted, has) = (&mut plan[at].1, |it| subject == it || others.contains(&it));
                wanted.hosts |= has(Subject::Hosts);
                wanted.vms = wanted.vms.or(has(Subject::Vms).then_some(self.vm_form));
                wanted.classes |= has(Subject::Classes);
            }
        };
        add(self.inputs, positional, &open, self.inputs.len() == 1);
        if !self.inputs.is_empty() {
            open.clear();
        }
        for (kind, paths) in flags {
            add(paths.unwrap_or_default(), kind, &open, true);
        }
        // What lies beside the hosts runs on them, whichever VMs are asked about.
        for (_, wanted) in &mut plan {
            let is_needed = self.needs_surroundings || (self.vms.is_some() && wanted.hosts);
            wanted.surroundings = is_needed && wanted.vms.is_none();
        }
        plan.sort_by_key(|(_, wanted)| !wanted.surroundings);
        plan
    }
}

/// An argument that is no file, and looks like no path.
fn name_of_no_file(argument: &Path) -> Option<&str> {
    let is_name = |name: &&str| *name != "-" && !name.contains('/') && !argument.exists();
    argument.to_str().filter(is_name)
}

/// The hypothetical host that `model:NAME` stands for.
fn model_host(argument: &str, context: &Context) -> Result<Host> {
    let (catalog, name) = (context.catalog(), &argument[Host::MODEL_PREFIX.len()..]);
    let model = catalog.find_model(name).context(argument.to_owned())?;
    Ok(Host::of_model(catalog, model))
}
