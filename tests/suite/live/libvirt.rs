//! `--libvirt` and `--libvirt-dir`, with a `virsh` of our own.

use std::fs;
use std::path::Path;

use super::{notes, probe, text_of, write_script};
use crate::support::{Run, command, hostcap, names};

const CAPABILITIES: &str = "<capabilities><host><cpu><arch>x86_64</arch></cpu></host>\
    <guest><arch name='x86_64'><machine>q35</machine><domain type='kvm'/></arch></guest></capabilities>";
const DOMAIN: &str = "<domainCapabilities><domain>kvm</domain><arch>x86_64</arch><cpu>\
    <mode name='host-model' supported='yes'><model>EPYC</model><vendor>AMD</vendor></mode>\
    <mode name='custom' supported='yes'><model usable='yes'>EPYC</model></mode></cpu>\
    <features><sev supported='yes'><maxESGuests>0</maxESGuests></sev></features></domainCapabilities>";
const FEATURES: &str =
    "<cpu><feature policy='require' name='lm'/><feature policy='require' name='new-thing'/></cpu>";

fn with_virsh(script: &str, arguments: &[&str]) -> Run {
    let bin = tempfile::tempdir().unwrap();
    write_script(&bin.path().join("virsh"), script);
    let path = format!("{}:/usr/bin:/bin", bin.path().display());
    Run::of(
        command()
            .env("PATH", path)
            .args(["probe", "-o", "json"])
            .args(arguments),
    )
}

fn answering() -> String {
    format!(
        r#"case "$2 $3" in
        "capabilities ") echo "{CAPABILITIES}" ;;
        "domcapabilities --help") ;;
        domcapabilities*) echo "{DOMAIN}" ;;
        hypervisor-cpu-baseline*) grep -q host-model && echo "{FEATURES}" ;;
        nodesevinfo*) printf 'pdh               : cGRo\ncert-chain        : Y2hhaW4=\n' ;;
        esac"#
    )
}

#[test]
fn libvirt_has_the_last_word_on_guests_and_gives_the_sev_keys() {
    let report = with_virsh(&answering(), &["--libvirt", "qemu:///system"])
        .exits(0)
        .json();
    assert_eq!(
        report["guest"]["features"],
        serde_json::json!(["lm", "new-thing"])
    );
    assert_eq!(
        report["labels"]["machine-type.node.kubevirt.io/q35"],
        "true"
    );
    assert_eq!(report["sev"]["pdh"], "cGRo");
    assert_eq!(report["sev"]["certChain"], "Y2hhaW4=");
    assert_eq!(report["cpu"], probe(&[])["cpu"]);
}

#[test]
fn another_hosts_libvirt_is_not_mixed_with_this_host() {
    let uri = "qemu+ssh://root@pve1.invalid/system";
    let report = with_virsh(&answering(), &["--libvirt", uri])
        .exits(0)
        .json();
    assert_eq!(report["name"], "pve1.invalid");
    assert!(
        names(&report["sources"])
            .iter()
            .all(|source| source.starts_with("libvirt"))
    );
}

#[test]
fn a_libvirt_that_fails_or_hangs_is_an_error() {
    let ask = ["--libvirt", "qemu:///system", "--libvirt-timeout"];
    with_virsh(
        "echo 'error: no socket' >&2; exit 1",
        &[&ask[..], &["300"]].concat(),
    )
    .fails_with("cannot ask libvirt at qemu:///system: no socket");
    with_virsh("exec sleep 600", &[&ask[..], &["0.1"]].concat())
        .fails_with("no answer within 100ms");
}

fn write_kubevirt_files(directory: &Path, domain: &str) {
    fs::write(directory.join("capabilities.xml"), CAPABILITIES).unwrap();
    fs::write(directory.join("virsh_domcapabilities.xml"), domain).unwrap();
    fs::write(directory.join("supported_features.xml"), FEATURES).unwrap();
}

#[test]
#[ignore = "needs /dev/kvm"]
fn needs_kvm_to_show_where_kubevirts_files_disagree() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = ["--libvirt-dir", text_of(directory.path())];
    hostcap([&["probe"], &arguments[..]].concat()).fails_with("virsh_domcapabilities.xml");

    write_kubevirt_files(directory.path(), DOMAIN);
    let found = notes(&probe(&arguments), "disagreement");
    let expected = "libvirt shows guest features that KVM does not: new-thing";
    assert!(found.iter().any(|note| note == expected), "{found:#?}");

    // The files were written before KVM was turned on.
    write_kubevirt_files(directory.path(), &DOMAIN.replace(">kvm<", ">qemu<"));
    let report = probe(&arguments);
    assert_eq!(report["guest"], probe(&[])["guest"]);
    let expected = "KVM works, but libvirt describes emulation".to_owned();
    assert!(notes(&report, "disagreement").contains(&expected));
}

#[test]
fn emulation_shows_in_the_labels_but_not_in_a_feature_file() {
    let directory = tempfile::tempdir().unwrap();
    write_kubevirt_files(directory.path(), &DOMAIN.replace(">kvm<", ">qemu<"));
    let print = |format| hostcap(["probe", text_of(directory.path()), "-o", format]).exits(0);
    let label = "cpu-model.node.kubevirt.io/EPYC";
    assert!(print("json").json()["guest"].is_null());
    assert_eq!(print("json").json()["labels"][label], "true");
    assert!(print("labels").stdout.contains(label));
    assert!(!print("nfd").stdout.contains("cpu-"));
}
