//! Tells JSON, YAML and XML apart, and text from what is none.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    Yaml,
    Xml,
}

impl Syntax {
    pub(crate) fn of_manifest(content: &[u8]) -> Result<Self, String> {
        match Self::of(content)? {
            Some(syntax @ (Self::Json | Self::Yaml)) => Ok(syntax),
            _ => Err("it is not JSON or YAML".to_owned()),
        }
    }

    /// The syntax that `content` starts like, if any.
    pub(crate) fn of(content: &[u8]) -> Result<Option<Self>, String> {
        let line = first_line(content);
        let is_key = |key: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-\"'".contains(c);
            !key.is_empty() && key.trim_end().chars().all(is_plain)
        };
        let is_yaml = ["---", "- ", "%YAML"].iter().any(|s| line.starts_with(s))
            || line.split_once(':').is_some_and(|(key, _)| is_key(key));
        Ok(match content.trim_ascii_start() {
            [] => return Err("the file is empty".into()),
            [b'<', ..] => Some(Self::Xml),
            [b'[', ..] => Some(Self::Json),
            [b'{', rest @ ..] => match rest.trim_ascii_start().first() {
                None | Some(b'"' | b'}') => Some(Self::Json),
                Some(_) => Some(Self::Yaml),
            },
            _ => is_yaml.then_some(Self::Yaml),
        })
    }
}

/// As much of the first line as recognising it takes.
pub(crate) fn first_line(content: &[u8]) -> String {
    let start = String::from_utf8_lossy(&content[..content.len().min(256)]);
    start.lines().next().unwrap_or_default().trim().to_owned()
}

/// Refuses what is not text, and says what it seems to be.
pub(super) fn refuse_binary(start: &[u8]) -> Result<(), String> {
    let packed = |tool| format!("it is packed with {tool}; unpack it first");
    Err(match start {
        [0x1f, 0x8b, ..] => packed("gzip"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => packed("zstd"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => packed("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => packed("bzip2"),
        [b'7', b'z', 0xbc, 0xaf, ..] => packed("7-Zip"),
        [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..] => {
            "it is a picture; save the command's output as text".to_owned()
        }
        [b'%', b'P', b'D', b'F', ..] | [b'{', b'\\', b'r', b't', b'f', ..] => {
            "it is a formatted document; save it as plain text".to_owned()
        }
        [0, ..] | [1..=127, 0, ..] => {
            "it is binary data, UTF-32, or UTF-16 without a byte order mark; save it as UTF-8"
                .to_owned()
        }
        _ if start.contains(&0) => "it is binary data, not text".to_owned(),
        _ => return Ok(()),
    })
}
