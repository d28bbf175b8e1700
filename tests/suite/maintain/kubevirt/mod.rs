//! A stand-in for KubeVirt or Deckhouse, and for the kubelets, around a real API server and a real
//! kube-scheduler. It keeps a ledger of all that it is asked to do. No guest runs.
//!
//! What lingers in a real cluster, such as a migration's source pod, lingers here until hostcap has
//! read it once. So hostcap meets it on a machine of any speed.

mod front;
mod guests;
mod migrations;
mod pods;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::guests::Guest;
use self::migrations::Migration;
pub(super) use self::migrations::Mishap;
use self::pods::Pods;
use crate::support::cluster::{Cluster, NODES};
use crate::support::kubevirt::{self, as_in_deckhouse, plural};
use crate::support::{relay, text};

const TICK: Duration = Duration::from_millis(25);
const DECKHOUSE: &str = "virtualization.deckhouse.io";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flavour {
    KubeVirt,
    Deckhouse,
}

/// What the stand-in has seen. VMs and pods are named as `namespace/name`.
#[derive(Clone, Debug, Default)]
pub(super) struct Ledger {
    /// What hostcap must never do, such as to ask for a second migration of a VM.
    pub(super) offences: Vec<String>,
    /// Each migration that has ended: its VM, the node that it asked for, and how it ended.
    pub(super) migrations: Vec<(String, String, &'static str)>,
    /// The most migrations that were unfinished together: in all, and from one node.
    pub(super) most_at_once: [usize; 2],
    pub(super) stopped: Vec<String>,
    pub(super) started: Vec<String>,
    pub(super) evicted: Vec<String>,
    pub(super) refused_evictions: usize,
    /// The hosts that the command was run for.
    pub(super) maintained: Vec<String>,
    /// How often hostcap has listed the pods, as it does once in each read of the fleet.
    pub(super) reads: usize,
}

/// What a test keeps from happening.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delay {
    EndOfMigrations,
    EndOfStoppedVmsPods,
    /// The pods that replace evicted ones do not become ready, so their budget stays used up.
    NewReplicas,
    /// virt-api refuses every start with a conflict.
    Starts,
}

/// The state of the controllers and the kubelets.
pub(super) struct World {
    api: Api,
    pub(super) ledger: Ledger,
    pub(super) delay: Option<Delay>,
    /// What befalls the next migration of each of these VMs.
    pub(super) mishaps: BTreeMap<String, Mishap>,
    guests: BTreeMap<String, Guest>,
    /// Those that have not ended.
    migrations: Vec<Migration>,
    pods: Pods,
    /// When the last list of pods that hostcap has got began.
    last_read: Instant,
    /// When it last asked about a migration. None ends before, so the limits are put to the test.
    last_poll: Instant,
}

/// The API server. Objects are given in KubeVirt's spelling, and stored in the flavour's.
#[derive(Clone)]
struct Api {
    cluster: Arc<Cluster>,
    flavour: Flavour,
}

pub(super) struct StandIn {
    api: Api,
    world: Arc<Mutex<World>>,
    address: SocketAddr,
    kubeconfig: PathBuf,
    controllers: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl StandIn {
    pub(super) fn start(flavour: Flavour) -> Self {
        let cluster = Arc::new(Cluster::start_with(&["--scheduler"]));
        flavour.install(&cluster);
        let api = Api { cluster, flavour };
        let world = Arc::new(Mutex::new(World {
            api: api.clone(),
            ledger: Ledger::default(),
            delay: None,
            mishaps: BTreeMap::new(),
            guests: BTreeMap::new(),
            migrations: Vec::new(),
            pods: Pods::default(),
            last_read: Instant::now(),
            last_poll: Instant::now(),
        }));
        let address = front::serve(&api.cluster, Arc::downgrade(&world));
        let ((stop, stopped), ticking) = (mpsc::channel(), world.clone());
        let controllers = thread::spawn(move || {
            while stopped.recv_timeout(TICK).is_err() {
                let mut world = ticking.lock().unwrap();
                world.advance_migrations();
                world.advance_guests();
                world.advance_pods();
            }
        });
        Self {
            kubeconfig: relay::kubeconfig_through(address, &api.cluster, &api.cluster.kubeconfig()),
            controllers: Some((stop, controllers)),
            api,
            world,
            address,
        }
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.api.cluster
    }

    /// Nothing advances while a test holds this.
    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// The binary, in the cluster's scratch folder, with the stand-in as its API server.
    pub(super) fn command(&self, line: &str) -> Command {
        let mut command = crate::support::command();
        command.current_dir(self.cluster().scratch());
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .args(line.split_whitespace());
        command
    }

    /// A command for `--run`, which has the stand-in inspect a host and reboot it.
    pub(super) fn reboot_command(&self) -> String {
        let url = format!("http://{}/reboot/$HOSTCAP_HOST", self.address);
        format!("curl -fsS --noproxy '*' -o /dev/null -X POST \"{url}\"")
    }

    pub(super) fn add_node(&self, name: &str, labels: &Value) {
        crate::support::instances::create_node(self.cluster(), name, self.api.spelled(labels));
        let status = json!({"nodeInfo": {"bootID": "first"}});
        kubevirt::set_status(self.cluster(), NODES, name, status);
    }

    /// The ledger since the last call, once it is certain that the API server shows every VM
    /// running in one pod, and that hostcap has neither done wrong nor left anything behind.
    #[track_caller]
    pub(super) fn audit(&self) -> Ledger {
        let mut world = self.world();
        assert_eq!(world.ledger.offences, [""; 0]);
        assert_eq!(world.unfinished_migrations(), 0);
        world.assert_all_guests_run();
        for node in self.cluster().list(NODES) {
            let annotations = &node["metadata"]["annotations"];
            assert_eq!(annotations["hostcap.io/cordoned-by"], Value::Null);
        }
        let leases = self.cluster().list("/apis/coordination.k8s.io/v1/leases");
        assert!(
            !leases
                .iter()
                .any(|it| text(&it["metadata"]["name"]).contains("hostcap"))
        );
        std::mem::take(&mut world.ledger)
    }

    pub(super) fn cordoned(&self) -> Vec<String> {
        let nodes = self.cluster().list(NODES).into_iter();
        nodes
            .filter(|it| it["spec"]["unschedulable"] == true)
            .map(|it| key(&it))
            .collect()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let Some((stop, controllers)) = self.controllers.take() {
            let _ = stop.send(());
            assert!(controllers.join().is_ok() || thread::panicking());
        }
    }
}

impl Flavour {
    fn install(self, cluster: &Cluster) {
        if self == Self::KubeVirt {
            return kubevirt::install(cluster);
        }
        let own = ["VirtualMachine", "VirtualMachineOperation"];
        kubevirt::install_stand_ins(cluster, DECKHOUSE, "v1alpha2", &own);
        kubevirt::install_stand_ins(cluster, DECKHOUSE, "v1alpha3", &["VirtualMachineClass"]);
        let internal = [
            "InternalVirtualizationVirtualMachineInstance",
            "InternalVirtualizationVirtualMachineInstanceMigration",
        ];
        kubevirt::install_stand_ins(cluster, &format!("internal.{DECKHOUSE}"), "v1", &internal);
    }
}

impl Api {
    fn spelled(&self, object: &Value) -> Value {
        match self.flavour {
            Flavour::KubeVirt => object.clone(),
            Flavour::Deckhouse => as_in_deckhouse(object),
        }
    }

    fn collection(&self, object: &Value) -> String {
        collection_of(&self.spelled(&identity(object)))
    }

    fn create(&self, object: &Value) {
        let collection = self.collection(object);
        self.cluster.create(&collection, &self.spelled(object));
        self.cluster.drop_managed_fields(&collection, name(object));
    }

    fn get(&self, object: &Value) -> Value {
        self.cluster.get(&self.collection(object), name(object))
    }

    fn patch(&self, object: &Value, patch: &Value) {
        self.cluster
            .patch(&self.collection(object), name(object), self.spelled(patch));
    }

    fn set_status(&self, object: &Value, status: Value) {
        kubevirt::set_status(
            &self.cluster,
            &self.collection(object),
            name(object),
            status,
        );
    }

    fn delete(&self, object: &Value) {
        self.cluster.delete(&self.collection(object), name(object));
    }
}

/// The path under which the API server keeps an object.
pub(super) fn collection_of(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace = object["metadata"]["namespace"].as_str();
    let namespace = namespace
        .map(|it| format!("namespaces/{it}/"))
        .unwrap_or_default();
    format!(
        "/{root}/{version}/{namespace}{}",
        plural(text(&object["kind"]))
    )
}

/// No more of an object than what finds it.
fn identity(object: &Value) -> Value {
    let metadata = json!({"name": name(object), "namespace": object["metadata"]["namespace"]});
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata})
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// `namespace/name`, or the name alone.
fn key(object: &Value) -> String {
    let namespace = object["metadata"]["namespace"].as_str();
    namespace.map(|it| format!("{it}/")).unwrap_or_default() + name(object)
}
