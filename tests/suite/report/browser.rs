//! The report in Chromium. Each test adds a script to the page, and reads back what that saw.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{HOSTILE, report, report_with};
use crate::support::cluster::Cluster;
use crate::support::instances::{create_node, instance, node_labels};
use crate::support::{Run, hostcap, kubevirt, list, report_of};

const HELPERS: &str = r#"
const visible = (selector) => all(selector).filter((n) => n.checkVisibility()).map((n) => n.textContent.trim());
const type = (id, text) => Object.assign(byId(id), { value: text }).dispatchEvent(new Event("input"));
const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key }));
const marked = (mark) => all(`.tile[data-mark="${mark}"] b`).map((n) => n.textContent.slice(2));
const seen = {};
"#;

fn chromium(dir: &Path, page: &str, flags: &[&str]) -> Run {
    let file = dir.join("visited.html");
    std::fs::write(&file, page).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
    ]);
    chromium.args(["--disable-sync", "--disable-background-networking"]);
    chromium.arg("--disable-component-update").args(flags);
    if std::fs::metadata(dir).unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", dir.join("profile").display()));
    Run::of(chromium.arg(format!("file://{}", file.display()))).exits(0)
}

/// The `seen` that `script` leaves.
fn visit(dir: &Path, page: &str, script: &str) -> Value {
    let ending = format!(
        r#"<script>{HELPERS} try {{ {script} }} catch (error) {{ seen.error = error.stack; }}
        document.body.textContent = "SEEN" + new TextEncoder().encode(JSON.stringify(seen)).join(" ") + "SEEN";
        </script></body>"#
    );
    let dom = chromium(dir, &page.replace("</body>", &ending), &["--dump-dom"]).stdout;
    let bytes = dom.split("SEEN").nth(1).unwrap().split(' ');
    let bytes: Vec<u8> = bytes.map(|byte| byte.parse().unwrap()).collect();
    let seen: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(seen["error"], Value::Null);
    seen
}

/// The text of each printed page. With `-raw`, the lines of a wrapped cell follow each other.
fn print(dir: &Path, page: &str) -> Vec<String> {
    let pdf = dir.join("report.pdf");
    chromium(
        dir,
        page,
        &[
            "--no-pdf-header-footer",
            &format!("--print-to-pdf={}", pdf.display()),
        ],
    );
    let text = Run::of(Command::new("pdftotext").arg("-raw").arg(pdf).arg("-")).exits(0);
    let pages = text.stdout.split('\x0c');
    pages
        .map(|page| Vec::from_iter(page.split_whitespace()).join(" "))
        .collect()
}

/// The report of a list of objects, with more arguments.
fn report_on(dir: &Path, objects: impl IntoIterator<Item = Value>, arguments: &str) -> String {
    std::fs::write(dir.join("all.json"), list(objects).to_string()).unwrap();
    let line = format!("report all.json --out report.html {arguments}");
    Run::of(
        crate::support::command()
            .current_dir(dir)
            .args(line.split_whitespace()),
    )
    .exits(0);
    std::fs::read_to_string(dir.join("report.html")).unwrap()
}

/// A Node with room for many VMs.
fn node(name: &str, zone: &str, features: &[&str]) -> Value {
    let mut labels = node_labels(name, features);
    labels["zone"] = json!(zone);
    let room = json!({
        "cpu": "64", "memory": "2Ti", "pods": "250", "ephemeral-storage": "100Gi",
        "devices.kubevirt.io/kvm": "1k", "devices.kubevirt.io/tun": "1k", "devices.kubevirt.io/vhost-net": "1k",
    });
    let status = json!({
        "capacity": room, "allocatable": room, "nodeInfo": {"architecture": "amd64"},
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

/// The VirtualMachine of a Nehalem guest that also requires `feature`.
fn definition(name: &str, feature: &str) -> Value {
    kubevirt::vm(name, None, instance(name, "", feature)["spec"].take())
}

#[track_caller]
fn assert_has(text: &Value, parts: &[&str]) {
    for part in parts {
        assert!(
            text.as_str().unwrap().contains(part),
            "no {part:?} in {text}"
        );
    }
}

#[test]
#[ignore = "needs Chromium and pdftotext"]
fn a_rollout_lists_every_vm_to_restart() {
    let dir = tempfile::tempdir().unwrap();
    let nodes = ["a", "b"].map(|name| node(name, "x", &["aes", "avx"]));
    // The first 60 were changed after their start.
    let vms = (0..63).flat_map(|n| {
        let name = format!("vm-{n:02}");
        [
            definition(&name, "avx"),
            instance(&name, "a", if n < 60 { "aes" } else { "avx" }),
        ]
    });
    let page = report_on(dir.path(), nodes.into_iter().chain(vms), "");
    let script = r##"
        seen.folded = [byId("rollout").innerText, visible("#rollout td").length];
        all("#rollout summary").find((n) => n.textContent.startsWith("To restart")).click();
        seen.listed = visible("#rollout td:first-child");
    "##;
    let seen = visit(dir.path(), &page, script);
    let names = Vec::from_iter((0..60).map(|n| format!("default/vm-{n:02}")));
    assert_has(
        &seen["folded"][0],
        &["3 of 63 seen running with it", "To restart: 60 VMs"],
    );
    assert_eq!(
        (&seen["folded"][1], &seen["listed"]),
        (&json!(0), &json!(names))
    );
    let printed = print(dir.path(), &page).join(" ");
    let (_, rollout) = printed.split_once("To restart: 60 VMs").unwrap();
    assert!(names.iter().all(|name| rollout.contains(name)), "{rollout}");
}

#[test]
#[ignore = "needs Chromium and pdftotext"]
fn a_printed_plan_keeps_long_names_whole() {
    let dir = tempfile::tempdir().unwrap();
    let long = |n: usize| format!("worker{n}.rack12.hall3.frankfurt2.production.example.internal");
    let drained = Vec::from_iter((0..14).map(long));
    let nodes = (0..15).map(|n| {
        node(
            &long(n),
            "x",
            if n == 0 { &["aes", "avx"] } else { &["aes"] },
        )
    });
    let vm =
        |n: usize| format!("accounting-and-invoicing-database-replica-of-the-northern-region-{n}");
    let vms = (0..70).map(|n| instance(&vm(n), &long(n % 14), "aes"));
    let stuck = ["stuck-1", "stuck-2"].map(|name| instance(name, &long(0), "avx"));
    let flags = format!("--drain {} --at-once 14", drained.join(","));
    let page = report_on(dir.path(), nodes.chain(vms).chain(stuck), &flags);
    let script = r##"seen.waves = visible(".wave summary").join("\n");"##;
    let waves = visit(dir.path(), &page, script)["waves"].take();
    assert_has(&waves, &["2 VMs left behind"]);
    assert_has(&waves, &Vec::from_iter(drained.iter().map(String::as_str)));

    let pages = print(dir.path(), &page);
    let figures = [
        "host failures",
        "headroom",
        "window",
        "with downtime",
        "2 VMs left behind",
        "What to do first",
    ];
    assert_has(&json!(pages[0]), &figures);
    assert!(pages[1].starts_with("Hosts and their VMs"), "{}", pages[1]);
    let unwrapped = Vec::from_iter(pages.iter().map(|page| page.replace(' ', "")));
    for n in 0..70 {
        let row = format!("{}{}{}", vm(n), long(n % 14), long(14));
        let page = unwrapped.iter().find(|page| page.contains(&row));
        assert!(
            page.is_some_and(|it| it.contains("FromTo")),
            "{row} in {pages:#?}"
        );
    }
    assert!(unwrapped.iter().filter(|it| it.contains("FromTo")).count() > 1);
}

#[test]
#[ignore = "needs Chromium"]
fn a_filtered_report_names_its_filters_and_has_only_its_hosts_vms() {
    let dir = tempfile::tempdir().unwrap();
    let mut stopped = definition("stopped", "avx");
    stopped["spec"]["runStrategy"] = json!("Halted");
    let objects = [
        node("a1", "a", &["aes"]),
        node("a2", "a", &["aes"]),
        node("b1", "b", &["aes", "avx"]),
        instance("here", "a1", "aes"),
        instance("there", "b1", "avx"),
        stopped,
        // Nothing says where these two run.
        definition("maybe-here", "aes"),
        definition("not-here", "avx"),
    ];
    let page = report_on(dir.path(), objects, "-l zone=a --stack kubevirt-1.6");
    let script = r##"
        seen.summary = byId("summary").innerText;
        seen.listed = [tiles.length, all("#vm-list button").map((n) => n.firstChild.data).sort()];
    "##;
    let seen = visit(dir.path(), &page, script);
    let parts = [
        "-l zone=a",
        "2 of 3 hosts",
        "--stack",
        "KubeVirt 1.6",
        "2 of 5 VMs",
        "0 VMs stuck",
    ];
    assert_has(&seen["summary"], &parts);
    assert_eq!(
        seen["listed"],
        json!([2, ["default/here", "default/maybe-here"]])
    );
}

#[test]
#[ignore = "needs Chromium, kube-apiserver, etcd and kubectl"]
fn a_cluster_that_denies_its_vms_gets_a_report_that_says_so() {
    let cluster = Cluster::start();
    kubevirt::install(&cluster);
    for name in ["a", "b"] {
        create_node(&cluster, name, node_labels(name, &["aes"]));
    }
    let vm = definition("web", "aes");
    cluster.apply(list([vm.clone(), kubevirt::instance(&vm, "a")]));
    let file = cluster.scratch().join("report.html");
    let seen_by = |account, resources: &[&str]| {
        let mut command = cluster.command();
        command.env("KUBECONFIG", cluster.reader(account, resources));
        let run = Run::of(command.args(["report", "--cluster", "--out"]).arg(&file)).exits(0);
        let script = r##"
            seen.summary = byId("summary").innerText;
            seen.rollout = byId("rollout")?.innerText;
            seen.parts = [all(".counts, .tile, #vm-search").length, visible(".card strong").length];
        "##;
        let page = std::fs::read_to_string(&file).unwrap();
        (visit(cluster.scratch(), &page, script), run.stderr)
    };
    let (seen, warnings) = seen_by("of-nodes", &["nodes"]);
    assert!(warnings.contains("the report has no VMs"), "{warnings}");
    let parts = [
        "The report has no VMs",
        "virtualmachines",
        "does not say whether any can move",
    ];
    assert_has(&seen["summary"], &parts);
    assert_eq!(seen["parts"], json!([0, 1]));

    // The definitions alone show neither where a VM runs, nor with what.
    let (seen, _) = seen_by("of-definitions", &["nodes", "virtualmachines"]);
    let parts = [
        "0 VMs can start and move",
        "0 of 2 hosts can be drained",
        "0 of 2 host failures",
        "virtualmachineinstances",
    ];
    assert_has(&seen["summary"], &parts);
    assert_has(&seen["rollout"], &["0 of 1", "Running CPU not seen"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_vm_is_found_by_its_name_and_a_dimmed_host_says_why_not() {
    let dir = tempfile::tempdir().unwrap();
    let nodes = [
        node("new-1", "x", &["aes", "avx"]),
        node("new-2", "x", &["aes", "avx"]),
        node("old", "x", &["aes"]),
    ];
    // These sort before `web`, and each has that in its name.
    let others = (0..60).map(|n| instance(&format!("a-web-{n}"), "new-1", "avx"));
    let vms = others.chain([instance("web", "new-1", "avx")]);
    let page = report_on(dir.path(), nodes.into_iter().chain(vms), "");
    let script = r##"
        type("vm-search", "web");
        seen.listed = [all("#vm-list button").length];
        byId("vm-more").click();
        seen.listed.push(all("#vm-list button").length);
        byId("vm-search").focus();
        press("Enter");
        const old = tiles[data.hosts.indexOf("old")];
        old.click();
        seen.chosen = [document.querySelector("#vm h3").firstChild.data, marked("can take it")];
        seen.why = byId("why-here").innerText;

        const luminance = (colour) => colour.match(/\d+/g).slice(0, 3)
            .map((it) => ((it / 255 + .055) / 1.055) ** 2.4)
            .reduce((sum, it, at) => sum + it * [.2126, .7152, .0722][at], .05);
        seen.contrast = Math.min(...["light", "dark"].flatMap((scheme) => {
            document.documentElement.style.colorScheme = scheme;
            const { backgroundColor, opacity } = getComputedStyle(old);
            return all("b, .dim", old).map((text) => luminance(getComputedStyle(text).color) / luminance(backgroundColor))
                .map((ratio) => (opacity === "1" ? Math.max(ratio, 1 / ratio) : 0));
        }));
        document.querySelector("#why-here button").click();
        seen.ofHost = [byId("vm-search").value, byId("vm-count").textContent];
    "##;
    let seen = visit(dir.path(), &page, script);
    assert_eq!(seen["listed"], json!([50, 61]));
    assert_eq!(seen["chosen"], json!(["default/web", ["new-2"]]));
    assert_has(&seen["why"], &["default/web cannot move to old.", "avx"]);
    assert!(seen["contrast"].as_f64() > Some(4.5), "{seen}");
    assert_eq!(seen["ofHost"], json!(["old", "No VM was found."]));
}

#[test]
#[ignore = "needs Chromium"]
fn models_can_be_searched_and_copied() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"
        seen.models = visible(".card strong");
        seen.names = all(".hosts li").map((n) => n.textContent);
        type("search", "MILAN-2");
        seen.byHost = [visible(".hosts li"), visible(".pool").length];
        type("search", "amx-tile");
        seen.byFeature = visible(".features tr.entry").length;
        type("search", "");
        seen.pools = visible(".pool").length;
        document.querySelector(".matrix td.no").click();
        seen.why = document.querySelector(".why").textContent;
        const background = () => getComputedStyle(document.body).backgroundColor;
        const before = background();
        byId("theme").click();
        seen.themeChanged = background() !== before;
        document.querySelector(".export").open = true;
        document.querySelector(".copyable button").click();
        seen.copied = getSelection().toString();
        seen.title = document.title;
    "#;
    let seen = visit(dir.path(), &report(dir.path()), script);
    assert_eq!(
        seen["models"],
        json!(["Broadwell-noTSX-IBRS", "EPYC-Rome-v4"])
    );
    assert_eq!(seen["title"], "fleet, hosts: 15 hosts in 2 pools");
    let names = seen["names"].as_array().unwrap();
    assert_eq!(names.len(), 15);
    // A host is named for its file, which cannot have the slash of the second.
    assert!(names.contains(&json!(HOSTILE[0])) && names.contains(&json!(HOSTILE[2])));
    assert_eq!(seen["byHost"], json!([["milan-2"], 1]));
    assert_eq!((&seen["byFeature"], &seen["pools"]), (&json!(1), &json!(2)));
    assert!(seen["why"].as_str().unwrap().starts_with("From "));
    assert_eq!(seen["themeChanged"], true);
    assert!(
        seen["copied"]
            .as_str()
            .unwrap()
            .starts_with("<cpu mode='custom'")
    );
}

#[test]
#[ignore = "needs Chromium"]
fn a_chosen_vm_shows_the_targets_that_check_gives_it() {
    let dir = tempfile::tempdir().unwrap();
    // One VM has markup in its name, and the three web servers keep to different hosts.
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
        [{labelSelector: {matchLabels: {app: web}}, topologyKey: kubernetes.io/hostname}]}}";
    let mut vms = std::fs::read_to_string("fixtures/demo/kubevirt.yaml").unwrap();
    vms = vms.replace("name: wiki", "name: '</script><img src=x>'");
    for name in ["web-1", "web-2", "web-3"] {
        let labelled = format!("{name}, labels: {{app: web}}}}\n    spec:\n      {apart}");
        vms = vms.replace(&format!("{name}}}\n    spec:"), &labelled);
    }
    let file = dir.path().join("vms.yaml");
    std::fs::write(&file, vms).unwrap();
    let page = report_with(dir.path(), &format!("--vms {}", file.display()));
    let script = r##"
        seen.targets = {};
        seen.panels = {};
        for (const button of all("#vm-list button")) {
            button.click();
            seen.targets[button.firstChild.data] = marked("can take it").sort();
            seen.panels[button.firstChild.data] = byId("vm").textContent;
        }
        seen.images = all("img").length;

        // By the keyboard alone: one stop for each group of hosts, and the arrows within it.
        seen.stops = all(".tile").filter((tile) => tile.tabIndex === 0).length - all(".tiles").length;
        type("vm-search", "");
        all(".tile").find((tile) => tile.textContent.includes("icelake-1")).focus();
        press("ArrowRight");
        document.activeElement.click();
        seen.ofHost = [byId("vm-search").value, document.activeElement.firstChild.data];
        type("vm-search", "BUILD");
        seen.found = all("#vm-list button").length;
    "##;
    let seen = visit(dir.path(), &page, script);
    let check = [
        "check",
        file.to_str().unwrap(),
        "--nodes=fixtures/fleet",
        "-ojson",
    ];
    let check = hostcap(check).json();
    for vm in check["vms"].as_array().unwrap() {
        let name = vm["name"].as_str().unwrap();
        assert_eq!(seen["targets"][name], vm["moves"][0]["to"], "{name}");
    }
    let says = |vm: &str, part: &str| seen["panels"][vm].as_str().unwrap().contains(part);
    assert!(says(
        "shop/db",
        "Not icelake-1, icelake-2: The host lacks features: amx"
    ));
    assert!(says("shop/web-1", "move to 5 hosts") && says("shop/web-1", "anti-affinity"));
    assert_eq!((&seen["images"], &seen["stops"]), (&json!(0), &json!(0)));
    assert_eq!(seen["ofHost"], json!(["icelake-2", "shop/search"]));
    assert_eq!(seen["found"], 3);
}

#[test]
#[ignore = "needs Chromium and pdftotext"]
fn it_fits_a_phone_and_prints_every_wave() {
    let dir = tempfile::tempdir().unwrap();
    let flags = "--vms fixtures/demo/kubevirt.yaml --class fixtures/classes.yaml --drain-all";
    let page = report_with(dir.path(), flags);
    // Headless Chromium has no window this narrow, so a frame stands in.
    let script = r##"
        const frame = document.body.appendChild(document.createElement("iframe"));
        frame.style = "width: 340px; border: 0";
        const inner = frame.contentDocument;
        inner.head.append(document.querySelector("style").cloneNode(true));
        document.querySelector("#vm-list button").click();
        for (const details of all("details")) details.open = true;
        inner.body.append(...all("header, .toolbar, main, footer"));
        seen.search = inner.getElementById("vm-search").getBoundingClientRect().bottom;
        seen.cutTables = all("table.list", inner).filter((n) => n.getBoundingClientRect().right > 340).length;
        seen.widths = [inner.documentElement.scrollWidth, inner.documentElement.clientWidth];
    "##;
    let seen = visit(dir.path(), &page, script);
    let is_search_on_top = seen["search"].as_f64().unwrap() < 300.0;
    assert!(is_search_on_top && seen["cutTables"] == 0, "{seen}");
    let widths = &seen["widths"];
    assert!(
        widths[0] == widths[1] && widths[0].as_u64() > Some(300),
        "{widths}"
    );

    let printed = print(dir.path(), &page).join(" ");
    assert!(printed.contains("Do not go on while shop/db"), "{printed}");
    assert!(printed.contains("Wave 12") && !printed.contains("Light or dark"));
}

#[test]
#[ignore = "needs Chromium"]
fn it_holds_5000_hosts_and_20000_vms() {
    let dir = tempfile::tempdir().unwrap();
    let kinds = ["broadwell-1", "icelake-1"].map(|like| {
        let mut host = report_of(like);
        host["labels"].take();
        host["guest"]["models"] = json!(["Nehalem"]);
        host["guest"]
            .as_object_mut()
            .unwrap()
            .remove("unusableModels");
        host.as_object_mut()
            .unwrap()
            .retain(|_, fact| !fact.is_null());
        host.to_string().replace(like, "NAME")
    });
    let hosts = (0..5000).map(|n| kinds[n % 2].replace("NAME", &format!("host-{n}")) + "\n");
    let vms = (0..20_000).map(|n| {
        let feature = if n % 4 == 1 { "avx512f" } else { "aes" };
        instance(&format!("vm-{n}"), &format!("host-{}", n % 5000), feature)
    });
    std::fs::write(dir.path().join("hosts.json"), hosts.collect::<String>()).unwrap();
    std::fs::write(dir.path().join("vms.json"), list(vms).to_string()).unwrap();
    let line = "report hosts.json --vms vms.json --out report.html";
    Run::of(
        crate::support::command()
            .current_dir(&dir)
            .args(line.split(' ')),
    )
    .exits(0);
    let page = std::fs::read_to_string(dir.path().join("report.html")).unwrap();
    assert!(page.len() < 6 << 20, "{} bytes", page.len());
    let script = r##"
        seen.tiles = [all(".tile").length, all(".tile .dots i").length, visible(".tile").length];
        type("vm-search", "vm-19997");
        document.querySelector("#vm-list button").click();
        seen.chosen = [marked("its host"), marked("can take it").length];
    "##;
    let seen = visit(dir.path(), &page, script);
    assert_eq!(seen["tiles"], json!([5000, 20_000, 0]));
    assert_eq!(seen["chosen"], json!([["host-4997"], 2499]));
}
