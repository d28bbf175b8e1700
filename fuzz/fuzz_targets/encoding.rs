//! Recognising encodings and formats. UTF-16 must read as UTF-8 does.

#![no_main]

use hostcap_fuzz::read;

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    let _ = read(content);
    if let Ok(text) = str::from_utf8(content) {
        let text = format!("\u{feff}{text}");
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&utf16).ok(), read(text.as_bytes()).ok());
    }
});
