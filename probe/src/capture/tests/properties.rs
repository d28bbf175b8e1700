//! What holds for every format.

use hostcap_compute::host::{Host, HostReport};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{SAMPLES, assert_refused, damaged, host, read, sample, seeded};
use crate::decode::format::{Format, VmSettings};
use crate::input::stream::{Piece, Stream, Syntax};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn report_as_yaml() -> String {
    let report: HostReport = serde_json::from_str(&sample(SAMPLES[0])).unwrap();
    serde_saphyr::to_string(&report).unwrap()
}

fn samples() -> Vec<String> {
    let mut samples = SAMPLES.map(sample).to_vec();
    samples.push(report_as_yaml());
    samples
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for text in samples() {
        let clean = read(&text).unwrap();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let pasted = |prompt: &str| format!("{prompt} some command\n{text}{prompt}\n").into_bytes();
        let with_margin =
            |margin| String::from_iter(text.lines().map(|it| format!("{margin}{it}\n")));
        let variants = [
            ("CRLF and BOM", windows.clone().into_bytes()),
            ("UTF-16 LE", utf16(&windows, u16::to_le_bytes)),
            ("UTF-16 BE", utf16(&windows, u16::to_be_bytes)),
            ("comments", format!("\n# rack 4\n\n{text}\n\n").into_bytes()),
            ("no last newline", text.trim_end().into()),
            (
                "CR",
                format!("# rack 4\n{text}").replace('\n', "\r").into_bytes(),
            ),
            ("Markdown", format!("```text\n{text}\n```\n").into_bytes()),
            (
                "mail",
                format!("On Monday, Ann wrote:\n{}", with_margin("> ")).into_bytes(),
            ),
            (
                "mail of a mail",
                format!(">> $ cat\n{}>>\n", with_margin(">> ")).into_bytes(),
            ),
            ("code block", with_margin("    ").into_bytes()),
            ("fish", pasted(">")),
            ("sh", pasted("$")),
            ("bash", pasted("me@kvm-1:~/captures$")),
            ("RHEL", pasted("[root@kvm-1 ~]#")),
            ("zsh", pasted("me@laptop ~ %")),
            ("PowerShell", pasted("PS C:\\Users\\me>")),
            ("cmd", pasted("C:\\Users\\me>")),
        ];
        for (name, variant) in variants {
            assert_eq!(read(variant).as_ref(), Ok(&clean), "{name}: {text:.40}");
        }
    }
}

#[test]
fn feature_names_may_have_any_case() {
    for name in SAMPLES.into_iter().filter(|name| *name != "cpuid.txt") {
        let offers = |text: &str| {
            let hosts = read(text).unwrap();
            let offer = |host: &Host| host.offer().unwrap().features.clone();
            hosts.iter().map(offer).collect::<Vec<_>>()
        };
        let text = sample(name);
        let shouted = text.replace("avx", "AVX").replace("x2apic", "X2APIC");
        assert_ne!(shouted, text, "{name}");
        assert_eq!(offers(&shouted), offers(&text), "{name}");
    }
}

#[test]
fn what_is_no_capture_is_named() {
    assert_refused("", "host: the file is empty");
    assert_refused("# only a comment\n", "the file is empty");
    assert_refused("Dear colleague,\n", "it is not a hostcap report");
    assert_refused(b"\x1f\x8b\x08", "the compressed data is truncated");
    assert_refused(b"BZh11AY&SY", "unpack it first");
    assert_refused(b"\x7fELF\x02\0\0", "binary data");
    assert_refused(
        utf16("CPU:\n", u16::to_le_bytes),
        "UTF-16 without a byte order mark",
    );
    assert_refused(
        b"<cpu>\n<model>\xe9</model></cpu>",
        "line 2: the text is neither UTF-8",
    );
    assert_refused("CPU:\n\x1b[1m", "line 2 holds a terminal's colour codes");
    assert_refused("<domain type='kvm'/>", "it holds no host");
    assert_refused("{\"name\": \"a\"}", "it is not a hostcap report");
    assert_refused("kind: Pod\nmetadata: {name: a}\n", "it holds no host");
    assert_refused("kind: node\nmetadata: {name: a}\n", "did you mean Node?");
    assert_refused("{\"kind\": \"List\", \"items\": []}", "it holds no host");
}

#[test]
fn limits_are_refused_without_reading_on() {
    let endless = |start: &'static str, filler| {
        let content = std::io::Read::chain(start.as_bytes(), std::io::repeat(filler));
        let stream = Stream::in_batches_of(9 << 20, content, &|_| {}).unwrap();
        match Format::of(stream.start(), VmSettings::Excluded).unwrap() {
            Format::Pieces(syntax) => stream.split(syntax, |_| Ok(())),
            _ => stream.into_text().map(drop),
        }
    };
    for start in ["{\"a\": \"", "<cpu>", "a: "] {
        let error = endless(start, b'x').unwrap_err();
        assert_eq!(error, "line 1: an object is over the limit of 16 MiB");
    }
    assert!(
        endless("CPU 0:\n", b' ')
            .unwrap_err()
            .contains("limit of 64 MiB")
    );
    assert!(
        endless("{\"a\": ", b'[')
            .unwrap_err()
            .contains("limit of 64 levels")
    );
    assert_refused(
        format!("a: {}{}", "[".repeat(100), "]".repeat(100)),
        "limit of 64 levels",
    );
}

#[test]
fn a_report_reads_back_as_it_was_written() {
    assert_eq!(host(report_as_yaml()), host(sample(SAMPLES[0])));
    let newer = report_as_yaml().replace("schemaVersion: 1", "schemaVersion: 2");
    assert_refused(newer, "schemaVersion 2");
    assert_refused(
        "{\"schemaVersion\": 1, \"labels\": [1]}",
        "labels: the value must be an object",
    );
    assert_refused("{\"schemaVersion\": 1}", "says nothing about its host");
    assert_refused(
        "{\"schemaVersion\": 1,\n\"cpu\": 7,\n\"arch\": \"\"}",
        "line 2: cpu: the value must be an object",
    );
}

/// Each piece's line and text.
fn pieces(text: &str, syntax: Syntax, batch_bytes: usize) -> Result<Vec<(usize, String)>, String> {
    let mut all = Vec::new();
    let take = |pieces: &[Piece]| {
        for piece in pieces {
            if piece.syntax == Syntax::Json {
                piece.parse::<serde::de::IgnoredAny>()?;
            }
            all.push((piece.line, piece.text().unwrap().to_owned()));
        }
        Ok(())
    };
    let stream = Stream::in_batches_of(batch_bytes, text.as_bytes(), &|_| {})?;
    stream.split(syntax, take)?;
    Ok(all)
}

fn streamed() -> impl Strategy<Value = (Syntax, Vec<u8>)> {
    let xml = "<?xml version='1.0'?>\n<!-- a --><cpu>\n<!-- </cpu> --></cpu >\n<cpu/>\n".repeat(3);
    let texts = vec![
        (Syntax::Json, sample("nodes.json").repeat(2)),
        (Syntax::Yaml, format!("{0}---\n{0}", sample("nodes.yaml"))),
        (Syntax::Xml, xml),
    ];
    select(texts).prop_flat_map(|(syntax, text)| {
        (
            Just(syntax),
            prop_oneof![Just(text.clone().into_bytes()), damaged(text)],
        )
    })
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn damage_gives_hosts_or_names_the_file(bytes in select(samples()).prop_flat_map(damaged)) {
        match read(bytes) {
            Ok(hosts) => prop_assert!(!hosts.is_empty()),
            Err(error) => prop_assert!(error.starts_with("host: "), "{error}"),
        }
    }

    #[test]
    fn a_truncated_file_gives_no_partial_answer(text in select(samples()), end in any::<Index>()) {
        if let Ok(hosts) = read(&text[..end.index(text.len())]) {
            let whole = read(&text).unwrap();
            prop_assert!(hosts.iter().map(Host::offer).eq(whole.iter().map(Host::offer)));
        }
    }

    #[test]
    fn cuts_do_not_depend_on_how_the_bytes_arrive((syntax, bytes) in streamed(), batch in 1..300_usize) {
        let text = String::from_utf8_lossy(&bytes);
        let in_batches = pieces(&text, syntax, batch);
        prop_assert_eq!(in_batches.ok(), pieces(&text, syntax, 1 << 20).ok());
    }
}
