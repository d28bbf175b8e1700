//! The judge's shortcuts give what asking each host alone gives.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, from_value, json};

use super::{HostId, HostIndex, HostSet, Judge, Outlook, Source, VmId};
use crate::analysis::tests::fleet::{as_node, with_clock};
use crate::baseline::Options;
use crate::baseline::tests::kvm;
use crate::cpu::HostModel;
use crate::fleet::{Assumed, Fleet};
use crate::host::Host;
use crate::platform::Definitions;
use crate::vm::{Answer, NodeRule, Topic, Vm};

const EXTRAS: [&str; 7] = ["md-clear", "ssbd", "stibp", "umip", "pdcm", "invtsc", "vmx"];

/// Nodes of few models, each with its own extra features. Some lack a feature of their model.
fn nodes() -> impl Strategy<Value = Vec<Host>> {
    let model = select(vec!["Haswell", "Skylake-Server", "Skylake-Server", "EPYC"]);
    let node = (
        model,
        subsequence(EXTRAS.to_vec(), 0..7),
        any::<bool>(),
        2..4_u64,
    );
    let build = |(at, (model, extras, keeps_erms, ghz)): (usize, (&str, Vec<&str>, bool, u64))| {
        let changes = Vec::from_iter(extras.iter().map(|name| format!("+{name}")));
        let mut host = kvm(&format!("n{at:02}"), model, &changes.join(" "));
        let guest = Arc::make_mut(host.guest.as_mut().unwrap());
        guest.host_model = Some(HostModel {
            name: model.to_owned(),
            require: extras.into_iter().collect(),
            ..HostModel::default()
        });
        if !keeps_erms {
            guest.features.remove("erms");
        }
        let host = with_clock(host, ghz * 1_000_000_000, false);
        let (zone, rack) = (format!("z{}", at % 3), at.to_string());
        let labels = [("zone", &*zone), ("rack", &*rack)];
        as_node(&host, &labels[..at % 4 % 3]).into_host()
    };
    prop::collection::vec(node, 2..24)
        .prop_map(move |all| all.into_iter().enumerate().map(build).collect())
}

fn with_cpu(cpu: Value) -> Vm {
    let instance = json!({"kind": "VirtualMachineInstance", "metadata": {"name": "vm"},
        "spec": {"domain": {"cpu": cpu, "devices": {"autoattachPodInterface": false}}}});
    let mut definitions = Definitions::default();
    definitions
        .add_manifest("test", from_value(instance).unwrap())
        .unwrap();
    definitions.into_workloads().unwrap().remove(0)
}

fn guests() -> Vec<Vm> {
    let feature =
        |name, policy| json!({"model": "Haswell", "features": [{"name": name, "policy": policy}]});
    let mut guests = Vec::from_iter(
        [
            json!({"model": "host-model"}),
            json!({"model": "host-passthrough"}),
            json!({"model": "Skylake-Server"}),
            feature("ssbd", "require"),
            feature("invtsc", "require"),
            feature("umip", "optional"),
            feature("pdcm", "forbid"),
        ]
        .map(with_cpu),
    );
    guests.push(Vm::like_its_host(&Options::default()));
    guests.push(Vm::builder("plain").model("Haswell").build());
    guests
}

fn assert_same(shared: &Outlook, alone: &Outlook, hosts: &HostSet) {
    for (alike, verdict) in shared.verdicts(hosts) {
        assert_eq!(shared.best_of(&alike), Some(verdict.answer));
        alike
            .iter()
            .for_each(|host| assert_eq!(verdict, alone.verdict_on(host)));
    }
    let mut listed = shared.takers().clone();
    for (alike, verdict) in shared.refusals_in_brief(hosts) {
        assert!(!listed.meets(&alike));
        listed |= &alike;
        assert!(
            alike
                .iter()
                .all(|it| shared.verdict_on(it).answer == verdict.answer)
        );
    }
    assert!(hosts.is_subset(&listed));
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn hosts_that_share_a_verdict_would_each_get_it_alone(hosts in nodes()) {
        // No rule reads the brand, and no two hosts with unlike ones are judged together.
        let mut branded = hosts.clone();
        for host in &mut branded {
            Arc::make_mut(&mut host.cpu).brand = Some(host.name.clone());
        }
        let [fleet, of_branded] = [&hosts, &branded].map(|it| Fleet::new(it).assuming(Assumed::ALL));
        let vms = guests();
        let [shared, alone] = [&fleet, &of_branded].map(|fleet| Judge::new(fleet, &vms));
        for vm in (0..vms.len()).map(VmId) {
            let all = &shared.hosts.targets;
            assert_same(&shared.starts(vm), &alone.starts(vm), all);
            for (first, now) in [(0, 0), (1, 1), (0, 1), (1, hosts.len() - 1)] {
                let [first, now] = [first, now].map(HostId);
                let source = Source { first, now };
                assert_same(&shared.moves(vm, source), &alone.moves(vm, source), all);
                let [ours, theirs] = [&shared, &alone].map(|it| it.review(vm, Some(first), &it.starts(vm)));
                prop_assert_eq!(ours, theirs);
            }
        }
    }

    #[test]
    fn the_index_of_labels_finds_the_nodes_that_meet_a_rule(
        hosts in nodes(),
        terms in prop::collection::vec(prop::collection::vec((
            select(vec!["zone", "rack", "none", "metadata.name"]),
            select(vec!["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Near"]),
            subsequence(vec!["z0", "z1", "2", "6", "n01"], 0..3),
        ), 0..3), 8),
    ) {
        let fleet = Fleet::new(&hosts);
        let index = HostIndex::of(&fleet);
        let term = |requirements: &Vec<(&str, &str, Vec<&str>)>| {
            let of = |is_field| Vec::from_iter(requirements.iter()
                .filter(|(key, ..)| (*key == "metadata.name") == is_field)
                .map(|(key, operator, values)| json!({"key": key, "operator": operator, "values": values})));
            from_value(json!({"matchExpressions": of(false), "matchFields": of(true)})).unwrap()
        };
        let affinities = terms.chunks(2).chain(terms.chunks(1));
        let affinities = affinities.map(|terms| NodeRule::Affinity(terms.iter().map(term).collect()));
        for rule in affinities.chain([NodeRule::Selector("zone".into(), "z1".into())]) {
            let meeting = index.targets.filter(|id| rule.is_met_by(index.node(id)));
            prop_assert!(index.admitted(&rule, &index.targets).iter().eq(meeting.iter()), "{rule}");
        }
    }
}

#[test]
fn a_brief_list_stays_short_and_the_nearest_host_is_still_named() {
    let host = |at: usize| {
        let kept = (0..6)
            .filter(|bit| at >> bit & 1 == 0)
            .map(|bit| format!("+{}", EXTRAS[bit]));
        let host = kvm(
            &format!("n{at:02}"),
            "Haswell",
            &Vec::from_iter(kept).join(" "),
        );
        as_node(&host, &[]).into_host()
    };
    let hosts = Vec::from_iter((0..32).map(host));
    let (fleet, vm) = (Fleet::new(&hosts), Vm::builder("vm").build());
    let judge = Judge::new(&fleet, [&vm]);
    let outlook = judge.moves(VmId::FIRST, HostId(0));
    let others = outlook.others();
    assert_eq!(outlook.answer(), Answer::No);
    assert!(outlook.refusals(&others).len() > 12 && outlook.refusals_in_brief(&others).len() <= 10);
    let cause = outlook.cause_among(&others);
    assert_eq!((cause.topic, cause.features.len()), (Topic::Features, 1));
}
