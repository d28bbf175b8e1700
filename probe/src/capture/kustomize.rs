//! The patches of a kustomize folder. A patch looks like the object that it changes, but has only
//! some of its fields, and hostcap does not apply it.

use hostcap_compute::platform::ObjectKind;
use serde::Deserialize;

use super::VmForm;
use super::visit::Visit;
use crate::decode::outline;
use crate::input::entry::Entry;
use crate::input::{manifest, place_of};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// A patch of a VirtualMachine without one of these words changes nothing that is judged.
const JUDGED_PARTS: [&str; 4] = ["template", "instancetype", "preference", "hostcap.io"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Kustomization {
    patches: Option<Vec<Patch>>,
    patches_json6902: Option<Vec<Patch>>,
    /// Each is a path, or the patch itself.
    patches_strategic_merge: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Patch {
    path: Option<String>,
    patch: Option<String>,
    target: Option<Target>,
}

#[derive(Deserialize)]
struct Target {
    kind: Option<String>,
}

impl Kustomization {
    fn of(file: &Entry) -> Option<Self> {
        let mut found = manifest::parse("", file.bytes().ok()?, &[]).ok()?;
        found.pop().map(|manifest| manifest.value)
    }

    fn into_patches(self) -> Vec<Patch> {
        let merges = self.patches_strategic_merge.into_iter().flatten();
        let merges = merges.map(|text| match text.contains('\n') {
            true => Patch {
                patch: Some(text),
                ..Patch::default()
            },
            false => Patch {
                path: Some(text),
                ..Patch::default()
            },
        });
        let listed = [self.patches, self.patches_json6902].into_iter().flatten();
        listed.flatten().chain(merges).collect()
    }
}

impl Patch {
    /// Whether the patch, whose text this is, may change where a VM can run.
    fn may_change_verdict(&self, text: &str) -> bool {
        let changes_judged_part = JUDGED_PARTS.iter().any(|part| text.contains(part));
        let matters = |kind: &str| match kind {
            "VirtualMachine" => changes_judged_part,
            // A target's kind may be a pattern.
            _ => ObjectKind::bears_on_vms(kind) || !kind.chars().all(char::is_alphanumeric),
        };
        match &self.target {
            Some(target) => target.kind.as_deref().map_or(changes_judged_part, matters),
            None => outline::entries(text)
                .any(|it| it.is_outermost && it.key == "kind" && matters(it.value)),
        }
    }
}

impl Visit<'_> {
    /// Keeps the patches of a folder's kustomization from being read as objects. One that may change
    /// a verdict leaves the answer unknown.
    pub(super) fn set_patches_aside(self, folder: &Entry, entries: &[Entry]) {
        // A command that writes every document out again must not lose any.
        if !self.wanted.has_definitions() || self.wanted.vms == Some(VmForm::Documents) {
            return;
        }
        for file in entries
            .iter()
            .filter(|it| FILE_NAMES.contains(&&*it.name()))
        {
            for patch in Kustomization::of(file).unwrap_or_default().into_patches() {
                let own_file = patch.path.as_ref().map(|path| folder.join(path));
                let text = match &own_file {
                    Some(own_file) => own_file.text().ok(),
                    None => patch.patch.clone(),
                };
                let place = place_of(own_file.as_ref().unwrap_or(file).path());
                let mut sink = self.sink();
                let files = own_file.iter().chain([file]);
                sink.patch_files
                    .extend(files.filter_map(|it| it.real_path().ok()));
                if text.is_none_or(|text| patch.may_change_verdict(&text)) {
                    sink.contents.definitions.add_unapplied_patch(&place);
                }
                sink.contents.patches.insert(place);
            }
        }
    }
}
