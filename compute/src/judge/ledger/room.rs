//! How much of each resource is free on each host, beside the VMs and pods that run there.

use std::collections::BTreeSet;

use foldhash::HashMap;
use indexmap::IndexSet;
use typed_index_collections::{TiVec, ti_vec};

use super::column::{Column, Share};
use super::{Journey, Occupancy, PodState, Position, Resident};
use crate::host::Host;
use crate::judge::rules::capacity::topic_of;
use crate::judge::rules::copies::{DiskSpace, copies_of};
use crate::judge::{ByHost, ByVm, ColumnId, HostId, VmId};
use crate::k8s::{Pod, Quantity, Storage};
use crate::text::some_of;
use crate::vm::{Demands, Device, Finding, Resource, Resources, Topic};

/// Stands for an amount that the evidence does not give. It is above any sum of requests.
const UNLIMITED: i128 = 1 << 100;
/// No host is taken to hold more VMs than this, however small they are.
const MOST_SLOTS: i32 = 100_000;

/// A table with a row for each host and a column for each thing that a VM which can move needs.
pub(crate) struct Room<'l> {
    columns: TiVec<ColumnId, Column>,
    cells: ByHost<TiVec<ColumnId, Cell>>,
    /// VMs of one size share an entry of `loads`.
    load_of_vm: ByVm<usize>,
    loads: Vec<Load<'l>>,
    /// Needs that are rounded down, so that there are few of them even where all VMs differ.
    size_classes: IndexSet<Amounts>,
    class_of_load: Vec<usize>,
    /// Every host counts with the most that it may have free, as a proof needs.
    pub(crate) is_hopeful: bool,
}

/// One host's amounts of one column.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// An overcommitted host has less than nothing free.
    free: i128,
    /// What the empty host would have.
    size: i128,
    /// What the host has more, or less, once it is back from its maintenance.
    gain_on_return: i128,
    /// What the host may have beyond `free`. Plans do not use it, and proofs must allow for it.
    uncounted: i128,
}

/// Amounts by column. Those of zero are left out.
type Amounts = Vec<(ColumnId, i128)>;

#[derive(Clone)]
struct Load<'l> {
    demands: &'l Demands,
    /// What must be free on a target.
    needs: Amounts,
    /// What the VM is certain to hold where it was found.
    as_found: Amounts,
    /// The most that it may take of a target. Pages that are bound to no NUMA node may come from any.
    migrated: Amounts,
    restarted: Amounts,
}

/// What a VM lacks room for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Move,
    Start,
    /// The host would be too small even if it were empty.
    StartOnSmallHost,
}

impl<'l> Room<'l> {
    pub(super) fn new(
        pods: &[&Pod],
        hosts: &[&Host],
        occupancy: &Occupancy<'l>,
        memory_percent: u32,
        journey: Journey,
        gaps: &mut Vec<Finding>,
    ) -> Self {
        let (residents, restarts) = (&occupancy.residents, journey == Journey::Restart);
        let mut numbers = HashMap::default();
        let (mut sizes, mut all_copies) = (Vec::new(), Vec::new());
        let number_of = |vm: VmId| {
            let resident = &residents[vm];
            let (live, next) = (resident.vm.live_demands(), &*resident.vm.demands);
            let of_pod = resident.held();
            let copies = resident
                .host
                .filter(|_| !restarts)
                .map(|id| copies_of(&live.attachments, hosts[id.0]));
            let copies = copies.unwrap_or_default();
            let key = (
                copies.clone(),
                &live.requests,
                &live.equipment.devices,
                &next.requests,
                &next.equipment.devices,
                of_pod,
            );
            let is_scheduled = live.guest.runs_in_pod();
            let kind = (live.guest.platform, live.can_migrate(), is_scheduled);
            *numbers.entry((key, kind)).or_insert_with(|| {
                sizes.push((live, next, of_pod));
                all_copies.push(copies);
                sizes.len() - 1
            })
        };
        let load_of_vm = residents.keys().map(number_of).collect();
        // What a VM asks of its target. Its present pod says nothing of a VM that was resized since.
        let asked =
            |&(live, next, of_pod): &(&'l Demands, &'l Demands, Option<&Resources>)| match restarts
            {
                true => (
                    next,
                    with_pod(next, of_pod.filter(|_| next.requests == live.requests)),
                ),
                false => (live, with_pod(live, of_pod)),
            };
        // A scheduler may restart a VM that cannot migrate on another host.
        let movers = sizes
            .iter()
            .filter(|(live, ..)| restarts || live.can_migrate() || live.guest.runs_in_pod());
        let columns: BTreeSet<_> = movers
            .map(asked)
            .flat_map(|(demands, requests)| Column::all_of(demands, &requests))
            .chain([Column::Resource(Resource::Memory)])
            .chain(Column::of_disks(
                all_copies.iter().flatten().map(|(space, _)| space),
                hosts,
            ))
            .collect();
        let columns: TiVec<ColumnId, _> = columns.into_iter().collect();
        let load =
            |size @ &(live, next, of_pod): &(&'l Demands, &'l Demands, Option<&Resources>)| {
                let (demands, on_target) = asked(size);
                let amounts = |demands, requests: &Resources, share| {
                    amounts_in(&columns, demands, requests, share)
                };
                Load {
                    demands,
                    needs: needs_in(&columns, demands, &on_target),
                    as_found: amounts(live, of_pod.unwrap_or(&live.requests), Share::Certain),
                    migrated: amounts(demands, &on_target, Share::Possible),
                    restarted: amounts(demands, &with_pod(next, Some(&on_target)), Share::Possible),
                }
            };
        let mut loads = Vec::from_iter(sizes.iter().map(load));
        for (load, copies) in loads
            .iter_mut()
            .zip(&all_copies)
            .filter(|(_, it)| !it.is_empty())
        {
            let taken = columns
                .iter_enumerated()
                .map(|(at, column)| (at, column.taken_by(copies)));
            // Nothing shows how much of its size a disk takes where it was found.
            for amount in taken.filter(|(_, bytes)| *bytes > 0) {
                for amounts in [&mut load.needs, &mut load.migrated, &mut load.restarted] {
                    amounts.push(amount);
                }
            }
        }
        let mut room = Self {
            is_hopeful: false,
            class_of_load: Vec::new(),
            size_classes: IndexSet::new(),
            loads,
            load_of_vm,
            cells: ti_vec![ti_vec![Cell::default(); columns.len()]; hosts.len()],
            columns,
        };
        let other_pods = occupancy
            .other_pods
            .iter()
            .map(|&(pod, host)| (pods[pod], host));
        room.count_what_runs(residents, &Vec::from_iter(other_pods));
        room.add_capacity(pods, hosts, memory_percent, gaps);
        room.classify_sizes();
        room
    }

    /// Gives a size class to each load that has none yet.
    fn classify_sizes(&mut self) {
        for load in &self.loads[self.class_of_load.len()..] {
            let rounded = load
                .needs
                .iter()
                .map(|&(column, amount)| (column, rounded_down(amount)));
            (self.class_of_load).push(self.size_classes.insert_full(rounded.collect()).0);
        }
    }

    /// Makes a VM need room for others too, which go wherever it goes.
    pub(crate) fn join(&mut self, vm: VmId, others: &[VmId]) {
        let mut load = self.loads[self.load_of_vm[vm]].clone();
        for &(column, amount) in others.iter().flat_map(|other| self.needs(*other)) {
            match load.needs.iter_mut().find(|(known, _)| *known == column) {
                Some((_, sum)) => *sum += amount,
                None => load.needs.push((column, amount)),
            }
        }
        self.load_of_vm[vm] = self.loads.len();
        self.loads.push(load);
        self.classify_sizes();
    }

    /// Gives a VM that is off the ledger the size of a changed definition.
    pub(crate) fn resize(&mut self, vm: VmId, demands: &Demands) {
        let mut load = self.loads[self.load_of_vm[vm]].clone();
        if load.demands.requests != demands.requests {
            load.needs = needs_in(&self.columns, demands, &demands.requests);
            load.migrated = amounts_in(&self.columns, demands, &demands.requests, Share::Possible);
            self.load_of_vm[vm] = self.loads.len();
            self.loads.push(load);
            self.classify_sizes();
        }
    }

    /// Gives it back an earlier [size](Self::size_of).
    pub(crate) fn restore_size(&mut self, vm: VmId, size: usize) {
        self.load_of_vm[vm] = size;
    }

    /// With a sign of 1 a VM moves on from a position, and libvirt leaves the copies of its disks
    /// there; -1 undoes that.
    pub(crate) fn count_stale_copies(&mut self, vm: VmId, left: Position, sign: i32) {
        let load = &self.loads[self.load_of_vm[vm]];
        for &(column, amount) in load.in_state(left.state) {
            if matches!(self.columns[column], Column::Disks(_))
                && load.demands.guest.platform.uses_libvirt
            {
                self.cells[left.host][column].free -= i128::from(sign) * amount;
            }
        }
    }

    /// Leaves in `free` the negative of what is held, and in `gain_on_return` the pages that VMs
    /// may hold on NUMA nodes that they are not bound to.
    fn count_what_runs(&mut self, residents: &ByVm<Resident>, other_pods: &[(&Pod, HostId)]) {
        for (vm, resident) in residents.iter_enumerated() {
            let Some(host) = resident.host else { continue };
            self.count(vm, PodState::AsFound.on(host), 1);
            for &(column, most) in &self.loads[self.load_of_vm[vm]].migrated {
                if self.columns[column].has_uncertain_users() {
                    self.cells[host][column].gain_on_return +=
                        most - self.held(vm, PodState::AsFound, column);
                }
            }
        }
        for &(pod, host) in other_pods {
            for (at, column) in self.columns.iter_enumerated() {
                self.cells[host][at].free -= column.drawn_by(None, &pod.requests, Share::Possible);
            }
        }
    }

    /// A host has the less of two amounts free: what its VMs leave, and what was measured on it.
    fn add_capacity(
        &mut self,
        pods: &[&Pod],
        hosts: &[&Host],
        memory_percent: u32,
        gaps: &mut Vec<Finding>,
    ) {
        let mut unmeasured = BTreeSet::new();
        let mut advice = None;
        let grown_sizes = self.grown_page_sizes();
        for (row, host) in self.cells.iter_mut().zip(hosts) {
            for (cell, column) in row.iter_mut().zip(&self.columns) {
                let is_overcommitted =
                    memory_percent > 100 && column.is_memory() && host.node.is_none();
                let mut size = column.capacity(host);
                let mut measured = column.measured_free(host);
                if is_overcommitted {
                    size = size.map(|size| size * i128::from(memory_percent) / 100);
                    measured = None;
                }
                let left = size.unwrap_or(UNLIMITED) + cell.free;
                let uncertain = cell.gain_on_return;
                cell.free = measured.map_or(left - uncertain, |free| free.min(left));
                cell.gain_on_return = uncertain.min(left - cell.free);
                cell.size = size.or(measured).unwrap_or(UNLIMITED);
                // A host may free more than was measured, and a copy may take less than its size.
                if column.is_memory() || matches!(column, Column::Disks(_)) {
                    cell.uncounted = left - cell.free;
                }
                if !grown_sizes.is_empty() {
                    let (unusable, freeable) = column.in_pools(host, &grown_sizes);
                    cell.free -= unusable;
                    cell.uncounted += freeable;
                }
                let is_counted = host.node.is_some() && size.is_some();
                if measured.is_none() && !is_counted && !is_overcommitted && column.is_measurable()
                {
                    unmeasured.insert(&*host.name);
                    // The advice of KubeVirt is about Nodes, and a capture is none.
                    advice = advice.or(self.loads.first().map(|load| &load.demands.guest).map(
                        |guest| match guest.runs_in_pod() && host.node.is_none() {
                            true => "give the cluster's Nodes and pods, or use --cluster",
                            false => guest.platform.gather_evidence,
                        },
                    ));
                }
            }
        }
        if let Some(remedy) = advice {
            let hosts = some_of(unmeasured, 4);
            let what = format!(
                "the free memory, hugepages and devices of {hosts}: only the given VMs are counted there"
            );
            gaps.push(Finding::new(Topic::Capacity, what, remedy));
        }
        if memory_percent > 100 && hosts.iter().any(|host| host.node.is_none()) {
            gaps.push(Finding::new(
                Topic::Capacity,
                format!("the memory that is really free: VMs may add up to {memory_percent}% of a host's"),
                "plan without overcommitting",
            ));
        }
        let has_other_pods = pods.iter().any(|pod| pod.launcher.is_none());
        if !has_other_pods && hosts.iter().any(|host| host.node.is_some()) {
            gaps.push(Finding::new(
                Topic::Capacity,
                "how much room the pods that run no VM take, and which VMs they keep away: none was given",
                "add the output of `kubectl get pods -A -o json` to the VMs' files, or use --cluster",
            ));
        }
    }

    /// Gives each node the limits that its CSINode states, less the volumes of its other pods.
    pub(super) fn limit_volumes<'p>(
        &mut self,
        storage: &Storage,
        hosts: &[&Host],
        other_pods: impl Iterator<Item = (&'p Pod, HostId)> + Clone,
    ) {
        for (at, column) in self.columns.iter_enumerated() {
            let Column::Resource(Resource::Volumes(driver)) = column else {
                continue;
            };
            for (row, host) in self.cells.iter_mut().zip(hosts) {
                if let Some(limit) = storage.limit(driver, &host.name) {
                    row[at].free += i128::from(limit) - row[at].size;
                    row[at].size = limit.into();
                }
            }
            // Pods of one node share the attachment of a claim.
            let claims = other_pods
                .clone()
                .flat_map(|(pod, host)| pod.claims.iter().map(move |it| (host, pod.key().0, it)));
            let attached = claims.filter(|(_, namespace, claim)| {
                storage.limited_driver(Some(namespace), claim) == Some(driver)
            });
            for (host, ..) in BTreeSet::from_iter(attached) {
                self.cells[host][at].free -= 1;
            }
        }
    }

    /// How much of a column a pod without a VM takes.
    pub(crate) fn taken_by_pod(&self, pod: &Pod, column: ColumnId) -> i128 {
        self.columns[column].drawn_by(None, &pod.requests, Share::Possible)
    }

    /// The page sizes of the VMs whose platform grows a pool for them. `None` is any size.
    fn grown_page_sizes(&self) -> BTreeSet<Option<u64>> {
        let demands = self.loads.iter().map(|load| load.demands);
        let growers = demands.filter(|demands| demands.guest.platform.allocates_hugepages);
        let requests = growers.flat_map(|demands| demands.requests.iter());
        let sizes = requests.filter_map(|(resource, _)| match resource {
            Resource::Hugepages(size) => Some(*size),
            _ => None,
        });
        sizes.collect()
    }

    /// Records that a pod's room may become free, although no plan counts on that.
    pub(super) fn doubt(&mut self, pod: &Pod, host: HostId) {
        for (at, column) in self.columns.iter_enumerated() {
            self.cells[host][at].uncounted += match column {
                Column::Resource(Resource::Volumes(_)) => pod.claims.len() as i128,
                _ => column.drawn_by(None, &pod.requests, Share::Possible),
            };
        }
    }

    /// Whether a host may have more room than a plan counts on.
    pub(crate) fn is_doubtful(&self) -> bool {
        self.cells.iter().flatten().any(|it| it.uncounted > 0) || self.overstates()
    }

    /// Whether some VM may take less of its target than it is counted with.
    pub(crate) fn overstates(&self) -> bool {
        let is_overstated = |load: &Load| {
            let shared = load.migrated.iter();
            let mut shared =
                shared.filter(|(column, _)| self.columns[*column].has_uncertain_users());
            shared.any(|amount| !load.as_found.contains(amount))
        };
        self.loads.iter().any(is_overstated)
    }

    /// Records that a host comes back as `after`, perhaps with another size.
    pub(crate) fn expect_return(&mut self, host: HostId, before: &Host, after: &Host) {
        for (at, column) in self.columns.iter_enumerated() {
            if let Some((was, is)) = column.capacity(before).zip(column.capacity(after)) {
                self.cells[host][at].gain_on_return += is - was;
            }
        }
    }

    /// With a sign of 1 a host returns from its maintenance; -1 undoes that.
    pub(crate) fn count_return(&mut self, host: HostId, sign: i32) {
        for cell in &mut self.cells[host] {
            cell.free += i128::from(sign) * cell.gain_on_return;
        }
    }

    /// With a sign of 1 a VM takes its position, and with -1 leaves it.
    pub(super) fn count(&mut self, vm: VmId, position: Position, sign: i32) {
        for (column, amount) in self.loads[self.load_of_vm[vm]].in_state(position.state) {
            self.cells[position.host][*column].free -= i128::from(sign) * amount;
        }
    }

    /// A number that VMs of one size share.
    pub(crate) fn size_of(&self, vm: VmId) -> usize {
        self.load_of_vm[vm]
    }

    /// A number that VMs of about one size share. It is below [`size_classes`](Self::size_classes).
    pub(crate) fn size_class(&self, vm: VmId) -> usize {
        self.class_of_load[self.load_of_vm[vm]]
    }

    pub(crate) fn size_classes(&self) -> usize {
        self.size_classes.len()
    }

    /// Whether a host has room for no VM of a size class.
    pub(crate) fn is_full_for(&self, class: usize, host: HostId) -> bool {
        let mut needs = self.size_classes[class].iter();
        needs.any(|&(column, amount)| self.free(host, column) < amount)
    }

    /// What must be free on a VM's target, by column.
    pub(crate) fn needs(&self, vm: VmId) -> &[(ColumnId, i128)] {
        &self.loads[self.load_of_vm[vm]].needs
    }

    pub(crate) fn held(&self, vm: VmId, state: PodState, column: ColumnId) -> i128 {
        let mut amounts = self.loads[self.load_of_vm[vm]].in_state(state).iter();
        amounts
            .find(|(at, _)| *at == column)
            .map_or(0, |(_, amount)| *amount)
    }

    pub(crate) fn taken_on_arrival(&self, vm: VmId, column: ColumnId) -> i128 {
        self.held(vm, PodState::Migrated, column)
    }

    pub(super) fn size(&self, host: HostId, column: ColumnId) -> i128 {
        self.cells[host][column].size
    }

    pub(crate) fn free(&self, host: HostId, column: ColumnId) -> i128 {
        match self.is_hopeful {
            true => self.most_free(host, column),
            false => self.cells[host][column].free,
        }
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = ColumnId> + use<> {
        (0..self.columns.len()).map(ColumnId)
    }

    /// Whether anything shows how much memory a host has.
    pub(crate) fn knows_size_of(&self, host: HostId) -> bool {
        self.amounts(host, Resource::Memory).is_some()
    }

    /// How many VMs of this size a host has room for, and the column that decides that.
    pub(crate) fn slots(&self, vm: VmId, host: HostId) -> (i32, Option<ColumnId>) {
        let each = self.needs(vm).iter().map(|&(column, need)| {
            let number = (self.free(host, column).max(0) / need).min(MOST_SLOTS.into());
            (i32::try_from(number).unwrap_or(MOST_SLOTS), Some(column))
        });
        each.min().unwrap_or((0, None))
    }

    /// What a column counts, as in `memory`.
    pub(crate) fn name_of(&self, column: ColumnId) -> String {
        match &self.columns[column] {
            Column::Resource(Resource::Cpu) => "CPU".to_owned(),
            Column::Resource(Resource::Memory) | Column::MemoryAndPools => "memory".to_owned(),
            Column::Resource(Resource::Hugepages(_) | Resource::NumaHugepages { .. }) => {
                "hugepages".to_owned()
            }
            Column::Resource(Resource::Pods) => "pod slots".to_owned(),
            Column::Resource(Resource::EphemeralStorage) => "ephemeral storage".to_owned(),
            Column::Resource(Resource::Extended(name)) => name.clone(),
            Column::Resource(Resource::Volumes(driver)) => format!("volumes of {driver}"),
            Column::Device(device) => device.to_string(),
            Column::Disks(_) => "disk space".to_owned(),
        }
    }

    /// The most that a host which is not back yet could ever have free beside its present VMs.
    pub(crate) fn most_free(&self, host: HostId, column: ColumnId) -> i128 {
        let cell = self.cells[host][column];
        cell.free + cell.gain_on_return.max(0) + cell.uncounted
    }

    /// Whether a VM that has no position would fit a host with the size of its next start.
    pub(crate) fn fits_restarted(&self, vm: VmId, host: HostId) -> bool {
        let mut amounts = self.loads[self.load_of_vm[vm]].restarted.iter();
        amounts.all(|&(column, amount)| self.free(host, column) >= amount)
    }

    /// Whether a VM that was restarted on a host has grown beyond what was free there.
    pub(crate) fn has_outgrown(&self, vm: VmId, host: HostId) -> bool {
        let mut amounts = self.loads[self.load_of_vm[vm]].restarted.iter();
        amounts.any(|&(column, amount)| {
            amount > self.held(vm, PodState::Migrated, column) && self.free(host, column) < 0
        })
    }

    /// How much of a resource a host has and how much of that is free, if its size is known.
    pub(crate) fn amounts(&self, host: HostId, resource: Resource) -> Option<(u64, u64)> {
        let column = self
            .columns
            .binary_search(&Column::Resource(resource))
            .ok()?;
        let size = u64::try_from(self.cells[host][column].size).ok()?;
        Some((size, u64::try_from(self.free(host, column)).unwrap_or(0)))
    }

    pub(crate) fn fits(&self, vm: VmId, host: HostId) -> bool {
        self.lacking(vm, host).next().is_none()
    }

    /// The columns of which a host has too little for a VM.
    pub(crate) fn lacking(&self, vm: VmId, host: HostId) -> impl Iterator<Item = ColumnId> {
        let needs = self.needs(vm).iter();
        needs
            .filter(move |(column, amount)| self.free(host, *column) < *amount)
            .map(|(column, _)| *column)
    }

    /// How full a host would be with a VM, in millionths of the resource that it has least of.
    pub(crate) fn fullness_with(&self, vm: VmId, host: HostId) -> i128 {
        self.largest_share(vm, host, |cell, amount| cell.size - cell.free + amount)
    }

    /// How much of a host a VM takes, in millionths of the resource that it takes most of.
    pub(crate) fn share_of(&self, vm: VmId, host: HostId) -> i128 {
        self.largest_share(vm, host, |_, amount| amount)
    }

    fn largest_share(&self, vm: VmId, host: HostId, part: impl Fn(Cell, i128) -> i128) -> i128 {
        let share = |&(column, amount): &(ColumnId, i128)| {
            let cell = self.cells[host][column];
            part(cell, amount) * 1_000_000 / cell.size.max(1)
        };
        self.needs(vm).iter().map(share).max().unwrap_or(0)
    }

    /// Says that a host has less than `amount` of a column.
    pub(super) fn word(&self, column: ColumnId, amount: i128, purpose: Purpose) -> Finding {
        let amount = u64::try_from(amount).unwrap_or(u64::MAX);
        let (topic, what) = match &self.columns[column] {
            Column::Resource(resource) => (topic_of(resource), resource.describe(amount)),
            Column::MemoryAndPools => (
                Topic::Capacity,
                format!("{} of memory and hugepages", Quantity::from_bytes(amount)),
            ),
            Column::Device(Device::Mediated(Some(name))) => {
                (Topic::Devices, format!("a mediated device of type {name}"))
            }
            Column::Device(Device::Mapped { name, .. }) => {
                (Topic::Devices, format!("a device of mapping {name}"))
            }
            Column::Disks(spaces) => {
                let (size, spaces) = (
                    Quantity::from_bytes(amount),
                    some_of(spaces.iter().map(DiskSpace::name), 3),
                );
                (
                    Topic::Storage,
                    format!("{size} of copied disks on {spaces}"),
                )
            }
            Column::Device(_) => (Topic::Devices, "a second user of its PCI device".to_owned()),
        };
        if purpose == Purpose::Move {
            let remedy =
                "stop other VMs or add a host to make room, or shut this VM down meanwhile";
            return Finding::new(
                topic,
                format!("the target has no room left for {what}"),
                remedy,
            );
        }
        let message = match &self.columns[column] {
            Column::Resource(Resource::Cpu) => "too little CPU".to_owned(),
            Column::Resource(Resource::Memory) => "too little memory".to_owned(),
            _ => format!("no room for {what}"),
        };
        let remedy = match purpose {
            Purpose::StartOnSmallHost => {
                "make the VM smaller, or add a node that has enough when it is empty".to_owned()
            }
            _ => format!("free {what} there, or make the VM smaller"),
        };
        Finding::new(topic, message, remedy)
    }
}

impl Load<'_> {
    fn in_state(&self, state: PodState) -> &[(ColumnId, i128)] {
        match state {
            PodState::AsFound => &self.as_found,
            PodState::Migrated => &self.migrated,
            PodState::Restarted => &self.restarted,
            PodState::Absent => &[],
        }
    }
}

fn amounts_in(
    columns: &TiVec<ColumnId, Column>,
    demands: &Demands,
    requests: &Resources,
    share: Share,
) -> Amounts {
    let each = columns
        .iter()
        .map(|it| it.drawn_by(Some(demands), requests, share));
    columns
        .keys()
        .zip(each)
        .filter(|(_, amount)| *amount > 0)
        .collect()
}

fn needs_in(columns: &TiVec<ColumnId, Column>, demands: &Demands, requests: &Resources) -> Amounts {
    let own = Column::all_of(demands, requests);
    let mut needs = amounts_in(columns, demands, requests, Share::Certain);
    needs.retain(|(column, _)| own.contains(&columns[*column]));
    needs
}

/// A VM's next pod asks at least what its present one does, to which webhooks may have added.
fn with_pod(demands: &Demands, of_pod: Option<&Resources>) -> Resources {
    let mut requests = demands.requests.clone();
    if let Some(of_pod) = of_pod {
        requests.raise_to(of_pod);
    }
    requests
}

/// Keeps the three highest bits.
fn rounded_down(amount: i128) -> i128 {
    let dropped = amount.checked_ilog2().unwrap_or(0).saturating_sub(2);
    amount >> dropped << dropped
}
