//! What the catalog says that each release knows, against lists made elsewhere and real programs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hostcap_compute::cpu::Stack;
use hostcap_compute::cpu::catalog::{Catalog, Name, Support};
use serde_json::json;

use super::stacks::{canonical_names, qemu_of};
use crate::support::qemu::fetched_stack;
use crate::support::{corpus, names, read_json};

/// The catalog knows exactly `models` and `features` in this release.
fn assert_catalog_agrees(
    stack: &str,
    models: &BTreeSet<String>,
    features: Option<&BTreeSet<String>>,
) {
    let (component, release) = stack.parse::<Stack>().unwrap().releases().last().unwrap();
    let knows = |name| component.support(release, name) == Support::Known;
    let catalog = Catalog::builtin();
    for model in catalog
        .every_model()
        .iter()
        .map(|model| &model.name)
        .chain(models)
    {
        assert_eq!(
            knows(Name::Model(model)),
            models.contains(model),
            "{stack}: {model}"
        );
    }
    let Some(features) = features else { return };
    let newer = catalog.unlisted_features();
    let catalogued = catalog
        .features()
        .iter()
        .map(|feature| feature.name.as_str())
        .chain(newer.iter());
    for feature in catalogued.chain(features.iter().map(String::as_str)) {
        assert_eq!(
            knows(Name::Feature(feature)),
            features.contains(feature),
            "{stack}: {feature}"
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_lists_of_each_release_are_the_catalogs() {
    for (program, releases) in read_json(corpus("stacks.json")).as_object().unwrap() {
        for (release, known) in releases.as_object().unwrap() {
            let features = known.get("features").map(canonical_names);
            assert_catalog_agrees(
                &format!("{program}-{release}"),
                &names(&known["models"]),
                features.as_ref(),
            );
        }
    }
}

#[test]
#[ignore = "needs QEMU and libvirt of Debian 12 and 13"]
fn the_catalog_knows_what_the_real_programs_do() {
    for (stack, qemu_release, libvirt_release, root) in [
        (
            "debian-12",
            "qemu-7.2",
            "libvirt-9.0",
            fetched_stack("debian-12"),
        ),
        ("debian-13", "qemu-10.0", "libvirt-11.3", PathBuf::from("/")),
    ] {
        let mut qemu = qemu_of(stack);
        let definitions = qemu.call("query-cpu-definitions", json!({}));
        let models = definitions
            .as_array()
            .unwrap()
            .iter()
            .map(|model| model["name"].clone());
        // Stable updates of QEMU add flags and this one model, which the release as such lacks.
        let models = models.filter(|name| name != "YongFeng-v2");
        assert_catalog_agrees(qemu_release, &names(&models.collect()), None);

        let map = hostcap_probe::cpu_map::read(&root.join("usr/share/libvirt/cpu_map")).unwrap();
        let models = map.models.into_iter().map(|model| model.name).collect();
        let features = map
            .features
            .into_iter()
            .map(|feature| feature.name)
            .collect();
        assert_catalog_agrees(libvirt_release, &models, Some(&features));
    }
}
