//! Where a cluster's support bundle keeps its Nodes and VMs: `oc adm must-gather` and
//! `oc adm inspect`, Harvester's support bundle, and that of troubleshoot.sh.

use std::path::Path;

use super::entry::Entry;

/// Each is a list of Nodes, or a folder with a file for each Node.
const NODE_PATHS: [&str; 6] = [
    "cluster-scoped-resources/core/nodes",
    "cluster-scoped-resources/core/nodes.yaml",
    "cluster-scoped-resources/nodes",
    "cluster-scoped-resources/nodes.yaml",
    "yamls/cluster/v1/nodes.yaml",
    "cluster-resources/nodes.json",
];

/// Folders and files of Kubernetes' own kinds on which a VM's placement depends.
const CORE_RESOURCES: [&str; 7] = [
    "controllerrevisions",
    "persistentvolumeclaims",
    "persistentvolumes",
    "pods",
    "pvcs",
    "pvs",
    "storageclasses",
];

/// The places with Nodes if `folder` is a bundle, and otherwise `None`.
pub(crate) fn nodes(folder: &Entry) -> Option<Vec<Entry>> {
    // A must-gather has a timestamp at its top, and a folder for each image that gathered.
    let has_timestamp = folder.join("timestamp").exists();
    let mut roots = vec![folder.clone()];
    if has_timestamp {
        roots.extend(folder.children().unwrap_or_default());
    }
    let places = roots
        .iter()
        .flat_map(|root| NODE_PATHS.map(|path| root.join(path)));
    let places: Vec<_> = places.filter(Entry::exists).collect();
    let has_resources = |root: &Entry| {
        root.join("cluster-scoped-resources").exists() || root.join("namespaces").exists()
    };
    (!places.is_empty() || (has_timestamp && roots.iter().any(has_resources))).then_some(places)
}

/// Whether a file, by its path within a bundle, holds VMs or objects that VMs refer to.
pub(crate) fn may_describe_vms(path: &Path) -> bool {
    let path = path.to_string_lossy().to_ascii_lowercase();
    let path = path.strip_suffix(".gz").unwrap_or(&path);
    let Some((stem, "json" | "yaml" | "yml")) = path.rsplit_once('.') else {
        return false;
    };
    let mut names = stem.split(['/', '\\']);
    let is_wanted = |name: &str| {
        CORE_RESOURCES.contains(&name)
            || name.contains("kubevirt.io")
            || name.starts_with("virtualmachine")
    };
    // troubleshoot.sh writes what it could not list to `*-errors.json`.
    !stem.ends_with("-errors")
        && !stem.contains("customresourcedefinitions")
        && names.any(is_wanted)
}
