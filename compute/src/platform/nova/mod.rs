//! OpenStack Nova's `nova.conf`, which gives every new instance of a compute node its CPU.

mod rules;

use std::collections::BTreeMap;

use super::libvirt_cpu::{LibvirtCpu, Mode};
use super::problem::{Problem, place};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, Component};
use crate::text::before_comment;
use crate::text::fault::quoted;
use crate::vm::{
    Demands, FeaturePolicy, Finding, Kind, NovaCpuCheck, NovaModel, NovaRules, SiliconRule, Topic,
    Vm,
};

const COMMENT_MARKS: [&str; 3] = ["#", ";", "//"];
const VIRT_TYPES: [&str; 6] = ["kvm", "qemu", "lxc", "parallels", "uml", "xen"];

struct Options {
    /// Each option by its section and name, with its line. The last value of an option wins.
    values: BTreeMap<(String, String), (usize, String)>,
    /// The first line about the CPU that ends in a comment, which was read without it.
    commented_line: Option<usize>,
}

fn without_comment(line: &str) -> &str {
    before_comment(line.trim(), &COMMENT_MARKS).unwrap_or(line.trim())
}

/// Whether a text is a configuration file of OpenStack's with a section that Nova has.
pub(crate) fn is_config(text: &str) -> bool {
    text.lines()
        .any(|line| ["[libvirt]", "[DEFAULT]", "[workarounds]"].contains(&without_comment(line)))
}

pub(crate) fn has_libvirt(text: &str) -> bool {
    text.lines()
        .any(|line| without_comment(line) == "[libvirt]")
}

/// One VM for each of the configured models, since nova-compute starts only where all of them run.
pub(crate) fn read(name: &str, text: &str) -> Result<Vec<Vm>, Problem> {
    let options = Options::parse(text)?;
    if !has_libvirt(text) {
        let cause = "it has no [libvirt] section; give the file of nova-compute that sets cpu_mode";
        return Err(Problem::at_line(1, cause));
    }
    let mut models = options.list("cpu_models");
    if models.is_empty() {
        models = options.list("cpu_model");
    }
    let (line, mode) = options
        .get("libvirt", "cpu_mode")
        .unwrap_or((1, "host-model"));
    let refusal = match (mode, models.is_empty()) {
        ("custom", true) => Some("cpu_mode = custom without cpu_models"),
        ("host-model" | "host-passthrough" | "none", false) => {
            Some("cpu_models unless cpu_mode is custom")
        }
        ("custom" | "host-model" | "host-passthrough" | "none", _) => None,
        _ => {
            let cause = format!(
                "cpu_mode is {}, not one of host-model, host-passthrough, custom, none",
                quoted(mode)
            );
            return Err(Problem::at_line(line, cause));
        }
    };
    let virt_type = options.get("libvirt", "virt_type");
    if let Some((line, other)) = virt_type.filter(|(_, it)| !VIRT_TYPES.contains(it)) {
        let cause = format!(
            "virt_type is {}, not one of {}",
            quoted(other),
            VIRT_TYPES.join(", ")
        );
        return Err(Problem::at_line(line, cause));
    }
    let vm = |model: Option<&str>| {
        let model = model.map(spelled_by_libvirt);
        let mut demands = options.demands(mode, model);
        demands.locate(|| Some(place(name, virt_type?.0)));
        if let Some(line) = options.commented_line {
            demands.remarks.warn(Finding::new(
                Topic::Definition,
                "a line ends in a comment: it was judged without the comment, but Nova would take that for a part of the value",
                "give the comment a line of its own",
            ));
            demands.locate(|| Some(place(name, line)));
        }
        let others = models.iter().map(|name| spelled_by_libvirt(name));
        let others = others.filter(|other| Some(*other) != model && !options.skips_comparison());
        demands.guest.companions = others
            .map(|other| options.demands(mode, Some(other)).guest.cpu.clone())
            .collect();
        if let Some(refusal) = refusal {
            let remedy = "set both `cpu_mode = custom` and `cpu_models`, or neither";
            demands.remarks.block(Finding::new(
                Topic::Definition,
                format!("Nova refuses {refusal}"),
                remedy,
            ));
            demands.locate(|| Some(place(name, line)));
        }
        Vm::new(
            format!("{name} ({})", model.unwrap_or(mode)),
            Kind::NovaConfig,
            demands,
        )
    };
    if models.is_empty() {
        return Ok(vec![vm(None)]);
    }
    Ok(models.iter().map(|model| vm(Some(model))).collect())
}

/// Tells Nova's instances which checks the hosts turn off. A host whose `nova.conf` was not read
/// has `None`.
pub(crate) fn lift_checks<'t>(configs: impl Iterator<Item = Option<&'t str>>, vms: &mut [Vm]) {
    let hosts: Vec<_> = configs
        .map(|text| Some(Options::parse(text?).ok()?.rules()))
        .collect();
    let read = || hosts.iter().flatten();
    let any = |check| read().any(|it| it.cpu_check == check);
    let cpu_check = match (any(NovaCpuCheck::Made), any(NovaCpuCheck::Skipped)) {
        (true, true) => NovaCpuCheck::MadeBySome,
        (true, false) => NovaCpuCheck::Made,
        (false, true) if hosts.iter().all(Option::is_some) => NovaCpuCheck::Skipped,
        (false, _) => NovaCpuCheck::Unread,
    };
    let may_skip_versions = read().any(|it| it.may_skip_versions);
    let is_instance = |vm: &&mut Vm| {
        vm.demands
            .guest
            .stack
            .nova
            .as_ref()
            .is_some_and(|it| it.is_instance)
    };
    for vm in vms.iter_mut().filter(is_instance) {
        vm.edit_all_demands(|demands| {
            if let Some(own) = &mut demands.guest.stack.nova {
                (own.cpu_check, own.may_skip_versions) = (cpu_check, may_skip_versions);
            }
        });
    }
}

/// Nova takes a model's name in any case.
fn spelled_by_libvirt(name: &str) -> &str {
    let mut models = Catalog::builtin().every_model().iter();
    models
        .find(|model| model.name.eq_ignore_ascii_case(name))
        .map_or(name, |model| &model.name)
}

impl Options {
    fn parse(text: &str) -> Result<Self, Problem> {
        let mut options = BTreeMap::<_, (usize, String)>::new();
        let (mut section, mut last, mut commented_line) = (None, None, None);
        for (number, line) in (1..).zip(text.lines()) {
            let statement = without_comment(line);
            let is_read = ["[", "cpu_", "hw_machine", "skip_", "virt_type"]
                .iter()
                .any(|it| statement.starts_with(it));
            commented_line =
                commented_line.or((is_read && statement != line.trim()).then_some(number));
            let continued = last
                .as_ref()
                .filter(|_| line.starts_with([' ', '\t']) && !statement.contains(['=', '[']));
            if statement.is_empty() || statement.starts_with(['#', ';']) {
                last = None;
            } else if let Some((_, value)) = continued.and_then(|key| options.get_mut(key)) {
                value.push_str(statement);
            } else if let Some(name) = statement
                .strip_prefix('[')
                .and_then(|rest| rest.strip_suffix(']'))
            {
                (section, last) = (Some(name.to_ascii_lowercase()), None);
            } else if let (Some(section), Some((name, value))) =
                (&section, statement.split_once(['=', ':']))
            {
                let key = (section.clone(), name.trim().to_owned());
                options.insert(
                    key.clone(),
                    (number, value.trim().trim_matches(['"', '\'']).to_owned()),
                );
                last = Some(key);
            } else {
                return Err(Problem::at_line(
                    number,
                    "expected `[section]`, or `name = value` under one, as in nova.conf",
                ));
            }
        }
        Ok(Self {
            values: options,
            commented_line,
        })
    }

    /// An empty value leaves an option at its default.
    fn get(&self, section: &str, name: &str) -> Option<(usize, &str)> {
        let (line, value) = self.values.get(&(section.to_owned(), name.to_owned()))?;
        (!value.is_empty()).then_some((*line, value))
    }

    /// An option of `[libvirt]` whose items are separated by commas.
    fn list(&self, name: &str) -> Vec<&str> {
        let items = self
            .get("libvirt", name)
            .into_iter()
            .flat_map(|(_, value)| value.split(','));
        items
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect()
    }

    /// Whether nova-compute starts without comparing its models with the host.
    fn skips_comparison(&self) -> bool {
        self.has_workaround("skip_cpu_compare_at_startup")
    }

    fn has_workaround(&self, name: &str) -> bool {
        let value = self.get("workarounds", name);
        value.is_some_and(|(_, it)| ["true", "1", "on", "yes"].contains(&&*it.to_lowercase()))
    }

    fn rules(&self) -> NovaRules {
        NovaRules {
            cpu_check: match self.has_workaround("skip_cpu_compare_on_dest") {
                true => NovaCpuCheck::Skipped,
                false => NovaCpuCheck::Made,
            },
            is_instance: false,
            model: None,
            may_skip_versions: self.has_workaround("skip_hypervisor_version_check_on_lm"),
        }
    }

    fn demands(&self, mode: &str, model: Option<&str>) -> Demands {
        let mut demands = Demands::on(&rules::NOVA);
        if let Some((_, other)) = self
            .get("libvirt", "virt_type")
            .filter(|(_, kind)| *kind != "kvm")
        {
            demands.add_unknown(
                format!("its virt_type is {other}, and only KVM guests can be judged"),
                "set `virt_type = kvm`",
            );
        }
        let machines = self.list("hw_machine_type");
        if let Some(machine) = machines
            .iter()
            .find_map(|pair| pair.strip_prefix("x86_64="))
        {
            (demands.guest.cpu.arch, demands.guest.cpu.machine_type) =
                (Arch::X86_64, Some(machine.to_owned()));
        }
        let flags: Vec<_> = self
            .list("cpu_model_extra_flags")
            .iter()
            .map(|flag| flag.to_lowercase())
            .collect();
        let features =
            flags
                .iter()
                .filter(|_| mode != "none")
                .map(|flag| match flag.strip_prefix('-') {
                    Some(name) => (name, FeaturePolicy::Disable),
                    None => (flag.trim_start_matches('+'), FeaturePolicy::Require),
                });
        let cpu = LibvirtCpu {
            mode: match mode {
                "host-model" => Mode::HostModel,
                "host-passthrough" => Mode::Passthrough,
                _ => Mode::Custom,
            },
            model,
            features: features.collect(),
            ..LibvirtCpu::default()
        };
        cpu.apply(&mut demands);
        let mut rules = self.rules();
        rules.model = model.map(|_| NovaModel::of(&demands.guest));
        demands.guest.stack.nova = Some(rules);
        if let Some(model) = model
            .filter(|_| !self.skips_comparison())
            .and_then(|name| Catalog::builtin().model(name))
        {
            let features =
                (&model.libvirt - &demands.guest.cpu.disable) | &demands.guest.cpu.require;
            demands.guest.stack.comparison.silicon.push(SiliconRule {
                component: Component::Nova,
                until: Some(NovaRules::COMPARES_SILICON_UNTIL),
                features,
                workaround: Some("set `skip_cpu_compare_at_startup = True` under [workarounds]; or, if Nova is newer than 26, say so with --stack"),
            });
        }
        demands.pin_unless_tsc_is_fixed(false);
        demands
    }
}
