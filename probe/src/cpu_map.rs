//! libvirt's CPU map: the folder of XML files that defines its features and models.

use std::fs;
use std::path::{Path, PathBuf};

use hostcap_compute::cpu::catalog::{
    Catalog, CatalogData, Difference, Feature, ModelData, Register, Signature, Word,
};
use hostcap_compute::text::xml::elements;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Why a file of a CPU map could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct CpuMapError {
    path: PathBuf,
    cause: String,
}

/// A catalog from the map in `dir`, such as `/usr/share/libvirt/cpu_map`.
pub fn load(dir: &Path) -> Result<Catalog, CpuMapError> {
    Catalog::from_libvirt_map(read(dir)?).map_err(|cause| error(dir, cause))
}

/// The x86 part of the map in `dir`. A feature's `qemu` is set only where the map has an alias.
pub fn read(dir: &Path) -> Result<CatalogData, CpuMapError> {
    let index_path = dir.join("index.xml");
    let index: Index = parse(&index_path)?;
    let mut data = CatalogData {
        libvirt: dir.display().to_string(),
        ..CatalogData::default()
    };
    let x86 = index
        .arch
        .into_iter()
        .filter(|arch| arch.name.as_deref() == Some("x86"));
    for include in x86.flat_map(Group::includes) {
        let path = dir.join(include.filename);
        let file: MapFile = parse(&path)?;
        for feature in file.feature {
            let feature = feature.into_feature();
            data.features
                .push(feature.map_err(|cause| error(&path, cause))?);
        }
        for model in file.model {
            let model = model.into_model(&data.models);
            data.models
                .push(model.map_err(|cause| error(&path, cause))?);
        }
    }
    if data.features.is_empty() || data.models.is_empty() {
        return Err(error(&index_path, "it lists no x86 features or models"));
    }
    Ok(data)
}

fn error(path: &Path, cause: impl ToString) -> CpuMapError {
    CpuMapError {
        path: path.to_owned(),
        cause: cause.to_string(),
    }
}

fn parse<T: DeserializeOwned>(path: &Path) -> Result<T, CpuMapError> {
    let text = fs::read_to_string(path).map_err(|cause| error(path, cause))?;
    quick_xml::de::from_str(&text).map_err(|cause| error(path, cause))
}

elements! {
    Index { ; arch: Vec<Group> }
    Group { name: "@name"; include: Vec<Include>, group: Vec<Group> }
    MapFile { ; feature: Vec<MapFeature>, model: Vec<MapModel> }
    Masks {
        ; eax_in as "@eax_in": Hex, ecx_in as "@ecx_in": Hex, index as "@index": Hex,
        eax as "@eax": Hex, ebx as "@ebx": Hex, ecx as "@ecx": Hex, edx as "@edx": Hex
    }
}

impl Group {
    fn includes(mut self) -> Vec<Include> {
        self.include
            .extend(self.group.into_iter().flat_map(Self::includes));
        self.include
    }
}

#[derive(Deserialize)]
struct Include {
    #[serde(rename = "@filename")]
    filename: String,
}

#[derive(Deserialize)]
struct MapFeature {
    #[serde(rename = "@name")]
    name: String,
    #[serde(default)]
    alias: Vec<Alias>,
    cpuid: Option<Masks>,
    msr: Option<Masks>,
}

#[derive(Deserialize)]
struct Alias {
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@source")]
    source: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct Hex(u32);

impl TryFrom<String> for Hex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = u32::from_str_radix(text.trim_start_matches("0x"), 16);
        number
            .map(Self)
            .map_err(|_| format!("{text:?} is not a 32-bit hexadecimal number"))
    }
}

impl MapFeature {
    fn into_feature(self) -> Result<Feature, String> {
        let mut masks: Vec<(Word, u64)> = Vec::new();
        if let Some(m) = &self.cpuid {
            let registers = [Register::Eax, Register::Ebx, Register::Ecx, Register::Edx];
            let words = registers.map(|register| Word::Cpuid(m.eax_in.0, m.ecx_in.0, register));
            masks.extend(
                words
                    .into_iter()
                    .zip([m.eax.0, m.ebx.0, m.ecx.0, m.edx.0].map(u64::from)),
            );
        }
        if let Some(m) = &self.msr {
            // Newer maps give a VMX control in the high half of its register, where the CPU
            // allows it. The catalog numbers controls from 0, as libvirt 11.3 and QEMU do.
            let is_vmx_control = matches!(m.index.0, 0x48b | 0x48d..=0x490);
            let high_half = u64::from(m.edx.0) << if is_vmx_control { 0 } else { 32 };
            masks.push((Word::Msr(m.index.0), high_half | u64::from(m.eax.0)));
        }
        let mut bits = masks.iter().flat_map(|&(word, mask)| {
            (0..64u8)
                .filter(move |bit| mask >> bit & 1 == 1)
                .map(move |bit| (word, bit))
        });
        let (Some((word, bit)), None) = (bits.next(), bits.next()) else {
            return Err(format!("feature {} is not exactly one bit", self.name));
        };
        let qemu = self
            .alias
            .iter()
            .find(|a| a.source.as_deref() == Some("qemu"));
        Ok(Feature {
            qemu: qemu.map(|alias| alias.name.clone()),
            name: self.name,
            word,
            bit,
            aliases: self.alias.into_iter().map(|alias| alias.name).collect(),
            needs: Vec::new(),
            builds_on: Vec::new(),
        })
    }
}

#[derive(Deserialize)]
struct MapModel {
    #[serde(rename = "@name")]
    name: String,
    decode: Option<Decode>,
    model: Option<Member>,
    vendor: Option<Member>,
    #[serde(default)]
    signature: Vec<MapSignature>,
    #[serde(default)]
    feature: Vec<Member>,
}

#[derive(Deserialize)]
struct Decode {
    #[serde(rename = "@guest")]
    guest: String,
}

#[derive(Deserialize)]
struct Member {
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@added")]
    added: Option<String>,
    #[serde(rename = "@removed")]
    removed: Option<String>,
}

#[derive(Deserialize)]
struct MapSignature {
    #[serde(rename = "@family")]
    family: u32,
    #[serde(rename = "@model")]
    model: u32,
    #[serde(rename = "@stepping")]
    stepping: Option<String>,
}

impl MapSignature {
    fn into_signature(self) -> Result<Signature, String> {
        let mut steppings = Vec::new();
        for range in self.stepping.iter().flat_map(|list| list.split(',')) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.parse::<u8>(), last.parse::<u8>()) {
                (Ok(first), Ok(last)) => steppings.extend((first..=last).map(u32::from)),
                _ => return Err(format!("{range:?} is not a range of steppings")),
            }
        }
        Ok(Signature {
            family: self.family,
            model: self.model,
            steppings,
        })
    }
}

impl MapModel {
    fn into_model(self, earlier: &[ModelData]) -> Result<ModelData, String> {
        let base_name = self.model.map(|base| base.name);
        let base = earlier
            .iter()
            .find(|model| Some(&model.name) == base_name.as_ref());
        let mut model = ModelData {
            name: self.name,
            vendor: base.and_then(|base| base.vendor.clone()),
            signatures: base.map_or_else(Vec::new, |base| base.signatures.clone()),
            removed: base.map_or_else(Vec::new, |base| base.removed.clone()),
            describes_guests: self.decode.is_none_or(|decode| decode.guest == "on"),
            base: base_name,
            ..ModelData::default()
        };
        if let Some(vendor) = self.vendor {
            model.vendor = Some(vendor.name.into());
        }
        if !self.signature.is_empty() {
            let signatures = self.signature.into_iter().map(MapSignature::into_signature);
            model.signatures = signatures.collect::<Result<_, _>>()?;
        }
        let mut members = Vec::new();
        for feature in self.feature {
            if feature.removed.as_deref() == Some("yes") {
                model.removed.push(feature.name);
            } else if feature.added.as_deref() != Some("yes") {
                members.push(feature.name);
            }
        }
        model.libvirt = Difference {
            add: members.join(" "),
            remove: String::new(),
        };
        Ok(model)
    }
}
