//! Files that are cut short or broken: none is a yes, and no error quotes a password.

use super::*;

fn hosts() -> Folder {
    Folder::with(&[]).with_hosts(&pair("skylake-1", json!({})))
}

/// An instance on `a`, as kubectl prints it.
fn instance(name: &str, migratable: &str) -> String {
    format!(
        "apiVersion: kubevirt.io/v1\nkind: VirtualMachineInstance\nmetadata:\n  name: {name}\nspec:\n  domain:\n    \
         cpu:\n      model: Westmere\n    devices: {{}}\n    memory:\n      guest: 1Gi\n  evictionStrategy: LiveMigrate\n\
         status:\n  conditions:\n  - status: '{migratable}'\n    type: LiveMigratable\n  nodeName: a\n  phase: Running\n"
    )
}

#[test]
fn no_cut_within_a_stuck_instance_makes_a_drain_a_yes() {
    let folder = hosts();
    let drain = |text: &str| {
        folder.write("vms/all.yaml", text);
        folder.run("drain a --vms vms --nodes hosts --assume storage,networks,cluster")
    };
    let (fine, stuck) = (instance("web", "True") + "---\n", instance("db", "False"));
    drain(&fine).exits(0);
    let line_ends = stuck.match_indices('\n').map(|(at, _)| at);
    for length in line_ends.flat_map(|at| [at - 3, at + 1]) {
        let cut = &stuck[..length];
        assert_ne!(drain(&format!("{fine}{cut}")).code, Some(0), "{cut}");
    }
}

#[test]
fn a_proxmox_file_that_lacks_its_end_is_unknown() {
    let whole = "boot: order=scsi0\ncores: 2\ncpu: Westmere\nmemory: 4096\nscsi0: none\nvmgenid: 1";
    for (length, verdict) in [
        (whole.len(), "yes"),
        (whole.find("memory").unwrap(), "unknown: ends before scsi0"),
        (
            whole.find("\nvmgenid").unwrap(),
            "unknown: ends within a line",
        ),
    ] {
        let folder = hosts();
        folder.write("100.conf", &whole[..length]);
        assert_verdict(
            &folder.check("100.conf --nodes hosts")[0].start_on("a"),
            verdict,
            verdict,
        );
    }
}

#[test]
fn no_error_quotes_a_password() {
    let vm = "kind: VirtualMachine\nmetadata: {name: a}\nspec:\n";
    let template = r#"{"kind": "Template", "metadata": {"name": "a"}, "objects": [{"kind": "VirtualMachine",
        "metadata": {"name": "a"}, "spec": {"template": "hunter2"}}]}"#;
    for text in [
        &format!("{vm}  userData: |\n      a\n    password: hunter2\n"),
        &format!("{vm}  template: hunter2\n"),
        &format!("{vm}  password: *hunter2\n"),
        &format!("{vm}  password: {{{{ hunter2\n"),
        &format!("{vm}  a: {{pw hunter2, pw hunter2}}\n"),
        "kind: Pod\nmetadata: {name: a}\nspec: hunter2\n",
        "kind: Node\nmetadata: hunter2\n",
        r#"{"kind": "Pod", "metadata": {"name": "a"}, "spec": "hunter2"}"#,
        r#"{"kind": "Node", "password": "hunter2" x}"#,
        r#"{"items": ["hunter2"]}"#,
        r#"{"items": []} hunter2"#,
        template,
        "<graphics passwd='hunter2'",
        "<domain><graphics passwd=hunter2/></domain>",
        "<domain><name>a</name><vcpu>1</vcpu></domain>hunter2",
        "cores: 1\ncipassword hunter2\n",
        "cores: 1cipassword: hunter2\n",
        "cpu: host,flags=+aescipassword: hunter2\n",
        "[libvirt]\ncpu_mode = custom\n  password: hunter2\n",
        "[libvirt]\nhunter2\n",
        "processor : 0\nhunter2\n",
        "hunter2\n",
    ] {
        let folder = hosts();
        folder.write("file", text);
        for line in [
            "check file --nodes hosts",
            "baseline file",
            "class file --nodes hosts",
            "adopt file --nodes hosts",
            "baseline --cluster --kubeconfig file",
        ] {
            let run = folder.run(line).exits(2);
            assert!(!run.stderr.contains("hunter2"), "{line}: {}", run.stderr);
        }
    }
}

#[test]
fn an_error_names_the_field_of_a_wrong_value() {
    for text in [
        "kind: Pod\nmetadata: {name: a}\nspec:\n  containers: hunter2\n",
        r#"{"kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": "hunter2"}}"#,
    ] {
        let folder = hosts();
        folder.write("file", text);
        folder
            .run("check file --nodes hosts")
            .fails_with("spec.containers: the value must be a list");
    }
}
