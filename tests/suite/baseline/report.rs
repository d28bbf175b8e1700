use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::FLEET;
use crate::support::{Run, hostcap, report_of};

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

const VISIT: &str = r#"<script>
const search = (text) => {
  const box = document.getElementById("search");
  box.value = text;
  box.dispatchEvent(new Event("input"));
};
const visible = (selector) => all(selector).filter((n) => n.checkVisibility()).map((n) => n.textContent.trim());
const background = () => getComputedStyle(document.body).backgroundColor;
const seen = { models: visible(".card strong"), names: all(".hosts li").map((n) => n.textContent) };
search("MILAN-2");
seen.byHost = [visible(".hosts li"), visible(".pool").length];
search("amx-tile");
seen.byFeature = visible(".features tr.entry").length;
search("");
seen.pools = visible(".pool").length;
document.querySelector(".matrix td.no").click();
seen.why = document.querySelector(".why").textContent;
const before = background();
document.getElementById("theme").click();
seen.themeChanged = background() !== before;
document.querySelector(".export").open = true;
document.querySelector(".copyable button").click();
seen.copied = getSelection().toString();
seen.title = document.title;
document.body.textContent = "SEEN" + [...new TextEncoder().encode(JSON.stringify(seen))].join(" ") + "SEEN";
</script></body>"#;

#[test]
#[ignore = "needs Chromium"]
fn the_page_works_in_a_browser() {
    use std::os::unix::fs::MetadataExt;

    let dir = tempfile::tempdir().unwrap();
    let visited = dir.path().join("visited.html");
    std::fs::write(&visited, report(dir.path()).replace("</body>", VISIT)).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--dump-dom",
    ]);
    if std::fs::metadata(&dir).unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!(
        "--user-data-dir={}",
        dir.path().join("profile").display()
    ));
    let dom = Run::of(chromium.arg(format!("file://{}", visited.display())))
        .exits(0)
        .stdout;
    let bytes = dom
        .split("SEEN")
        .nth(1)
        .unwrap()
        .split(' ')
        .map(|byte| byte.parse().unwrap());
    let seen: Value = serde_json::from_slice(&bytes.collect::<Vec<u8>>()).unwrap();

    assert_eq!(
        seen["models"],
        json!(["Broadwell-noTSX-IBRS", "EPYC-Rome-v4"])
    );
    assert_eq!(seen["title"], "CPU baseline: 15 hosts in 2 pools");
    let names = seen["names"].as_array().unwrap();
    assert!(
        names.len() == 15
            && names.contains(&json!(HOSTILE[0]))
            && names.contains(&json!(HOSTILE[2]))
    );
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
