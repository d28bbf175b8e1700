//! The cutting of YAML, against the parser on the whole text.

#![no_main]

use hostcap_compute::k8s::node::Node;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok([host]) = hostcap_fuzz::read(text.as_bytes()).as_deref()
        && let Some(ours) = &host.node
        && let Ok(theirs) = serde_saphyr::from_str::<Node>(text)
    {
        assert_eq!(**ours, theirs);
    }
});
