//! The script that the package's timer runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::support::process::Process;
use crate::support::wait::eventually;
use crate::support::{Run, hostcap, repository};

/// The host `demo` stands for the demo's Proxmox fleet. Any other goes to the real `collect`.
const HOSTCAP: &str = r#"#!/bin/sh
[ "$1 $2" = "collect demo" ] || exec "$REAL" "$@"
cp -r "$SCENE/demo/fleet" "$4" && cp "$SCENE/demo/vms/proxmox.yaml" "$4"
"#;
const SSH: &str = r#"#!/bin/sh
case "$*" in *slow*) touch "$SCENE/waiting" && sleep 2 ;; esac
echo 'ssh: No route to host' >&2
exit 255
"#;

pub(super) struct Timer(tempfile::TempDir);

impl Timer {
    pub(super) fn new() -> Self {
        let timer = Self(tempfile::tempdir().unwrap());
        for folder in ["bin", "tmp", "textfiles"] {
            fs::create_dir(timer.path(folder)).unwrap();
        }
        for (name, text) in [("bin/hostcap", HOSTCAP), ("bin/ssh", SSH)] {
            fs::write(timer.path(name), text).unwrap();
            fs::set_permissions(timer.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        hostcap(["demo", "--out", timer.path("demo").to_str().unwrap()]).exits(0);
        timer
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(super) fn script(&self, hosts: &str) -> Command {
        let mut script = Command::new(repository().join("deploy/debian/write-metrics"));
        let path = format!("{}:/usr/bin:/bin", self.path("bin").display());
        script.env_clear().env("PATH", path).env("HOSTS", hosts);
        script.env("REAL", env!("CARGO_BIN_EXE_hostcap"));
        script.env("SCENE", self.0.path());
        script.env("TMPDIR", self.path("tmp"));
        script.env("TEXTFILE_DIR", self.path("textfiles"));
        script
    }

    /// The series of the file, which must be readable by all and the only thing that a run left.
    fn series(&self) -> Vec<String> {
        let count = |folder| fs::read_dir(self.path(folder)).unwrap().count();
        assert_eq!([count("textfiles"), count("tmp")], [1, 0]);
        let file = self.path("textfiles/hostcap.prom");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o644);
        let page = fs::read_to_string(file).unwrap();
        let lines = page.lines().filter(|line| !line.starts_with('#'));
        let mut series: Vec<_> = lines.map(str::to_owned).collect();
        let last = series.pop().unwrap();
        assert!(last.starts_with("hostcap_textfile_timestamp_seconds "));
        series
    }

    fn says_that_all_is_well(&self) {
        Run::of(&mut self.script("demo")).exits(0);
        let series = self.series();
        for line in ["hostcap_reserve_kept 1", "hostcap_vms{state=\"stuck\"} 1"] {
            assert!(series.iter().any(|it| it == line), "{series:#?}");
        }
    }
}

#[test]
fn a_run_that_fails_withdraws_the_last_answer() {
    const UNKNOWN: [&str; 2] = ["hostcap_reserve_kept 0", "hostcap_reserve_unknown 1"];
    let timer = Timer::new();
    for (variable, value, cause) in [
        ("HOSTS", "down.invalid", "No route to host"),
        ("HOSTS", "", "set HOSTS"),
        ("CHECK_FLAGS", "--no-such-flag", "--no-such-flag"),
        ("CAPACITY_FLAGS", "--like nobody", "nobody"),
    ] {
        timer.says_that_all_is_well();
        Run::of(timer.script("demo").env(variable, value)).fails_with(cause);
        assert_eq!(timer.series(), UNKNOWN, "{variable}={value}");
    }

    timer.says_that_all_is_well();
    let mut ended = Process::spawn(&mut timer.script("slow.invalid"));
    eventually("ssh runs", || timer.path("waiting").exists());
    ended.signal("TERM");
    assert_eq!(ended.wait(), Some(2));
    assert_eq!(timer.series(), UNKNOWN);

    timer.says_that_all_is_well();
    Run::of(timer.script("demo").arg("--unknown")).exits(0);
    assert_eq!(timer.series(), UNKNOWN);
}

#[test]
fn a_host_whose_vms_were_not_all_read_makes_the_reserve_unknown() {
    let timer = Timer::new();
    let file = timer.path("demo/vms/proxmox.yaml");
    let partial = "vms: []\nnotes: [{kind: failed, message: cannot list the VMs}]";
    let inventories = fs::read_to_string(&file).unwrap();
    fs::write(file, inventories.replacen("vms: []", partial, 1)).unwrap();
    Run::of(&mut timer.script("demo")).exits(0);
    assert!(timer.series().contains(&"hostcap_reserve_unknown 1".into()));
}
