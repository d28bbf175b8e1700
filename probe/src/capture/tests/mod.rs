//! What the tests of captures share.

mod formats;
mod layouts;
mod merging;
mod pasted;
mod properties;

use std::path::Path;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::Reader;

const SAMPLES: [&str; 9] = [
    "../fleet/genoa-1.json",
    "capabilities.xml",
    "cpuid.txt",
    "cpuinfo.txt",
    "domcapabilities.xml",
    "lscpu.json",
    "lscpu.txt",
    "nodes.json",
    "nodes.yaml",
];

pub(super) fn sample(name: &str) -> String {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/captures");
    std::fs::read_to_string(dir.join(name)).unwrap()
}

pub(super) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// The text with a few spans replaced by what means something to one of the formats.
pub(super) fn damaged(text: String) -> impl Strategy<Value = Vec<u8>> {
    let tokens = [
        "",
        " ",
        "\n",
        "\r",
        "\t",
        ":",
        ": ",
        "- ",
        " #",
        "\"",
        "'",
        "\\",
        "{",
        "}",
        "[",
        "]",
        ",",
        "<",
        ">",
        "</",
        "<!--",
        "&",
        " &a ",
        "*a",
        "|",
        "~",
        "null",
        "---\n",
        "é",
        "0x",
        "-1",
        "99999999999999999999",
    ];
    let edit = (any::<Index>(), 0..6_usize, select(tokens.to_vec()));
    prop::collection::vec(edit, 1..4).prop_map(move |edits| {
        let mut bytes = text.clone().into_bytes();
        for (at, length, token) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + length), token.bytes());
        }
        bytes
    })
}

fn read_files(files: &[(&str, &[u8])]) -> Result<Vec<Host>, String> {
    let hosts = Reader::new(Catalog::builtin())
        .records_of_texts(files.iter().copied())
        .complete();
    hosts.map_err(|error| error.to_string())
}

fn read(content: impl AsRef<[u8]>) -> Result<Vec<Host>, String> {
    read_files(&[("host", content.as_ref())])
}

#[track_caller]
fn host(content: impl AsRef<[u8]>) -> Host {
    let [host] = read(content).unwrap().try_into().unwrap();
    host
}

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, cause: &str) {
    let error = read(content).expect_err(cause);
    assert!(error.contains(cause), "no {cause:?} in: {error}");
}
