//! A pod that is about to be made, as LimitRanges and quotas see it.

use super::{Resource, Resources};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NewPod {
    pub(crate) containers: Vec<NewContainer>,
    pub(crate) priority_class: Option<String>,
    /// One of its rules about other pods names or selects namespaces.
    pub(crate) looks_across_namespaces: bool,
    /// The least that the whole pod requests, and the least of its limits.
    pub(crate) floors: [Resources; 2],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NewContainer {
    pub(crate) name: &'static str,
    pub(crate) requests: Resources,
    pub(crate) limits: Resources,
    /// It ends before the others start.
    pub(crate) is_init: bool,
}

/// Which of a container's two amounts of a resource is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    Request,
    Limit,
}

impl NewPod {
    /// The amounts of the whole pod. Its requests include its pod slot.
    pub(crate) fn total(&self, bound: Bound) -> Resources {
        let mut total = Resources::default();
        for container in self.containers.iter().filter(|it| !it.is_init) {
            total.add_all(container.amounts(bound));
        }
        for container in self.containers.iter().filter(|it| it.is_init) {
            total.raise_to(container.amounts(bound));
        }
        total.add(Resource::Pods, (bound == Bound::Request).into());
        total.raise_to(&self.floors[usize::from(bound == Bound::Limit)]);
        total
    }
}

impl NewContainer {
    pub(crate) fn amounts(&self, bound: Bound) -> &Resources {
        match bound {
            Bound::Request => &self.requests,
            Bound::Limit => &self.limits,
        }
    }
}
