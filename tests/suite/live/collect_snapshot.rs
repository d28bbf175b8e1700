//! `collect` while VMs move and hosts fail. A script stands for ssh, and runs hostcap's own script
//! in a folder for each host.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use super::write_script;
use crate::support::{Run, command, read_json};

/// A Proxmox cluster of `a` and `b`.
struct Cluster(tempfile::TempDir);

impl Cluster {
    /// `after_login` runs in the shell after each login to `$host`.
    fn new(vm_on: &str, after_login: &str) -> Self {
        let cluster = Self(tempfile::tempdir().unwrap());
        for host in ["a", "b"] {
            let at = |path: &str| cluster.path(&format!("{host}/{path}"));
            fs::create_dir_all(at(&format!("etc/pve/nodes/{host}/qemu-server"))).unwrap();
            symlink(format!("nodes/{host}"), at("etc/pve/local")).unwrap();
            symlink("etc/pve/local/qemu-server", at("vms")).unwrap();
            fs::create_dir(at("proc")).unwrap();
            fs::write(at("proc/cpuinfo"), "processor : 0\nflags : lm\n").unwrap();
        }
        fs::write(cluster.path(&format!("{vm_on}/vms/100.conf")), "cores: 1\n").unwrap();
        fs::create_dir(cluster.path("bin")).unwrap();
        let ssh = format!(
            "while [ \"$1\" != -- ]; do shift; done; host=$2\n\
             [ -d $host ] || {{ echo 'PW=hunter2: Connection refused' >&2; exit 255; }}\n\
             (cd $host && sh)\n{after_login}\nexit 0"
        );
        write_script(&cluster.path("bin/ssh"), &ssh);
        cluster
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn collect(&self) -> Run {
        let path = format!("{}:/usr/bin:/bin", self.path("bin").display());
        let line = "collect a b --jobs 1 --root . --out out";
        Run::of(
            command()
                .current_dir(&self.0)
                .env("PATH", path)
                .args(line.split(' ')),
        )
    }

    fn counts_of_vms(&self) -> [usize; 2] {
        let inventory = |host| read_json(self.path(&format!("out/vms/{host}.json")));
        ["a", "b"].map(|host| inventory(host)["vms"].as_array().unwrap().len())
    }
}

#[test]
fn a_vm_that_moves_between_two_reads_ends_up_on_one_host() {
    for (from, to, counts) in [("b", "a", [1, 0]), ("a", "b", [0, 1])] {
        let cluster = Cluster::new(from, &format!("mv {from}/vms/100.conf {to}/vms/"));
        cluster.collect().exits(0);
        assert_eq!(cluster.counts_of_vms(), counts);
    }
}

#[test]
fn a_host_whose_vms_keep_changing_is_not_all_read() {
    let cluster = Cluster::new("b", "echo 'cores: 1' > a/vms/$$.conf");
    let run = cluster.collect().exits(0);
    assert!(
        run.stderr.contains("a: its list of VMs did not hold still"),
        "{run:?}"
    );
    assert_eq!(run.stdout.matches("not all read").count(), 1);
}

#[test]
fn a_failed_read_is_marked_until_the_host_is_read_again() {
    let cluster = Cluster::new("a", "");
    cluster.collect().exits(0);
    for file in ["out/b.json", "out/vms/b.json"] {
        assert!(read_json(cluster.path(file))["readAt"].is_string());
    }
    fs::rename(cluster.path("b"), cluster.path("away")).unwrap();
    let run = cluster.collect().exits(2);
    let mark = read_json(cluster.path("out/failed/b.json"));
    assert!(
        mark["cause"] == "Connection refused" && !run.stderr.contains("hunter2"),
        "{run:?}"
    );
    Run::of(command().arg("baseline").arg(cluster.path("out"))).fails_with("b could not be read");
    fs::rename(cluster.path("away"), cluster.path("b")).unwrap();
    cluster.collect().exits(0);
    assert!(!cluster.path("out/failed").exists());
}

#[test]
fn new_files_are_private_and_replaced_ones_keep_their_mode() {
    let cluster = Cluster::new("a", "");
    cluster.collect().exits(0);
    fs::set_permissions(
        cluster.path("out/a.json"),
        fs::Permissions::from_mode(0o640),
    )
    .unwrap();
    cluster.collect().exits(0);
    let mode = |file| {
        fs::metadata(cluster.path(file))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        ["out/a.json", "out/b.json", "out/vms/a.json"].map(mode),
        [0o640, 0o600, 0o600]
    );
}
