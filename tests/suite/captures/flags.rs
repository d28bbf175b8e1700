//! Bad files, selectors, standard input and threads.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{baseline, directory_of, hosts_of, sample};
use crate::support::{Run, command, hostcap, repository};

#[test]
fn an_unreadable_host_is_an_error_unless_it_is_skipped() {
    let (cpuid, nodes) = (sample("cpuid.txt"), sample("nodes.json"));
    for (content, cause) in [
        ("", "bad: the file is empty"),
        (&cpuid[..cpuid.len() / 2], "truncated"),
        (&nodes[..nodes.len() - 200], "the JSON is truncated"),
        (
            &sample("capabilities.xml")[..900],
            "bad: line 1: the XML is truncated",
        ),
        ("some notes\n", "bad: it is not a hostcap report"),
    ] {
        let dir = directory_of(&[("good", &cpuid), ("bad", content)]);
        baseline(&dir, &["."]).fails_with(cause);
        baseline(&dir, &["bad", "--skip-invalid"]).fails_with(cause);
        let run = baseline(&dir, &[".", "--skip-invalid"]);
        assert!(
            run.stderr.contains("warning: skipped ./bad"),
            "{}",
            run.stderr
        );
        assert_eq!(hosts_of(run), ["good"]);
    }
    hostcap(["baseline", "absent.json"]).fails_with("absent.json: No such file");
    hostcap(["baseline"]).fails_with("no hosts are given");
}

#[test]
fn one_bad_node_costs_only_itself() {
    let dir = directory_of(&[("nodes", &sample("nodes.yaml").replacen("32Gi", "lots", 1))]);
    baseline(&dir, &["nodes"]).fails_with("lots");
    assert_eq!(
        hosts_of(baseline(&dir, &["nodes", "--skip-invalid"])),
        ["node-b"]
    );
}

#[test]
fn a_file_beyond_the_limit_is_refused_unread() {
    let dir = directory_of(&[]);
    let file = File::create(dir.path().join("huge")).unwrap();
    file.set_len(9 << 30).unwrap();
    baseline(&dir, &["huge"]).fails_with("over the limit of 8 GiB");
}

#[test]
fn a_selector_filters_any_input() {
    let select = |input, selector| baseline(repository(), &[input, "-l", selector]);
    let nodes = "fixtures/captures/nodes.yaml";
    assert_eq!(hosts_of(select(nodes, "zone notin (a),!spot")), ["node-b"]);
    let amx = select("fixtures/fleet", "cpu-feature.node.kubevirt.io/amx-tile");
    assert_eq!(hosts_of(amx), ["sapphirerapids-1"]);
    select(nodes, "zone=c").fails_with("the selector matches none of 2 hosts");
    select(nodes, "zone in (a").fails_with("selector term \"zone in (a\"");
}

#[test]
fn nodes_that_run_no_vms_are_left_out_and_named() {
    let nodes = sample("nodes.yaml").replacen("kubevirt.io/schedulable", "other", 1);
    let run = baseline(directory_of(&[("nodes", &nodes)]), &["nodes"]);
    assert!(
        run.stderr
            .contains("left out 1 Node with no virt-handler: node-a"),
        "{}",
        run.stderr
    );
    assert_eq!(hosts_of(run), ["node-b"]);
}

#[test]
fn standard_input_is_an_input() {
    let nodes = || File::open(repository().join("fixtures/captures/nodes.json")).unwrap();
    let run = |inputs: &[&str]| {
        Run::of(
            command()
                .args(["baseline", "-ojson"])
                .args(inputs)
                .stdin(nodes()),
        )
    };
    assert_eq!(hosts_of(run(&["-"])), ["node-a", "node-b"]);
    run(&["-", "-"]).fails_with("standard input can be read only once");
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let mut list: Value = serde_json::from_str(&sample("nodes.json")).unwrap();
    let node = |number: usize| {
        let mut node = list["items"][number % 2].clone();
        node["metadata"]["name"] = format!("node-{}", number * 7 % 1000).into();
        node["status"]["allocatable"]["cpu"] =
            if number.is_multiple_of(97) { "x" } else { "8" }.into();
        node
    };
    list["items"] = (0..1000).map(node).collect();
    let dir = directory_of(&[("nodes", &format!("{list:#}"))]);
    let [one, many] = ["1", "7"].map(|threads| {
        let mut command = command();
        command
            .args(["baseline", "-ojson", "--skip-invalid", "fixtures/fleet"])
            .arg(dir.path());
        Run::of(command.env("RAYON_NUM_THREADS", threads))
    });
    assert_eq!((&one.stdout, &one.stderr), (&many.stdout, &many.stderr));
    assert_eq!(hosts_of(one).len(), 1000 - 11 + 12);
}

/// What `baseline` prints when its input, more than a pipe holds, stalls for a second.
fn slow_read(wrap: impl FnOnce(&str) -> Command) -> String {
    let dir = directory_of(&[]);
    let pipe = dir.path().join("pipe");
    Run::of(Command::new("mkfifo").arg(&pipe)).exits(0);
    let line = format!(
        "'{}' baseline '{}' 2>&1",
        env!("CARGO_BIN_EXE_hostcap"),
        pipe.display()
    );
    let mut command = wrap(&line);
    command.env("TERM", "xterm").stdin(Stdio::null());
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut writer = File::create(pipe).unwrap();
    write!(writer, "{}{}", sample("nodes.json"), " ".repeat(200_000)).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(1));
    drop(writer);
    String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
#[ignore = "needs script from util-linux"]
fn long_reads_show_progress_on_a_terminal_only() {
    let run = |program, before: &[&str]| {
        slow_read(|line| {
            let mut command = Command::new(program);
            command.args(before).args(["-c", line]);
            command
        })
    };
    assert!(run("script", &["/dev/null", "-q"]).contains("Reading"));
    let piped = run("sh", &[]);
    assert!(
        piped.contains("Intel") && !piped.contains("Reading"),
        "{piped}"
    );
}
