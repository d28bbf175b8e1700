//! Our verdicts against those of libvirt and QEMU.

use std::process::Command;

use super::*;
use crate::support::names;
use crate::support::qemu::Qemu;

#[test]
#[ignore = "needs virsh"]
fn a_domain_means_the_same_once_libvirt_has_rewritten_it() {
    let scratch = tempfile::tempdir().unwrap();
    let ours = std::fs::read_to_string(repository().join("fixtures/vms/db.xml")).unwrap();
    let ours = ours.replace(
        "</name>",
        "</name><uuid>6d1c3f0e-0000-4000-8000-000000000001</uuid>",
    );
    let own = save(scratch.path(), "own.xml", ours.clone());
    // The test driver has only its own domain type, and only i686.
    let written = save(
        scratch.path(),
        "in.xml",
        ours.replace("'kvm'", "'test'").replace("x86_64", "i686"),
    );
    let script = format!("define {}; dumpxml db", written.display());
    let dumped = Run::of(Command::new("virsh").args(["-q", "-c", "test:///default", &script]))
        .exits(0)
        .stdout;
    let dumped = save(scratch.path(), "out.xml", dumped.replace("'test'", "'kvm'"));
    let check = |path: &Path| {
        run(format!("check {} --nodes {FLEET} -o json", path.display()))
            .exits(0)
            .json()
    };
    assert_eq!(check(&dumped), check(&own));
}

#[test]
#[ignore = "needs QEMU and /dev/kvm"]
fn a_vm_starts_where_qemu_starts_it_needs_kvm() {
    let scratch = tempfile::tempdir().unwrap();
    let probed = run("probe -o json").exits(0);
    let host = save(scratch.path(), "host.json", &probed.stdout);
    // Some KVMs offer less than even qemu64 has.
    let offered = names(&probed.json()["guest"]["features"]);
    let masked = ["cx16", "lahf_lm", "pni", "svm"]
        .into_iter()
        .filter(|name| !offered.contains(*name));
    let masked: Vec<_> = masked.map(|name| format!("-{name}")).collect();
    let mut answers = std::collections::BTreeSet::new();
    for feature in [
        "aes", "avx2", "erms", "fsgsbase", "sse2", "sse4a", "ssse3", "xop", "avx512er",
    ] {
        let flags = [&masked[..], &[format!("+{feature}")]].concat();
        let cpu = format!("qemu64,{},enforce", flags.join(","));
        let starts = Qemu::start(&["-accel", "kvm", "-S", "-cpu", &cpu]).is_ok();
        let vm = save(scratch.path(), "1.conf", "cpu: custom-own");
        let model = format!(
            "cpu-model: own\n\treported-model qemu64\n\tflags {}",
            flags.join(";")
        );
        let model = save(scratch.path(), "cpu-models.conf", model);
        let [vm, model, host] = [&vm, &model, &host].map(|path| path.display());
        run(format!("check {vm} {model} --nodes {host}")).exits(i32::from(!starts));
        answers.insert(starts);
    }
    assert_eq!(answers.len(), 2, "QEMU gave the same answer to all");
}
