//! What an update of hosts, or a purchase, would do to VMs.

use super::fleet::{as_node, with_machines};
use super::{catalog, set};
use crate::analysis::{DiffOptions, Update};
use crate::baseline::tests::kvm;
use crate::fleet::Fleet;
use crate::vm::Vm;

#[test]
fn one_hosts_update_is_carried_over_to_its_like_hosts() {
    let node = |name, model, changes| as_node(&kvm(name, model, changes), &[]).into_host();
    let hosts = [
        node("a", "Haswell", ""),
        node("b", "Haswell", ""),
        node("c", "Skylake-Server", ""),
    ];
    let (fleet, updated) = (Fleet::new(&hosts), node("a", "Haswell", "-hle -rtm"));
    let vms = [Vm::builder("tsx").model("Haswell").running_on("c").build()];
    let options = DiffOptions {
        vms: &vms,
        ..DiffOptions::default()
    };
    let lost = |update: &Update| {
        let after = fleet.after(update).unwrap();
        let diff = Fleet::new(&hosts).diff(&Fleet::new(&after), &options);
        let vm = &diff.vms[0];
        assert_eq!(diff.causes[0].vms, ["tsx"]);
        (
            vm.no_longer_starts_on.iter().collect::<Vec<_>>().join(" "),
            vm.broken,
        )
    };
    assert_eq!(
        lost(&Update {
            samples: vec![&updated],
            ..Update::default()
        }),
        ("a b".to_owned(), true)
    );
    assert_eq!(
        lost(&Update {
            lose: set("rtm"),
            ..Update::default()
        }),
        ("a b c".to_owned(), true)
    );
    let stranger = node("x", "Haswell", "");
    assert!(
        fleet
            .after(&Update {
                samples: vec![&stranger],
                ..Update::default()
            })
            .is_err()
    );
}

#[test]
fn a_lost_feature_takes_its_dependants_models_and_labels_along() {
    let record = as_node(&kvm("a", "Skylake-Server", ""), &[]).into_host();
    let poorer = record.without(&set("avx512f"), catalog());
    for guest in [
        poorer.guest.as_ref().unwrap(),
        poorer.node.as_ref().unwrap().guest().unwrap(),
    ] {
        assert!(!guest.features.contains("avx512vl") && guest.features.contains("avx2"));
        assert!(!guest.models.contains("Skylake-Server") && guest.models.contains("Haswell"));
    }
}

#[test]
fn a_newer_stack_takes_away_the_machine_types_that_it_removed() {
    let hosts = [with_machines(
        kvm("a", "Haswell", ""),
        &["pc-q35-2.4", "pc-q35-7.2"],
    )];
    let update = Update {
        stack: "qemu-11.1".parse().unwrap(),
        ..Update::default()
    };
    let after = Fleet::new(&hosts).after(&update).unwrap();
    let names: Vec<_> = after[0]
        .machine_types
        .iter()
        .flat_map(|types| types.iter())
        .map(|t| &t.name)
        .collect();
    assert_eq!(names, ["pc-q35-7.2"]);
}

#[test]
fn an_upgrade_leaves_each_newer_release_and_its_names() {
    let host = |name, stack: &str| {
        let mut host = with_machines(kvm(name, "Haswell", ""), &["pc-q35-9.2", "pc-q35-10.1"]);
        std::sync::Arc::make_mut(&mut host.stack).releases = stack.parse().unwrap();
        host
    };
    let hosts = [host("new", "pve-9.1"), host("old", "pve-8")];
    for stack in ["pve-9", "qemu-10.0", "debian-13"] {
        let update = Update {
            stack: stack.parse().unwrap(),
            ..Update::default()
        };
        let fleet = Fleet::new(&hosts);
        assert_eq!(fleet.hosts_newer_than(&update.stack), ["new"]);
        let after = fleet.after(&update).unwrap();
        let after = Fleet::new(&after);
        let qemus = after
            .hosts()
            .map(|it| it.releases().qemu.unwrap().to_string());
        assert_eq!(Vec::from_iter(qemus), ["10.1", "10.0"], "{stack}");
        assert!(fleet.diff(&after, &DiffOptions::default()).ok, "{stack}");
    }
}

#[test]
fn an_added_host_counts_the_vms_that_it_would_take() {
    let hosts = [
        kvm("have", "Skylake-Server", ""),
        kvm("offer", "Haswell", ""),
    ];
    let vms = ["Haswell", "Skylake-Server"]
        .map(|model| Vm::builder(model).model(model).running_on("have").build());
    let uptake = Fleet::new(&hosts[..1]).uptake(&Fleet::new(&hosts), &vms);
    let [offer] = &uptake[..] else {
        panic!("one added host")
    };
    assert_eq!(
        (
            offer.start.yes,
            offer.start.no,
            offer.moves.yes,
            offer.moves.no
        ),
        (1, 1, 1, 1)
    );
    assert_eq!(offer.causes[0].vms, ["Skylake-Server"]);
}
