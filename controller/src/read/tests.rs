//! No read that goes wrong may look like a cluster that has no such objects.

use hostcap_compute::fleet::Assumed;
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::VirtualMachineInstance;
use serde_json::json;

use super::{kubevirt, list};
use crate::client::Error;
use crate::client::fake::{self, FakeServer, Reply, Sent};

const KUBEVIRT: &str = "/apis/kubevirt.io/v1";
const PLURALS: [&str; 4] = [
    "kubevirts",
    "virtualmachines",
    "virtualmachineinstances",
    "virtualmachineinstancemigrations",
];

/// An empty cluster with these of KubeVirt's kinds, except where `fault` answers.
fn cluster(
    plurals: &'static [&str],
    fault: impl Fn(&Sent) -> Option<Reply> + Send + 'static,
) -> FakeServer {
    FakeServer::new(move |sent| {
        let is_served = match sent.path.strip_prefix(KUBEVIRT) {
            Some(plural) => plurals.contains(&plural.trim_start_matches('/')),
            None => !sent.path.replace(".k8s.io", "").contains('.'),
        };
        fault(sent).unwrap_or_else(|| {
            if sent.path == KUBEVIRT {
                let resources = plurals.iter().map(|name| json!({"name": name}));
                Ok(json!({"resources": Vec::from_iter(resources)}))
            } else if is_served {
                Ok(fake::list([]))
            } else {
                Err((404, "not found"))
            }
        })
    })
}

/// Ways in which the list of one kind can go wrong.
const FAULTS: [fn(&Sent) -> Reply; 6] = [
    |_| Err((403, "denied")),
    |_| Err((404, "a proxy has no such route")),
    |_| Err((400, "bad")),
    |_| Ok(json!({"kind": "Status", "metadata": {}})),
    |_| Ok(fake::list([json!({"metadata": 1, "spec": 1})])),
    |sent| match sent.query.contains("continue=") {
        true => Err((404, "not found")),
        false => Ok(json!({"metadata": {"continue": "more"}, "items": []})),
    },
];

/// For each gap, what fills it.
async fn gaps(server: &FakeServer) -> Result<Vec<Option<Assumed>>, Error> {
    let definitions = kubevirt::definitions(&server.client(), None)
        .await?
        .unwrap();
    let gaps = definitions.context.gaps().into_iter();
    Ok(gaps.map(|gap| gap.filled_by).collect())
}

fn failing(kind: ObjectKind, fault: fn(&Sent) -> Reply) -> FakeServer {
    cluster(&PLURALS, move |sent| {
        (sent.path == kind.path()).then(|| fault(sent))
    })
}

#[tokio::test]
async fn a_rule_of_the_cluster_that_cannot_be_read_is_a_gap() {
    assert_eq!(gaps(&cluster(&PLURALS, |_| None)).await.unwrap(), []);
    for kind in [
        ObjectKind::Pod,
        ObjectKind::Namespace,
        ObjectKind::Quota,
        ObjectKind::LimitRange,
        ObjectKind::CsiNode,
        ObjectKind::Budget,
        ObjectKind::Migration,
    ] {
        for (number, fault) in FAULTS.into_iter().enumerate() {
            let found = gaps(&failing(kind, fault)).await.unwrap();
            assert_eq!(found, [Some(Assumed::Cluster)], "{kind:?}, fault {number}");
        }
    }
}

#[tokio::test]
async fn nobody_can_vouch_for_instances_that_are_denied_or_gone() {
    let denied = failing(ObjectKind::Instance, FAULTS[0]);
    assert_eq!(gaps(&denied).await.unwrap(), [None]);
    let gone = cluster(&PLURALS[..2], |_| None);
    assert_eq!(gaps(&gone).await.unwrap(), [None]);
    let only_instances = cluster(&PLURALS[2..], |_| None);
    assert_eq!(gaps(&only_instances).await.unwrap(), []);
}

#[tokio::test]
async fn any_other_list_that_fails_is_an_error() {
    for fault in &FAULTS[1..] {
        for kind in [
            ObjectKind::Vm,
            ObjectKind::Instance,
            ObjectKind::Config,
            ObjectKind::Claim,
            ObjectKind::Volume,
        ] {
            let server = failing(kind, *fault);
            let read = kubevirt::definitions(&server.client(), None).await;
            assert!(read.is_err_and(|error| !error.is_not_found()), "{kind:?}");
        }
        let nodes = super::nodes(&failing(ObjectKind::Node, *fault).client()).await;
        assert!(nodes.is_err());
    }
}

#[tokio::test]
async fn a_kind_is_absent_only_where_discovery_says_so() {
    let is_absent = async |server: FakeServer| {
        let listed = list::<VirtualMachineInstance>(&server.client(), ObjectKind::Instance).await;
        listed.unwrap_err().is_not_found()
    };
    let denied = |sent: &Sent| (sent.path != KUBEVIRT).then_some(Err((403, "denied")));
    assert!(is_absent(cluster(&PLURALS[..2], denied)).await);
    assert!(!is_absent(cluster(&PLURALS, denied)).await);
    let no_discovery = |sent: &Sent| (sent.path == KUBEVIRT).then_some(Err((403, "denied")));
    assert!(!is_absent(cluster(&PLURALS[..2], no_discovery)).await);
}

#[tokio::test]
async fn a_list_whose_version_has_expired_begins_again_a_few_times() {
    for (expiries, is_whole) in [(2, true), (3, false)] {
        let mut left = expiries;
        let namespace = |name| json!({"metadata": {"name": name}, "spec": {}});
        let server = FakeServer::new(move |sent| match sent.query.contains("continue=") {
            false => Ok(json!({"metadata": {"continue": "more"}, "items": [namespace("a")]})),
            true if left == 0 => Ok(fake::list([namespace("b")])),
            true => {
                left -= 1;
                Err((410, "too old"))
            }
        });
        let listed = list::<VirtualMachineInstance>(&server.client(), ObjectKind::Instance).await;
        assert_eq!(listed.ok().map(|it| it.len()), is_whole.then_some(2));
    }
}

#[tokio::test]
async fn classes_are_read_from_a_deckhouse_that_serves_only_their_older_version() {
    let class = json!({
        "apiVersion": "virtualization.deckhouse.io/v1alpha2", "kind": "VirtualMachineClass",
        "metadata": {"name": "generic"}, "spec": {"cpu": {"type": "Host"}},
    });
    let server = cluster(&[], move |sent| {
        (sent.path == ObjectKind::OlderClass.path()).then(|| Ok(fake::list([class.clone()])))
    });
    assert_eq!(
        super::classes(&server.client()).await.unwrap()[0].name(),
        "generic"
    );
}
