//! What would keep more VMs running: moves, a common CPU model, or one more host. Each is applied
//! to a copy of the fleet, and judged like the fleet itself.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::failover::{Failover, Outage};
use super::survey::Survey;
use super::{CapacityOptions, Cure, CureKind, CureMove, domains};
use crate::analysis::simulation::packing::{Mover, Packer};
use crate::analysis::simulation::{DrainScope, VmMove};
use crate::baseline::{self, Options, Pool};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::judge::{HostId, PodState, VmId};
use crate::k8s::node::keys;
use crate::k8s::{Pod, Resource};
use crate::vm::{Answer, Demands, NodeRule, Topic, Vm};

/// Cures are tried until their surveys have had this many VMs in all. One is always tried.
const MOST_WORK: usize = 150_000;
const HOSTS_TRIED: usize = 4;
/// Moves are sought for this many failures, in this many rounds.
const FAILURES_MENDED: usize = 64;
const ROUNDS: usize = 3;
/// On so many hosts room is sought for a VM.
const HOSTS_CLEARED: usize = 24;

impl<'a> Fleet<'a> {
    pub(super) fn cure(
        &self,
        vms: &'a [Vm],
        failover: &mut Failover,
        survey: &Survey,
        options: &CapacityOptions,
    ) -> Option<Cure<'a>> {
        let name_of = |host: HostId| self.find(failover.scope.name(host));
        let at_risk = BTreeSet::from_iter(
            survey
                .failures
                .iter()
                .flat_map(|it| &it.outcome.at_risk)
                .copied(),
        );
        // A host like one whose VMs stay down can take them, and the smallest such is the cheapest.
        let homes = at_risk
            .iter()
            .filter_map(|vm| failover.judge.host_of(*vm))
            .counts()
            .into_iter();
        let homes = homes.filter_map(|(host, vms)| Some((Reverse(vms), name_of(host)?)));
        let homes = homes
            .sorted_by_key(|(vms, host)| (*vms, &host.name))
            .map(|(_, host)| host);
        let kinds = homes.unique_by(|host| (host.memory_bytes, host.offer().map(|it| it.features)));
        let likes = kinds
            .take(HOSTS_TRIED)
            .sorted_by_key(|host| host.memory_bytes)
            .collect_vec();
        let models = self.common_models(failover, &at_risk);
        let moves = failover.moves_that_help(survey).map(|(moves, after)| {
            let named = moves.into_iter().filter_map(|(vm, to)| {
                let (from, to) = (name_of(failover.judge.host_of(vm)?)?, name_of(to)?);
                Some(CureMove {
                    vm: &vms[vm.0].name,
                    from: &from.name,
                    to: &to.name,
                })
            });
            (
                CureKind::Moves {
                    moves: named.collect(),
                },
                after,
            )
        });
        let of_models = (!models.is_empty()).then_some(&models).into_iter();
        let of_models = of_models.filter_map(|models| self.with_models(vms, models, options));
        let of_hosts = likes
            .into_iter()
            .filter_map(|like| self.with_host_like(vms, like, options));
        let most = (MOST_WORK / (survey.work + vms.len())).max(1);
        let rebuilt =
            (of_models.chain(of_hosts)).take(if options.cures_only_by_moves { 0 } else { most });
        let mut best: Option<(CureKind, Survey)> = None;
        for (kind, after) in moves.into_iter().chain(rebuilt) {
            let is_whole = after.answer() == Answer::Yes;
            if after.down < best.as_ref().map_or(survey.down, |(_, it)| it.down) {
                best = Some((kind, after));
            }
            if is_whole {
                break;
            }
        }
        let (kind, after) = best?;
        Some(Cure {
            kind,
            answer: after.answer(),
            failures_left: after.summary.no.saturating_add(after.summary.unknown),
        })
    }

    fn surveyed(&self, vms: &[Vm], options: &CapacityOptions) -> Option<Survey> {
        let (domains, _) = domains::of(self, options).ok()?;
        let all = BTreeSet::from_iter(self.hosts().map(|host| &*host.name));
        let scope = DrainScope::new(self, vms, &all, options.on.as_deref());
        Some(Failover::new(self, &scope, std::iter::empty(), &domains, options).survey(false))
    }

    /// The VMs that their CPU keeps from some host of their vendor, each with that vendor's pool.
    fn common_models(
        &self,
        failover: &Failover,
        at_risk: &BTreeSet<VmId>,
    ) -> Vec<(Pool, Vec<VmId>)> {
        let judge = &failover.judge;
        let is_kept_off = |vm: &VmId| {
            let is_named = !judge.vm(*vm).takes_host_cpu()
                || !judge.vm(*vm).demands.guest.cpu.require.is_empty();
            judge.host_of(*vm).filter(|_| is_named).is_some_and(|home| {
                let starts = judge.starts(*vm);
                let of_cpu = starts.blocked_by(|it| {
                    [Topic::Model, Topic::Features, Topic::MsrBits].contains(&it.topic)
                });
                of_cpu.meets(judge.hosts.makes.like(home))
            })
        };
        let kept_off = Vec::from_iter(at_risk.iter().copied().filter(is_kept_off));
        let pools = if kept_off.is_empty() {
            Vec::new()
        } else {
            baseline::split(self.hosts()).pools
        };
        let of_pool = |hosts: Vec<&Host>| {
            let is_inside = |vm: &VmId| {
                hosts
                    .iter()
                    .any(|host| Some(&host.name) == judge.vm(*vm).host.as_ref())
            };
            let own = Vec::from_iter(kept_off.iter().copied().filter(is_inside));
            (!own.is_empty()).then(|| (Pool::of(self.catalog(), &hosts, &Options::default()), own))
        };
        pools.into_iter().filter_map(of_pool).collect()
    }

    fn with_models(
        &self,
        vms: &'a [Vm],
        pools: &[(Pool, Vec<VmId>)],
        options: &CapacityOptions,
    ) -> Option<(CureKind<'a>, Survey)> {
        let (mut changed, mut models) = (vms.to_vec(), BTreeMap::<_, Vec<_>>::new());
        for (pool, own) in pools {
            for vm in own {
                let model = give_model(changed[vm.0].demands_mut(), pool)?;
                models.entry(model).or_default().push(&*vms[vm.0].name);
            }
        }
        Some((
            CureKind::Model { models },
            self.surveyed(&changed, options)?,
        ))
    }

    fn with_host_like(
        &self,
        vms: &[Vm],
        like: &'a Host,
        options: &CapacityOptions,
    ) -> Option<(CureKind<'a>, Survey)> {
        let mut host = self.newcomer(like.clone(), |name| self.find(name).is_some());
        // It gets back what the VMs of the original hold, and runs the same daemons.
        let own = vms.iter().filter(|vm| vm.runs_on(None) == Some(&like.name));
        let held = own
            .map(|vm| vm.live_demands().requests.get(&Resource::Memory))
            .fold(0, u64::saturating_add);
        host.available_memory_bytes = host
            .available_memory_bytes
            .map(|free| free.saturating_add(held));
        let is_daemon = |pod: &&&Pod| {
            pod.stays_on_node && pod.attached_to.is_none() && pod.node.as_ref() == Some(&like.name)
        };
        let copy = |pod: &&Pod| Pod {
            node: Some(host.name.clone()),
            ..Pod::clone(pod)
        };
        let daemons = Vec::from_iter(self.pods().iter().filter(is_daemon).map(copy));
        let fleet: Fleet = self.clone();
        let fleet = fleet
            .with_hosts([&host])
            .with_pods(self.pods().iter().copied().chain(&daemons));
        Some((
            CureKind::Host { like: &like.name },
            fleet.surveyed(vms, options)?,
        ))
    }
}

/// Gives a VM a pool's model in place of its own model and features, and returns its name.
fn give_model(demands: &mut Demands, pool: &Pool) -> Option<String> {
    let guest = &mut demands.guest;
    let model = pool.labelled_model.clone().or(pool.model.clone())?;
    guest.host_cpu = None;
    guest.cpu.model = Some(model.clone());
    (guest.cpu.require, guest.cpu.disable, guest.cpu.passthrough) = Default::default();
    guest
        .labels
        .start
        .retain(|it| !matches!(it, NodeRule::Label(keys::CPU_MODEL | keys::CPU_FEATURE, _)));
    if guest.runs_in_pod() {
        guest
            .labels
            .start
            .push(NodeRule::Label(keys::CPU_MODEL, model.clone()));
    }
    Some(model)
}

impl Failover<'_> {
    /// Moves VMs out of the way of those that find no room, and leaves them there.
    fn moves_that_help(&mut self, survey: &Survey) -> Option<(Vec<VmMove>, Survey)> {
        let (mut moves, mut after) = (Vec::<VmMove>::new(), None::<Survey>);
        for _ in 0..ROUNDS {
            let (made, last) = (moves.len(), after.as_ref().unwrap_or(survey));
            for tried in last.failures.iter().take(FAILURES_MENDED) {
                for (vm, to) in
                    self.during(&tried.failed, |failover, outage| failover.moves_for(outage))
                {
                    // The failed hosts are up when the move is made, and their VMs count.
                    if self.ledger.admits_now(vm, to) {
                        let from = self.ledger.reposition(vm, PodState::Migrated.on(to)).host;
                        self.on_host[from].retain(|it| *it != vm);
                        self.on_host[to].push(vm);
                        self.note_room_on(Some(from));
                        moves.push((vm, to));
                    }
                }
            }
            if moves.len() == made {
                break;
            }
            after = Some(self.survey(false));
        }
        Some((moves, after?))
    }

    /// The live moves after which all VMs of an outage that have a host at all find room; else none.
    fn moves_for(&mut self, outage: &Outage) -> Vec<VmMove> {
        let mut movers = self.movers(outage, |it| &it.takers);
        movers.retain(|it| !it.hosts.is_empty());
        let (judge, on_host, sized) = (&self.judge, &self.on_host, &self.sized);
        let mut packer = Packer::new(&mut self.ledger);
        let (_, left) = packer.place_quickly(&movers, None);
        let mut moves = Vec::<VmMove>::new();
        for mover in left {
            let is_cleared = |&host: &HostId| {
                let (mark, made) = (packer.mark(), moves.len());
                let mut residents = on_host[host].clone();
                residents.retain(|vm| {
                    let definition = judge.vm(*vm);
                    let moves_as_it_starts = definition.live_demands().requests
                        == definition.demands.requests
                        && !judge.copies_disks(*vm, host);
                    let is_free = definition
                        .demands
                        .supervision
                        .as_ref()
                        .is_none_or(|it| it.preference.is_none() && it.together.is_empty());
                    moves_as_it_starts
                        && is_free
                        && !definition.awaits_migration
                        && !packer.ledger.inter_pod.is_ordered(*vm)
                        && packer.ledger.position(*vm).state == PodState::AsFound
                        && moves.iter().all(|(moved, _)| moved != vm)
                });
                residents.sort_by_cached_key(|vm| Reverse(packer.ledger.room.share_of(*vm, host)));
                for vm in residents {
                    let closed = packer.ledger.closed_hosts(mover.vm);
                    if packer.ledger.is_in_the_way(vm, mover.vm, &closed) {
                        let hosts = judge.moves(vm, host).other_takers() & &outage.up & sized;
                        let aside = Mover::alone(vm, hosts);
                        if let Some(to) = packer.best_host(&aside, None) {
                            packer.shift(vm, to);
                            moves.push((vm, to));
                        }
                    }
                }
                let is_cleared = packer.ledger.admits_now(mover.vm, host);
                if !is_cleared {
                    packer.roll_back(mark);
                    moves.truncate(made);
                }
                is_cleared
            };
            let Some(host) = mover.hosts.iter().take(HOSTS_CLEARED).find(is_cleared) else {
                return Vec::new();
            };
            packer.put(mover, host, 1);
        }
        moves
    }
}
