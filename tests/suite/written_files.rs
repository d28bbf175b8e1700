//! What commands write replaces no input, and destroys no earlier file.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use crate::support::{Run, command, report_of};

fn scratch() -> tempfile::TempDir {
    let scratch = tempfile::tempdir().unwrap();
    let at = |path| scratch.path().join(path);
    for folder in ["hosts", "vms"] {
        fs::create_dir(at(folder)).unwrap();
    }
    fs::write(at("hosts/a.json"), report_of("skylake-1").to_string()).unwrap();
    fs::write(at("vms/100.conf"), "cores: 1\n").unwrap();
    scratch
}

fn run(folder: &Path, line: &str) -> Run {
    Run::of(command().current_dir(folder).args(line.split(' ')))
}

#[test]
fn a_report_refuses_its_own_input_under_any_name() {
    let scratch = scratch();
    let at = |path| scratch.path().join(path);
    symlink("hosts/a.json", at("link.html")).unwrap();
    for arguments in [
        "hosts/a.json --out hosts/../hosts/a.json",
        "hosts --out hosts/a.json",
        "hosts --out link.html",
        "hosts --vms vms --out vms/100.conf",
    ] {
        run(scratch.path(), &format!("report {arguments}")).fails_with("the input");
    }
    assert_eq!(
        fs::read_to_string(at("vms/100.conf")).unwrap(),
        "cores: 1\n"
    );
    for _ in 0..2 {
        run(
            scratch.path(),
            "report hosts --vms vms --out hosts/report.html",
        )
        .exits(0);
    }
}

#[test]
fn a_report_is_replaced_whole_or_not_at_all() {
    let scratch = scratch();
    let at = |path| scratch.path().join(path);
    fs::write(at("real.html"), "earlier").unwrap();
    fs::set_permissions(at("real.html"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real.html", at("r.html")).unwrap();
    let mut limited = Command::new("sh");
    limited.current_dir(&scratch).args([
        "-c",
        "trap '' XFSZ; ulimit -f 1; exec \"$0\" report hosts --out r.html",
        env!("CARGO_BIN_EXE_hostcap"),
    ]);
    Run::of(&mut limited).fails_with("cannot write r.html");
    assert_eq!(fs::read_to_string(at("r.html")).unwrap(), "earlier");
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 4);

    run(scratch.path(), "report hosts --out r.html").exits(0);
    assert!(at("r.html").is_symlink());
    let real = fs::metadata(at("real.html")).unwrap();
    assert!(real.len() > 1000 && real.permissions().mode() & 0o777 == 0o640);
    let piped = run(scratch.path(), "report hosts --out /dev/stdout").exits(0);
    assert!(piped.stdout.contains("</html>"));
}
