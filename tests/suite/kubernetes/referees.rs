//! A real API server and kube-scheduler referee admission, preemption, budgets and the printed waits.

use std::collections::BTreeSet;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{merge, mounts};
use crate::support::cluster::Cluster;
use crate::support::instances::{PODS, create_node, instance, node_labels, pod, run};
use crate::support::kubevirt::{self, INSTANCES};
use crate::support::process::Process;
use crate::support::wait::{eventually, eventually_eq};
use crate::support::{Run, names};

const CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";
const KUBEVIRTS: &str = "/apis/kubevirt.io/v1/namespaces/default/kubevirts";

pub(super) fn start(options: &[&str], nodes: &[&str]) -> Cluster {
    let cluster = Cluster::start_with(options);
    kubevirt::install(&cluster);
    for name in nodes {
        create_node(&cluster, name, node_labels(name, &["aes"]));
    }
    let kubevirt = json!({"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt", "metadata": {"name": "kubevirt"}, "spec": {}});
    cluster.create(KUBEVIRTS, &kubevirt);
    kubevirt::mark_as_deployed(&cluster);
    cluster
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// A namespace with its rules and one running VM.
struct Tenant {
    name: String,
    cores: u64,
    gibibytes: u64,
    priority_class: Option<&'static str>,
    quota: Value,
}

impl Tenant {
    fn create(cluster: &Cluster, random: &mut Rng, name: String) -> Self {
        let level = pick(
            random,
            &[
                "privileged",
                "privileged",
                "privileged",
                "baseline",
                "restricted",
            ],
        );
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        cluster.create(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": name, "labels": labels}}),
        );
        let mut tenant = Self {
            cores: random.u64(1..=4),
            gibibytes: random.u64(1..=4),
            priority_class: pick(
                random,
                &[None, None, None, Some("gold"), Some("gold"), Some("gone")],
            ),
            quota: json!({}),
            name,
        };
        tenant.add_quota(cluster, random);
        tenant.add_limit_range(cluster, random);
        let mut vm = instance("vm", "a", "aes");
        let domain = json!({"cpu": {"cores": tenant.cores}, "memory": {"guest": format!("{}Gi", tenant.gibibytes)}});
        let spec = json!({"domain": domain, "priorityClassName": tenant.priority_class});
        merge(
            &mut vm,
            json!({"metadata": {"namespace": tenant.name}, "spec": spec}),
        );
        cluster.create(&INSTANCES.replace("default", &tenant.name), &vm);
        tenant
    }

    fn path(&self, plural: &str) -> String {
        format!("/api/v1/namespaces/{}/{plural}", self.name)
    }

    /// What is left of each entry is within one unit of what the pod takes, or ample.
    fn add_quota(&mut self, cluster: &Cluster, random: &mut Rng) {
        let (memory, mut used) = (self.memory(), json!({}));
        for (entry, taken, unit) in [
            ("pods", 1, ""),
            ("cpu", self.cores * 100 + 5, "m"),
            ("requests.memory", memory + 35_000_000, ""),
            ("limits.cpu", self.cores * 1000 + 15, "m"),
            ("limits.memory", 2 * memory + 60_000_000, ""),
            ("requests.ephemeral-storage", 50_000_000, ""),
            ("requests.devices.kubevirt.io/kvm", 1, ""),
        ] {
            if random.u8(..4) == 0 {
                let left = pick(random, &[taken - 1, taken, taken, taken * 9]);
                self.quota[entry] = format!("{}{unit}", left + 7).into();
                used[entry] = format!("7{unit}").into();
            }
        }
        let mut spec = json!({"hard": self.quota});
        let has_standard_entries = !self.quota.to_string().contains("ephemeral");
        if has_standard_entries && random.u8(..3) == 0 {
            let scope = json!({"scopeName": "PriorityClass", "operator": pick(random, &["In", "NotIn"]), "values": ["gold"]});
            spec["scopeSelector"] = json!({"matchExpressions": [scope]});
        }
        cluster.create(
            &self.path("resourcequotas"),
            &json!({"metadata": {"name": "team"}, "spec": spec}),
        );
        cluster.patch(
            &self.path("resourcequotas"),
            "team/status",
            json!({"status": {"hard": self.quota, "used": used}}),
        );
    }

    fn add_limit_range(&self, cluster: &Cluster, random: &mut Rng) {
        let (resource, sizes) = pick(
            random,
            &[
                ("cpu", ["5m", "6m", "250m", "8"]),
                ("memory", ["35M", "36M", "3Gi", "16Gi"]),
            ],
        );
        let (small, large) = (pick(random, &sizes[..2]), pick(random, &sizes[2..]));
        let item = match random.u8(..12) {
            0 => json!({"type": "Container", "min": {resource: small}}),
            1 => json!({"type": "Container", "max": {resource: large}}),
            2 | 3 => json!({"type": "Container", "default": {resource: large}}),
            4 => {
                json!({"type": "Container", "default": {resource: large}, "maxLimitRequestRatio": {resource: pick(random, &["3", "40"])}})
            }
            5 => json!({"type": "Pod", "max": {resource: large}}),
            6 => json!({"type": "Pod", "min": {resource: large}}),
            _ => return,
        };
        cluster.create(
            &self.path("limitranges"),
            &json!({"metadata": {"name": "limits"}, "spec": {"limits": [item]}}),
        );
    }

    fn memory(&self) -> u64 {
        (self.gibibytes * 1024 + 260 + 8 * self.cores) << 20
    }

    /// The pod that KubeVirt 1.9 renders, in the shape of those that were recorded.
    fn target_pod(&self, has_seccomp: bool) -> Value {
        let security = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}});
        let mut limits = json!({"devices.kubevirt.io/kvm": "1"});
        for (resource, limit) in [("cpu", self.cores), ("memory", 2 * self.memory())] {
            if !self.quota[format!("limits.{resource}")].is_null() {
                limits[resource] = limit.to_string().into();
            }
        }
        let requests = json!({"cpu": format!("{}m", self.cores * 100), "memory": self.memory().to_string(), "ephemeral-storage": "50M"});
        let log = json!({"requests": {"cpu": "5m", "memory": "35M"}, "limits": {"cpu": "15m", "memory": "60M"}});
        json!({"metadata": {"name": "target"}, "spec": {
            "priorityClassName": self.priority_class,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 107, "seccompProfile": has_seccomp.then(|| json!({"type": "RuntimeDefault"}))},
            "containers": [{"name": "compute", "image": "none", "securityContext": security, "resources": {"requests": requests, "limits": limits}}],
            "initContainers": [{"name": "log", "image": "none", "restartPolicy": "Always", "securityContext": security, "resources": log}],
        }})
    }
}

#[test]
#[ignore = "needs a cluster"]
fn admission_refuses_a_target_pod_exactly_where_hostcap_says() {
    let (cluster, mut random) = (start(&[], &["a", "b"]), Rng::with_seed(24));
    cluster.create(CLASSES, &json!({"metadata": {"name": "gold"}, "value": 10}));
    let tenants = Vec::from_iter(
        (0..200).map(|at| Tenant::create(&cluster, &mut random, format!("t{at:03}"))),
    );
    for has_seccomp in [false, true] {
        let profile = json!({"virtualMachineInstanceProfile": {"customProfile": {"runtimeDefaultProfile": has_seccomp}}});
        cluster.patch(
            KUBEVIRTS,
            "kubevirt",
            json!({"spec": {"configuration": {"seccompConfiguration": profile}}}),
        );
        let check = cluster.hostcap(["check", "--cluster", "-o", "json"]).json();
        let vms = check["vms"].as_array().unwrap();
        assert_eq!(vms.len(), tenants.len());
        let disagreement = |(tenant, vm): (&Tenant, &Value)| {
            let created = cluster.try_send(
                "POST",
                &format!("{}?dryRun=All", tenant.path("pods")),
                &tenant.target_pod(has_seccomp),
            );
            let answer = if created.is_ok() { "yes" } else { "no" };
            (vm["canMove"] != answer).then(|| format!("{:?}, but {vm}", created.err()))
        };
        // Admission reads from caches, which may lag.
        eventually_eq(
            || tenants.iter().zip(vms).find_map(disagreement),
            None::<String>,
        );
        for (words, least) in [
            ("ResourceQuota", 20),
            ("LimitRange", 20),
            ("PriorityClass", 20),
            ("\"canMove\":\"yes\"", 40),
        ] {
            let found = vms
                .iter()
                .filter(|vm| vm.to_string().contains(words))
                .count();
            assert!(found >= least, "only {found} with {words}");
        }
        assert_eq!(check.to_string().contains("pod security"), !has_seccomp);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn kube_scheduler_preempts_the_pods_that_hostcap_names() {
    let (cluster, mut random) = (start(&["--scheduler"], &[]), Rng::with_seed(24));
    for rank in 0..10 {
        let policy = if rank == 7 {
            "Never"
        } else {
            "PreemptLowerPriority"
        };
        cluster.create(CLASSES, &json!({"metadata": {"name": format!("p{rank}")}, "value": rank - 3, "preemptionPolicy": policy}));
    }
    let mut with_victims = 0;
    for pool in 0..16 {
        let [source, targets @ ..] = &["a", "b", "c"].map(|it| format!("{it}{pool}"));
        for name in targets.iter().chain([source]) {
            let mut labels = node_labels(name, &["aes"]);
            labels["pool"] = pool.to_string().into();
            create_node(&cluster, name, labels);
        }
        cluster.patch(
            "/api/v1/nodes",
            source,
            json!({"spec": {"unschedulable": true}}),
        );
        // No two pods have one rank, since their ages would then decide.
        let mut ranks = Vec::from_iter(0..10);
        random.shuffle(&mut ranks);
        let mut others = BTreeSet::new();
        for (at, rank) in ranks[..8].iter().enumerate() {
            let name = format!("other-{pool}-{at}");
            let mut other = pod(
                &name,
                &targets[at / 4],
                ["3Gi", "6Gi", "20Gi", "31Gi"][at % 4],
            );
            merge(
                &mut other,
                json!({"spec": {"priorityClassName": format!("p{rank}"), "terminationGracePeriodSeconds": 0}}),
            );
            cluster.create(PODS, &other);
            others.insert(format!("default/{name}"));
        }
        let placement = json!({"spec": {"priorityClassName": format!("p{}", ranks[8]), "nodeSelector": {"pool": pool.to_string()}}});
        let (name, mut vm) = (
            format!("vm{pool}"),
            instance(&format!("vm{pool}"), source, "aes"),
        );
        merge(&mut vm, placement.clone());
        cluster.create(INSTANCES, &vm);
        let check = cluster
            .hostcap([
                "check",
                "--cluster",
                "--drain",
                source,
                "--name",
                &name,
                "-o",
                "json",
            ])
            .json();
        let eviction = &check["vms"][0]["eviction"];
        let victims = if eviction["effect"] == "preempts" {
            names(&eviction["names"])
        } else {
            BTreeSet::new()
        };
        with_victims += usize::from(!victims.is_empty());

        let mut target = pod(&name, "", "8494Mi");
        merge(&mut target, placement);
        cluster.create(PODS, &target);
        eventually(
            &format!("the scheduler has dealt with {name}: {eviction}"),
            || {
                let stored = cluster.get(PODS, &name);
                match victims.is_empty() {
                    true => {
                        stored["status"]["conditions"][0]["reason"] == "Unschedulable"
                            && stored["status"]["nominatedNodeName"].is_null()
                    }
                    false => stored["spec"]["nodeName"].is_string(),
                }
            },
        );
        let left = BTreeSet::from_iter(
            cluster
                .list(PODS)
                .iter()
                .map(|it| format!("default/{}", it["metadata"]["name"].as_str().unwrap())),
        );
        assert_eq!(&others - &left, victims, "{eviction}");
    }
    assert!((5..16).contains(&with_victims), "{with_victims}");
}

#[test]
#[ignore = "needs a cluster"]
fn an_eviction_is_refused_exactly_where_hostcap_names_a_budget() {
    let (cluster, mut random) = (start(&[], &["a", "b"]), Rng::with_seed(24));
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    run(&cluster, &instance("web", "a", "aes"));
    for app in 0..8 {
        let selector = json!({"matchExpressions": [{"key": pick(&mut random, &["app", "tier"]), "operator": "In", "values": [app.to_string()]}]});
        let name = format!("budget-{app}");
        cluster.create(
            budgets,
            &json!({"metadata": {"name": name}, "spec": {"minAvailable": 1, "selector": selector}}),
        );
        let allowed = random.u8(..2);
        let status = json!({"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 2});
        cluster.patch(
            budgets,
            &format!("{name}/status"),
            json!({"status": status}),
        );
    }
    let mut refused = BTreeSet::new();
    for name in (0..30).map(|at| format!("pod-{at}")) {
        let mut other = pod(&name, "a", "1Mi");
        other["metadata"]["labels"] =
            json!({"app": random.u8(..10).to_string(), "tier": random.u8(..10).to_string()});
        cluster.create(PODS, &other);
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        cluster.patch(PODS, &format!("{name}/status"), json!({"status": status}));
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let evicted = cluster.kubectl([
            "create",
            "--raw",
            &format!("{PODS}/{name}/eviction?dryRun=All"),
            "-f",
            cluster.save(&eviction.to_string()).to_str().unwrap(),
        ]);
        refused.extend((evicted.code != Some(0)).then_some(name));
    }
    let plan = cluster
        .hostcap(["drain", "a", "--cluster", "-o", "json"])
        .json();
    let named = plan["blocked"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["vm"].clone());
    assert_eq!(names(&named.collect()), refused);
    assert!((5..25).contains(&refused.len()), "{refused:?}");
}

#[test]
#[ignore = "needs a cluster"]
fn what_the_cluster_does_not_have_is_a_no() {
    let cluster = start(&[], &["a", "b"]);
    let networks = json!([{"name": "default", "pod": {}}, {"name": "lan", "multus": {"networkName": "vlan-20"}}]);
    for (name, spec) in [
        ("network", json!({"networks": networks})),
        (
            "state",
            json!({"domain": {"devices": {"tpm": {"persistent": true}}}}),
        ),
    ] {
        let mut vm = instance(name, "a", "aes");
        merge(&mut vm, json!({"spec": spec}));
        run(&cluster, &vm);
    }
    cluster.create(
        kubevirt::VMS,
        &kubevirt::vm("claim", None, json!({"volumes": mounts(&["root"])})),
    );
    let check = cluster
        .hostcap([
            "check",
            "--cluster",
            "--assume",
            "storage,networks,cluster",
            "-o",
            "json",
        ])
        .json();
    for (vm, words) in check["vms"].as_array().unwrap().iter().zip([
        "claim that it needs does not exist",
        "vlan-20",
        "no StorageClass",
    ]) {
        assert!(
            vm["canStart"] == "no" && vm.to_string().contains(words),
            "{vm}"
        );
    }
}

/// Starts the commented lines that follow `heading` in a plan's file.
fn start_lines(cluster: &Cluster, plan: &Run, heading: &str) -> Process {
    let lines = plan
        .stdout
        .lines()
        .skip_while(|it| !it.contains(heading))
        .skip(1);
    let lines = Vec::from_iter(lines.map_while(|it| it.strip_prefix("#  "))).join("\n");
    let lines = lines
        .replace("FILE", cluster.save(&plan.stdout).to_str().unwrap())
        .replace("sleep 2", "sleep 0.1");
    let kubectl = cluster.tool("kubectl");
    let mut shell = Command::new("sh");
    shell.envs(
        kubectl
            .get_envs()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    Process::spawn(shell.env("KUBECTL", kubectl.get_program()).args([
        "-c",
        &format!("kubectl() {{ command \"$KUBECTL\" \"$@\"; }}\n{lines}"),
    ]))
}

#[test]
#[ignore = "needs a cluster"]
fn the_printed_waits_end_with_their_own_moves_and_the_old_pods() {
    let cluster = start(&[], &["a", "b"]);
    let migrations = "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstancemigrations";
    run(&cluster, &instance("web", "a", "aes"));
    let plan = || {
        cluster
            .hostcap(["drain", "a", "--cluster", "-o", "kubevirt"])
            .exits(0)
    };
    let last = plan();
    // The first plan's failed migration stays, with the same step.
    for (phase, code) in [("Failed", 1), ("Succeeded", 0)] {
        let mut wait = start_lines(&cluster, &plan(), "one step at a time");
        let fresh = || {
            cluster
                .list(migrations)
                .into_iter()
                .find(|it| it["status"]["phase"].is_null())
        };
        eventually("the migration exists", || fresh().is_some());
        let (name, status) = (
            fresh().unwrap()["metadata"]["name"]
                .as_str()
                .unwrap()
                .to_owned(),
            json!({"status": {"phase": phase}}),
        );
        assert!(wait.is_running());
        // The real CRD has a status subresource, and a stand-in may not.
        if cluster
            .try_patch(migrations, &format!("{name}/status"), status.clone())
            .is_err()
        {
            cluster.patch(migrations, &name, status);
        }
        assert_eq!(wait.wait(), Some(code));
    }
    let mut drain = start_lines(&cluster, &last, "old pods have ended");
    let is_wait = |it: &&Value| {
        it["requestURI"]
            .as_str()
            .is_some_and(|uri| uri.contains("hotplug-disk"))
    };
    eventually("it has looked twice", || {
        cluster.requests().iter().filter(is_wait).count() > 1
    });
    assert!(cluster.get("/api/v1/nodes", "a")["spec"]["unschedulable"].is_null());
    cluster.patch(
        PODS,
        "virt-launcher-web/status",
        json!({"status": {"phase": "Succeeded"}}),
    );
    assert_eq!(drain.wait(), Some(0));
    assert_eq!(
        cluster.get("/api/v1/nodes", "a")["spec"]["unschedulable"],
        true
    );
}
