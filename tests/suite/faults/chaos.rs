//! Seeded faults while nodes, classes and VMs change. `HOSTCAP_FAULTS` and `HOSTCAP_SEED` set the run.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use axum::http::Method;
use fastrand::Rng;
use serde_json::{Value, json};

use super::churn::Churn;
use super::history::{self, History};
use super::invariants::Judge;
use super::proxy::{Fate, Record};
use super::stage::Stage;
use super::vms;
use crate::support::Run;
use crate::support::cluster::{CLASSES, NODES};
use crate::support::installed::{LEASE, NAMESPACE, metric};
use crate::support::wait::{eventually, eventually_eq};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillLeader,
    PauseLeader,
    IsolateLeader,
    TerminateLeader,
    RestartApiServer,
    CompactEtcd,
    Conflicts,
    Throttling,
    ServerErrors,
    DroppedConnections,
    BrokenProbe,
}

const FAULTS: [Fault; 11] = [
    Fault::KillLeader,
    Fault::PauseLeader,
    Fault::IsolateLeader,
    Fault::TerminateLeader,
    Fault::RestartApiServer,
    Fault::CompactEtcd,
    Fault::Conflicts,
    Fault::Throttling,
    Fault::ServerErrors,
    Fault::DroppedConnections,
    Fault::BrokenProbe,
];
const DROPS: [Fate; 2] = [Fate::DropRequest, Fate::DropAnswer];
const NOISE: [Fate; 4] = [Fate::Refuse(409), Fate::Refuse(500), DROPS[0], DROPS[1]];

struct Chaos {
    history: History,
    judge: Judge,
    churn: Churn,
    random: Rng,
    stage: Stage,
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn no_fault_makes_a_status_wrong() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
    let seed: u64 = setting("HOSTCAP_SEED").unwrap_or(1);
    let count = setting("HOSTCAP_FAULTS").map_or(FAULTS.len(), |n| n.try_into().unwrap());
    let (started, mut chaos) = (Instant::now(), Chaos::start(seed));

    // Each round has every fault once, in an order of its own, and ends with all statuses true.
    let (mut order, mut done) = (Rng::with_seed(seed), BTreeMap::<_, usize>::new());
    for first in (0..count).step_by(FAULTS.len()) {
        let mut round = FAULTS;
        order.shuffle(&mut round);
        for (number, fault) in (first + 1..=count).zip(round) {
            println!("{:4.0?} fault {number}: {fault:?}", started.elapsed());
            chaos.inflict(fault);
            *done.entry(fault).or_default() += 1;
        }
        chaos.expect_true_statuses();
    }

    let tally = chaos.judge.tally;
    assert!(tally.statuses > count && tally.freezes > 0, "{tally:?}");
    let mut injected = BTreeMap::<_, usize>::new();
    for fate in chaos.records().flat_map(|record| record.injected) {
        *injected.entry(fate).or_default() += 1;
    }
    println!("seed {seed}, {count} faults in {:.0?}", started.elapsed());
    println!("{done:?}\n{injected:?}\n{tally:?}");
    println!("{} changes by the test", chaos.churn.accepted);
    println!("{} expired watches", chaos.expired_watches());
}

impl Chaos {
    fn start(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (stage, (history, mut churn)) = Stage::start(|cluster, tended| {
            let history = History::start(cluster);
            (history, Churn::new(cluster, random.fork(), tended))
        });
        churn.make_classes(&stage.cluster);
        Self {
            history,
            judge: Judge::new(format!("{NAMESPACE}/{LEASE}")),
            churn,
            random,
            stage,
        }
    }

    fn inflict(&mut self, fault: Fault) {
        // Leaders change over a bad network, so that lists are cut short as they start.
        self.disturb(0.1, &NOISE);
        match fault {
            Fault::KillLeader => self.unseat(signal("KILL"), restart),
            Fault::PauseLeader => self.unseat(signal("STOP"), signal("CONT")),
            Fault::IsolateLeader => self.unseat(isolate, reconnect),
            Fault::TerminateLeader => self.terminate_leader(),
            Fault::RestartApiServer => {
                self.stage.cluster.stop_apiserver();
                self.stage.cluster.start_apiserver();
            }
            Fault::CompactEtcd => self.expire_watches(),
            Fault::Conflicts => self.storm(&[Fate::Refuse(409)]),
            Fault::Throttling => self.storm(&[Fate::Refuse(429)]),
            Fault::ServerErrors => self.storm(&[Fate::Refuse(500)]),
            Fault::DroppedConnections => self.storm(&DROPS),
            Fault::BrokenProbe => self.break_probe(),
        }
        self.churn_for(5);
        self.stage.pods().for_each(|pod| pod.proxy.heal());
        self.churn_until("all are ready", |chaos| chaos.stage.is_ready());
        self.judge_history();
    }

    /// Does `strike` to the leader until another process leads, then `relent`.
    fn unseat(&mut self, strike: impl Fn(&mut Stage, usize), relent: impl Fn(&mut Stage, usize)) {
        let (index, identity) = self.leader();
        let webhooks = self.stage.replicas[index].webhooks;
        self.stage.service.remove(webhooks);
        strike(&mut self.stage, index);
        self.churn_until("another process leads", |chaos| {
            (chaos.stage.leader()).is_some_and(|(_, holder)| holder != identity)
        });
        self.churn_for(5);
        relent(&mut self.stage, index);
        self.stage.service.add(webhooks);
    }

    fn terminate_leader(&mut self) {
        // A release that is lost only costs time, but this one is to be seen.
        self.stage.pods().for_each(|pod| pod.proxy.heal());
        let stop = |stage: &mut Stage, index: usize| {
            let process = &mut stage.replicas[index].pod.process;
            process.signal("TERM");
            assert_eq!(process.wait(), Some(0));
        };
        let since = history::revision(&self.stage.cluster);
        self.unseat(stop, restart);
        self.judge_history();
        assert!(self.judge.was_released_since(since));
    }

    /// A replica that both holds the Lease and knows it.
    fn leader(&mut self) -> (usize, String) {
        let mut leader = None;
        self.churn_until("a replica leads", |chaos| {
            leader = chaos.stage.leader().filter(|(index, _)| {
                let health = chaos.stage.replicas[*index].pod.health();
                metric(health, "hostcap_leader") == Some(1.0)
            });
            leader.is_some()
        });
        leader.unwrap()
    }

    fn expire_watches(&mut self) {
        // The leader may be about to list again, but the follower has a watch to lose.
        self.stage.pods().for_each(|pod| pod.proxy.heal());
        let follower = 1 - self.leader().0;
        self.churn_until("the follower is watching", {
            let events = move |chaos: &Self| {
                chaos.stage.replicas[follower]
                    .pod
                    .proxy
                    .record()
                    .node_events
            };
            let before = events(self);
            move |chaos| events(chaos) > before
        });
        let before = self.expired_watches();
        for pod in self.stage.pods() {
            pod.proxy.hold_nodes();
            pod.proxy.cut();
        }
        self.churn_for(15);
        history::compact(&self.stage.cluster);
        self.stage.pods().for_each(|pod| pod.proxy.heal());
        self.stage.pods().for_each(|pod| pod.proxy.cut());
        self.churn_until("a watch expires", |chaos| chaos.expired_watches() > before);
    }

    /// Fails half of all requests, until the controllers have had a number of failures.
    fn storm(&mut self, fates: &'static [Fate]) {
        let suffered = |chaos: &Self| {
            let injected = chaos.records().take(2).flat_map(|record| record.injected);
            injected.filter(|fate| fates.contains(fate)).count()
        };
        let before = suffered(self);
        self.disturb(0.5, fates);
        self.stage.pods().for_each(|pod| pod.proxy.cut());
        self.churn_until("requests have failed", |chaos| {
            suffered(chaos) >= before + 10
        });
    }

    /// An agent cannot read its host for a while, and is then killed.
    fn break_probe(&mut self) {
        let index = self.random.usize(..self.stage.agents.len());
        let agent = &mut self.stage.agents[index];
        let (path, health) = (agent.capture.clone(), agent.pod.health());
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() / 2]).unwrap();
        let failures = || metric(health, "hostcap_probe_failures_total").unwrap_or(0.0);
        let before = failures();
        self.churn_until("the probe fails", |_| failures() > before);
        fs::write(&path, whole).unwrap();
        self.stage.agents[index].pod.restart();
    }

    fn disturb(&mut self, share: f64, fates: &'static [Fate]) {
        for pod in self.stage.pods() {
            let mut random = self.random.fork();
            pod.proxy.set(move |method, _| {
                let fate = *random.choice(fates).unwrap();
                // No server answers a read with a conflict.
                let possible = fate != Fate::Refuse(409) || method != Method::GET;
                match possible && random.f64() < share {
                    true => fate,
                    false => Fate::Pass,
                }
            });
        }
    }

    fn churn_for(&mut self, steps: usize) {
        for _ in 0..steps {
            self.churn.step(&self.stage.cluster);
            std::thread::sleep(Duration::from_millis(40));
        }
    }

    #[track_caller]
    fn churn_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        eventually(what, || {
            self.churn_for(2);
            holds(self)
        });
    }

    /// The replicas' come first.
    fn records(&self) -> impl Iterator<Item = Record> {
        self.stage.pods().map(|pod| pod.proxy.record())
    }

    fn expired_watches(&self) -> usize {
        let replicas = self.records().take(2);
        replicas.map(|record| record.expired_watches).sum()
    }

    fn judge_history(&mut self) {
        let records: Vec<_> = self.records().collect();
        for change in self.history.catch_up(&self.stage.cluster) {
            self.judge.see(change);
        }
        for (replica, record) in self.stage.replicas.iter().zip(records) {
            for revision in record.class_writes {
                let (name, holder) = (&replica.pod.name, self.judge.holder_at(revision));
                let led = holder.starts_with(name);
                assert!(led, "{name} wrote revision {revision} while {holder:?} led");
            }
        }
    }

    /// With the faults and the changes stopped, all comes to equal the offline answer.
    fn expect_true_statuses(&mut self) {
        let cluster = &self.stage.cluster;
        for agent in &self.stage.agents {
            let labels = || cluster.get(NODES, &agent.pod.name)["metadata"]["labels"].take();
            eventually_eq(labels, agent.labels.clone());
        }
        let save = |kind: &str, items| {
            cluster.save(&json!({"apiVersion": "v1", "kind": kind, "items": items}).to_string())
        };
        let nodes = save("NodeList", cluster.list(NODES));
        let differences = || {
            let mut classes = cluster.list(CLASSES);
            let online = statuses(&mut classes);
            let mut class = cluster.command();
            class.arg("class").arg(save("List", classes));
            class.args(["-o", "json", "--nodes"]).arg(&nodes);
            let mut answer = Run::of(&mut class).json();
            let offline = statuses(answer["items"].as_array_mut().unwrap());
            assert!(online.keys().eq(offline.keys()));
            let pairs = online.into_iter().zip(offline.into_values());
            let wrong = pairs.filter(|((_, a), b)| a != b || a["phase"] == "Terminating");
            Vec::from_iter(wrong.map(|((name, a), b)| format!("{name}: {a}, offline {b}")))
        };
        eventually_eq(differences, Vec::<String>::new());
        let targets = vms::offline(cluster, &nodes);
        assert!(targets.values().any(|nodes| *nodes > 0), "{targets:?}");
        let served = || {
            let (leader, _) = self.stage.leader()?;
            Some(vms::served(self.stage.replicas[leader].pod.health()))
        };
        eventually_eq(served, Some(targets));
        self.judge_history();
    }
}

/// Takes the statuses out, so that the offline answer cannot copy them.
fn statuses(classes: &mut [Value]) -> BTreeMap<String, Value> {
    let take = |class: &mut Value| {
        let mut status = class["status"].take();
        // The capacity comes from the VM watch, and `hostcap class` reads no VMs.
        status.as_object_mut().map(|it| it.remove("capacity"));
        let conditions = status.get_mut("conditions").and_then(Value::as_array_mut);
        for condition in conditions.into_iter().flatten() {
            condition["lastTransitionTime"].take();
        }
        (class["metadata"]["name"].to_string(), status)
    };
    classes.iter_mut().map(take).collect()
}

fn signal(name: &str) -> impl Fn(&mut Stage, usize) {
    move |stage, index| stage.replicas[index].pod.process.signal(name)
}

fn restart(stage: &mut Stage, index: usize) {
    stage.replicas[index].pod.restart();
}

/// Its requests vanish, and its watches end.
fn isolate(stage: &mut Stage, index: usize) {
    let proxy = &stage.replicas[index].pod.proxy;
    proxy.set(|_, _| Fate::Hang);
    proxy.cut();
}

fn reconnect(stage: &mut Stage, index: usize) {
    let proxy = &stage.replicas[index].pod.proxy;
    proxy.heal();
    proxy.cut();
}
