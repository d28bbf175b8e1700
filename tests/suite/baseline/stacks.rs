//! Every export on every release: its names against lists made elsewhere, and its meaning against
//! real QEMU and libvirt of two generations.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use hostcap_compute::Fleet;
use hostcap_compute::baseline::{Floor, Pool, PoolRequest, Profile};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::cpu::{Stack, canonical};
use hostcap_compute::platform::export::{Export, Subject, Target};
use hostcap_probe::capture::Reader;
use serde_json::{Value, json};

use super::referees::{expansion, values};
use crate::support::qemu::{Qemu, embedded_libvirt, fetched_stack};
use crate::support::{FLEET, Run, corpus, names, read_json, repository};

/// The files of each fleet: the demo fleet, and each of its hosts alone.
fn demo_fleets() -> Vec<Vec<PathBuf>> {
    let folder = repository().join(FLEET);
    let hosts = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let firsts = hosts.filter(|path| path.to_string_lossy().ends_with("-1.json"));
    firsts.chain([folder]).map(|path| vec![path]).collect()
}

/// Each fleet of the corpus, and each of its CPUs alone.
fn corpus_fleets() -> Vec<Vec<PathBuf>> {
    let mut fleets = Vec::new();
    for folder in ["cpus", "more/cpus"] {
        let expected = read_json(corpus(&format!("{folder}/expected.json")));
        let file = |host: &String| corpus(&format!("{folder}/{host}.cpuid"));
        let listed = expected["fleets"].as_array().unwrap().iter();
        fleets.extend(listed.map(|fleet| names(&fleet["hosts"]).iter().map(file).collect()));
        fleets.extend(
            expected["hosts"]
                .as_object()
                .unwrap()
                .keys()
                .map(|host| vec![file(host)]),
        );
    }
    assert_eq!(fleets.len(), 49);
    fleets
}

/// The pools of `fleets` on one stack.
struct Pools {
    catalog: Catalog,
    pools: Vec<Pool>,
}

impl Pools {
    fn of(fleets: &[Vec<PathBuf>], stack: &str, profiles: &[Profile]) -> Self {
        let catalog = Catalog::builtin().for_stack(stack.parse().unwrap());
        let mut pools = Vec::new();
        for files in fleets {
            let hosts = Reader::new(&catalog).records(files).complete().unwrap();
            for profile in profiles {
                let mut request = PoolRequest::default();
                request.options.profile = *profile;
                let fleet = Fleet::new(&hosts).with_catalog(&catalog);
                let baseline = fleet.baseline(&request, &Floor::default()).unwrap();
                pools.extend(baseline.pools.into_iter().map(|judged| judged.pool));
            }
        }
        Self { catalog, pools }
    }

    fn exports(&self, target: Target) -> impl Iterator<Item = (&Pool, Export)> {
        self.pools.iter().map(move |pool| {
            let subject = Subject {
                pool,
                name: "fleet",
                selector: None,
            };
            (pool, target.export(&self.catalog, subject).unwrap())
        })
    }
}

/// The model and the flags that an export's text names, spelled as it spells them.
fn parse(export: &Export) -> (String, BTreeMap<String, bool>) {
    let text = export.text.trim_end();
    let after = |lead: &str| text.lines().find_map(|line| line.trim().strip_prefix(lead));
    let signed = |flags: Option<&str>| {
        let flags = flags.into_iter().flat_map(|flags| flags.split([',', ';']));
        flags
            .map(|flag| (flag[1..].to_owned(), flag.starts_with('+')))
            .collect()
    };
    match export.target {
        Target::Qemu => {
            let (model, flags) = text.split_once(',').unwrap();
            let flags = flags
                .split(',')
                .filter_map(|flag| match flag.split_once('=')? {
                    (name, state @ ("on" | "off")) => Some((name.to_owned(), state == "on")),
                    _ => None,
                });
            (model.to_owned(), flags.collect())
        }
        Target::Libvirt => {
            let flags = [("require", true), ("disable", false)]
                .into_iter()
                .flat_map(|(policy, on)| {
                    values(text, &format!("policy='{policy}' name='"))
                        .into_iter()
                        .map(move |name| (name, on))
                });
            (
                values(text, "fallback='forbid'>").pop_first().unwrap(),
                flags.collect(),
            )
        }
        Target::Proxmox => (
            after("reported-model ").unwrap().to_owned(),
            signed(after("flags ")),
        ),
        Target::Nova => (
            after("cpu_models = ").unwrap().to_owned(),
            signed(after("cpu_model_extra_flags = ")),
        ),
        _ => {
            let vm: Value = serde_saphyr::from_str(text).unwrap();
            let cpu = &vm["spec"]["template"]["spec"]["domain"]["cpu"];
            let flag = |f: &Value| {
                (
                    f["name"].as_str().unwrap().to_owned(),
                    f["policy"] == "require",
                )
            };
            let flags = cpu["features"].as_array().into_iter().flatten().map(flag);
            (cpu["model"].as_str().unwrap().to_owned(), flags.collect())
        }
    }
}

pub(super) fn canonical_names(list: &Value) -> BTreeSet<String> {
    names(list)
        .iter()
        .map(|name| canonical(name).to_owned())
        .collect()
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_fleets_use_only_the_names_of_each_release() {
    let fleets = [corpus_fleets(), demo_fleets()].concat();
    let stacks = read_json(corpus("stacks.json"));
    let mut releases = 0;
    for (program, targets) in [
        (
            "qemu",
            &[
                Target::Qemu,
                Target::Proxmox,
                Target::Libvirt,
                Target::Kubevirt,
            ][..],
        ),
        (
            "libvirt",
            &[Target::Libvirt, Target::Nova, Target::Kubevirt],
        ),
        ("proxmox", &[Target::Proxmox]),
    ] {
        for (release, known) in stacks[program].as_object().unwrap() {
            let stack = format!("{program}-{release}");
            let (models, features) = (names(&known["models"]), canonical_names(&known["features"]));
            let pools = Pools::of(&fleets, &stack, &[Profile::Safe, Profile::Exact]);
            let (component, asked) = stack.parse::<Stack>().unwrap().releases().last().unwrap();
            for (pool, export) in targets.iter().flat_map(|target| pools.exports(*target)) {
                let place = format!("{stack}, {}, {:?}", export.target, pool.hosts);
                let (model, flags) = parse(&export);
                assert!(models.contains(&model), "{place}: {model}");
                for flag in flags.keys().filter(|_| program != "proxmox") {
                    assert!(features.contains(canonical(flag)), "{place}: {flag}");
                }
                let oldest = export.accepted_by.release(component);
                assert!(
                    oldest.is_some_and(|oldest| oldest <= asked),
                    "{place}: {oldest:?}"
                );
            }
            releases += 1;
        }
    }
    assert_eq!(releases, 15);
}

/// Debian 12's QEMU or virsh, or the installed one, which is Debian 13's release.
fn program(stack: &str, name: &str) -> PathBuf {
    match stack {
        "debian-12" => fetched_stack(stack).join("wrappers").join(name),
        _ => Path::new("/usr/bin").join(name),
    }
}

pub(super) fn qemu_of(stack: &str) -> Qemu {
    let program = program(stack, "qemu-system-x86_64");
    Qemu::start_program(&program, &["-machine", "none", "-accel", "tcg"]).unwrap()
}

/// The flags that need a CPUID leaf which QEMU may not reach, by the vendors' manuals.
const LEAVES: [(&str, &str, u64); 9] = [
    ("xsave", "level", 0xd),
    ("sgx", "level", 0x12),
    ("intel-pt", "level", 0x14),
    ("arch-lbr", "level", 0x1c),
    ("amx-tile", "level", 0x1e),
    ("avx10", "level", 0x24),
    ("topoext", "xlevel", 0x8000_001e),
    ("auto-ibrs", "xlevel", 0x8000_0021),
    ("perfmon-v2", "xlevel", 0x8000_0022),
];

/// QEMU makes a well-formed CPU of every export, and gives it exactly the pool's features.
fn assert_expansions(fleets: &[Vec<PathBuf>]) {
    for stack in ["debian-12", "debian-13"] {
        let (mut qemu, pools) = (
            qemu_of(stack),
            Pools::of(fleets, stack, &[Profile::Safe, Profile::Exact]),
        );
        let targets = [
            Target::Qemu,
            Target::Libvirt,
            Target::Nova,
            Target::Proxmox,
            Target::Kubevirt,
        ];
        let mut seen = BTreeSet::new();
        for (pool, export) in targets.into_iter().flat_map(|target| pools.exports(target)) {
            let place = format!(
                "{stack}, {}, {:?}, {}",
                export.target, pool.hosts, pool.profile
            );
            let (model, flags) = parse(&export);
            let spelled = |(name, on): (&String, &bool)| {
                (pools.catalog.qemu_name(name).to_owned(), json!(on))
            };
            let props: serde_json::Map<_, _> = flags.iter().map(spelled).collect();
            if !seen.insert(format!("{model}{props:?}{}", pool.features)) {
                continue;
            }
            let cpu = expansion(&mut qemu, "full", &model, props.clone());
            for (flag, level, leaf) in LEAVES.into_iter().filter(|(flag, ..)| cpu[flag] == true) {
                assert!(
                    cpu[level].as_u64() >= Some(leaf),
                    "{place}: {flag} at {level} {}",
                    cpu[level]
                );
            }
            let has_version = cpu["avx10-version"].as_u64() > Some(0);
            assert_eq!(cpu["avx10"] == true, has_version, "{place}: avx10");
            if model.starts_with("EPYC") || model.starts_with("Dhyana") {
                assert_eq!(cpu["topoext"], true, "{place}");
            }

            let cpu = expansion(&mut qemu, "static", &model, props);
            let on = cpu
                .as_object()
                .unwrap()
                .iter()
                .filter(|(_, value)| **value == true);
            let mut given: BTreeSet<_> = on.map(|(flag, _)| canonical(flag)).collect();
            let mut promised: BTreeSet<_> = pool.features.iter().collect();
            for feature in &given {
                let missing = pools
                    .catalog
                    .missing_prerequisites(feature, &given.iter().collect());
                assert!(missing.is_empty(), "{place}: {feature} without {missing}");
            }
            // QEMU adds `hypervisor` to every model, and `topoext` is checked above.
            let mut excused = vec!["hypervisor", "topoext"];
            // KVM adds x2apic, which TCG does not, and `ht` follows the guest's topology.
            excused.extend((export.target == Target::Nova).then_some("x2apic"));
            excused.extend((export.target == Target::Kubevirt).then_some("ht"));
            let is_warned_of = |feature: &str| {
                let name = if feature.starts_with("vmx-") {
                    "vmx-*"
                } else {
                    feature
                };
                let mut losses = export.warnings.iter().filter(|warning| {
                    warning.contains("cannot describe") || warning.contains("cannot name")
                });
                losses.any(|warning| warning.split([' ', ',']).any(|word| word == name))
            };
            for set in [&mut given, &mut promised] {
                set.retain(|feature| !excused.contains(feature) && !is_warned_of(feature));
            }
            assert_eq!(given, promised, "{place}");
        }
    }
}

/// libvirt turns every `<cpu>` element for its release into a command line for its QEMU.
fn assert_libvirt_accepts(fleets: &[Vec<PathBuf>]) {
    for stack in ["debian-12", "debian-13"] {
        let dir = tempfile::tempdir().unwrap();
        let pools = Pools::of(fleets, stack, &[Profile::Safe, Profile::Exact]);
        let elements: BTreeSet<_> = pools
            .exports(Target::Libvirt)
            .map(|(_, export)| export.text)
            .collect();
        let emulator = program(stack, "qemu-system-x86_64");
        let convert = |(at, element): (usize, &String)| {
            // The VMs are not meant for this machine.
            let cpu = element.replace("<cpu ", "<cpu check='none' ");
            let domain = format!(
                "<domain type='qemu'><name>a</name><memory>65536</memory><os><type arch='x86_64'>hvm</type></os>\
                 {cpu}<devices><emulator>{}</emulator></devices></domain>",
                emulator.display()
            );
            std::fs::write(dir.path().join(format!("{at}.xml")), domain).unwrap();
            format!("domxml-to-native qemu-argv {at}.xml")
        };
        let unknown_name = elements
            .first()
            .unwrap()
            .replace("</cpu>", "<feature policy='disable' name='cet-ss'/></cpu>");
        let commands: Vec<_> = elements
            .iter()
            .chain([&unknown_name])
            .enumerate()
            .map(convert)
            .collect();
        let mut virsh = Command::new(program(stack, "virsh"));
        virsh.current_dir(&dir).args([
            "-c",
            &embedded_libvirt(&dir.path().join("root")),
            &commands.join(";"),
        ]);
        let run = Run::of(&mut virsh);
        assert_eq!(
            run.stdout.matches(" -cpu ").count(),
            elements.len(),
            "{stack}: {}",
            run.stderr
        );
        assert!(
            run.stderr.contains("cet-ss"),
            "{stack} accepts a name that it lacks"
        );
    }
}

#[test]
#[ignore = "needs QEMU and libvirt of Debian 12 and 13"]
fn real_qemu_and_libvirt_take_the_demo_fleets_exports() {
    assert_expansions(&demo_fleets());
    assert_libvirt_accepts(&demo_fleets());
}

#[test]
#[ignore = "needs QEMU and libvirt of Debian 12 and 13, and the corpus"]
fn real_qemu_and_libvirt_take_the_corpus_fleets_exports() {
    assert_expansions(&corpus_fleets());
    assert_libvirt_accepts(&corpus_fleets());
}

#[test]
#[ignore = "needs libvirt of Debian 12"]
fn an_older_cpu_map_gives_only_its_own_names() {
    let folder = fetched_stack("debian-12").join("usr/share/libvirt/cpu_map");
    let map = hostcap_probe::cpu_map::read(&folder).unwrap();
    for host in ["sapphirerapids-1", "genoa-1", "rome-1"] {
        let (file, folder) = (format!("{FLEET}/{host}.json"), folder.to_str().unwrap());
        let element = super::export(
            "libvirt",
            &[&file, "--cpu-map", folder, "--profile", "exact"],
        );
        let model = values(&element, "fallback='forbid'>").pop_first().unwrap();
        assert!(
            map.models.iter().any(|known| known.name == model),
            "{model}"
        );
        for feature in values(&element, " name='") {
            assert!(
                map.features.iter().any(|known| known.name == feature),
                "{host}: {feature}"
            );
        }
    }
}

#[test]
#[ignore = "needs the corpus and Debian 12's libvirt"]
fn corpus_captures_of_a_model_that_an_older_cpu_map_lacks_keep_their_features() {
    let folder = fetched_stack("debian-12").join("usr/share/libvirt/cpu_map");
    for capture in ["more/cpus/amd-turin.xml", "cpus/amd-rome.xml"] {
        let (file, folder) = (corpus(capture), folder.to_str().unwrap());
        let file = file.to_str().unwrap();
        let [by_map, by_stack] = [["--cpu-map", folder], ["--stack", "libvirt-9.0"]]
            .map(|[flag, value]| super::pool(&[file, flag, value]));
        assert_eq!(by_map["level"], by_stack["level"], "{capture}");
        assert_eq!(by_map["model"], by_stack["model"], "{capture}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_cpus_of_a_newer_stack_get_their_own_models() {
    let turin = [vec![corpus("more/cpus/amd-turin.cpuid")]];
    for (stack, target, model) in [
        ("debian-sid", Target::Libvirt, "EPYC-Turin"),
        ("debian-sid", Target::Proxmox, "EPYC-Genoa"),
        ("pve-9.2", Target::Proxmox, "EPYC-Turin"),
        ("pve-7", Target::Proxmox, "EPYC-Milan"),
    ] {
        let pools = Pools::of(&turin, stack, &[Profile::Safe]);
        let (_, export) = pools.exports(target).next().unwrap();
        assert_eq!(parse(&export).0, model, "{stack}");
    }
}
