//! Joins a CPU map read at run time with what the built-in catalog knows of QEMU.

use super::{Catalog, CatalogData, Feature, MissingBase, Name};
use crate::cpu::feature_names::fold;

impl Catalog {
    /// A catalog from another libvirt CPU map. Where the built-in catalog has a feature or model,
    /// QEMU's view of it is kept; QEMU is taken to agree with libvirt on the new ones.
    pub fn from_libvirt_map(mut map: CatalogData) -> Result<Self, MissingBase> {
        let builtin = Self::builtin();
        map.qemu.clone_from(&builtin.qemu_version);
        for feature in &mut map.features {
            match builtin.feature(&feature.name) {
                Some(known) => {
                    feature.qemu.clone_from(&known.qemu);
                    feature.needs.clone_from(&known.needs);
                    feature.builds_on.clone_from(&known.builds_on);
                }
                None => {
                    feature.qemu.get_or_insert_with(|| feature.name.clone());
                    feature.needs = builtin.needs_of_neighbours(feature);
                }
            }
        }
        let mut catalog = Self::new(std::mem::take(&mut map.features).into(), &map)?;
        for feature in catalog.features.iter() {
            let spellings = feature.aliases.iter().chain([&feature.name]);
            let aliases = spellings.map(|spelling| (fold(spelling), feature.name.clone()));
            catalog.loaded_aliases.extend(aliases);
        }
        for model in &mut catalog.models {
            match builtin.model(&model.name) {
                Some(known) => {
                    model.qemu.clone_from(&known.qemu);
                    model.qemu_nested.clone_from(&known.qemu_nested);
                    model.alias_of.clone_from(&known.alias_of);
                }
                None => {
                    model.qemu = Some(&model.libvirt - &catalog.vmx_bits);
                    model.qemu_nested = &model.libvirt & &catalog.vmx_bits;
                }
            }
        }
        Ok(catalog)
    }

    /// Whether this is a loaded map that lacks a feature or a model of the built-in catalog.
    pub(crate) fn map_lacks(&self, name: Name) -> bool {
        let builtin = Self::builtin();
        match name {
            Name::Feature(name) => self.feature(name).is_none() && builtin.feature(name).is_some(),
            Name::Model(name) => self.model(name).is_none() && builtin.model(name).is_some(),
            Name::Machine(_) => false,
        }
    }

    /// Whether this is the catalog of a stack or a loaded map that is newer than the default.
    pub(crate) fn lists_newer_names(&self) -> bool {
        let default = Self::builtin();
        self.listed_models > default.listed_models || self.listed_features > default.listed_features
    }

    /// What every known feature of the same word needs, as all of leaf 0x8000000A needs `svm`.
    fn needs_of_neighbours(&self, feature: &Feature) -> Vec<String> {
        let neighbours = self.features.iter();
        let mut neighbours = neighbours.filter(|f| f.word == feature.word && f.qemu.is_some());
        let mut needs = neighbours.next().map_or_else(Vec::new, |f| f.needs.clone());
        neighbours.for_each(|f| needs.retain(|need| f.needs.contains(need)));
        needs
    }
}
