//! Folders, archives and wrong files.

use std::process::Command;

use super::*;

const VM: &str = "apiVersion: kubevirt.io/v1\nkind: VirtualMachine\nmetadata: {name: db}\nspec: {template: {spec: {domain: {}}}}\n";

fn folder(files: &[(&str, &str)]) -> Folder {
    Folder::with(files).with_hosts(&pair("icelake-1", json!({})))
}

fn names_and_hosts(run: &Run) -> Vec<String> {
    let vms = run.json()["vms"].take();
    let line = |vm: &Value| {
        format!(
            "{} {}",
            vm["name"].as_str().unwrap(),
            vm["host"].as_str().unwrap_or("-")
        )
    };
    vms.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn etc_pve_is_read_whole_as_a_folder_or_an_archive() {
    let folder = folder(&[
        (
            "pve/corosync.conf",
            "nodelist {\n  node {\n    name: a\n  }\n}\n",
        ),
        (
            "pve/nodes/a/lxc/200.conf",
            "cores: 1\nrootfs: ceph:vm-200-disk-0\n",
        ),
        ("pve/nodes/a/qemu-server/100.conf", "cpu: custom-own\n"),
        ("pve/nodes/b/qemu-server/101.conf", "cores: 2\n"),
        ("pve/priv/ceph/pool.conf", "memory: secret\n"),
        ("pve/storage.cfg", "dir: local\n"),
        (
            "pve/virtual-guest/cpu-models.conf",
            "cpu-model: own\n\treported-model Westmere\n",
        ),
    ]);
    std::os::unix::fs::symlink("nodes/a/qemu-server", folder.path().join("pve/qemu-server"))
        .unwrap();
    Run::of(
        Command::new("tar")
            .args(["czf", "pve.tgz", "pve"])
            .current_dir(folder.path()),
    )
    .exits(0);
    for input in ["pve", "pve.tgz"] {
        let run = folder
            .run(&format!(
                "check {input} --nodes hosts --assume storage -o json"
            ))
            .exits(0);
        assert_eq!(names_and_hosts(&run), ["100 a", "101 b", "200 a"]);
        assert!(run.stderr.contains("skipped 3 files"), "{}", run.stderr);
    }
    let linked = folder.run("check pve/qemu-server pve/virtual-guest --nodes hosts -o json");
    assert_eq!(names_and_hosts(&linked), ["100 a"]);
}

#[test]
fn a_gitops_tree_may_hold_other_files_but_no_unreadable_vm() {
    let folder = folder(&[
        ("git/a/b/c/db.yaml", VM),
        (
            "git/chart/templates/service.yaml",
            "kind: Service\n{{- if .Values.on }}\nspec: {{ x }}\n",
        ),
        ("git/chart/values.yaml", "memory: 4Gi\n"),
        ("git/kustomization.yaml", "kind: Kustomization\n"),
        (
            "git/networks/default.xml",
            "<network><name>default</name></network>",
        ),
    ]);
    let run = folder.run("check git --nodes hosts -o json");
    assert_eq!(names_and_hosts(&run), ["db -"]);
    assert!(
        run.stderr.contains("skipped 3 files") && run.stderr.contains("ignored 1 object"),
        "{}",
        run.stderr
    );
    folder.write(
        "git/chart/templates/vm.yaml",
        format!("{VM}{{{{- end }}}}\n"),
    );
    folder.run("check git --nodes hosts").fails_with("vm.yaml");
}

#[test]
fn a_vm_with_a_problem_is_traced_to_its_file_in_a_folder() {
    let too_new = VM.replace("domain: {}", "domain: {cpu: {model: GraniteRapids}}");
    let run = folder(&[("tree/team/one.yaml", &too_new)]).run("check tree --nodes hosts");
    assert!(
        run.exits(1)
            .stdout
            .contains("defined in    tree/team/one.yaml")
    );
}

#[test]
fn a_must_gather_gives_each_vm_once() {
    let list = format!(
        "apiVersion: v1\nitems:\n- {}\nkind: List\n",
        VM.trim_end().replace('\n', "\n  ")
    );
    let folder = folder(&[
        ("gather/timestamp", "now\n"),
        (
            "gather/image/namespaces/a/kubevirt.io/virtualmachines.yaml",
            &list,
        ),
        (
            "gather/image/namespaces/a/kubevirt.io/virtualmachines/db.yaml",
            VM,
        ),
        ("gather/image/namespaces/a/vms/db/dumpxml.xml", &domain("")),
    ]);
    assert_eq!(
        names_and_hosts(&folder.run("check gather --nodes hosts -o json")),
        ["db -"]
    );
}

#[test]
fn a_list_may_be_larger_than_a_single_text() {
    let padding = "x".repeat(1 << 20);
    let vm = |number| json!({"kind": "VirtualMachine", "metadata": {"name": format!("vm{number}")}, "unread": padding, "spec": {"template": {"spec": {"domain": {}}}}});
    let folder = folder(&[(
        "vms.json",
        &crate::support::list((0..66).map(vm)).to_string(),
    )]);
    assert_eq!(
        folder
            .run("check vms.json --nodes hosts --summary -o json")
            .json()["summary"]["vms"],
        66
    );
}

#[test]
fn a_wrong_file_is_named_for_what_it_is() {
    let report = report_of("rome-1").to_string();
    for (text, cause) in [
        (
            "cpu: a\nmemory: 1\ncpu: b\n",
            "line 3: cpu is given twice; if the files of several VMs were joined",
        ),
        (
            "cpu: a\n[s]\ncpu: a\nsnaptime: 1\ncpu: b\n",
            "line 5: cpu is given twice",
        ),
        (
            "cpu: a\n[PENDING]\ncores: 2\ncpu: b\nname: b\n",
            "line 5: name does not belong under [PENDING]",
        ),
        (
            "cpu: a\n[special:cloudinit]\nname: a\ncpu: b\n",
            "line 4: cpu does not belong",
        ),
        (
            "==> 100.conf <==\ncpu: a\n\n==> 101.conf <==\ncores: 2\n",
            "head or tail has joined",
        ),
        (
            "      VMID NAME   STATUS\n       100 db     running\n",
            "`qm list`",
        ),
        (" Id   Name   State\n 1    db     running\n", "`virsh list`"),
        (
            "NAME   AGE   STATUS\ndb     1d    Running\n",
            "kubectl get vm,vmi -o yaml",
        ),
        ("Architecture: x86_64\nCPU(s): 4\n", "host capture (1)"),
        (
            "<domstatus><domain/></domstatus>",
            "libvirt's private state",
        ),
        ("Id:             1\nName:           db\n", "`virsh dominfo`"),
        (
            "Name:         db\nLabels:       a\nAPI Version:  kubevirt.io/v1\n",
            "`kubectl describe`",
        ),
        (
            ".encoding = \"UTF-8\"\nvirtualHW.version = \"19\"\n",
            "a VMware VM",
        ),
        ("<capabilities/>", "host capture (1)"),
        (&report, "holds no KubeVirt VM"),
        (
            "<domain><name>a</name>\n<devices>",
            "line 1: the XML is truncated",
        ),
        (
            "<domain><name>a</nam></domain>",
            "<name> is closed by </nam>",
        ),
        (
            "<domain><name>a</name><name>b</name></domain>",
            "<name> occurs twice",
        ),
        (
            "<domain><name>a</name><vcpu>two</vcpu></domain>",
            "<vcpu> is \"two\", not a whole number",
        ),
    ] {
        folder(&[("file", text)])
            .run("check file --nodes hosts")
            .fails_with(cause);
    }
}
