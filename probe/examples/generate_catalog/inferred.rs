//! First releases that no package at hand shows. `docs/contributing/architecture.md` gives their sources.

use hostcap_compute::cpu::Release;
use hostcap_compute::cpu::catalog::{Catalog, CatalogData, Lifetime};

use crate::releases::Lifetimes;

/// The oldest and the newest Proxmox VE that [`proxmox_models`] describes.
pub(crate) const PROXMOX_RELEASES: (Release, Release) = (Release::new(7, 2), Release::new(9, 2));

/// The features that libvirt's release notes list under 8.10.
const FEATURES_OF_8_10: &str = "amx-bf16 amx-int8 amx-tile arch-lbr avic avx512-fp16 \
    avx512-vp2intersect bus-lock-detect intel-pt-lip pks serialize sgx sgx-debug sgx-exinfo \
    sgx-kss sgx-mode64 sgx-provisionkey sgx-tokenkey sgx1 sgx2 sgxlc tsx-ldtrk v-vmsave-vmload \
    vgif xfd";

/// Moves first releases forward from the examined maps to those that libvirt's release notes give.
pub(crate) fn refine_libvirt(
    models: &mut Lifetimes,
    features: &mut Lifetimes,
    qemu_models: &Lifetimes,
    map: &Catalog,
) {
    for name in FEATURES_OF_8_10.split(' ') {
        refine(
            features,
            name,
            Release::new(8, 10),
            Some(Release::new(8, 9)),
        );
    }
    for model in map.models() {
        let in_qemu = qemu_models.get(&model.name).map(|lifetime| lifetime.since);
        let (since, absent_in) = match model.name.as_str() {
            // The notes omit it; it was added in March 2021, ten months before 8.0.
            "EPYC-Milan" => (Release::new(8, 0), None),
            "SapphireRapids" => (Release::new(9, 4), Some(Release::new(9, 3))),
            "EPYC-Genoa" => (Release::new(9, 8), Some(Release::new(9, 7))),
            _ if !model.is_versioned() => continue,
            // 10.10 brought the versions that QEMU had then, and 11.0 the `-v1` that it missed.
            _ if in_qemu > Some(Release::new(9, 1)) => {
                (Release::new(u16::MAX, 0), Some(Release::new(10, 9)))
            }
            name if name.ends_with("-v1") => (Release::new(11, 0), Some(Release::new(10, 9))),
            _ => (Release::new(10, 10), Some(Release::new(10, 9))),
        };
        refine(models, &model.name, since, absent_in);
        // A map has a feature no later than a model that holds it.
        for member in model.libvirt.iter() {
            refine(features, member, since, None);
        }
    }
}

fn refine(lifetimes: &mut Lifetimes, name: &str, since: Release, absent_in: Option<Release>) {
    let Some(lifetime) = lifetimes.get_mut(name) else {
        return;
    };
    // What an examined map shows always stands.
    if lifetime.absent_in.is_some_and(|absent| absent < since) && since < lifetime.since {
        (lifetime.since, lifetime.inferred) = (since, true);
    }
    if absent_in < Some(lifetime.since) {
        lifetime.absent_in = lifetime.absent_in.max(absent_in);
    }
}

/// The CPU models that Proxmox VE lists. Up to 9.1 the list is in its source, and from then on it
/// is made from its QEMU's. It has a versioned name only where no plain name means the same.
pub(crate) fn proxmox_models(qemu_models: &Lifetimes, catalog: &CatalogData) -> Lifetimes {
    const UNLISTED: [&str; 6] = [
        "Denverton",
        "Dhyana",
        "Snowridge",
        "YongFeng",
        "base",
        "n270",
    ];
    let is_listed = |name: &str| {
        let mut aliased = catalog
            .models
            .iter()
            .filter_map(|model| model.alias_of.as_deref());
        !UNLISTED.iter().any(|stem| name.starts_with(stem))
            && !aliased.any(|target| target == name)
            && !name.starts_with("Icelake-Client-v")
    };
    let listed = qemu_models.iter().filter(|(name, _)| is_listed(name));
    let lifetime = |(name, in_qemu): (&String, &Lifetime)| {
        let came_with_8 = name.contains("-v") || name == "Cooperlake" || name == "SapphireRapids";
        let (since, absent_in) = match (in_qemu.since.major, in_qemu.since.minor) {
            (..=7, _) | (8, 0) if !came_with_8 => (PROXMOX_RELEASES.0, None),
            (..=7, _) | (8, 0) => (Release::new(8, 0), Some(Release::new(7, 4))),
            // An update of 8.1 added these.
            (8, _) => (Release::new(8, 2), Some(Release::new(8, 0))),
            _ => (Release::new(9, 2), Some(Release::new(9, 0))),
        };
        let mut lifetime = Lifetime::since(since);
        (lifetime.absent_in, lifetime.inferred) = (absent_in, true);
        (name.clone(), lifetime)
    };
    listed.map(lifetime).collect()
}
