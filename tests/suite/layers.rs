//! Holds the layers of the three libraries: a module may use only those in rows above its own, so
//! there is no circle between layers. Within a layer, there is none between folders either.
//! Code under `#[cfg(test)]` is free.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::support::repository;

const COMPUTE: &str =
    "text < cpu < k8s < host < fleet < baseline < vm < judge < class < platform < analysis";
const PROBE: &str = "input < decode cpu_map < capture < live < remote";
const CONTROLLER: &str = "error < runtime < client crd < owned < read election events \
    < tls storage cache < agent classes webhook vms < maintain < replica";
/// Within `platform`, none of these may use another.
const PLATFORMS: [&str; 4] = ["kubevirt", "libvirt", "nova", "proxmox"];

#[test]
fn every_library_keeps_to_its_layers() {
    let mut found = Vec::new();
    for (library, layers) in [
        ("compute", COMPUTE),
        ("probe", PROBE),
        ("controller", CONTROLLER),
    ] {
        let breaches = breaches(&repository().join(library).join("src"), layers);
        found.extend(breaches.iter().map(|breach| format!("{library}: {breach}")));
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn each_way_to_cross_a_layer_is_found() {
    let source = tempfile::tempdir().unwrap();
    std::fs::create_dir(source.path().join("low")).unwrap();
    for (file, text) in [
        (
            "lib.rs",
            "mod low; mod peer; mod platform; mod stray; pub use platform::Thing;",
        ),
        (
            "low/mod.rs",
            "pub(crate) mod inner; #[cfg(test)] mod tests; use super::peer::Beside;",
        ),
        (
            "low/inner.rs",
            r#"use crate::{low::Own, platform::{Grouped}};
            use super::super::platform::Relative;
            /// [`crate::platform::InComment`]
            fn call() { println!("crate::platform::InText {}", crate::platform::in_macro()); crate::Thing; }
            #[cfg(test)] mod tests { use crate::platform::InTest; }"#,
        ),
        ("peer.rs", ""),
        (
            "platform.rs",
            "use crate::low::Allowed; mod libvirt { use super::{Shared, proxmox::Other}; }",
        ),
        ("stray.rs", ""),
    ] {
        std::fs::write(source.path().join(file), text).unwrap();
    }
    assert_eq!(
        Vec::from_iter(breaches(source.path(), "low peer < platform")),
        [
            "low uses peer::Beside",
            "low::inner uses Thing",
            "low::inner uses platform::Grouped",
            "low::inner uses platform::Relative",
            "low::inner uses platform::in_macro",
            "platform::libvirt uses platform::proxmox::Other",
            "stray is in no layer",
        ]
    );
}

#[test]
fn a_circle_between_folders_is_found_behind_re_exports() {
    let source = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod layer;"),
        (
            "layer/mod.rs",
            "mod check; mod drain; mod shared; mod left; mod right; pub use drain::{Plan};",
        ),
        (
            "layer/check/mod.rs",
            "mod inner { use crate::layer::Plan; }",
        ),
        (
            "layer/drain/mod.rs",
            "mod inner {} use super::shared::Cause;",
        ),
        ("layer/shared.rs", "use super::check::Verdict;"),
        ("layer/left.rs", "use super::right::R; use super::Plan;"),
        ("layer/right.rs", "use super::left::L;"),
    ] {
        let file = source.path().join(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    assert_eq!(
        Vec::from_iter(breaches(source.path(), "layer")),
        [
            "layer has a circle: check -> drain -> shared -> check",
            "layer has a circle: drain -> shared -> check -> drain",
        ]
    );
}

/// A path from the crate's root.
type ItemPath = Vec<String>;

fn breaches(source: &Path, layers: &str) -> BTreeSet<String> {
    let row = |name: &str| {
        let mut rows = layers.split('<');
        rows.position(|row| row.split_whitespace().any(|module| module == name))
    };
    let platform = |path: &ItemPath| {
        let name = path.get(1).filter(|_| path[0] == "platform")?;
        PLATFORMS.into_iter().find(|known| known == name)
    };
    let mut library = Library {
        source,
        modules: Vec::new(),
        uses: Vec::new(),
    };
    library.scan(read(&source.join("lib.rs")), &[]);
    assert!(!library.uses.is_empty(), "no path found in {source:?}");

    let mut found = library.circles();
    for module in library
        .modules
        .iter()
        .filter(|module| row(&module[0]).is_none())
    {
        found.insert(format!("{} is in no layer", module[0]));
    }
    for (user, used) in library.uses.iter().filter(|(user, _)| !user.is_empty()) {
        let is_allowed = if user[0] == used[0] {
            platform(user)
                .zip(platform(used))
                .is_none_or(|(a, b)| a == b)
        } else {
            // A name at the root is in no row: it would hide which layer it comes from.
            row(&used[0]).is_some_and(|used| Some(used) < row(&user[0]))
        };
        if !is_allowed {
            found.insert(format!("{} uses {}", user.join("::"), used.join("::")));
        }
    }
    found
}

fn read(file: &Path) -> TokenStream {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    text.parse().unwrap()
}

struct Library<'a> {
    source: &'a Path,
    modules: Vec<ItemPath>,
    /// Each path that is imported or starts with `crate` or `super`, after the module that has it.
    uses: Vec<(ItemPath, ItemPath)>,
}

impl Library<'_> {
    /// For each folder that leads back to itself through another, the shortest such way.
    fn circles(&self) -> BTreeSet<String> {
        let imports: BTreeMap<_, _> = (self.uses.iter())
            .map(|(user, used)| ([user, &used[used.len() - 1..]].concat(), used))
            .collect();
        let modules = BTreeSet::from_iter(self.modules.iter().map(Vec::as_slice));
        let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
        for (user, used) in &self.uses {
            let mut used = &used[..];
            while let Some(origin) = (1..=used.len())
                .find(|end| !modules.contains(&used[..*end]))
                .and_then(|end| imports.get(&used[..end]))
                .filter(|origin| ***origin != used)
            {
                used = origin;
            }
            let shared = user.iter().zip(used).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (user.get(..=shared), used.get(..=shared)) {
                edges.entry(from).or_default().insert(to);
            }
        }
        let folders = BTreeSet::from_iter(modules.iter().map(|it| &it[..it.len() - 1]));
        let circle = |folder: &[String]| {
            let (mut ways, mut seen) = (VecDeque::from([vec![folder]]), BTreeSet::new());
            while let Some(way) = ways.pop_front() {
                let has_left = way.iter().any(|it| *it != folder && folders.contains(it));
                if has_left && way.last() == Some(&folder) {
                    let names = Vec::from_iter(way.iter().map(|it| &*it[it.len() - 1]));
                    let parent = folder[..folder.len() - 1].join("::");
                    return Some(format!("{parent} has a circle: {}", names.join(" -> ")));
                }
                let next = edges.get(way[way.len() - 1]).into_iter().flatten();
                ways.extend(
                    next.filter(|it| seen.insert((**it, has_left)))
                        .map(|it| [&way[..], &[*it]].concat()),
                );
            }
            None
        };
        let within_layers = folders.iter().copied().filter(|folder| folder.len() > 1);
        within_layers.filter_map(circle).collect()
    }

    fn scan(&mut self, code: TokenStream, module: &[String]) {
        let tokens = Vec::from_iter(code);
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (TokenTree::Punct(_), [attribute, item @ ..]) if is_for_tests(attribute) => {
                    after_item(item)
                }
                (TokenTree::Ident(word), [TokenTree::Ident(name), body, after @ ..])
                    if word == "mod" =>
                {
                    self.scan_module(&[module, &[name.to_string()]].concat(), body);
                    after
                }
                (TokenTree::Ident(word), [colon, ..])
                    if (word == "crate" || word == "super") && is(colon, ":") =>
                {
                    self.follow_path(rest, module.to_vec(), module)
                }
                (TokenTree::Ident(word), [TokenTree::Ident(_), ..])
                    if word == "use" && !module.is_empty() =>
                {
                    self.follow_path(after, module.to_vec(), module)
                }
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream(), module);
                    after
                }
                _ => after,
            };
        }
    }

    fn scan_module(&mut self, module: &[String], body: &TokenTree) {
        self.modules.push(module.to_vec());
        let place = self.source.join(module.join("/"));
        let code = match body {
            TokenTree::Group(inline) => inline.stream(),
            _ if place.with_extension("rs").exists() => read(&place.with_extension("rs")),
            _ => read(&place.join("mod.rs")),
        };
        self.scan(code, module);
    }

    /// Records the path that `tokens` start with, or each path of a `use` tree, and returns the rest.
    fn follow_path<'t>(
        &mut self,
        tokens: &'t [TokenTree],
        mut path: ItemPath,
        user: &[String],
    ) -> &'t [TokenTree] {
        let [segment, after @ ..] = tokens else {
            return tokens;
        };
        if let TokenTree::Group(tree) = segment {
            for branch in Vec::from_iter(tree.stream()).split(|token| is(token, ",")) {
                self.follow_path(branch, path.clone(), user);
            }
            return after;
        }
        match segment.to_string().as_str() {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            name => path.push(name.to_owned()),
        }
        match after {
            [a, b, more @ ..] if is(a, ":") && is(b, ":") => self.follow_path(more, path, user),
            _ => {
                self.uses.push((user.to_vec(), path));
                after
            }
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_for_tests(attribute: &TokenTree) -> bool {
    let TokenTree::Group(attribute) = attribute else {
        return false;
    };
    if attribute.delimiter() != Delimiter::Bracket {
        return false;
    }
    let text = attribute.stream().to_string().replace(' ', "");
    text == "cfg(test)" || text.starts_with("cfg(all(test,")
}

/// An item ends with its braces or its semicolon.
fn after_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let is_end = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        other => is(other, ";"),
    };
    tokens
        .iter()
        .position(is_end)
        .map_or(&[], |end| &tokens[end + 1..])
}
