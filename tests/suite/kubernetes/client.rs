//! `--cluster` works where kubectl does.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use serde_json::json;

use super::referees::start;
use crate::support::Run;
use crate::support::instances::{instance, run};

/// An HTTP proxy that tunnels only to loopback. Returns its URL, and counts its tunnels.
fn proxy(tunnels: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let head = BufReader::new(&client).lines().map(Result::unwrap);
            let head = Vec::from_iter(head.take_while(|line| !line.is_empty()));
            let target: SocketAddr = head[0].split(' ').nth(1).unwrap().parse().unwrap();
            assert!(target.ip().is_loopback());
            let server = TcpStream::connect(target).unwrap();
            tunnels.fetch_add(1, Ordering::SeqCst);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    url
}

#[test]
#[ignore = "needs a cluster"]
fn a_proxy_and_a_missing_kubeconfig_are_no_obstacle() {
    let (cluster, tunnels) = (start(&[], &["a", "b"]), Arc::new(AtomicUsize::new(0)));
    run(&cluster, &instance("web", "a", "aes"));
    let url = proxy(tunnels.clone());
    let uses_proxy = |variables: &[(&str, &str)]| {
        let mut command = cluster.command();
        for name in ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"] {
            command.env_remove(name);
        }
        Run::of(
            command
                .envs(variables.iter().copied())
                .args(["check", "--cluster"]),
        )
        .exits(0);
        tunnels.swap(0, Ordering::SeqCst) > 0
    };
    assert!(uses_proxy(&[("HTTPS_PROXY", &url)]));
    assert!(!uses_proxy(&[
        ("HTTPS_PROXY", &url),
        ("NO_PROXY", "127.0.0.1")
    ]));

    let file = cluster.save(&fs::read_to_string(cluster.kubeconfig()).unwrap());
    let config = |words: &[&str]| {
        Run::of(
            cluster
                .tool("kubectl")
                .env("KUBECONFIG", &file)
                .arg("config")
                .args(words),
        )
        .exits(0)
        .stdout
    };
    config(&[
        "set-cluster",
        &config(&["view", "-o", "jsonpath={.clusters[0].name}"]),
        "--proxy-url",
        &url,
    ]);
    assert!(uses_proxy(&[(
        "KUBECONFIG",
        &format!("/nonexistent/config:{}", file.display())
    )]));
}

#[test]
#[ignore = "needs a cluster"]
fn a_user_of_one_namespace_can_check_it_and_no_drain() {
    let cluster = start(&[], &["a", "b"]);
    run(&cluster, &instance("web", "a", "aes"));
    for line in [
        "create serviceaccount tenant",
        "create clusterrole nodes --verb=list --resource=nodes",
        "create clusterrolebinding nodes --clusterrole=nodes --serviceaccount=default:tenant",
        "create rolebinding all --clusterrole=cluster-admin --serviceaccount=default:tenant",
    ] {
        cluster.kubectl(line.split(' ')).exits(0);
    }
    let kubeconfig = cluster.kubeconfig_for("default", "tenant", None);
    let check = |flags: &[&str]| {
        Run::of(
            cluster
                .command()
                .env("KUBECONFIG", &kubeconfig)
                .args(["check", "--cluster"])
                .args(flags),
        )
    };
    let text = check(&["-n", "default"]).exits(0).stdout;
    assert!(text.contains("outside the namespace default"), "{text}");
    check(&[]).fails_with("virtualmachines");
    check(&["-n", "default", "--drain", "a"]).fails_with("virtualmachines");

    let limits = json!({"metadata": {"name": "limits"}, "spec": {"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]}});
    cluster.create("/api/v1/namespaces/default/limitranges", &limits);
    assert!(
        check(&["-n", "default"])
            .exits(1)
            .stdout
            .contains("LimitRange")
    );
}
