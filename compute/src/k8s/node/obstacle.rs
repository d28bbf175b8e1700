//! Whether a node takes new VMs now, whatever their CPU and size.

use super::Node;
use crate::k8s::node::keys;
use crate::k8s::{Effect, Taint, Toleration};

/// Why the scheduler would pass over a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    NotReady,
    Cordoned,
    Tainted,
    VirtHandler,
}

impl Node {
    /// The first of [`Self::obstacles`].
    pub(crate) fn obstacle(&self, tolerations: &[Toleration]) -> Option<Obstacle> {
        self.obstacles(tolerations).next()
    }

    /// All that keeps a VM with these tolerations off the node, in the order of [`Obstacle`].
    pub(crate) fn obstacles(&self, tolerations: &[Toleration]) -> impl Iterator<Item = Obstacle> {
        use Obstacle::{Cordoned, NotReady, Tainted, VirtHandler};
        let holds = move |obstacle: &Obstacle| match obstacle {
            NotReady => !self.ready,
            Cordoned => self.cordoned && cordon_taint().repels(tolerations),
            Tainted => self.repelling_taints(tolerations).next().is_some(),
            VirtHandler => self.is_marked_unschedulable(),
        };
        [NotReady, Cordoned, Tainted, VirtHandler]
            .into_iter()
            .filter(holds)
    }

    pub(crate) fn repelling_taints(
        &self,
        tolerations: &[Toleration],
    ) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| taint.repels(tolerations))
    }

    /// Whether virt-handler says that the node cannot run VMs. One that it never marked can.
    pub(crate) fn is_marked_unschedulable(&self) -> bool {
        (keys::KUBEVIRT.get(&self.labels, "schedulable")).is_some_and(|value| value != "true")
    }
}

/// kube-scheduler lets a pod onto a cordoned node if it tolerates this taint.
fn cordon_taint() -> Taint {
    Taint {
        key: "node.kubernetes.io/unschedulable".to_owned(),
        value: String::new(),
        effect: Effect::NoSchedule,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::Obstacle::*;
    use super::*;
    use crate::k8s::Labels;

    #[test]
    fn every_obstacle_is_listed_unless_it_is_tolerated() {
        assert_eq!(Node::new("a", Labels::default()).obstacle(&[]), None);
        let node: Node = from_value(json!({
            "metadata": {"name": "a", "labels": {"kubevirt.io/schedulable": "false"}},
            "spec": {"unschedulable": true, "taints": [{"key": "gpu", "effect": "NoSchedule"}]},
        }))
        .unwrap();
        let all = |tolerations: &[Toleration]| Vec::from_iter(node.obstacles(tolerations));
        assert_eq!(all(&[]), [NotReady, Cordoned, Tainted, VirtHandler]);
        let gpu = from_value(json!({"key": "gpu", "operator": "Exists"})).unwrap();
        assert_eq!(all(&[gpu]), [NotReady, Cordoned, VirtHandler]);
        let everything = from_value(json!({"operator": "Exists"})).unwrap();
        assert_eq!(all(&[everything]), [NotReady, VirtHandler]);
    }
}
