//! libvirt's XML, and the cutting of concatenated elements.

#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| hostcap_fuzz::read_as("<", content));
