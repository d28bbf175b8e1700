//! A file of libvirt's CPU map.

#![no_main]

use std::fs;

const INDEX: &str = "<cpus><arch name='x86'><include filename='x86.xml'/></arch></cpus>";

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    let dir = tempfile::tempdir().expect("a scratch directory");
    fs::write(dir.path().join("index.xml"), INDEX).expect("a scratch file");
    fs::write(dir.path().join("x86.xml"), content).expect("a scratch file");
    if let Ok(catalog) = hostcap_probe::cpu_map::load(dir.path()) {
        catalog.decode(|_| Some(u64::MAX));
    }
});
