//! A real etcd and kube-apiserver on loopback, started by `scripts/cluster`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::process::{Process, tool};
use super::wait::block_on;
use super::{Run, repository};

pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const CLASSES: &str = "/apis/virtualization.deckhouse.io/v1alpha3/virtualmachineclasses";
pub(crate) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(crate) const CRD: &str = "virtualmachineclasses.virtualization.deckhouse.io";

/// Stopped and deleted on drop. Its helpers act as the admin.
///
/// Those that take a `collection`, such as [`NODES`], call the API directly: `kubectl` costs a
/// tenth of a second, too much to poll with.
pub(crate) struct Cluster {
    scratch: TempDir,
    client: kube::Client,
}

impl Cluster {
    pub(crate) fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more options for `scripts/cluster up`, such as `--scheduler`.
    pub(crate) fn start_with(options: &[&str]) -> Self {
        let scratch = TempDir::with_prefix("hostcap-cluster-").unwrap();
        let owner = std::process::id().to_string();
        let up = ["up", "--audit", "--owner", &owner];
        Run::of(script(scratch.path()).args(up).args(options)).exits(0);
        let client = client_for(&scratch.path().join("cluster/kubeconfig"));
        Self { scratch, client }
    }

    pub(crate) fn stop_apiserver(&self) {
        Run::of(script(self.scratch()).arg("stop-apiserver")).exits(0);
    }

    /// Returns once it is ready, at the same address.
    pub(crate) fn start_apiserver(&self) {
        Run::of(script(self.scratch()).arg("start-apiserver")).exits(0);
    }

    /// A directory for the test's own files.
    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// One of the script's files, such as `ca.crt`, `apiserver.crt` or `apiserver.key`.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.scratch().join("cluster").join(name)
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.file("kubeconfig")
    }

    /// A kubeconfig for a service account. A token bound to a pod carries that pod's node.
    pub(crate) fn kubeconfig_for(
        &self,
        namespace: &str,
        account: &str,
        pod: Option<&str>,
    ) -> PathBuf {
        let mut command = script(self.scratch());
        command.args(["kubeconfig", namespace, account]).args(pod);
        self.save(&Run::of(&mut command).exits(0).stdout)
    }

    /// The kubeconfig of a service account that may list these resources of any group, and nothing else.
    pub(crate) fn reader(&self, name: &str, resources: &[&str]) -> PathBuf {
        let rbac = "rbac.authorization.k8s.io";
        let metadata = json!({"name": name, "namespace": "default"});
        self.apply(super::list([
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": name},
            "rules": [{"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}],
        }),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }),
    ]));
        self.kubeconfig_for("default", name, None)
    }

    pub(crate) fn etcd_endpoint(&self) -> String {
        self.line_of("etcd.url")
    }

    fn line_of(&self, file: &str) -> String {
        fs::read_to_string(self.file(file)).unwrap().trim().into()
    }

    /// Writes text to a new file that lives as long as the cluster.
    pub(crate) fn save(&self, text: &str) -> PathBuf {
        let (_, path) = NamedTempFile::new_in(self.scratch())
            .unwrap()
            .keep()
            .unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    pub(crate) fn kubectl<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Run {
        Run::of(self.tool("kubectl").args(arguments))
    }

    /// An installed program, pointed at this cluster.
    pub(crate) fn tool(&self, program: &str) -> Command {
        let mut command = tool(program);
        command.env("KUBECONFIG", self.kubeconfig());
        command.env("KUBECACHEDIR", self.file("kubectl"));
        command
    }

    /// `kubectl apply --server-side` of YAML or JSON, which must succeed.
    #[track_caller]
    pub(crate) fn apply(&self, manifest: impl ToString) {
        self.try_apply(manifest).exits(0);
    }

    pub(crate) fn try_apply(&self, manifest: impl ToString) -> Run {
        let file = self.save(&manifest.to_string());
        let apply = ["apply", "--server-side", "--force-conflicts", "-f"];
        Run::of(self.tool("kubectl").args(apply).arg(file))
    }

    /// The object, with its managed fields; null if there is none.
    #[track_caller]
    pub(crate) fn get(&self, collection: &str, name: &str) -> Value {
        let request = Request::new(collection).get(name, &GetParams::default());
        match send(&self.client, request.unwrap()) {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            other => other.unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn list(&self, collection: &str) -> Vec<Value> {
        let request = Request::new(collection).list(&ListParams::default());
        let list = send(&self.client, request.unwrap());
        serde_json::from_value(list.unwrap()["items"].take()).unwrap()
    }

    #[track_caller]
    pub(crate) fn create(&self, collection: &str, object: &Value) -> Value {
        let body = object.to_string().into_bytes();
        let request = Request::new(collection).create(&PostParams::default(), body);
        send(&self.client, request.unwrap()).unwrap()
    }

    /// A merge patch, in which null removes a key. `name` may end in `/status`.
    #[track_caller]
    pub(crate) fn patch(&self, collection: &str, name: &str, patch: Value) -> Value {
        self.try_patch(collection, name, patch).unwrap()
    }

    /// They are half of an object's bytes, which counts where a debug binary reads it a hundred times.
    pub(crate) fn drop_managed_fields(&self, collection: &str, name: &str) {
        self.patch(
            collection,
            name,
            json!({"metadata": {"managedFields": [{}]}}),
        );
    }

    pub(crate) fn try_patch(
        &self,
        collection: &str,
        name: &str,
        patch: Value,
    ) -> kube::Result<Value> {
        merge_patch(&self.client, collection, name, patch)
    }

    #[track_caller]
    pub(crate) fn delete(&self, collection: &str, name: &str) {
        let request = Request::new(collection).delete(name, &DeleteParams::default());
        send(&self.client, request.unwrap()).unwrap();
    }

    /// Any request. A `PATCH` is a merge patch, and null is no body.
    pub(crate) fn try_send(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let kind = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = Some(body).filter(|body| !body.is_null());
        let body = body.map(Value::to_string).unwrap_or_default();
        let request = axum::http::Request::builder().method(method).uri(path);
        let request = request.header("Content-Type", kind).body(body.into_bytes());
        send(&self.client, request.unwrap())
    }

    /// A ready amd64 Node with these labels, 16 CPUs and 64 GiB.
    #[track_caller]
    pub(crate) fn create_node(&self, name: &str, labels: Value) -> Value {
        let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"architecture": "amd64"},
            },
        });
        self.create(NODES, &node)
    }

    /// The audit events of the requests so far, oldest first: `verb`, `objectRef`, `user`,
    /// `userAgent`, `responseStatus`. A watch appears when it starts and again when it ends.
    pub(crate) fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.file("audit.log")).unwrap_or_default();
        // The last line may be half written.
        let events = log.lines().map(serde_json::from_str);
        events.map_while(Result::ok).collect()
    }

    /// The binary, as the admin.
    pub(crate) fn command(&self) -> Command {
        let mut command = super::command();
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    pub(crate) fn hostcap<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Run {
        Run::of(self.command().args(arguments))
    }

    pub(crate) fn spawn<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Process {
        Process::spawn(self.command().args(arguments))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = script(self.scratch()).arg("down").output();
    }
}

fn script(scratch: &Path) -> Command {
    let mut command = Command::new(repository().join("scripts/cluster"));
    command.arg("--dir").arg(scratch.join("cluster"));
    command
}

pub(crate) fn client_for(kubeconfig: &Path) -> kube::Client {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    block_on(async move {
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let mut config = config.unwrap();
        config.proxy_url = None;
        kube::Client::try_from(config).unwrap()
    })
}

pub(crate) fn merge_patch(
    client: &kube::Client,
    collection: &str,
    name: &str,
    patch: Value,
) -> kube::Result<Value> {
    let (collection, options, patch) = (
        Request::new(collection),
        PatchParams::default(),
        Patch::Merge(patch),
    );
    let request = match name.split_once('/') {
        Some((name, part)) => collection.patch_subresource(part, name, &options, &patch),
        None => collection.patch(name, &options, &patch),
    };
    send(client, request.unwrap())
}

fn send(client: &kube::Client, request: axum::http::Request<Vec<u8>>) -> kube::Result<Value> {
    let client = client.clone();
    block_on(async move { client.request(request).await })
}
