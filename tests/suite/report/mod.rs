//! The HTML report.

mod browser;
mod rollout;

use std::path::{Path, PathBuf};

use hostcap_compute::text::duration;
use serde_json::{Value, json};

use crate::support::{FLEET, hostcap, report_of};

const HOSTILE: [&str; 3] = [
    "<img src=x onerror=\"document.title='owned'\">",
    "</script></li>&amp;'",
    "two\nlines: \"quoted\" # $(id)",
];

/// A folder of copies of one fixture, under hostile names.
fn hostile_hosts(dir: &Path) -> PathBuf {
    let hosts = dir.join("hosts");
    std::fs::create_dir(&hosts).unwrap();
    for name in HOSTILE {
        let mut report = report_of("broadwell-1");
        report["name"] = json!(name);
        report["cpu"]["brand"] = json!(name);
        report["guest"] = Value::Null;
        let file = format!("{}.json", name.replace('/', ""));
        std::fs::write(hosts.join(file), report.to_string()).unwrap();
    }
    hosts
}

fn report(dir: &Path) -> String {
    let (hosts, page) = (hostile_hosts(dir), dir.join("report.html"));
    hostcap([
        "report".as_ref(),
        FLEET.as_ref(),
        hosts.as_path(),
        "--out".as_ref(),
        &page,
    ])
    .exits(0);
    std::fs::read_to_string(page).unwrap()
}

#[test]
fn the_page_escapes_names_and_loads_nothing() {
    let page = report(tempfile::tempdir().unwrap().path());
    assert!(page.contains("15 hosts in 2 pools") && page.contains("onerror"));
    assert_eq!(page.matches("</script>").count(), 1);
    for forbidden in ["<img", "<link", "url(", "http:", "https:"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
}

#[test]
fn names_stay_text_in_every_export() {
    let dir = tempfile::tempdir().unwrap();
    let hosts = hostile_hosts(dir.path());
    for format in [
        "text",
        "libvirt",
        "qemu",
        "kubevirt",
        "vmclass",
        "proxmox",
        "capi-proxmox",
        "nova",
    ] {
        let run = hostcap(["baseline", hosts.to_str().unwrap(), "-o", format]).exits(0);
        let mut lines = run.stdout.lines().chain(run.stderr.lines());
        assert!(
            !lines.any(|line| line.trim_start().starts_with("lines:")),
            "{format}: {run:#?}"
        );
        if format == "capi-proxmox" {
            let template: Value = serde_saphyr::from_str(&run.stdout).unwrap();
            let pattern = template["metadata"]["annotations"]["node.qemu-scheduler/regex"].as_str();
            assert!(pattern.unwrap().contains(r"\$\(id\)"));
        } else if format != "text" {
            assert!(!run.stdout.contains("onerror"), "{format}");
        }
    }
}

/// The report of the fixture fleet, with more arguments.
fn report_with(dir: &Path, arguments: &str) -> String {
    let page = dir.join("report.html");
    let line = format!("report {FLEET} --out {} {arguments}", page.display());
    hostcap(line.split_whitespace()).exits(0);
    std::fs::read_to_string(page).unwrap()
}

/// What a reader sees of one section, without its markup.
fn text_of(page: &str, section: &str) -> String {
    let (_, rest) = page
        .split_once(&format!("<section id=\"{section}\""))
        .unwrap();
    let tags = rest.split("</section>").next().unwrap().split('<');
    let text: String = tags.map(|tag| tag.split_once('>').unwrap().1).collect();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(crate) fn assert_says(page: &str, section: &str, parts: &[&str]) {
    let text = text_of(page, section);
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

#[test]
fn it_opens_with_the_counts_and_what_to_do_on_each_platform() {
    let dir = tempfile::tempdir().unwrap();
    for (platform, fine, remedy) in [
        ("kubevirt", "17 VMs can start and move", "-o kubevirt"),
        ("proxmox", "4 VMs can start and move", "-o proxmox"),
        ("libvirt", "4 VMs can start and move", "-o libvirt"),
    ] {
        let page = report_with(dir.path(), &format!("--vms fixtures/demo/{platform}.yaml"));
        let counts = [
            fine,
            "0 VMs unknown",
            "1 VM stuck",
            "11 of 12 hosts",
            remedy,
        ];
        assert_says(&page, "summary", &counts);
        assert_says(&page, "summary", &["ZombieLoad", "kernel of skylake-2"]);
        assert_says(&page, "hosts", &["✕ sapphirerapids-1", "✓ icelake-1"]);
        assert!(page.contains("<title>fleet: ") && page.contains("<time>20"));
        assert!(!page.contains("id=\"plan\""));
    }
}

#[test]
fn the_failures_and_the_headroom_are_those_of_capacity() {
    let dir = tempfile::tempdir().unwrap();
    let demo = std::fs::read_to_string("fixtures/demo/kubevirt.yaml").unwrap();
    let file = dir.path().join("vms.yaml");
    let ask = |vms: &str| {
        std::fs::write(&file, vms).unwrap();
        let vms = format!("--vms {}", file.display());
        let line = format!("capacity {FLEET} {vms} --cores 4 --memory 16Gi -o json");
        (
            report_with(dir.path(), &vms),
            hostcap(line.split(' ')).json(),
        )
    };
    let (page, capacity) = ask(&demo.replace("host-model", "Broadwell-noTSX-IBRS"));
    let more = format!("{} more VMs fit This", capacity["more"]["withReserve"]);
    assert_eq!(capacity["answer"], "yes");
    assert_says(
        &page,
        "summary",
        &["12 of 12 host failures survived", &more],
    );

    // Only one host runs this model.
    let (page, capacity) = ask(&demo.replace("host-model", "SapphireRapids"));
    let more = format!(
        "{} more VMs fit while no host fails",
        capacity["more"]["now"]
    );
    let action = "VMs stay down if sapphirerapids-1 fails";
    assert_says(
        &page,
        "summary",
        &["11 of 12 host failures survived", &more, action],
    );
    assert_says(&page, "failures", &["sapphirerapids-1", "shop/db"]);
}

#[test]
fn the_window_has_the_pace_of_the_flags() {
    let dir = tempfile::tempdir().unwrap();
    let flags = "--vms fixtures/demo/kubevirt.yaml --drain rome-1 --host-time 45m";
    let page = report_with(dir.path(), flags);
    assert_says(&page, "summary", &["It allows 45 min"]);
    hostcap(["report", FLEET, "--out=/dev/null", "--host-time=45m"]).fails_with("--drain");
}

#[test]
fn without_vms_it_promises_nothing_of_them() {
    let dir = tempfile::tempdir().unwrap();
    let page = report_with(dir.path(), "");
    assert_says(&page, "summary", &["No VMs were read"]);
    assert!(!page.contains("can be drained"));
    hostcap(["report", FLEET, "--out=/dev/null", "--drain-all"]).fails_with("needs VMs");

    // Nothing says where these run, so no host is known to be drainable.
    let page = report_with(dir.path(), "--vms fixtures/vms/db.xml");
    assert_says(&page, "summary", &["0 of 12 hosts"]);
}

#[test]
fn it_has_the_plan_the_classes_and_the_rollout() {
    let dir = tempfile::tempdir().unwrap();
    let vms = std::fs::read_to_string("fixtures/demo/proxmox.yaml").unwrap();
    let changed = dir.path().join("vms.yaml");
    std::fs::write(
        &changed,
        vms.replace("cpu: host", "cpu: Broadwell-noTSX-IBRS"),
    )
    .unwrap();
    let flags = "--class fixtures/classes.yaml --drain sapphirerapids-1 --shut-down-stuck";
    let page = report_with(dir.path(), &format!("--vms {} {flags}", changed.display()));
    let figures = [
        "A restart is pending for 1 VM",
        "1 VM with downtime",
        "0 VMs left behind",
    ];
    assert_says(&page, "summary", &figures);
    assert_says(
        &page,
        "rollout",
        &[
            "Broadwell-noTSX-IBRS 3 of 4 seen",
            "100 (db) sapphirerapids-1 the host&#39;s CPU",
        ],
    );
    assert_says(
        &page,
        "plan",
        &[
            "1 move and 1 VM shut down",
            "101 (web-1)",
            "Shut down 100 (db)",
        ],
    );
    assert_says(
        &page,
        "classes",
        &["intelDiscoveryReadyBroadwell-noTSX-IBRS8safe"],
    );
}

#[test]
fn groups_have_distinct_names_and_no_rung_retires_the_newest_hosts() {
    let page = report_with(tempfile::tempdir().unwrap().path(), "");
    let parts = [
        "Skylake-Server-IBRS without md-clear",
        "Processor MMIO Stale Data fb-clear",
    ];
    assert_says(&page, "models", &parts);
    let ladders = page.split("<ol class=\"ladder\">").skip(1);
    let ladders: String = ladders
        .map(|rest| rest.split("</ol>").next().unwrap())
        .collect();
    assert!(ladders.contains("broadwell-1") && ladders.contains("rome-1"));
    assert!(!ladders.contains("sapphirerapids") && !ladders.contains("genoa"));
}

#[test]
fn the_plan_has_its_warnings_and_a_containers_downtime() {
    let dir = tempfile::tempdir().unwrap();
    let guests = dir.path().join("nodes/milan-1/lxc");
    std::fs::create_dir_all(&guests).unwrap();
    let container = "arch: amd64\nhostname: dns\nmemory: 512\nostype: debian\nrootfs: ceph:vm-200-disk-0,size=8G\n";
    std::fs::write(guests.join("200.conf"), container).unwrap();
    let flags = format!(
        "--vms {} --drain milan-1 --assume storage,networks,cluster",
        guests.display()
    );
    let page = report_with(dir.path(), &flags);
    let parts = [
        "200 (dns) a restart, with downtime",
        "Warnings about these moves 1 VM. It is a container",
    ];
    assert_says(&page, "plan", &parts);
    assert_says(
        &page,
        "summary",
        &["1 VM with downtime", "The longest downtime is about 3 min"],
    );
}

#[test]
fn the_window_and_the_downtime_are_those_of_drain() {
    let vms = "--vms fixtures/demo/proxmox.yaml --shut-down-stuck";
    let page = report_with(
        tempfile::tempdir().unwrap().path(),
        &format!("{vms} --drain-all"),
    );
    let plan = hostcap(format!("drain --all --nodes {FLEET} {vms} -o json").split(' ')).json();
    let [window, downtime] = ["seconds", "longestDowntimeSeconds"]
        .map(|it| duration(plan["estimate"][it].as_u64().unwrap()));
    let parts = [
        format!("{window} for the window"),
        format!("longest downtime is about {downtime}"),
    ];
    assert_says(&page, "summary", &parts.each_ref().map(String::as_str));
}
