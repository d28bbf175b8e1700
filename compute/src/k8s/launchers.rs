//! Which pod runs a VM.

use foldhash::HashMap;

use super::Pod;

/// The pods that run VMs, by their instance's name and their node.
pub(crate) struct Launchers<'p>(HashMap<(&'p str, &'p str), &'p Pod>);

impl<'p> Launchers<'p> {
    /// The pod of an earlier instance can still be terminating beside the present one's. The name
    /// settles any other tie, so that the order of the pods never does.
    pub(crate) fn among(pods: impl IntoIterator<Item = &'p Pod>) -> Self {
        let rank = |pod: &&'p Pod| (pod.is_terminating, &pod.name);
        let mut launchers = HashMap::default();
        for pod in pods {
            if let Some((launcher, node)) = pod.launcher.as_ref().zip(pod.node.as_deref()) {
                let chosen = launchers.entry((&*launcher.instance, node)).or_insert(pod);
                *chosen = std::cmp::min_by_key(*chosen, pod, rank);
            }
        }
        Self(launchers)
    }

    /// The pod that runs an instance, named as `namespace/name`, on a node.
    pub(crate) fn of(&self, instance: &str, node: &str) -> Option<&'p Pod> {
        self.0.get(&(instance, node)).copied()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_live_pod_on_the_node_is_chosen_in_any_order() {
        let pod = |name: &str, node: &str, deleted: Option<&str>| -> Pod {
            let annotations = json!({"kubevirt.io/domain": "vm"});
            let metadata =
                json!({"name": name, "annotations": annotations, "deletionTimestamp": deleted});
            serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": node}}))
                .unwrap()
        };
        let mut pods = [
            pod("a-target", "m", None),
            pod("b-old", "n", Some("2026-01-01T00:00:00Z")),
            pod("c-live", "n", None),
            pod("d-live", "n", None),
        ];
        let chosen = |pods: &[Pod]| Launchers::among(pods).of("vm", "n").unwrap().name.clone();
        assert_eq!(chosen(&pods[..2]), "b-old");
        for _ in 0..pods.len() {
            pods.rotate_left(1);
            assert_eq!(chosen(&pods), "c-live");
        }
    }
}
