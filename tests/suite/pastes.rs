//! VMs as people paste them or keep them in Git: wrapped, shortened, commented and misspelt.

use std::fs;

use crate::support::{FLEET, Run, command, repository};

const PROXMOX: &str = "name: web\ncores: 2\ncpu: Broadwell-noTSX\nmemory: 4096\n";
const NOVA: &str = "[libvirt]\ncpu_mode = custom\ncpu_models = Broadwell-noTSX\n";
const DOMAIN: &str = "<domain type='kvm'>\n<name>web</name>\n<memory unit='GiB'>4</memory>\n\
    <cpu><model>Broadwell-noTSX</model></cpu>\n</domain>\n";
const KUBEVIRT: &str = "apiVersion: kubevirt.io/v1\nkind: VirtualMachine\nmetadata: {name: web}\n\
    spec:\n  template:\n    spec:\n      domain:\n        cpu: {model: Broadwell-noTSX}\n        \
    memory: {guest: 4Gi}\n        devices: {autoattachPodInterface: false}\n";
const SAMPLES: [(&str, &str); 4] = [
    ("100.conf", PROXMOX),
    ("nova.conf", NOVA),
    ("web.xml", DOMAIN),
    ("web.yaml", KUBEVIRT),
];

/// Checks `input` among these files against two like hosts.
fn check_in(files: &[(&str, &str)], input: &str, flags: &[&str]) -> Run {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let hosts = [1, 2].map(|number| repository().join(format!("{FLEET}/skylake-{number}.json")));
    let mut check = command();
    check
        .current_dir(&folder)
        .args(["check", input])
        .args(flags);
    Run::of(check.arg("--nodes").args(hosts))
}

fn check(name: &str, text: &str) -> Run {
    check_in(&[(name, text)], name, &[])
}

#[track_caller]
fn assert_says(run: Run, code: i32, words: &str) {
    let run = run.exits(code);
    let output = run.stdout + &run.stderr;
    let output = Vec::from_iter(output.split_whitespace()).join(" ");
    assert!(output.contains(words), "no {words:?} in: {output}");
}

#[test]
fn a_wrapped_vm_reads_like_a_clean_one_in_every_format() {
    for (name, text) in SAMPLES {
        let clean = check(name, text).exits(0).stdout;
        let with_margin =
            |margin| String::from_iter(text.lines().map(|it| format!("{margin}{it}\n")));
        for pasted in [
            format!("```\n{text}```\n"),
            format!("~~~ini\n{text}~~~"),
            format!("[CODE]\n{text}[/CODE]\n"),
            format!("┌──(me㉿a)-[~]\n└─$ cat {name}\n{text}"),
            format!("root@pve1:~# cat {name}\n{text}root@pve1:~# "),
            format!("// ours\n{text}# the end\n[me@a ~]$\n"),
            format!("Ann wrote:\n> ```\n{}> ```\n>\n", with_margin("> ")),
            with_margin("> > "),
            with_margin("    "),
        ] {
            assert_eq!(check(name, &pasted).exits(0).stdout, clean, "{pasted}");
        }
    }
}

#[test]
fn a_quoted_setting_is_never_dropped_as_a_prompt() {
    check("100.conf", &format!("{PROXMOX}> hostpci0: 01:00\n")).fails_with("line 5");
}

#[test]
fn a_shortened_vm_is_refused_at_the_dots() {
    for (name, text) in &SAMPLES[..3] {
        let shortened = text.replacen('\n', "\n...\n", 1);
        check(name, &shortened).fails_with("line 2: the text was shortened");
    }
}

#[test]
fn dots_within_a_manifest_do_not_end_it() {
    let shortened = KUBEVIRT.replace("        memory", "...\n        memory");
    check("web.yaml", &shortened).fails_with("line 9: the text was shortened");
    check("web.yaml", &format!("{KUBEVIRT}...\n")).exits(0);
}

#[test]
fn prose_above_a_pasted_block_is_named() {
    for (name, text) in SAMPLES {
        check(name, &format!("Here is my VM:\n```\n{text}```\n"))
            .fails_with("other text stands above");
    }
}

#[test]
fn a_comment_after_a_setting_is_read_and_named() {
    let commented = PROXMOX.replace("noTSX", "noTSX # the oldest");
    assert_says(
        check("100.conf", &commented),
        0,
        "drop the whole line (100.conf, line 3)",
    );
    // On a node, the VM runs without that line.
    let on_node = "nodes/skylake-1/qemu-server/100.conf";
    assert_says(check(on_node, &commented), 1, "1 is unknown");
    let commented = NOVA
        .replace("]", "] # CPUs")
        .replace("custom", "custom ; ours");
    assert_says(check("nova.conf", &commented), 0, "(nova.conf, line 1)");
    let quoted = check("100.conf", &format!("{PROXMOX}args: -name 'web #1'\n"));
    assert!(!quoted.exits(0).stdout.contains("comment"));
    check("cpu-models.conf", "cpu-model: a\n\tflags +aes # ours\n")
        .fails_with("line 2: the line ends in a comment");
}

#[test]
fn a_comment_that_stands_for_a_part_of_a_manifest_is_refused() {
    let says = |line| format!("line {line}: the comment here says that the text was shortened");
    let within = KUBEVIRT.replace("        memory", "        # ...\n        memory");
    check("web.yaml", &within).fails_with(&says(9));
    check("web.yaml", &format!("{KUBEVIRT}---\n# ...\n")).fails_with(&says(12));
    let item = KUBEVIRT.trim_end().replace('\n', "\n  ");
    let list = format!("apiVersion: v1\nkind: List\nitems:\n# ...\n- {item}\n");
    check("web.yaml", &list).fails_with(&says(4));
    check("web.yaml", &list.replace("# ...", "# ours")).exits(0);
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n# ...\n---\n";
    check("web.yaml", &format!("{service}{KUBEVIRT}")).exits(0);
    let script = "      volumes:\n      - name: init\n        cloudInitNoCloud:\n          \
        userData: |\n            # ...\n";
    check("web.yaml", &format!("{KUBEVIRT}{script}")).exits(0);
}

#[test]
fn a_misspelt_model_gets_a_suggestion() {
    for (name, text) in SAMPLES {
        let run = check(name, &text.replace("Broadwell", "Brodwell"));
        assert_says(run, 1, "(did you mean Broadwell-noTSX?)");
    }
    let with_type = |name| PROXMOX.replace("Broadwell-noTSX", name);
    assert_says(
        check("100.conf", &with_type("x86-64-v2-aes")),
        1,
        "did you mean x86-64-v2-AES?",
    );
    let files = [
        ("100.conf", &*with_type("custom-ofice")),
        ("cpu-models.conf", "cpu-model: office\n"),
    ];
    check_in(&files, ".", &[]).fails_with(
        "100.conf, line 3: its CPU type custom-ofice is not defined; did you mean custom-office?",
    );
    assert!(
        !check("100.conf", &with_type("EPYC"))
            .exits(1)
            .stdout
            .contains("did you mean")
    );
}

#[test]
fn a_finding_about_a_definition_names_its_file_and_line() {
    let command_line = "<qemu:commandline><qemu:arg value='-warp'/></qemu:commandline>\n</domain>";
    for (name, text, line) in [
        ("100.conf", format!("{PROXMOX}warp: 1\n"), 5),
        ("100.conf", format!("args: -warp\n{PROXMOX}"), 1),
        ("nova.conf", format!("{NOVA}virt_type = qemu\n"), 4),
        (
            "web.xml",
            format!("\n{}", DOMAIN.replace("<cpu>", "<warp/>\n<cpu>")),
            5,
        ),
        ("web.xml", DOMAIN.replace("</domain>", command_line), 5),
        ("web.yaml", format!("\n\n{KUBEVIRT}      warp: 1\n"), 3),
    ] {
        assert_says(check(name, &text), 1, &format!("({name}, line {line})"));
        let problems = check_in(&[(name, &text)], name, &["-o", "json"]).json()["problems"].take();
        assert_eq!(problems[0]["places"][0], format!("{name}, line {line}"));
    }
}

#[test]
fn a_fault_in_a_domain_names_the_line_of_its_element() {
    let with = |attribute| {
        check(
            "web.xml",
            &DOMAIN.replace("<cpu>", &format!("<cpu {attribute}>")),
        )
    };
    with("mode='costum'").fails_with("line 4: ");
    assert_says(with("check='full'"), 0, "(web.xml, line 4)");
}

#[test]
fn a_key_with_markdowns_escapes_is_refused() {
    check("nova.conf", &NOVA.replace('_', "\\_")).fails_with("line 2 has Markdown's");
}

#[test]
fn a_mistyped_keyword_is_an_error() {
    check("nova.conf", &format!("{NOVA}virt_type = KVM\n"))
        .fails_with("line 4: virt_type is \"KVM\"");
    let spaced = KUBEVIRT.replace("VirtualMachine", "' VirtualMachine '");
    check("web.yaml", &format!("{KUBEVIRT}---\n{spaced}")).fails_with("there is no kind");
}

#[test]
fn ordinary_qemu_arguments_are_understood() {
    let with = |arguments| check("100.conf", &format!("{PROXMOX}args: {arguments}\n"));
    for plain in [
        "-audiodev spice,id=a -device ich9-intel-hda -device hda-output,audiodev=a",
        "-object iothread,id=i -overcommit cpu-pm=on -vga qxl -display none -serial pty",
        "-vnc none -netdev user,id=n",
        "-set device.scsi0.rotation_rate=1 -global ICH9-LPC.disable_s3=1",
        r#"-device '{"driver":"usb-tablet"}'"#,
    ] {
        assert_says(with(plain), 0, "1 of 1 VM is fine");
    }
    for listener in [
        "-serial tcp:127.0.0.1:4555,server,nowait",
        "-monitor telnet::4444,server=on,wait=off",
        "-chardev socket,id=s,host=::,port=4555,server=on",
        "-vnc 0.0.0.0:77,password=on",
        "-spice port=5930",
        "-netdev user,id=n,hostfwd=tcp::2222-:22",
    ] {
        assert_says(
            with(listener),
            1,
            "nothing shows that its TCP ports are free",
        );
        let files = [("100.conf", &*format!("{PROXMOX}args: {listener}\n"))];
        check_in(&files, "100.conf", &["--assume", "networks"]).exits(0);
    }
    for (arguments, need) in [
        ("-audiodev pa,id=a", "has the sound server"),
        (
            "-object input-linux,id=k,evdev=/dev/input/event3",
            "has the input device",
        ),
        ("-serial /dev/ttyS0", "has the serial or parallel port"),
        ("-serial tcp:192.0.2.1:4555,server", "has -serial, which"),
        ("-serial tcp:localhost:4555", "has -serial, which"),
        ("-vnc 192.0.2.1:77", "has -vnc, which"),
        (
            "-nic user,hostfwd=tcp:192.0.2.1:2222-:22",
            "has -nic, which",
        ),
        ("-nic user,tftp=/srv/boot", "names: /srv/boot"),
        ("-device virtio-vga-gl", "has a GPU for OpenGL"),
        ("-acpitable file=/root/ssdt.dat", "names: /root/ssdt.dat"),
        (
            "-drive file=rbd:pool/a:key=hunter2",
            "has -drive, which hostcap does not",
        ),
    ] {
        assert_says(with(arguments), 1, need);
    }
}

#[test]
fn a_kustomize_patch_is_no_vm_and_leaves_a_doubt_only_if_it_may_matter() {
    let head = "apiVersion: kubevirt.io/v1\nkind: VirtualMachine\nmetadata: {name: web}\n";
    let stop = format!("{head}spec: {{runStrategy: Halted}}\n");
    let model =
        format!("{head}spec: {{template: {{spec: {{domain: {{cpu: {{model: EPYC}}}}}}}}}}\n");
    let check_folder = |kustomization, patch| {
        let files = [
            ("web.yaml", KUBEVIRT),
            ("kustomization.yaml", kustomization),
            ("a/patch.yaml", patch),
        ];
        check_in(&files, ".", &[])
    };
    for listed in [
        "patches:\n- path: a/patch.yaml\n",
        "patchesStrategicMerge: [a/patch.yaml]\n",
    ] {
        assert_says(
            check_folder(listed, &stop),
            0,
            "did not apply the kustomize patches in ./a/patch.yaml",
        );
        assert_says(
            check_folder(listed, &model),
            1,
            "give the output of `kustomize build`",
        );
    }
    assert_says(
        check_folder("patches:\n- path: a/patch.yaml\n", &model),
        1,
        "0 of 1 VM is fine",
    );
    let inline = "patches:\n- target: {kind: VirtualMachine}\n  patch: '[{op: remove, path: /spec/template/spec/domain/cpu}]'\n";
    assert_says(
        check_folder(inline, ""),
        1,
        "a kustomize patch may change VMs",
    );
    check("patch.yaml", &stop).fails_with("if it is a patch, give the output of `kustomize build`");
}

#[test]
fn no_setting_of_a_proxmox_vm_goes_unjudged_behind_a_mark_or_a_fence() {
    let device = "hostpci0: 0000:01:00.0\n";
    for mark in [
        "[... 12 more lines ...]",
        "[truncated output]",
        "[see below]",
        "# ...",
        "ostype: l26 ...",
    ] {
        check("100.conf", &format!("{PROXMOX}{mark}\n{device}")).fails_with("line 5");
    }
    check("100.conf", &format!("```{device}{PROXMOX}```\n")).exits(2);
    let clean = check("100.conf", &format!("{PROXMOX}{device}"))
        .exits(1)
        .stdout;
    for between in ["[/CODE]\n[CODE]", "#to be continued ..."] {
        assert_eq!(
            check("100.conf", &format!("{PROXMOX}{between}\n{device}")).stdout,
            clean
        );
    }
}

#[test]
fn the_name_of_a_rules_file_may_be_in_capitals() {
    let files = [
        ("100.conf", PROXMOX),
        ("RESOURCES.CFG", "vm: 100\n\tgroup left\n"),
    ];
    assert_says(check_in(&files, ".", &[]), 1, "group left");
}

#[test]
fn a_file_of_ha_rules_does_not_stand_for_that_of_the_groups() {
    let files = [
        ("100.conf", PROXMOX),
        ("resources.cfg", "vm: 100\n\tgroup left\n"),
        ("rules.cfg", ""),
    ];
    assert_says(check_in(&files, ".", &[]), 1, "HA group left was not given");
}
