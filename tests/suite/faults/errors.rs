//! What a user is told when the cluster cannot be used. The servers here are stand-ins.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::support::cluster::CRD;
use crate::support::process::free_address;
use crate::support::relay::kubeconfig;
use crate::support::{Run, command, hostcap};

const COMMANDS: [&[&str]; 4] = [
    &["controller"],
    &["controller", "--cleanup"],
    &["storage", "status"],
    &["storage", "migrate"],
];

fn run_with(kubeconfig: &str, arguments: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig).unwrap();
    Run::of(command().args(arguments).env("KUBECONFIG", file.path()))
}

/// Gives these status lines, with their headers, in turn, and tells when each request came.
fn server(answers: &'static [&str], body: &'static str) -> (SocketAddr, mpsc::Receiver<Instant>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, times)) = (listener.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for answer in answers {
            let (mut stream, _) = listener.accept().unwrap();
            let request = BufReader::new(&stream).lines().map_while(Result::ok);
            request.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = sender.send(Instant::now());
            let head = format!("HTTP/1.1 {answer}\r\nConnection: close\r\n\r\n");
            stream.write_all((head + body).as_bytes()).unwrap();
        }
    });
    (address, times)
}

#[test]
fn a_missing_or_broken_kubeconfig_is_named() {
    for arguments in COMMANDS {
        hostcap(arguments).fails_with("no kubeconfig: /nonexistent/kubeconfig does not exist");
    }
    for broken in ["", "clusters: [", "current-context: gone", "\u{0}"] {
        run_with(broken, &["controller"]).fails_with("cannot use the kubeconfig");
    }
}

#[test]
fn an_unreachable_server_is_named_with_its_address() {
    let closed = free_address();
    let readers: [&[&str]; 1] = [&["baseline", "--cluster"]];
    for arguments in COMMANDS.into_iter().chain(readers) {
        let cause = format!("cannot reach the API server at http://{closed}: Connection refused");
        run_with(&kubeconfig(closed, "token"), arguments).fails_with(&cause);
    }
}

#[test]
fn a_refusal_is_named() {
    let forbidden = r#"{"kind":"Status","code":403,"message":"User \"a\" cannot get that"}"#;
    let missing = format!("the CRD {CRD} is not installed");
    for (answer, body, cause) in [
        (
            &["401 Unauthorized"],
            "",
            "does not accept these credentials",
        ),
        (
            &["403 Forbidden"],
            forbidden,
            "forbidden: User \"a\" cannot",
        ),
        (&["404 Not Found"], "404 page not found", &missing),
        (&["200 OK"], "<html>", "cannot read the API server's answer"),
    ] {
        for arguments in [&["controller"][..], &["storage", "status"]] {
            let (address, _) = server(answer, body);
            run_with(&kubeconfig(address, "token"), arguments).fails_with(cause);
        }
    }
}

#[test]
fn a_read_is_retried_and_waits_as_long_as_it_is_told() {
    let answers = &[
        "429 Too Many Requests\r\nRetry-After: 1",
        "500 Internal Server Error",
        "404 Not Found",
    ];
    let (address, times) = server(answers, "");
    run_with(&kubeconfig(address, "token"), &["storage", "status"]).fails_with("not installed");
    let times: Vec<_> = times.iter().collect();
    assert!(times[1] - times[0] >= Duration::from_secs(1));
}

#[test]
fn flags_that_cannot_work_are_refused_before_anything_starts() {
    for (flags, cause) in [
        ("--webhook-listen 127.0.0.1:0", "--tls-secret"),
        ("--webhook-listen 127.0.0.1:0 --tls-secret a", "--tls-name"),
        ("--tls-secret a --tls-name b", "--webhook-listen"),
        ("--tls-secret a --tls-name b:443", "without a port"),
        ("--tls-secret a --tls-dir b", "cannot be used with"),
        ("--conversion-service a", "--manage-crd"),
        ("--manage-crd --storage-version v1alpha2", "--conversion"),
        ("--lease-duration 10ms", "the least is 1s"),
        ("--settle soon", "such as 500ms"),
        ("--settle=-1s", "such as 500ms"),
    ] {
        hostcap(["controller"].into_iter().chain(flags.split(' '))).fails_with(cause);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    hostcap(["controller", "--listen", &address]).fails_with(&format!("listen on {address}"));
}
