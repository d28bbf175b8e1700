//! Folders and archives, and what the tests of captures share for making them.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::platform::Definitions;
use tempfile::TempDir;

use super::Error;
use crate::capture::{Reader, Subject, VmForm, Wanted};

pub(crate) fn folder_of(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

pub(crate) fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn tar_of(folder: &Path) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    builder.follow_symlinks(false);
    builder.append_dir_all("top", folder).unwrap();
    builder.into_inner().unwrap()
}

pub(crate) fn zip_of(files: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        writer
            .start_file(*name, zip::write::SimpleFileOptions::default())
            .unwrap();
        writer.write_all(content.as_ref()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn vm(name: &str) -> String {
    format!("kind: VirtualMachine\nmetadata: {{name: {name}, namespace: a}}\n")
}

/// Each object as `NAME in FILE`, and the number of skipped files.
fn objects_under(path: &Path) -> Result<(Vec<String>, usize), Error> {
    let wanted = Wanted {
        subject: Subject::Vms,
        vms: Some(VmForm::Documents),
        ..Wanted::default()
    };
    let contents =
        Reader::new(Catalog::builtin()).contents(&[(path, wanted)], Definitions::default())?;
    let found = contents.documents.iter().map(|document| {
        let object: serde_json::Value = serde_json::from_str(&document.value.json).unwrap();
        let (file, _) = document.place.split_once(", line").unwrap();
        let file = Path::new(file)
            .strip_prefix(path)
            .unwrap()
            .to_str()
            .unwrap();
        let name = object["metadata"]["name"].as_str().unwrap();
        format!("{name} in {}", file.trim_start_matches("top/"))
    });
    Ok((found.collect(), contents.skipped.len()))
}

fn objects_in(archive: Vec<u8>) -> Result<(Vec<String>, usize), Error> {
    objects_under(&folder_of(&[("archive", archive)]).path().join("archive"))
}

#[test]
#[cfg(unix)]
fn a_tree_is_read_to_any_depth_and_each_file_once() {
    let folder = folder_of(&[
        ("a.yaml", vm("a").into_bytes()),
        ("nodes/pve1/deep/b.yaml.gz", gzip(vm("b"))),
        ("nodes/README.md", vec![]),
        (".git/c.yaml", vm("c").into_bytes()),
    ]);
    for (target, link) in [
        ("nodes/pve1", "local"),
        ("..", "nodes/up"),
        ("gone.yaml", "broken.yaml"),
    ] {
        std::os::unix::fs::symlink(target, folder.path().join(link)).unwrap();
    }
    let expected = (
        vec![
            "a in a.yaml".to_owned(),
            "b in nodes/pve1/deep/b.yaml.gz".to_owned(),
        ],
        3,
    );
    assert_eq!(objects_under(folder.path()).unwrap(), expected);
    assert_eq!(objects_in(gzip(tar_of(folder.path()))).unwrap(), expected);
}

#[test]
fn a_bundle_gives_each_vm_once_and_nothing_else() {
    let files = [
        ("timestamp", String::new()),
        (
            "image/cluster-scoped-resources/core/nodes/n.yaml",
            "kind: Node".into(),
        ),
        (
            "image/namespaces/a/core/configmaps.yaml",
            "{{ not YAML".into(),
        ),
        (
            "image/namespaces/a/crs/virtualmachines.kubevirt.io/db.yaml",
            vm("db"),
        ),
        (
            "image/namespaces/a/crs/virtualmachines.kubevirt.io/gone.yaml",
            String::new(),
        ),
        (
            "image/namespaces/a/kubevirt.io/virtualmachines/custom/db.yaml",
            vm("db"),
        ),
    ];
    let expected = (vec![format!("db in {}", files[3].0)], 4);
    assert_eq!(objects_under(folder_of(&files).path()).unwrap(), expected);
    assert_eq!(objects_in(zip_of(&files)).unwrap(), expected);
}

#[test]
fn a_cut_archive_is_never_a_smaller_one() {
    let files = [("a.yaml", vm("a")), ("b.yaml", vm("b"))];
    let tar = tar_of(folder_of(&files).path());
    for archive in [gzip(&tar), zip_of(&files), tar.clone()] {
        assert_eq!(objects_in(archive.clone()).unwrap().0.len(), 2);
        for length in (64..archive.len()).step_by(64) {
            assert!(objects_in(archive[..length].to_vec()).is_err(), "{length}");
        }
    }
    let joined = objects_in(tar.repeat(2)).unwrap_err().to_string();
    assert!(joined.contains("more data follows"), "{joined}");
}

#[test]
fn an_archive_past_a_limit_is_refused_before_it_is_unpacked() {
    let refusal = |path: &str, size: u64| {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(size);
        header.set_cksum();
        objects_in(header.as_bytes().to_vec())
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("a.yaml", 2 << 30).contains("limit of 1 GiB"));
    assert!(refusal("logs/a.log", 9 << 30).contains("limit of 8 GiB"));
    assert!(refusal("../a.yaml", 0).contains("lies outside it"));
    let nested = zip_of(&[("a.yaml", zip_of(&[("b.yaml", vm("b"))]))]);
    assert!(
        objects_in(nested)
            .unwrap_err()
            .to_string()
            .contains("inside an archive")
    );
}
