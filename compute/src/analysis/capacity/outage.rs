//! The answer to one failure: whether its VMs find places, its quotas admit them, and its quorums hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use super::domains;
use super::failover::{Failover, HostsOf, Outage};
use crate::analysis::simulation::packing::{Mover, Packed, Packer};
use crate::fleet::{QuorumEffect, QuorumFinding, QuorumKind};
use crate::judge::{HostSet, PodState, VmId};
use crate::k8s::QuotaDraw;
use crate::text::some_of;
use crate::vm::{Answer, Attachment, Finding, Topic};

/// So many hosts are asked why they have no room for a VM.
const HOSTS_ASKED: usize = 32;

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) answer: Answer,
    /// For a yes.
    pub(super) in_any_order: Answer,
    /// The VMs that were found no place, each with the cause if that was asked for.
    pub(super) down: BTreeMap<VmId, Option<Finding>>,
    /// Those, and the VMs that could stay down in their place.
    pub(super) at_risk: Vec<VmId>,
    pub(super) quorums: Vec<(QuorumKind, QuorumEffect, String, String)>,
}

impl<'s> Failover<'s> {
    pub(super) fn outcome(&mut self, failed: &[usize], explains: bool) -> Outcome {
        let quorums = self
            .quorums
            .findings(&[&domains::names(self.domains, failed)[..], &self.retired].concat());
        self.during(failed, |failover, outage| {
            let mut outcome = failover.place(outage, explains);
            failover.admit(outage, &mut outcome);
            for vm in outage
                .hosts
                .iter()
                .filter_map(|host| failover.served.get(host))
                .flatten()
            {
                let (why, remedy) = (
                    "the failed host, or a guest on that host, serves its disks",
                    "serve them from a machine that runs no VMs, or from several",
                );
                outcome.keep_down(*vm, Answer::No, Finding::new(Topic::Storage, why, remedy));
            }
            quorums
                .into_iter()
                .for_each(|it| failover.count_votes(it, outage, &mut outcome));
            outcome
        })
    }

    fn place(&mut self, outage: &Outage, explains: bool) -> Outcome {
        let movers = self.movers_with_room(outage);
        let rivals = self.rivals(outage, &movers);
        let packer = Packer::new(&mut self.ledger);
        let is_free = |it: &Mover| {
            !packer.ledger.inter_pod.is_ordered(it.vm) && rivals.leave_room_for(it, &packer)
        };
        // Such a VM can be placed last, wherever the others have gone.
        let tight = Vec::from_iter(movers.iter().filter(|it| !is_free(it)).cloned());
        drop(packer);
        let at_risk = self.at_risk(&tight);
        if at_risk.is_empty() {
            let in_any_order = self.holds_in_any_order(outage, &movers, tight.is_empty());
            return Outcome {
                in_any_order,
                ..Outcome::default()
            };
        }
        let mut hopeful = self.movers(outage, |reach| &reach.possible);
        hopeful.retain(|it| tight.binary_search_by_key(&it.vm, |it| it.vm).is_ok());
        let all_vms = at_risk.iter().flat_map(Mover::vms).collect();
        // A no names the VMs that stay down whatever becomes of the doubts.
        let (answer, short, reach): (_, _, HostsOf) = match self.is_proven_short(outage, &hopeful) {
            true => (Answer::No, self.at_risk(&hopeful), |it| &it.possible),
            false => (Answer::Unknown, at_risk, |it| &it.takers),
        };
        let down = self.left_down(&short, outage, explains.then_some(reach));
        Outcome {
            answer,
            down,
            at_risk: all_vms,
            ..Outcome::default()
        }
    }

    /// None if all find a place. Else those that no host takes if the rest do, and otherwise all.
    fn at_risk(&mut self, movers: &[Mover]) -> Vec<Mover> {
        let mut packer = Packer::new(&mut self.ledger);
        let is_hopeless = |it: &Mover| {
            !packer.ledger.inter_pod.is_ordered(it.vm) && packer.open(it).next().is_none()
        };
        let (hopeless, others): (Vec<_>, Vec<_>) = movers.iter().cloned().partition(is_hopeless);
        match packer.pack(&others, None, &mut self.steps) {
            Packed::Found(_) => hopeless,
            _ => movers.to_vec(),
        }
    }

    /// The VMs that a quick placement leaves out. With the `reach` that they have, each gets its cause.
    fn left_down(
        &mut self,
        movers: &[Mover],
        outage: &Outage,
        reach: Option<HostsOf>,
    ) -> BTreeMap<VmId, Option<Finding>> {
        let (places, left) = Packer::new(&mut self.ledger).place_quickly(movers, None);
        let count_places = |failover: &mut Self, number| {
            for &(vm, host) in &places {
                for vm in Vec::from_iter(failover.judge.companions(vm).chain([vm])) {
                    failover
                        .ledger
                        .count(vm, PodState::Migrated.on(host), number);
                }
            }
        };
        count_places(self, 1);
        let (mut down, mut causes) = (BTreeMap::new(), HashMap::default());
        for mover @ Mover { vm, .. } in left {
            let own = self.ledger.inter_pod.has_rules(*vm).then_some(*vm);
            let key = (
                Arc::as_ptr(&self.judge.vm(*vm).demands),
                self.judge.host_of(*vm),
                own,
            );
            let cause = reach.map(|reach| {
                causes
                    .entry(key)
                    .or_insert_with(|| self.why_down(*vm, outage, reach))
                    .clone()
            });
            down.extend(mover.vms().map(|vm| (vm, cause.clone())));
        }
        count_places(self, -1);
        down
    }

    /// Whether some of these VMs stay down even if all that is in doubt turns out well.
    fn is_proven_short(&mut self, outage: &Outage, movers: &[Mover]) -> bool {
        if !self.proves_room {
            return !self.quorums.have_absent_host() && movers.iter().any(|it| it.hosts.is_empty());
        }
        let rules = &self.ledger.inter_pod;
        // A pod that is made anew elsewhere may be just what an affinity or a spread needs.
        let has_pods = outage
            .hosts
            .iter()
            .any(|host| !rules.counters_of_pods_on(*host).is_empty());
        let ignores_rules =
            !self.proves_rules || has_pods && movers.iter().any(|it| rules.is_ordered(it.vm));
        self.ledger.room.is_hopeful = true;
        let mut packer = Packer::new(&mut self.ledger);
        packer.ignores_rules = ignores_rules;
        let packed = packer.pack(movers, None, &mut self.steps);
        drop(packer);
        self.ledger.room.is_hopeful = false;
        matches!(packed, Packed::Impossible)
    }

    fn why_down(&self, vm: VmId, outage: &Outage, reach: HostsOf) -> Finding {
        let (usable, room) = (self.usable_by(vm, outage), &self.ledger.room);
        let takers = HostSet::from_iter((&usable & reach(self.reach(vm))).iter().take(HOSTS_ASKED));
        let lacks = takers.iter().flat_map(|host| room.lacking(vm, host));
        let lacks = lacks.counts().into_iter();
        let lacked_most = lacks.max_by_key(|&(column, hosts)| (hosts, column));
        let is_all_full = takers.iter().all(|host| !room.fits(vm, host));
        let outlook = || {
            self.judge
                .recovers(vm, self.judge.host_of(vm).unwrap_or_default())
        };
        let mut cause = match lacked_most.filter(|_| is_all_full) {
            Some((column, _)) => Finding::new(
                Topic::Capacity,
                format!(
                    "the hosts that could start it run out of {}",
                    room.name_of(column)
                ),
                "add a host, or stop or shrink other VMs",
            ),
            None if !takers.is_empty() => {
                let roomy = takers.filter(|host| room.fits(vm, host));
                outlook()
                    .with(self.ledger.objections(vm, &roomy).into())
                    .cause_among(&roomy)
            }
            None if (outlook().takers() - &self.sized).meets(&usable) => Finding::new(
                Topic::Capacity,
                "nothing shows how much memory the other hosts have",
                self.judge.vm(vm).demands.guest.platform.gather_evidence,
            ),
            None => outlook().cause_among(&usable),
        };
        if usable.len() < outage.up.len() {
            let names = some_of(self.scope.names(&Vec::from_iter(usable.iter())), 3);
            cause.message = format!("HA restarts it only on {names}, and {}", cause.message);
        }
        cause
    }

    /// A quota admits the new pods only if it holds them in place of the old ones.
    fn admit(&self, outage: &Outage, outcome: &mut Outcome) {
        let draws = || {
            outage.vms.iter().flat_map(|vm| {
                self.judge
                    .vm(*vm)
                    .start_draws
                    .iter()
                    .map(move |it| (*vm, it))
            })
        };
        let mut growth = HashMap::<_, u64>::default();
        for (_, draw) in draws().filter(|(_, it)| it.may_refuse_restart()) {
            let sum = growth.entry((&draw.quota, &draw.entry)).or_default();
            *sum = sum.saturating_add(draw.growth);
        }
        for (
            vm,
            QuotaDraw {
                quota,
                entry,
                left,
                overdrawn,
                ..
            },
        ) in draws().filter(|_| !growth.is_empty())
        {
            if growth
                .get(&(quota, entry))
                .is_some_and(|sum| *overdrawn > 0 || Some(*sum) > *left)
            {
                // Other pods of the namespace free their share too, and a VM may be the first to take it.
                let namespace = self.judge.vm(vm).namespace();
                let mut pods = outage.hosts.iter().flat_map(|host| &self.pods[*host]);
                let is_certain = left.is_some() && !pods.any(|pod| Some(pod.key().0) == namespace);
                let why = format!(
                    "the ResourceQuota {quota} has too little of {entry} left for all new pods"
                );
                let cause = Finding::new(
                    Topic::Admission,
                    why,
                    format!("raise {entry} in that quota"),
                );
                outcome.keep_down(
                    vm,
                    if is_certain {
                        Answer::No
                    } else {
                        Answer::Unknown
                    },
                    cause,
                );
            }
        }
    }

    fn count_votes(&self, finding: QuorumFinding, outage: &Outage, outcome: &mut Outcome) {
        let QuorumFinding {
            kind,
            mut effect,
            mut message,
            mut remedy,
            hosts,
        } = finding;
        if effect == QuorumEffect::Caution {
            if ![QuorumKind::Etcd, QuorumKind::ControlPlane].contains(&kind)
                || outage.vms.is_empty()
            {
                return;
            }
            effect = QuorumEffect::Lost;
            message =
                "it is the only node of the control plane or of etcd, without which no VM starts"
                    .to_owned();
        }
        let is_of_ceph = [QuorumKind::CephMonitors, QuorumKind::CephOsds].contains(&kind);
        if self.has_other_votes || is_of_ceph && !self.has_disks_on_ceph() {
            effect = QuorumEffect::Unknown;
        }
        if hosts.len() > 1 {
            remedy = "spread it over more hosts, or ask for fewer failures".to_owned();
        } else if effect == QuorumEffect::Lost {
            remedy = kind.cure().to_owned();
        }
        let answer = if effect == QuorumEffect::Lost {
            Answer::No
        } else {
            Answer::Unknown
        };
        outcome.answer = outcome.answer.max(answer);
        for vm in &outage.vms {
            outcome.keep_down(
                *vm,
                answer,
                Finding::new(Topic::ClusterRule, &message, remedy.clone()),
            );
        }
        outcome.quorums.push((kind, effect, message, remedy));
    }

    fn has_disks_on_ceph(&self) -> bool {
        self.scope.vms.iter().any(|(vm, host)| {
            let is_on_ceph = |part: &Attachment| {
                let Attachment::Volume(volume) = part else {
                    return false;
                };
                let storage =
                    host.and_then(|it| self.scope.hosts[it].proxmox_storage(&volume.storage)?);
                storage.is_some_and(|it| ["rbd", "cephfs"].contains(&&*it.plugin))
            };
            vm.demands.attachments.parts.iter().any(is_on_ceph)
        })
    }
}

impl Outcome {
    fn keep_down(&mut self, vm: VmId, answer: Answer, cause: Finding) {
        self.answer = self.answer.max(answer);
        self.down.entry(vm).or_insert(Some(cause));
        self.at_risk.push(vm);
    }
}
