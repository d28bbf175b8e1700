//! What holds for any definition and any fleet.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::analysis::tests::catalog;
use crate::analysis::tests::fleet::{fleet, options};
use crate::baseline::{Pool, split};
use crate::platform::export::{Subject, Target};

const SAMPLES: [&str; 3] = [
    include_str!("../../../../../fixtures/vms/db.xml"),
    include_str!("../../../../../fixtures/vms/100.conf"),
    include_str!("../../../../../fixtures/vms/cpu-models.conf"),
];

proptest! {
    #![proptest_config(crate::seeded(1024))]
    #[test]
    fn damaged_text_is_read_or_refused_with_its_place(
        sample in select(SAMPLES.to_vec()),
        (at, cut) in (any::<Index>(), 0..12_usize),
        insert in "[<>/'=:;,+ \n\t#é&\\[-]{0,3}|9{20}",
    ) {
        let at = at.index(sample.len());
        let text = format!("{}{insert}{}", &sample[..at], &sample[(at + cut).min(sample.len())..]);
        if let Err(error) = read(&[("file", &text)]) {
            prop_assert!(error.to_string().starts_with("file"));
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(32))]
    #[test]
    fn an_exported_model_starts_and_moves_throughout_its_pool(hosts in fleet(), mut options in options()) {
        // Proxmox cannot fix a TSC frequency.
        options.keep.remove("invtsc");
        options.drop.insert("invtsc");
        for members in split(&hosts).pools {
            let pool = Pool::of(catalog(), &members, &options);
            let export = |target: Target| target.export(catalog(), Subject { pool: &pool, name: "pool", selector: None }).unwrap().text;
            let machine = format!("<os><type machine='{}'/></os>", pool.machine_type.as_ref().unwrap());
            let domain = format!("<domain><name>vm</name>{machine}{}</domain>", export(Target::Libvirt));
            let proxmox = format!("cpu: custom-pool\nmachine: {}+pve1", pool.machine_type.as_ref().unwrap());
            let vms = read(&[("a", &domain), ("b", &proxmox), ("c", &export(Target::Proxmox))]).unwrap();
            for vm in Fleet::new(members.iter().copied()).check(&vms, &Default::default()).unwrap().vms {
                prop_assert_eq!(vm.starts_on.len(), members.len(), "{:?}", vm.refused);
                prop_assert!(vm.moves.iter().all(|route| route.to.len() + 1 >= members.len()) && vm.moves.len() == 1, "{:?}", vm.moves);
            }
        }
    }

    #[test]
    fn host_order_is_irrelevant((hosts, shuffled) in fleet().prop_flat_map(|hosts| (Just(hosts.clone()), Just(hosts).prop_shuffle()))) {
        let vms = read(&[("a", "<cpu mode='host-model'/>")]).unwrap();
        let drained = [hosts[0].name.as_str()];
        prop_assert_eq!(checked(&vms, &hosts, &drained), checked(&vms, &shuffled, &drained));
    }
}
