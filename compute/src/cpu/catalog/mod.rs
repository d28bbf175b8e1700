//! Every x86 feature and named model that libvirt and QEMU know, and since which release.
//!
//! A catalog *finds* a name of any release, but *lists* and decodes only those of
//! [`Stack::DEFAULT`], so that a probe never reports a name that the host's own stack is unlikely
//! to have. [`Catalog::for_stack`] gives the catalog of another stack.

mod data;
mod loaded_map;
mod model;
mod releases;
mod summary;
mod well_formed;

use std::borrow::Cow;
use std::sync::LazyLock;

use data::BUILTIN_DATA;
pub(crate) use data::builtin_features;
pub use data::{CatalogData, Difference, Feature, ModelData, Register, Signature, Word};
use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;
pub use model::{Model, is_obsolete};
pub(crate) use releases::qemu_of_machine;
pub use releases::{Gap, Lifetime, Name, ReleaseData, Support};
pub use summary::{FormerMembers, ModelSummary, UnknownModel};

use crate::cpu::feature_names::fold;
use crate::cpu::{Component, FeatureSet, Stack, canonical};

/// The x86 features and models, and the stack that results are meant for.
#[derive(Clone, Debug)]
pub struct Catalog {
    libvirt_version: String,
    qemu_version: String,
    /// The listed features come first.
    features: Cow<'static, [Feature]>,
    listed_features: usize,
    feature_index: HashMap<String, usize>,
    /// The folded spellings that only a loaded CPU map knows, and libvirt's name for each.
    loaded_aliases: HashMap<String, String>,
    /// The listed models come first.
    models: Vec<Model>,
    listed_models: usize,
    model_index: HashMap<String, usize>,
    accelerator: FeatureSet,
    /// Of any release, as is `msr_bits`.
    pub(crate) vmx_bits: FeatureSet,
    /// The features that live in model-specific registers.
    pub(crate) msr_bits: FeatureSet,
    /// The features after the listed ones.
    pub(crate) unlisted: FeatureSet,
    stack: Stack,
}

/// A model of a CPU map names a base that does not precede it.
#[derive(Debug, thiserror::Error)]
#[error("model {model} inherits from {base}, which is not defined before it")]
pub struct MissingBase {
    model: String,
    base: String,
}

/// The flags that turn a named model into a wanted set of features.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Adjustment {
    pub require: FeatureSet,
    pub disable: FeatureSet,
}

impl Catalog {
    /// The catalog compiled into the program.
    pub fn builtin() -> &'static Self {
        static BUILTIN: LazyLock<Catalog> = LazyLock::new(|| {
            let data = &BUILTIN_DATA.all;
            let catalog = Catalog::new(Cow::Borrowed(&data.features), data);
            let mut catalog = catalog.expect("the embedded catalog is valid");
            catalog.list_first_features(BUILTIN_DATA.default_features);
            catalog.listed_models = BUILTIN_DATA.default_models;
            catalog
        });
        &BUILTIN
    }

    /// This catalog for results that must work on `stack`. Where that is newer than the default, it
    /// also lists and decodes the names that `stack` adds.
    #[must_use]
    pub fn for_stack(&self, stack: Stack) -> Self {
        let mut catalog = Self {
            stack,
            ..self.clone()
        };
        if stack.is_newer_than_default() {
            let knows = |name: Name| {
                let mut answers = Component::ALL
                    .iter()
                    .filter_map(|it| stack.support(*it, name));
                answers.all(|support| support == Support::Known)
            };
            let added = move_to_front(
                &mut catalog.features.to_mut()[self.listed_features..],
                |f| knows(Name::Feature(&f.name)),
            );
            catalog.list_first_features(self.listed_features + added);
            catalog.listed_models +=
                move_to_front(&mut catalog.models[self.listed_models..], |m| {
                    knows(Name::Model(&m.name))
                });
            catalog.feature_index = index_of(catalog.features.iter().map(|f| &f.name));
            catalog.model_index = index_of(catalog.models.iter().map(|m| &m.name));
        }
        catalog
    }

    fn list_first_features(&mut self, count: usize) {
        self.listed_features = count;
        self.unlisted = self.features[count..].iter().map(|f| &f.name).collect();
    }

    /// The oldest releases that results must work on; empty where each host's evidence decides.
    pub fn stack(&self) -> &Stack {
        &self.stack
    }

    /// A catalog of these features, with the versions and the models of `data`.
    fn new(features: Cow<'static, [Feature]>, data: &CatalogData) -> Result<Self, MissingBase> {
        let needs_svm = |feature: &&Feature| feature.needs.iter().any(|need| need == "svm");
        let of_svm: FeatureSet = features.iter().filter(needs_svm).map(|f| &f.name).collect();
        let mut accelerator = of_svm | &model::SET_BY_ACCELERATOR;
        accelerator.insert("topoext");
        let is_in_msr = |feature: &&Feature| matches!(feature.word, Word::Msr(_));
        let names = features.iter().map(|f| &f.name);
        let mut catalog = Self {
            accelerator,
            vmx_bits: names.clone().filter(|n| n.starts_with("vmx-")).collect(),
            msr_bits: features.iter().filter(is_in_msr).map(|f| &f.name).collect(),
            unlisted: FeatureSet::new(),
            feature_index: index_of(names),
            libvirt_version: data.libvirt.clone(),
            qemu_version: data.qemu.clone(),
            listed_features: features.len(),
            listed_models: data.models.len(),
            loaded_aliases: HashMap::new(),
            stack: Stack::default(),
            features,
            models: Vec::with_capacity(data.models.len()),
            model_index: HashMap::with_capacity(data.models.len()),
        };
        for model in &data.models {
            catalog.add_model(model)?;
        }
        Ok(catalog)
    }

    fn add_model(&mut self, data: &ModelData) -> Result<(), MissingBase> {
        let none = FeatureSet::new();
        let (base, base_nested) = match &data.base {
            None => (&none, &none),
            Some(name) => {
                let base = self.model(name).ok_or_else(|| MissingBase {
                    model: data.name.clone(),
                    base: name.clone(),
                })?;
                (&base.libvirt, &base.qemu_nested)
            }
        };
        let libvirt = data.libvirt.applied_to(base);
        let without_vmx = &libvirt - &self.vmx_bits;
        let model = Model {
            qemu: data.qemu.as_ref().map(|it| it.applied_to(&without_vmx)),
            qemu_nested: data.qemu_nested.applied_to(base_nested),
            libvirt,
            removed: data.removed.iter().collect(),
            name: data.name.clone(),
            vendor: data.vendor.clone(),
            signatures: data.signatures.clone(),
            describes_guests: data.describes_guests,
            alias_of: data.alias_of.clone(),
        };
        self.model_index
            .insert(model.name.clone(), self.models.len());
        self.models.push(model);
        Ok(())
    }

    /// The libvirt version whose CPU map gave the listed names, or the folder of a loaded map.
    pub fn libvirt_version(&self) -> &str {
        &self.libvirt_version
    }

    /// The QEMU version that gave the definitions of the listed models.
    pub fn qemu_version(&self) -> &str {
        &self.qemu_version
    }

    /// The listed features: those that [`Catalog::decode`] reads.
    pub fn features(&self) -> &[Feature] {
        &self.features[..self.listed_features]
    }

    /// The features of newer releases, which [`Catalog::decode`] does not read. Evidence that was
    /// decoded with this catalog says nothing of them.
    pub fn unlisted_features(&self) -> FeatureSet {
        self.unlisted.clone()
    }

    /// Finds a feature of any release, under any of its spellings.
    pub fn feature(&self, name: &str) -> Option<&Feature> {
        let by_alias = || {
            self.feature_index
                .get(self.loaded_aliases.get(&fold(name))?)
        };
        let at = self.feature_index.get(canonical(name)).or_else(by_alias)?;
        self.features.get(*at)
    }

    /// The listed models, in the order of libvirt's index.
    pub fn models(&self) -> &[Model] {
        &self.models[..self.listed_models]
    }

    /// The models of every release.
    pub fn every_model(&self) -> &[Model] {
        &self.models
    }

    /// Finds a model of any release.
    pub fn model(&self, name: &str) -> Option<&Model> {
        self.models.get(*self.model_index.get(name)?)
    }

    /// The models of those names that the catalog has.
    pub(crate) fn models_named(
        &self,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> impl Iterator<Item = &Model> {
        names.into_iter().filter_map(|it| self.model(it.as_ref()))
    }

    /// QEMU's spelling of a feature; a name that the catalog lacks is returned as it is.
    pub fn qemu_name<'a>(&'a self, feature: &'a str) -> &'a str {
        let known = self.feature(feature).and_then(|f| f.qemu.as_deref());
        known.unwrap_or(feature)
    }

    /// What the accelerator sets by itself, and so says nothing about a model's fit.
    pub fn accelerator_features(&self) -> &FeatureSet {
        &self.accelerator
    }

    /// Reads every feature's bit, and returns the features that are present and those that are
    /// unknown because `read` had no answer for their word.
    pub fn decode(&self, mut read: impl FnMut(Word) -> Option<u64>) -> (FeatureSet, FeatureSet) {
        let (mut present, mut unknown) = (FeatureSet::new(), FeatureSet::new());
        // One read for each word: in a VM, every CPUID instruction traps.
        for features in self.features().chunk_by(|a, b| a.word == b.word) {
            let Some(value) = read(features[0].word) else {
                unknown.extend(features.iter().map(|f| &f.name));
                continue;
            };
            let is_set = |f: &&Feature| value.checked_shr(f.bit.into()).unwrap_or(0) & 1 == 1;
            present.extend(features.iter().filter(is_set).map(|f| &f.name));
        }
        (present, unknown)
    }

    /// What a host must have to run the bare model, under either definition of it.
    pub fn demands(&self, model: &Model) -> FeatureSet {
        let qemu = model.qemu.as_ref().unwrap_or(&model.libvirt);
        (&model.libvirt | qemu) - &self.vmx_bits - &self.accelerator
    }

    /// The flags that make `model` give exactly `features`, whether libvirt or QEMU expands it,
    /// and under either accelerator. `hypervisor` is never disabled, and neither is
    /// `topoext`: KVM never reports it, but an AMD guest has no SMT without it.
    pub(crate) fn adjust(&self, model: &Model, features: &FeatureSet) -> Adjustment {
        let mut libvirt = model.libvirt.clone();
        let mut qemu = model.qemu.as_ref().unwrap_or(&libvirt).clone();
        if features.contains("vmx") {
            qemu |= &model.qemu_nested;
        } else {
            libvirt -= &self.vmx_bits;
            qemu -= &self.vmx_bits;
        }
        let certain = (&libvirt & &qemu) - &model::SET_BY_ACCELERATOR;
        let mut possible = libvirt | &qemu;
        // KVM adds x2apic to every model, and TCG's expansion hides whether a model has vme.
        possible.extend(["vme", "x2apic"]);
        possible.remove("hypervisor");
        possible.remove("topoext");
        Adjustment {
            require: features - &certain,
            disable: possible - features,
        }
    }
}

fn index_of<'n>(names: impl Iterator<Item = &'n String>) -> HashMap<String, usize> {
    names.cloned().zip(0..).collect()
}

/// Moves the items that pass `test` to the front, in their order, and returns how many they are.
fn move_to_front<T>(items: &mut [T], test: impl Fn(&T) -> bool) -> usize {
    items.sort_by_cached_key(|item| !test(item));
    items.partition_point(test)
}

impl Difference {
    /// What turns `from` into `to`.
    pub fn between(from: &FeatureSet, to: &FeatureSet) -> Self {
        let words = |set: FeatureSet| set.iter().join(" ");
        Self {
            add: words(to - from),
            remove: words(from - to),
        }
    }

    /// `base` with this difference.
    pub fn applied_to(&self, base: &FeatureSet) -> FeatureSet {
        let mut set = base - &self.remove.split_ascii_whitespace().collect();
        set.extend(self.add.split_ascii_whitespace());
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_both_definitions_of_a_model() {
        let haswell = Catalog::builtin().model("Haswell-v4").unwrap();
        for feature in ["abm", "f16c", "rdrand"] {
            assert!(!haswell.libvirt.contains(feature));
            assert!(haswell.qemu.as_ref().unwrap().contains(feature));
        }
    }

    #[test]
    fn added_and_removed_features_are_not_members() {
        let skylake = Catalog::builtin().model("Skylake-Server").unwrap();
        assert!(!skylake.libvirt.contains("mpx") && skylake.removed.contains("mpx"));
        assert!(!skylake.libvirt.contains("vmx-ept") && skylake.qemu_nested.contains("vmx-ept"));
    }

    #[test]
    fn vmx_bits_count_only_with_vmx_on() {
        let catalog = Catalog::builtin();
        let model = catalog.model("Skylake-Server-v4").unwrap();
        let mut features = catalog.demands(model);
        assert!(!features.contains("vmx-ept"));
        assert!(!catalog.adjust(model, &features).disable.contains("vmx-ept"));
        features.insert("vmx");
        assert!(catalog.adjust(model, &features).disable.contains("vmx-ept"));
    }

    #[test]
    fn a_newer_stack_lists_and_decodes_what_it_adds() {
        let lists = |catalog: &Catalog, name| catalog.models().iter().any(|m| m.name == name);
        let decodes = |catalog: &Catalog, name| catalog.decode(|_| Some(u64::MAX)).0.contains(name);
        let default = Catalog::builtin();
        assert!(default.model("EPYC-Turin").is_some() && !lists(default, "EPYC-Turin"));
        assert!(default.feature("prefetchi").is_some() && !decodes(default, "prefetchi"));
        let newer = default.for_stack("qemu-10.1".parse().unwrap());
        assert!(lists(&newer, "EPYC-Turin") && !lists(&newer, "DiamondRapids"));
        assert!(decodes(&newer, "prefetchi") && !decodes(&newer, "cet-ss"));
        assert_eq!(newer.model("DiamondRapids").unwrap().name, "DiamondRapids");
    }

    #[test]
    fn an_unread_word_is_unknown_rather_than_absent() {
        let (present, unknown) = Catalog::builtin().decode(|word| match word {
            Word::Cpuid(7, 0, Register::Ebx) => Some(1 << 5),
            Word::Cpuid(..) => Some(0),
            Word::Msr(_) => None,
        });
        assert_eq!(present.to_string(), "avx2");
        assert!(unknown.contains("mds-no") && !unknown.contains("avx"));
    }
}
