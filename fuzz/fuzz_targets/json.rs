//! The cutting of JSON, with Nodes, reports, KVM's answers and `lscpu --json`.

#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| hostcap_fuzz::read_as("{", content));
