//! Text as people paste it: described Nodes, pdsh's lines, cut lscpu, and plain mistakes.

use hostcap_compute::cpu::catalog::Catalog;

use super::{assert_refused, host, read, sample};
use crate::capture::Reader;

#[test]
fn described_nodes_are_the_nodes_themselves() {
    let text = sample("describe-nodes.txt");
    let hosts = read(sample("describe-nodes.json")).unwrap();
    assert_eq!(read(&text).unwrap(), hosts);
    let node = hosts[1].node.as_ref().unwrap();
    assert!(node.ready && node.cordoned && node.unverified && node.taints.len() == 2);
    // A cut at a line's end is refused, or leaves the first Node's labels and taints whole.
    for (end, _) in text.match_indices('\n') {
        if let Ok(cut) = read(&text[..=end]) {
            let [cut, whole] = [&cut, &hosts].map(|hosts| hosts[0].node.as_ref().unwrap());
            assert_eq!((&cut.labels, &cut.taints), (&whole.labels, &whole.taints));
        }
    }
    assert_refused(
        text.replacen("Roles:", "Namespace:", 1),
        "which is not a Node",
    );
    assert_refused(
        text.replacen("/avx=true", "/a\nvx=true", 1),
        "is cut or wrapped",
    );
}

#[test]
fn pdsh_output_is_sorted_by_host() {
    let outputs = [
        ("10.0.0.1", sample("cpuinfo.txt")),
        ("kvm-2", sample("lscpu.txt")),
        ("kvm-3", sample("domcapabilities.xml")),
        ("kvm-4", sample("../fleet/genoa-1.json")),
    ];
    let mut lines = Vec::new();
    for (name, output) in &outputs {
        lines.extend(
            output
                .lines()
                .map(|line| format!("{name}: {line}\n"))
                .enumerate(),
        );
    }
    lines.sort_by_key(|(number, _)| *number);
    let mixed: String = lines.into_iter().map(|(_, line)| line).collect();
    let hosts = read(&mixed).unwrap();
    assert_eq!(hosts.len(), outputs.len());
    for (found, (name, output)) in hosts.iter().zip(&outputs) {
        assert_eq!((&*found.name, found.offer()), (*name, host(output).offer()));
    }

    assert_refused(
        format!("{mixed}wrapped\n"),
        "it does not start with a host's name",
    );

    let failed = format!(
        "kvm-5: ssh: No route to host\npdsh@admin: kvm-5: ssh exited with exit code 255\n{mixed}"
    );
    let records = Reader::new(Catalog::builtin()).records_of_texts([("all", failed)]);
    assert_eq!((records.hosts.len(), records.invalid.len()), (4, 1));
    assert!(
        records.invalid[0]
            .to_string()
            .contains("host kvm-5: its command failed")
    );
}

#[test]
fn lscpu_that_ends_inside_its_flags_is_refused() {
    let text = sample("lscpu.txt");
    let flags = text
        .lines()
        .find(|line| line.starts_with("Flags:"))
        .unwrap();
    let start = text.find(flags).unwrap();
    for (end, _) in flags.match_indices(' ') {
        assert_refused(
            format!("{}\n", &text[..start + end]),
            "it ends inside its flags",
        );
    }
    // Before util-linux 2.37 the flags came last, and grep may leave them so.
    let old = format!("{}{flags}\n", text.replace(&format!("{flags}\n"), ""));
    assert_eq!(host(&old), host(&text));
    assert_refused(
        format!("{}\n", &old[..old.find(" lm ").unwrap()]),
        "inside its flags",
    );
    let filtered = format!("Architecture: x86_64\nVendor ID: AuthenticAMD\n{flags}\n");
    assert_eq!(host(filtered).cpu.features, host(&text).cpu.features);
}

#[test]
fn a_refusal_says_what_the_text_is_and_what_to_run() {
    let lscpu = sample("lscpu.txt");
    for (text, cause) in [
        (
            &*lscpu.replace("Flags:", "Drapeaux :"),
            "another language; run `LC_ALL=C lscpu`",
        ),
        (
            &lscpu.replace("Architecture:", "Architektur:"),
            "another language",
        ),
        (
            &lscpu.replace("Architecture:", "架构："),
            "another language",
        ),
        (
            &lscpu.replace("Vendor ID:", "ID de fornecedor:"),
            "another language",
        ),
        (
            "Model name: EPYC\nModel: 2\nFlags: fpu\n",
            "no line for Architecture, Vendor ID, CPU family;",
        ),
        (
            &format!("lscpu\n{lscpu}"),
            "a line stands above the capture",
        ),
        (
            "NAME     STATUS   ROLES\nnode-a   Ready    <none>\n",
            "run `kubectl get nodes -o json`",
        ),
        ("flags\t\t: fpu vme\n", "a part of /proc/cpuinfo"),
        ("CPU model:           x86_64\nCPU(s): 2\n", "virsh nodeinfo"),
        (
            "error: failed to connect to the hypervisor\n",
            "a command's error message",
        ),
        ("boot: order=scsi0\ncores: 2\n", "it holds no host"),
        (
            "kvm-1 | CHANGED | rc=0 >>\nArchitecture: x86_64\n",
            "Ansible",
        ),
        ("[hypervisors]\nkvm-1\nkvm-2\n", "an INI file"),
        ("<!DOCTYPE html>\n<html></html>", "a web page"),
    ] {
        assert_refused(text, cause);
    }
}

#[test]
fn a_node_may_quote_lscpu() {
    let node = "kind: Node\nmetadata:\n  name: a\n  annotations:\n    cpu: |\n      Flags: fpu\n";
    assert_eq!(host(node).name, "a");
}

#[test]
fn no_refusal_is_in_a_parsers_words() {
    let node = "kind: Node\nmetadata:\n  name: a\n";
    for (text, refusal) in [
        (
            &*node.repeat(2),
            "line 4: kind occurs twice; if two documents were joined, put a line with --- between them",
        ),
        (
            "kind: Node\nmetadata: {}\n",
            "line 2: metadata: the object has no name",
        ),
        (
            "kind: Node\nmetadata: [a]\n",
            "line 2: metadata: the value must be an object",
        ),
        (
            "kind: Node\nmetadata:\n\tname: a\n",
            "line 3: the YAML is indented with a tab, where only spaces may stand",
        ),
        (
            r#"{"kind": "Node", "metadata": {}}"#,
            "line 1: metadata: the object has no name",
        ),
        (
            r#"{"kind": "Node",}"#,
            "line 1: the JSON is not well-formed at column 17: a comma stands before the closing bracket",
        ),
        (
            "{\"schemaVersion\": 1,\n\"tdx\": \"on\"}",
            "line 2: tdx: on is not one of present, absent, denied, unknown",
        ),
        (
            "<cpu>\n<model>a</vendor></cpu>",
            "line 2: <model> is closed by </vendor>",
        ),
        (
            "<cpu><model>&a;</model></cpu>",
            "line 1: the XML has an & that starts no known entity",
        ),
    ] {
        assert_eq!(read(text).unwrap_err(), format!("host: {refusal}"));
    }
}

#[test]
fn flags_that_a_terminal_cut_are_refused_at_any_usual_width() {
    for name in ["lscpu.txt", "cpuinfo.txt"] {
        let text = sample(name);
        for width in 60..=320 {
            let lines = text.lines().map(|line| format!("{line:.width$}\n"));
            assert_refused(String::from_iter(lines), "a terminal cut their line");
        }
        assert_refused(text.replace(" avx ", " ... "), "is truncated");
        assert_refused(
            text.replacen('\n', "\n[...]\n", 1),
            "line 2: the text was shortened",
        );
    }
}

#[test]
fn flags_that_end_before_one_that_their_cpu_always_has_are_refused() {
    let start = "fpu vme de pse tsc msr pae cx8 sse sse2 nx lm pni fma pcid sse4_2 movbe xsave avx";
    let intel = "lahf_lm ssbd ibrs_enhanced avx2 avx512f xsaveopt xsavec dtherm arat pku ospke \
        avx512_vnni md_clear flush_l1d arch_capabilities";
    let amd = "lahf_lm svm avx2 xsaveopt clzero arat npt pfthreshold avic umip pku rdpid succor";
    for (vendor, family, rest) in [("GenuineIntel", 6, intel), ("AuthenticAMD", 25, amd)] {
        let with = |rest: &str| {
            format!(
                "processor: 0\nvendor_id: {vendor}\ncpu family: {family}\nflags: {start} {rest}\nbugs:\n"
            )
        };
        assert!(read(with(rest)).is_ok(), "{vendor}");
        for width in 0..rest.len() {
            assert_refused(with(&rest[..width]), "a terminal cut their line");
        }
    }
    // A hypervisor may hide any later flag, so only the part of a word shows the cut.
    let virtual_cpu = sample("lscpu.txt");
    assert_refused(
        virtual_cpu.replace(" vaes vpclmulqdq rdpid fsrm", " vae"),
        "a terminal cut",
    );
}

#[test]
fn a_capture_that_copying_has_changed_is_refused() {
    for name in [
        "lscpu.txt",
        "cpuinfo.txt",
        "capabilities.xml",
        "domcapabilities.xml",
    ] {
        for changed in ["\\_", "\u{200b}_"] {
            assert!(read(sample(name).replace('_', changed)).is_err(), "{name}");
        }
        assert_refused(
            sample(name).replace("AMD", "AMD."),
            "'.' in the CPU's vendor",
        );
    }
    assert_refused(
        sample("lscpu.txt").replace("sse4_2", "sse4\\_2"),
        "copying has changed",
    );
}

#[test]
fn shortened_documents_are_refused_at_the_dots() {
    for name in ["capabilities.xml", "domcapabilities.xml"] {
        let text = sample(name);
        let (before, after) = text.split_at(text.find("<feature ").unwrap());
        let cause = format!("line {}: the text was shortened", before.lines().count());
        assert_refused(format!("{before}....\n{after}"), &cause);
        assert_eq!(host(format!("{before}<!-- ours -->{after}")), host(&text));
    }
    assert_refused(
        "{\"kind\": \"Node\",\n  ...\n}",
        "line 2: the text was shortened",
    );
    assert_refused(
        "kind: Node\nmetadata:\n  name: a\n  ...\n",
        "the text was shortened",
    );
}

#[test]
fn a_refusal_names_what_a_web_page_or_an_editor_left() {
    assert_refused(
        "kind: Node\nmetadata:\u{a0}a\nspec: {}\n",
        "no-break spaces",
    );
    assert_refused("{\"kind\": \"Node\" // ours\n}", "JSON has no comments");
}
