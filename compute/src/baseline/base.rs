//! Choosing the named model that a set of features is laid on. Pools, exports and classes all
//! choose by this one rule.

use std::collections::HashMap;

use crate::cpu::catalog::{Catalog, Model, is_obsolete};
use crate::cpu::{FeatureSet, Hazard};

/// How much worse it is for a generation to have a feature that the hosts lack than to lack one
/// that they have. A newer generation passes for the hosts' own only if it fits much better.
const COST_OF_EXCESS: usize = 3;

/// How a target uses the base model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BaseUse {
    /// A scheduler selects hosts by the model's label, so it must run as it is, now and after an
    /// update.
    AsIs,
    /// Flags can turn off whatever the hosts lack.
    Adjusted,
}

/// What a base model is chosen for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct BaseTarget {
    /// What the guest is to get.
    pub(crate) given: FeatureSet,
    /// What every host offers.
    pub(crate) offered: FeatureSet,
    /// What the hosts' CPUs have by design, although a kernel or the evidence may hide some of it.
    pub(crate) by_design: FeatureSet,
    /// What is left out because an update may remove it. A model is better without these.
    pub(crate) avoided: FeatureSet,
}

struct Candidate<'a> {
    model: &'a Model,
    /// How far the model's generation is from the hosts'.
    generation_cost: usize,
    /// How many of its features the hosts do not offer.
    lacking: usize,
    avoided: usize,
    /// How many flags turn it into the wanted features.
    flags: usize,
}

impl BaseTarget {
    /// The best of `models`: one of the hosts' own generation that reaches the CPUID leaves of
    /// the given features and needs the fewest flags. A base that is used as it is must first run
    /// and keep running, even if that takes an older generation.
    pub(crate) fn choose<'a>(
        &self,
        catalog: &Catalog,
        models: impl IntoIterator<Item = &'a Model>,
        base_use: BaseUse,
    ) -> Option<&'a Model> {
        let mut candidates = self.candidates(catalog, models);
        // An obsolete model is only for hosts that run no other as it is.
        let is_current = |c: &Candidate| !is_obsolete(&c.model.name);
        if candidates.iter().any(|c| c.lacking == 0 && is_current(c)) {
            candidates.retain(is_current);
        }
        // libvirt can call a model usable while its own definition demands more than a host has.
        let first = |c: &Candidate| match base_use {
            BaseUse::AsIs => usize::from(c.lacking > 0),
            BaseUse::Adjusted => c.generation_cost,
        };
        let best = candidates.iter().map(first).min()?;
        candidates.retain(|c| first(c) == best);
        // Every libvirt knows a name without a version, which is worth more than a few flags.
        candidates.sort_by_key(|c| {
            let is_versioned = c.model.is_versioned();
            let flaws = match base_use {
                BaseUse::AsIs => (false, false),
                BaseUse::Adjusted => (c.avoided + c.lacking > 0, is_versioned),
            };
            let fit = (c.avoided, c.generation_cost, c.lacking);
            (flaws, fit, is_versioned, c.flags, &c.model.name)
        });
        let ranked = candidates.iter().map(|c| c.model);
        with_fewest(ranked, |model| {
            catalog.beyond_reach(model, &self.given).len()
        })
    }

    fn candidates<'a>(
        &self,
        catalog: &Catalog,
        models: impl IntoIterator<Item = &'a Model>,
    ) -> Vec<Candidate<'a>> {
        let telling = catalog.generation_features();
        let by_design = &self.by_design & telling;
        let mut costs: HashMap<&str, usize> = HashMap::new();
        let mut candidates = Vec::new();
        for model in models {
            let demands = catalog.demands(model);
            // QEMU refuses a model with an AVX10 version once `avx10` is off.
            if demands.contains("avx10") && !self.given.contains("avx10") {
                continue;
            }
            let excess = ((&demands & telling) - &by_design).len();
            let cost = COST_OF_EXCESS * excess + (&by_design - &demands).len();
            let least = costs.entry(model.generation()).or_insert(cost);
            *least = cost.min(*least);
            candidates.push(Candidate {
                model,
                generation_cost: cost,
                lacking: (&demands - &self.offered).len(),
                avoided: (&demands & &self.avoided).len(),
                flags: (&demands - &self.given).len() + (&self.given - &demands).len(),
            });
        }
        for candidate in &mut candidates {
            candidate.generation_cost = costs[candidate.model.generation()];
        }
        candidates
    }

    /// The hazards among `features` that the guest does not get.
    pub(crate) fn hazards_among(features: &FeatureSet) -> FeatureSet {
        features.filtered(|name| Hazard::of(name, None).is_some())
    }
}

/// The least demanding of `models` that makes a usable CPU with `listed` added: it reaches their
/// CPUID leaves, and has what software expects beside them.
pub(crate) fn least_base_for<'a>(
    catalog: &Catalog,
    models: impl IntoIterator<Item = &'a Model>,
    listed: &FeatureSet,
) -> Option<&'a Model> {
    let expected = catalog.expected_beside(listed);
    let mut ranked: Vec<_> = models.into_iter().collect();
    ranked.sort_by_cached_key(|model| {
        let demands = catalog.demands(model);
        // A model without long mode boots no 64-bit guest.
        let is_32_bit = !demands.contains("lm");
        let missing = (&expected - &demands).len();
        (is_32_bit, missing, demands.len(), model.is_versioned())
    });
    with_fewest(ranked, |model| catalog.beyond_reach(model, listed).len())
}

/// The first of `models` with the fewest `faults`, which are slow to count.
fn with_fewest<'a>(
    models: impl IntoIterator<Item = &'a Model>,
    faults: impl Fn(&Model) -> usize,
) -> Option<&'a Model> {
    let mut best: Option<(usize, &Model)> = None;
    for model in models {
        match faults(model) {
            0 => return Some(model),
            count if best.is_none_or(|(fewest, _)| count < fewest) => best = Some((count, model)),
            _ => {}
        }
    }
    best.map(|(_, model)| model)
}
