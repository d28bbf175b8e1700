//! What the page's script needs to say where a chosen VM can go, and why not elsewhere.
//!
//! Thousands of VMs share a few texts and lists of hosts, so each of those is stored once.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use hostcap_compute::analysis::{Check, Checked, Outcome};
use hostcap_compute::judge::{HostList, Judged};
use hostcap_compute::vm::{Answer, Finding, Vm};
use indexmap::IndexSet;
use serde::Serialize;

use super::picture::Picture;
use super::rollout::cpu_in_words;
use crate::output::sentence;
use crate::output::verdict::refusals_in_words;

#[derive(Serialize)]
struct Data<'a> {
    /// In the order of the picture's tiles.
    hosts: Vec<&'a str>,
    vms: Vec<Entry<'a>>,
    texts: Vec<String>,
    refusals: Vec<Refusal>,
    /// Each is a list of places in `refusals`.
    lists: Vec<Vec<usize>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    /// Its host's place, if it runs on one of the picture.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<usize>,
    outcome: Outcome,
    /// Places in `texts`: its CPU, the cause of its outcome, and its warnings.
    notes: Vec<usize>,
    /// How many hosts take it: by a move if it has a `host`, and else by a start.
    takers: usize,
    /// Places in `lists`, with the refusals of all the other hosts.
    refused: Vec<usize>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Refusal {
    answer: Answer,
    /// A place in `texts`.
    why: usize,
    /// The first and the last place of each run of hosts.
    runs: Vec<[usize; 2]>,
}

#[derive(Default)]
struct Builder<'a> {
    hosts: HashMap<&'a str, usize>,
    /// The tile of each of the fleet's hosts.
    tiles: Vec<usize>,
    texts: IndexSet<String>,
    refusals: IndexSet<Refusal>,
    lists: IndexSet<Vec<usize>>,
    /// The place in `lists` of refusals that VMs share.
    shared: HashMap<*const Judged<'a>, usize>,
}

pub(super) fn json<'a>(picture: &Picture<'a>, vms: &[Vm], check: &Check<'a>) -> Result<String> {
    let hosts: Vec<_> = picture.tiles().map(|tile| tile.name).collect();
    let mut tiles = Vec::from_iter(0..hosts.len());
    tiles.sort_by_key(|tile| hosts[*tile]);
    let mut builder = Builder {
        tiles,
        hosts: hosts.iter().copied().zip(0..).collect(),
        ..Builder::default()
    };
    let entries = check.vms.iter().zip(vms);
    let entries = entries.map(|(checked, vm)| builder.entry(checked, vm));
    let data = Data {
        hosts,
        vms: entries.collect(),
        texts: Vec::from_iter(builder.texts),
        refusals: Vec::from_iter(builder.refusals),
        lists: Vec::from_iter(builder.lists),
    };
    // Only a `<` can end a script element.
    Ok(serde_json::to_string(&data)?.replace('<', "\\u003c"))
}

impl<'a> Builder<'a> {
    fn entry(&mut self, checked: &Checked<'a>, vm: &Vm) -> Entry<'a> {
        let host = checked.host.and_then(|name| self.hosts.get(name).copied());
        let running = host.zip(checked.blocked.as_ref()).filter(|_| !vm.stopped);
        let (takers, refused) = match running {
            Some((_, blocked)) => (checked.moves.iter().map(|it| it.to.len()).sum(), blocked),
            None => (checked.starts_on.len(), &checked.refused),
        };
        let mut refused = vec![self.shared_list(refused)];
        // A start is judged on empty hosts, so rules between pods bear only on a move.
        if running.is_some() && takers > 0 && !checked.kept_off.is_empty() {
            let rules = checked.kept_off.iter().map(|rule| {
                let why = rule.verdict.obstacles().map(ToString::to_string);
                let why = Vec::from_iter(why).join("; ");
                self.refusal(rule.verdict.answer, &why, &rule.hosts)
            });
            let rules = rules.collect();
            refused.push(self.lists.insert_full(rules).0);
        }
        let in_words = |it: &Finding| {
            let remedy = sentence(&it.remedy.to_string());
            format!("{} {remedy}", sentence(&it.naming_up_to(6)))
        };
        let cause = checked.cause().map(in_words).unwrap_or_default();
        let warnings = checked.warnings.iter().map(in_words);
        let notes = [cpu_in_words(vm), cause].into_iter().chain(warnings);
        Entry {
            name: checked.name,
            host: running.map(|(host, _)| host),
            outcome: checked.outcome,
            notes: notes.map(|note| self.texts.insert_full(note).0).collect(),
            takers,
            refused,
        }
    }

    fn shared_list(&mut self, refusals: &Arc<[Judged<'a>]>) -> usize {
        if let Some(known) = self.shared.get(&refusals.as_ptr()) {
            return *known;
        }
        let worded = refusals_in_words(refusals).into_iter();
        let list = worded
            .map(|it| self.refusal(it.answer, &it.causes, &it.hosts))
            .collect();
        let number = self.lists.insert_full(list).0;
        self.shared.insert(refusals.as_ptr(), number);
        number
    }

    fn refusal(&mut self, answer: Answer, why: &str, hosts: &HostList) -> usize {
        let mut is_refusing = vec![false; self.tiles.len()];
        hosts
            .places()
            .for_each(|host| is_refusing[self.tiles[host]] = true);
        let places = Vec::from_iter((0..is_refusing.len()).filter(|tile| is_refusing[*tile]));
        let runs = places.chunk_by(|a, b| a + 1 == *b);
        let refusal = Refusal {
            answer,
            why: self.texts.insert_full(sentence(why)).0,
            runs: runs.map(|run| [run[0], run[run.len() - 1]]).collect(),
        };
        self.refusals.insert_full(refusal).0
    }
}
