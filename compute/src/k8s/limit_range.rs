//! LimitRanges, which give containers their default sizes and refuse those that are out of bounds.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Bound, NewPod, ObjectName, Quantity, Resource, Resources, null_as_empty};

/// Deserializes from a whole LimitRange.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct LimitRange {
    pub(crate) metadata: ObjectName,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: LimitRangeSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct LimitRangeSpec {
    #[serde(default, deserialize_with = "null_as_empty")]
    limits: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    r#type: Subject,
    #[serde(default, deserialize_with = "null_as_empty")]
    min: Amounts,
    #[serde(default, deserialize_with = "null_as_empty")]
    max: Amounts,
    #[serde(default, deserialize_with = "null_as_empty")]
    default: Amounts,
    #[serde(default, deserialize_with = "null_as_empty")]
    default_request: Amounts,
    #[serde(default, deserialize_with = "null_as_empty")]
    max_limit_request_ratio: Amounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Subject {
    Container,
    Pod,
    PersistentVolumeClaim,
    #[serde(other)]
    Other,
}

type Amounts = BTreeMap<String, Quantity>;

impl LimitRange {
    /// Gives each container the amounts that it leaves open. The API server completes a stored
    /// range in the same way: a maximum is the default limit, and a limit or a minimum the request.
    pub(crate) fn give_defaults(&self, pod: &mut NewPod) {
        let fill = |own: &mut Resources, defaults: &[&Amounts]| {
            for (name, amount) in defaults.iter().copied().flatten() {
                if own.get(&Resource::named(name)) == 0 {
                    own.add_quantity(name, *amount);
                }
            }
        };
        for item in self.items(Subject::Container).rev() {
            for container in &mut pod.containers {
                fill(&mut container.limits, &[&item.default, &item.max]);
                fill(
                    &mut container.requests,
                    &[&item.default_request, &item.default, &item.max, &item.min],
                );
            }
        }
    }

    /// Why it refuses a pod that has got its defaults. That completes "refuses its pod, as".
    pub(crate) fn objection(&self, pod: &NewPod) -> Option<String> {
        let of_containers = self.items(Subject::Container).find_map(|item| {
            pod.containers.iter().find_map(|it| {
                let fault = item.fault(&it.requests, &it.limits)?;
                Some(format!("the container {} {fault}", it.name))
            })
        });
        of_containers.or_else(|| {
            let fault =
                |item: &Item| item.fault(&pod.total(Bound::Request), &pod.total(Bound::Limit));
            Some(format!(
                "the pod {}",
                self.items(Subject::Pod).find_map(fault)?
            ))
        })
    }

    /// Whether it admits a claim of this size.
    pub(crate) fn admits_claim(&self, size: Quantity) -> bool {
        self.items(Subject::PersistentVolumeClaim).all(|item| {
            item.min.get("storage").is_none_or(|min| size >= *min)
                && item.max.get("storage").is_none_or(|max| size <= *max)
        })
    }

    fn items(&self, subject: Subject) -> impl DoubleEndedIterator<Item = &Item> {
        self.spec
            .limits
            .iter()
            .filter(move |item| item.r#type == subject)
    }
}

impl Item {
    /// The first bound that a container or a pod breaks. Zero stands for an amount that is not stated.
    fn fault(&self, requests: &Resources, limits: &Resources) -> Option<String> {
        let first = |bounds: &Amounts, breaks: &dyn Fn([u64; 3], Quantity) -> bool| {
            bounds.iter().find_map(|(name, bound)| {
                let it = Resource::named(name);
                // Devices and hugepages cannot be overcommitted, so their limits are their requests.
                let limits = if matches!(it, Resource::Extended(_) | Resource::Hugepages(_)) {
                    requests
                } else {
                    limits
                };
                let amounts = [requests.get(&it), limits.get(&it), it.units_in(*bound)];
                breaks(amounts, *bound).then(|| format!("{bound} for {name}"))
            })
        };
        let under = first(&self.min, &|[request, limit, min], _| {
            request == 0 || request < min || (limit > 0 && limit < min)
        });
        let over = first(&self.max, &|[request, limit, max], _| {
            limit == 0 || limit.max(request) > max
        });
        let apart = first(
            &self.max_limit_request_ratio,
            &|[request, limit, _], ratio| {
                let most = u128::from(request) * u128::from(ratio.millis());
                limit == 0 || u128::from(limit) * 1000 > most
            },
        );
        (under.map(|it| format!("does not reach its minimum of {it}")))
            .or(over.map(|it| format!("does not stay within its maximum of {it}")))
            .or(apart.map(|it| format!("does not keep to its ratio of limit to request, {it}")))
    }
}
