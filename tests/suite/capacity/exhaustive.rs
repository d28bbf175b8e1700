//! Seeded small clusters, against a search that tries every order and place and shares no code with hostcap.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{HOSTNAME, ZONE, capacity, grouped, node, vm};

#[derive(Clone, Debug)]
struct Node {
    units: u64,
    pods: usize,
    zone: usize,
    has_avx: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    None,
    ApartOnHosts,
    ApartInZones,
    TogetherInZone,
    SpreadOverZones,
}

#[derive(Clone, Copy, Debug)]
struct Guest {
    units: u64,
    needs_avx: bool,
    /// All guests with one rule form one group.
    rule: Rule,
}

type Placed = Vec<(Guest, usize)>;

#[derive(Debug)]
struct World {
    nodes: Vec<Node>,
    placed: Placed,
}

impl World {
    fn seeded(random: &mut fastrand::Rng) -> Self {
        let node = |at: usize| Node {
            units: random.u64(3..=7),
            pods: random.usize(3..=8),
            zone: at % 3,
            has_avx: random.u8(..4) > 0,
        };
        let mut world = Self {
            nodes: (0..4).map(node).collect(),
            placed: Vec::new(),
        };
        world.nodes.truncate(random.usize(3..=4));
        let rules = [
            Rule::None,
            Rule::None,
            Rule::ApartOnHosts,
            Rule::ApartInZones,
            Rule::TogetherInZone,
            Rule::SpreadOverZones,
        ];
        let rule = random.choice(rules).unwrap();
        for _ in 0..random.usize(2..=7) {
            let rule = if random.u8(..3) == 0 {
                rule
            } else {
                Rule::None
            };
            let guest = Guest {
                units: random.u64(1..=3),
                needs_avx: random.u8(..5) == 0,
                rule,
            };
            let host = random.usize(..world.nodes.len());
            if world.admits(&world.placed, guest, host) {
                world.placed.push((guest, host));
            }
        }
        world
    }

    fn admits(&self, placed: &Placed, guest: Guest, host: usize) -> bool {
        let (node, here) = (&self.nodes[host], || {
            placed.iter().filter(|(_, at)| *at == host)
        });
        let suits = |node: &Node| node.has_avx || !guest.needs_avx;
        let peers = || {
            placed
                .iter()
                .filter(|(other, _)| other.rule == guest.rule)
                .map(|(_, at)| *at)
        };
        let in_zone = |zone| peers().filter(|at| self.nodes[*at].zone == zone).count();
        let counted = |zone| {
            peers()
                .filter(|at| self.nodes[*at].zone == zone && suits(&self.nodes[*at]))
                .count()
        };
        suits(node)
            && here().count() < node.pods
            && here().map(|(it, _)| it.units).sum::<u64>() + guest.units <= node.units
            && match guest.rule {
                Rule::None => true,
                Rule::ApartOnHosts => peers().all(|at| at != host),
                Rule::ApartInZones => in_zone(node.zone) == 0,
                Rule::TogetherInZone => in_zone(node.zone) > 0 || peers().next().is_none(),
                Rule::SpreadOverZones => self
                    .nodes
                    .iter()
                    .filter(|it| suits(it))
                    .all(|it| counted(node.zone) <= counted(it.zone)),
            }
    }

    /// Whether some order starts all guests, or with `in_any` whether every order does.
    fn starts(
        &self,
        placed: &mut Placed,
        waiting: &[Guest],
        failed: &[usize],
        in_any: bool,
    ) -> bool {
        let mut has_move = false;
        for (at, guest) in waiting.iter().enumerate() {
            // Without a rule, the order cannot change whether a placement exists.
            if !in_any && at > 0 && waiting.iter().all(|it| it.rule == Rule::None) {
                break;
            }
            for host in (0..self.nodes.len()).filter(|it| !failed.contains(it)) {
                if self.admits(placed, *guest, host) {
                    has_move = true;
                    placed.push((*guest, host));
                    let rest = self.starts(
                        placed,
                        &[&waiting[..at], &waiting[at + 1..]].concat(),
                        failed,
                        in_any,
                    );
                    placed.pop();
                    if rest != in_any {
                        return rest;
                    }
                }
            }
        }
        waiting.is_empty() || in_any && has_move
    }

    fn survives(&self, placed: &Placed, failed: &[usize], in_any: bool) -> bool {
        let (down, mut up): (Placed, Placed) =
            placed.iter().partition(|(_, at)| failed.contains(at));
        self.starts(
            &mut up,
            &Vec::from_iter(down.iter().map(|it| it.0)),
            failed,
            in_any,
        )
    }

    /// The most copies that fit on the hosts from `first` on, so that all `failures` are survived.
    fn most(&self, placed: &mut Placed, copy: Guest, first: usize, failures: &[Vec<usize>]) -> u64 {
        let mut most = 0;
        for host in first..self.nodes.len() {
            if self.admits(placed, copy, host) {
                placed.push((copy, host));
                if failures
                    .iter()
                    .all(|failed| self.survives(placed, failed, false))
                {
                    most = most.max(1 + self.most(placed, copy, host, failures));
                }
                placed.pop();
            }
        }
        most
    }

    fn objects(&self) -> Vec<Value> {
        let nodes = self.nodes.iter().enumerate().map(|(at, it)| {
            let mut node = node(
                &format!("n{at}"),
                it.units,
                if it.has_avx { &["avx"] } else { &[] },
            );
            node["metadata"]["labels"][ZONE] = format!("z{}", it.zone).into();
            node["status"]["allocatable"]["pods"] = it.pods.to_string().into();
            node
        });
        let vms = self.placed.iter().enumerate().map(|(at, (guest, host))| {
            let mut vm = vm(
                &format!("v{at}"),
                &format!("n{host}"),
                guest.units,
                if guest.needs_avx { "avx" } else { "aes" },
            );
            match guest.rule {
                Rule::None => vm,
                Rule::ApartOnHosts => grouped(vm, "g", "podAntiAffinity", HOSTNAME),
                Rule::ApartInZones => grouped(vm, "g", "podAntiAffinity", ZONE),
                Rule::TogetherInZone => grouped(vm, "g", "podAffinity", ZONE),
                Rule::SpreadOverZones => {
                    vm["metadata"]["labels"] = json!({"group": "g"});
                    vm["spec"]["topologySpreadConstraints"] = json!([{
                        "maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule",
                        "labelSelector": {"matchLabels": {"group": "g"}},
                    }]);
                    vm
                }
            }
        });
        nodes.chain(vms).collect()
    }
}

#[test]
fn answers_orders_and_counts_are_those_of_an_exhaustive_search() {
    let seeds = std::env::var("HOSTCAP_SEEDS").map_or(240, |it| it.parse().unwrap());
    let mut met = BTreeMap::<_, usize>::new();
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::seeded(&mut random);
        if seed % 8 == 1 {
            // Like hosts with like VMs are tried once.
            world.nodes = vec![
                Node {
                    has_avx: true,
                    ..world.nodes[0].clone()
                };
                4
            ];
            let guest = Guest {
                units: random.u64(1..=3),
                needs_avx: false,
                rule: Rule::None,
            };
            world.placed = (0..random.usize(2..=4)).map(|host| (guest, host)).collect();
        }
        if world.placed.is_empty() {
            continue;
        }
        let hosts = || 0..world.nodes.len();
        let (flags, failures): (_, Vec<Vec<usize>>) = match seed % 4 {
            1 => (
                "--failures 2",
                hosts()
                    .flat_map(|a| hosts().skip(a + 1).map(move |b| vec![a, b]))
                    .collect(),
            ),
            2 => (
                "--by zone",
                (0..3)
                    .map(|zone| hosts().filter(|at| world.nodes[*at].zone == zone).collect())
                    .collect(),
            ),
            _ => ("", hosts().map(|at| vec![at]).collect()),
        };
        let mut copy = Guest {
            units: random.u64(1..=2),
            needs_avx: false,
            rule: Rule::None,
        };
        let mut shape = format!("--cores 1 --memory {}Gi", 8 * copy.units);
        if random.bool()
            && [Rule::None, Rule::ApartOnHosts, Rule::ApartInZones]
                .contains(&world.placed[0].0.rule)
        {
            (copy, shape) = (world.placed[0].0, "--like v0".to_owned());
        }
        let result = capacity(&world.objects(), &format!("{flags} {shape}"));

        let lost = failures
            .iter()
            .filter(|it| !world.survives(&world.placed, it, false));
        let lost = Vec::from_iter(lost.map(|hosts| {
            json!([
                Vec::from_iter(hosts.iter().map(|at| format!("n{at}"))),
                "no"
            ])
        }));
        let in_any = lost.is_empty().then(|| {
            failures
                .iter()
                .all(|it| world.survives(&world.placed, it, true))
        });
        let most =
            |failures: &[Vec<usize>]| world.most(&mut world.placed.clone(), copy, 0, failures);
        let expected = json!([
            lost,
            in_any.map(|it| if it { "yes" } else { "no" }),
            most(&[]),
            if lost.is_empty() { most(&failures) } else { 0 }
        ]);
        let told = Vec::from_iter(
            result["failures"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["hosts"], it["answer"]])),
        );
        let told = json!([
            told,
            result["inAnyOrder"],
            result["more"]["now"],
            result["more"]["withReserve"]
        ]);
        assert_eq!(told, expected, "seed {seed}: {flags} {shape} {world:?}");
        assert_eq!(result["summary"]["no"], lost.len(), "seed {seed}");
        *met.entry(in_any).or_default() += 1;
    }
    assert!(met.len() == 3 && met.values().all(|it| *it >= 5), "{met:?}");
}
