//! A fleet in plain numbers that plays the platform, the clock and the command. It shares no logic
//! with the planner, and panics at any request that would do harm.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proptest::prelude::RngExt as _;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::Fleet;
use crate::analysis::maintain::*;
use crate::analysis::tests::fleet::as_node;
use crate::analysis::{Action, DrainOptions};
use crate::baseline::tests::kvm;
use crate::cpu::catalog::Catalog;
use crate::host::{FailedRead, Host, ReadTime};
use crate::k8s::Quantity;
use crate::vm::{Scheduler, Topic, Vm};

const GIB: u64 = 1 << 30;
const HOST_GIB: u64 = 16;
/// Each generation of CPUs adds one of these.
const FEATURES: [&str; 2] = ["aes", "pclmuldq"];
const TICK_SECONDS: u64 = 10;

#[derive(Clone, Default)]
pub(super) struct Machine {
    pub(super) generation: usize,
    first_generation: usize,
    /// Its maintenance takes a generation away.
    pub(super) returns_poorer: bool,
    pub(super) votes: bool,
    /// `Some(true)` for a cordon of hostcap's.
    pub(super) cordon: Option<bool>,
    boots: u64,
    maintained: usize,
    /// The ticks at which it goes down and comes up.
    pub(super) outage: Option<(u64, u64)>,
}

#[derive(Clone, Default)]
pub(super) struct Guest {
    pub(super) host: usize,
    generation: usize,
    memory: u64,
    pub(super) is_pinned: bool,
    pub(super) is_off: bool,
    pub(super) stops: usize,
    /// It came after the plan, and its owner may delete it.
    is_new: bool,
    is_deleted: bool,
}

struct Work {
    job: Job,
    ends_at: u64,
    state: JobState,
}

/// The chance of each trouble, in percent.
#[derive(Clone, Copy, Default)]
pub(super) struct Troubles {
    failing_move: u32,
    lost_answer: u32,
    new_vm: u32,
    poorer_host: u32,
    kill: u32,
}

impl Troubles {
    pub(super) const ALL: Self = Self {
        failing_move: 15,
        lost_answer: 5,
        new_vm: 4,
        poorer_host: 15,
        kill: 4,
    };
}

pub(super) struct World {
    pub(super) has_nodes: bool,
    pub(super) hosts: Vec<Machine>,
    pub(super) vms: Vec<Guest>,
    pub(super) troubles: Troubles,
    /// Every move to one of these fails.
    pub(super) bad_targets: Vec<usize>,
    /// No move ever ends.
    pub(super) moves_hang: bool,
    pub(super) denies_cordons: bool,
    /// A guest still runs when its shutdown is given up.
    pub(super) guests_are_slow: bool,
    /// A move that fails ends its VM.
    pub(super) crashes: bool,
    /// The process dies once it has had this many effects.
    pub(super) fuse: Option<usize>,
    /// The operator presses Ctrl-C after the first event with these words.
    pub(super) interrupts_at: Option<&'static str>,
    pub(super) effects: usize,
    pub(super) plan: Option<SavedPlan>,
    pub(super) record: Vec<Entry>,
    options: DrainOptions,
    jobs: BTreeMap<String, Work>,
    is_dead: bool,
    is_interrupted: bool,
    tick: u64,
    dice: TestRng,
}

fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

impl World {
    /// Each host's generation, and each VM's host, generation and GiB.
    pub(super) fn of(has_nodes: bool, hosts: &[usize], vms: &[(usize, usize, u64)]) -> Self {
        let machine = |&generation: &usize| Machine {
            generation,
            first_generation: generation,
            ..Machine::default()
        };
        let guest = |&(host, generation, memory): &(usize, usize, u64)| Guest {
            host,
            generation,
            memory,
            ..Guest::default()
        };
        Self {
            has_nodes,
            hosts: hosts.iter().map(machine).collect(),
            vms: vms.iter().map(guest).collect(),
            troubles: Troubles::default(),
            bad_targets: Vec::new(),
            crashes: false,
            moves_hang: false,
            denies_cordons: false,
            guests_are_slow: false,
            fuse: None,
            interrupts_at: None,
            effects: 0,
            plan: None,
            record: Vec::new(),
            options: DrainOptions::default(),
            jobs: BTreeMap::new(),
            is_dead: false,
            is_interrupted: false,
            tick: 0,
            dice: TestRng::deterministic_rng(RngAlgorithm::ChaCha),
        }
    }

    pub(super) fn seeded(seed: u8) -> Self {
        let mut dice = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let hosts =
            Vec::from_iter((0..dice.random_range(3..6)).map(|_| dice.random_range(1..5).min(2)));
        let mut world = Self::of(dice.random(), &hosts, &[]);
        world.options.at_once = dice.random_range(1..3_usize).try_into().unwrap();
        (world.options.shut_down_stuck, world.options.restart_stuck) =
            (dice.random_ratio(3, 4), dice.random());
        world.options.rebalance = dice.random();
        world.dice = dice;
        (0..2 * hosts.len()).for_each(|_| world.add_vm(false));
        world
    }

    fn happens(&mut self, percent: u32) -> bool {
        self.dice.random_ratio(percent, 100)
    }

    /// Without a scheduler, people start VMs on any host that has not been handed over.
    fn add_vm(&mut self, is_new: bool) {
        let vm = Guest {
            host: self.dice.random_range(0..self.hosts.len()),
            generation: self.dice.random_range(0..3),
            memory: self.dice.random_range(1..7),
            is_pinned: self.happens(12),
            is_new,
            ..Guest::default()
        };
        let is_handed_over = self.progress().is_in_doubt(&format!("h{}", vm.host));
        if self.takes(&vm, vm.host) && !is_handed_over {
            self.vms.push(vm);
        }
    }

    fn is_up(&self, host: usize) -> bool {
        self.hosts[host]
            .outage
            .is_none_or(|(down, _)| self.tick < down)
    }

    fn running_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs
            .values()
            .filter(|it| it.state == JobState::Running)
            .map(|it| &it.job)
    }

    /// The VMs that run on a host, or are on their way there.
    fn on(&self, host: usize) -> Vec<&Guest> {
        let arriving = self
            .running_jobs()
            .filter(|it| it.task != Task::Stop && it.to.as_deref().map(number) == Some(host));
        let there = self
            .vms
            .iter()
            .filter(|vm| vm.host == host && !vm.is_off && !vm.is_deleted);
        there
            .chain(arriving.map(|it| &self.vms[number(&it.vm)]))
            .collect()
    }

    fn takes(&self, vm: &Guest, host: usize) -> bool {
        let (machine, taken) = (
            &self.hosts[host],
            self.on(host).iter().map(|it| it.memory).sum::<u64>(),
        );
        machine.outage.is_none()
            && machine.cordon.is_none()
            && machine.generation >= vm.generation
            && taken + vm.memory <= HOST_GIB
    }

    fn host(&self, at: usize) -> Host {
        let machine = &self.hosts[at];
        let features = String::from_iter(
            FEATURES[..machine.generation]
                .iter()
                .map(|it| format!("+{it} ")),
        );
        let mut host = kvm(&format!("h{at}"), "Nehalem", &features);
        (host.memory_bytes, host.kernel.boot_id) = (
            Some(HOST_GIB * GIB),
            Some(format!("{at}-{}", machine.boots)),
        );
        if self.has_nodes {
            let mut node = as_node(
                &host,
                &[("node-role.kubernetes.io/etcd", "true")][..usize::from(machine.votes)],
            );
            node.allocatable = [("memory", Quantity::from_bytes(HOST_GIB * GIB))]
                .into_iter()
                .collect();
            (node.cordoned, node.ready) = (machine.cordon.is_some(), self.is_up(at));
            host.node = Some(Arc::new(node));
        }
        host
    }

    fn vm(&self, at: usize) -> Vm {
        let (guest, name) = (&self.vms[at], format!("v{at}"));
        let builder = Vm::builder(&name)
            .memory_bytes(guest.memory * GIB)
            .model("Nehalem");
        let builder = FEATURES[..guest.generation]
            .iter()
            .fold(builder, |vm, it| vm.feature(it, true));
        let mut vm = builder.running_on(format!("h{}", guest.host)).build();
        if self.has_nodes {
            vm.demands_mut().guest.scheduler = Scheduler::Kubernetes;
        }
        if guest.is_pinned {
            vm.demands_mut()
                .block_migration(Topic::Devices, "it has a GPU", "stop it");
        }
        vm.stopped = guest.is_off;
        vm.migrating_to = self
            .running_jobs()
            .find(|it| it.vm == name && it.task == Task::Migrate)
            .and_then(|it| it.to.clone());
        vm
    }

    fn snapshot(&self) -> Snapshot {
        let (answering, silent): (Vec<_>, Vec<_>) =
            (0..self.hosts.len()).partition(|it| self.has_nodes || self.is_up(*it));
        let mut snapshot = Snapshot {
            hosts: answering.iter().map(|at| self.host(*at)).collect(),
            failed_reads: silent
                .iter()
                .map(|at| FailedRead::new(format!("h{at}"), self.now(), "no answer"))
                .collect(),
            ..Snapshot::default()
        };
        let seen = (0..self.vms.len())
            .filter(|at| !self.vms[*at].is_deleted && answering.contains(&self.vms[*at].host));
        snapshot.workloads.vms = seen.map(|at| self.vm(at)).collect();
        snapshot
    }

    /// Plans to drain every host, and says whether that leaves no VM behind.
    pub(super) fn save_plan(&mut self, change: impl FnOnce(&mut DrainOptions)) -> bool {
        let snapshot = self.snapshot();
        let (fleet, vms) = (Fleet::new(&snapshot.hosts), &snapshot.workloads.vms);
        self.options.hosts = snapshot.hosts.iter().map(|it| it.name.clone()).collect();
        change(&mut self.options);
        let drain = fleet.drain(vms, &self.options).unwrap();
        let options = SavedOptions::new(&fleet, &self.options, Vec::new(), "test://{host}".into());
        let (reach, downtime) = (
            Reach::Cluster { context: None },
            Downtime::of(&drain, vms, &self.options),
        );
        let plan = SavedPlan::new(
            ("plan".into(), self.now()),
            reach,
            options,
            downtime,
            &drain,
        );
        self.plan = Some(SavedPlan::from_value(&serde_json::json!(plan)).unwrap());
        drain.ok
    }

    pub(super) fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        self.record.iter().for_each(|entry| progress.add(entry));
        progress
    }

    pub(super) fn lines(&self) -> Vec<String> {
        self.record.iter().map(|it| it.event.to_string()).collect()
    }

    /// One process, which knows only the record. Returns the cause if it stops by itself.
    pub(super) fn run(&mut self, saved: &SavedPlan, mut words: Vec<Event>) -> Option<String> {
        let (plan, mut progress) = (saved.approved().unwrap(), self.progress());
        let consent = Consent {
            has_command: true,
            timeout: Duration::from_mins(10),
            settle: Duration::from_secs(4 * TICK_SECONDS),
            ..Consent::default()
        };
        (self.is_dead, self.is_interrupted) = (false, false);
        words.insert(0, Event::Began { run: "run".into() });
        let ended = Run::new(&plan, Catalog::builtin(), consent, self, &mut progress).go(words);
        let is_whole = ended.is_ok() && !self.is_dead;
        progress
            .status(&plan)
            .stopped_by
            .filter(|_| is_whole)
            .map(str::to_owned)
    }

    /// What an operator does about a stop: hosts get their CPUs back, and new VMs go.
    pub(super) fn mend(&mut self) {
        self.hosts
            .iter_mut()
            .for_each(|it| it.generation = it.first_generation);
        let busy = Vec::from_iter(self.progress().jobs.values().map(|it| number(&it.job.vm)));
        for (at, vm) in self.vms.iter_mut().enumerate() {
            vm.is_deleted |= vm.is_new && !busy.contains(&at);
        }
        self.troubles.new_vm = 0;
    }

    /// As a reboot of their hosts does.
    pub(super) fn forget_jobs(&mut self) {
        self.jobs.clear();
    }

    pub(super) fn was_maintained(&self, host: &str) -> bool {
        self.hosts[number(host)].maintained > 0
    }

    pub(super) fn assert_whole(&self) {
        let lines = || self.lines().join("\n");
        assert!(self.vms.iter().all(|vm| !vm.is_off), "{}", lines());
        assert_eq!(self.running_jobs().count(), 0, "{}", lines());
        for (at, host) in self.hosts.iter().enumerate() {
            assert_eq!(
                host.maintained,
                usize::from(self.options.hosts.contains(&format!("h{at}"))),
                "{}",
                lines()
            );
            assert!(
                host.cordon != Some(true) && host.outage.is_none(),
                "{}",
                lines()
            );
        }
    }

    /// The process may die before an effect, and before it learns of it.
    fn effect<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let survives = |world: &mut Self| {
            world.is_dead |=
                world.fuse == Some(world.effects) || world.happens(world.troubles.kill);
            world.effects += 1;
            !world.is_dead
        };
        let result = survives(self).then(|| work(self));
        result.filter(|_| survives(self))
    }

    fn begin(&mut self, job: &Job) {
        let (at, lines) = (number(&job.vm), self.lines().join("\n"));
        let (vm, target) = (self.vms[at].clone(), job.to.as_deref().map(number));
        assert!(
            !self.jobs.contains_key(&job.name),
            "{job} has a used name\n{lines}"
        );
        assert!(
            self.running_jobs().all(|it| it.vm != job.vm),
            "{job} is a second job\n{lines}"
        );
        assert_eq!(vm.is_off, job.task == Task::Start, "{job}\n{lines}");
        if matches!(job.task, Task::Migrate | Task::Restart) {
            assert!(
                self.takes(&vm, target.unwrap()) && vm.host == number(&job.from),
                "{job} cannot work\n{lines}"
            );
            assert!(
                job.task == Task::Restart || !vm.is_pinned,
                "{job} cannot work\n{lines}"
            );
        }
        if matches!(job.task, Task::Stop | Task::Restart) {
            let approved = self
                .plan
                .as_ref()
                .unwrap()
                .downtime
                .iter()
                .find(|it| it.vm == job.vm);
            let stopped_runs = self
                .record
                .iter()
                .filter(|it| matches!(it.event, Event::Halted { .. }))
                .count();
            assert!(
                approved.is_some_and(|it| vm.stops < it.times + stopped_runs),
                "{job} was not approved\n{lines}"
            );
            self.vms[at].stops += 1;
        }
        let (job, ends_at, state) = (
            job.clone(),
            self.tick + self.dice.random_range(1..4),
            JobState::Running,
        );
        self.jobs.insert(
            job.name.clone(),
            Work {
                job,
                ends_at,
                state,
            },
        );
    }

    /// A scheduler keeps a VM pending until a node takes it, and prefers the emptiest.
    fn finish(&mut self, job: &Job) -> JobState {
        let (at, target) = (number(&job.vm), job.to.as_deref().map(number));
        match (job.task, target) {
            (Task::Migrate, _) if self.moves_hang => return JobState::Running,
            (Task::Stop | Task::Restart, _) if self.guests_are_slow => {
                self.vms[at].stops -= 1;
                return JobState::Ended(Some("it timed out".into()));
            }
            (Task::Migrate, Some(to))
                if self.bad_targets.contains(&to) || self.happens(self.troubles.failing_move) =>
            {
                self.vms[at].is_off = self.crashes;
                return JobState::Ended(Some("the link broke".into()));
            }
            (Task::Migrate | Task::Restart, Some(to)) => self.vms[at].host = to,
            (Task::Stop, _) => self.vms[at].is_off = true,
            _ => {
                let vm = &self.vms[at];
                let hosts = (0..self.hosts.len())
                    .filter(|host| (self.has_nodes || *host == vm.host) && self.takes(vm, *host));
                match hosts
                    .min_by_key(|host| self.on(*host).iter().map(|it| it.memory).sum::<u64>())
                {
                    Some(host) => (self.vms[at].host, self.vms[at].is_off) = (host, false),
                    None if self.has_nodes => return JobState::Running,
                    None => return JobState::Ended(Some("its host cannot run it".into())),
                }
            }
        }
        JobState::Ended(None)
    }

    fn pass_time(&mut self) {
        self.tick += 1;
        let due = self
            .jobs
            .values()
            .filter(|it| it.state == JobState::Running && it.ends_at <= self.tick);
        for job in Vec::from_iter(due.map(|it| it.job.clone())) {
            let state = self.finish(&job);
            self.jobs.get_mut(&job.name).unwrap().state = state;
        }
        for at in 0..self.hosts.len() {
            assert!(
                self.is_up(at) || self.on(at).is_empty(),
                "h{at} is down with a VM\n{}",
                self.lines().join("\n")
            );
            if self.hosts[at]
                .outage
                .take_if(|(_, up)| *up <= self.tick)
                .is_some()
            {
                let is_poorer =
                    self.hosts[at].returns_poorer || self.happens(self.troubles.poorer_host);
                self.hosts[at].generation -= usize::from(is_poorer);
                self.hosts[at].boots += 1;
            }
        }
        if self.happens(self.troubles.new_vm) {
            self.add_vm(true);
        }
    }
}

impl Site for World {
    fn now(&self) -> ReadTime {
        (SystemTime::UNIX_EPOCH + Duration::from_secs(self.tick * TICK_SECONDS)).into()
    }

    fn is_interrupted(&self) -> bool {
        self.is_interrupted || self.is_dead
    }

    fn pause(&mut self, _: &str) {
        self.pass_time();
    }

    fn record(&mut self, entry: &Entry, _: &Progress) -> Result<(), Fatal> {
        self.is_interrupted |= self
            .interrupts_at
            .take_if(|words| entry.event.to_string().contains(*words))
            .is_some();
        let stored = serde_json::from_str(&serde_json::to_string(entry).unwrap()).unwrap();
        self.effect(|world| world.record.push(stored))
            .ok_or(Fatal("killed".into()))
    }

    fn read(&mut self) -> Result<Snapshot, String> {
        let is_lost = self.happens(self.troubles.lost_answer);
        (!is_lost)
            .then(|| self.snapshot())
            .ok_or("no answer".into())
    }

    fn act(&mut self, action: &Action) -> Result<(), Setback> {
        if self.denies_cordons && matches!(action, Action::Cordon { is_on: true, .. }) {
            return Err(Setback::Denied("forbidden".into()));
        }
        let done = self.effect(|world| match action {
            Action::Cordon { node, is_on } => {
                let cordon = &mut world.hosts[number(node)].cordon;
                *cordon = cordon.filter(|is_ours| !is_ours).or(is_on.then_some(true));
                true
            }
            Action::Shell { host, .. } => {
                world.is_up(number(host)) && world.on(number(host)).is_empty()
            }
            other => panic!("{other:?}"),
        });
        (done == Some(true))
            .then_some(())
            .ok_or(Setback::Passing("refused".into()))
    }

    fn launch(&mut self, job: &Job, _: &Action) -> Result<(), String> {
        let is_lost = self.happens(self.troubles.lost_answer);
        self.effect(|world| world.begin(job))
            .filter(|()| !is_lost)
            .ok_or("no answer".into())
    }

    fn poll(&mut self, job: &Job, _: &Action) -> Result<JobState, String> {
        match self.happens(self.troubles.lost_answer) {
            true => Err("no answer".into()),
            false => Ok(self
                .jobs
                .get(&job.name)
                .map_or(JobState::Unknown, |it| it.state.clone())),
        }
    }

    fn cancel(&mut self, job: &Job, _: &Action) -> Result<(), String> {
        panic!("{job} is not queued");
    }

    /// The command asks for a reboot, and returns before the host goes down.
    fn hand_over(&mut self, host: &str) {
        self.effect(|world| {
            assert!(
                world.on(number(host)).is_empty(),
                "{host} has a VM\n{}",
                world.lines().join("\n")
            );
            let down = world.tick + world.dice.random_range(1..4);
            let machine = &mut world.hosts[number(host)];
            (machine.outage, machine.maintained) = (Some((down, down + 3)), machine.maintained + 1);
        });
    }

    fn take_back(&mut self, _: &str) -> Option<Result<(), String>> {
        Some(Ok(()))
    }
}
