//! What a server on loopback needs to stand between the program under test and the API server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::text;
use super::wait::block_on;

/// A client that repeats nothing. Each request keeps its sender's token, and so its sender's rights.
pub(crate) fn upstream(cluster: &Cluster) -> kube::Client {
    let mut kubeconfig = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
    kubeconfig.auth_infos[0].auth_info = Some(Default::default());
    block_on(async move {
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let mut config = config.unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        config.try_into().unwrap()
    })
}

/// A kubeconfig with the token of `direct`, that leads to `relay`.
pub(crate) fn kubeconfig_through(relay: SocketAddr, cluster: &Cluster, direct: &Path) -> PathBuf {
    let direct = serde_json::to_value(Kubeconfig::read_from(direct).unwrap()).unwrap();
    cluster.save(&kubeconfig(
        relay,
        text(&direct["users"][0]["user"]["token"]),
    ))
}

/// A kubeconfig for plain HTTP on loopback.
pub(crate) fn kubeconfig(server: SocketAddr, token: &str) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{server}")}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "users": [{"name": "test", "user": {"token": token}}],
    })
    .to_string()
}

/// The body of a refusal.
pub(crate) fn failure(code: u16, reason: &str, message: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": message,
    })
}
