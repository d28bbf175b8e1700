//! Recognises a format by the first line of content.

use super::excerpt;

pub(in crate::capture) const UNRECOGNISED: &str = "it is not a hostcap report, a Node list, \
    libvirt XML, /proc/cpuinfo, or the output of `cpuid -r` or `LC_ALL=C lscpu`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::capture) enum Format {
    Cpuid,
    Cpuinfo,
    Lscpu,
    Pieces(Syntax),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::capture) enum Syntax {
    Json,
    Yaml,
    Xml,
}

impl Format {
    pub(super) fn of(content: &[u8]) -> Result<Self, String> {
        let syntax = Syntax::of(content)?;
        let line = first_line(content);
        let key = line.split_once(':').map_or("", |(key, _)| key.trim());
        let is_cpu_heading = key
            .strip_prefix("CPU")
            .is_some_and(|number| number.trim().bytes().all(|b| b.is_ascii_digit()));
        match key {
            _ if is_cpu_heading || key.starts_with("0x") => Ok(Self::Cpuid),
            "processor" | "Processor" | "vendor_id" => Ok(Self::Cpuinfo),
            "Architecture" => Ok(Self::Lscpu),
            _ => (syntax.map(Self::Pieces))
                .ok_or_else(|| format!("{UNRECOGNISED}: it starts with {}", excerpt(content))),
        }
    }
}

impl Syntax {
    pub(super) fn of_manifest(content: &[u8]) -> Result<Self, String> {
        match Self::of(content)? {
            Some(syntax @ (Self::Json | Self::Yaml)) => Ok(syntax),
            _ => Err(format!(
                "it is not JSON or YAML: it starts with {}",
                excerpt(content)
            )),
        }
    }

    fn of(content: &[u8]) -> Result<Option<Self>, String> {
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
fn first_line(content: &[u8]) -> String {
    let start = String::from_utf8_lossy(&content[..content.len().min(256)]);
    start.lines().next().unwrap_or_default().trim().to_owned()
}

pub(super) fn refuse_binary(start: &[u8]) -> Result<(), String> {
    let archives: [&[u8]; 4] = [b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"];
    let is_tar = start.get(257..262) == Some(b"ustar");
    let is_bzip2 = matches!(start, [b'B', b'Z', b'h', b'1'..=b'9', ..]);
    if is_tar || is_bzip2 || archives.iter().any(|magic| start.starts_with(magic)) {
        return Err("it is compressed or an archive; unpack it first".into());
    }
    match memchr::memchr(0, start) {
        Some(_) => Err("it is binary data, not text".into()),
        None => Ok(()),
    }
}

/// The length of the blank lines, comments and shell prompts at the start.
pub(super) fn preamble(text: &[u8]) -> usize {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let noise = lines.take_while(|line| is_noise(&first_line(line.trim_ascii_start())));
    noise.map(<[u8]>::len).sum()
}

/// Whether a line is blank, a comment, or came along when the text was copied.
pub(in crate::capture) fn is_noise(line: &str) -> bool {
    let line = line.trim();
    line.is_empty() || line.starts_with('#') || line.starts_with("//") || is_pasted(line)
}

/// What comes along when text is copied: a shell prompt or a Markdown fence.
pub(super) fn is_pasted(line: &str) -> bool {
    line.starts_with("```") || is_prompt(line)
}

/// As in `$ cpuid -r`, `[root@a ~]# lscpu`, `me@a:~$` or `PS C:\> kubectl get nodes`.
fn is_prompt(line: &str) -> bool {
    // cmd.exe puts no space after its prompt.
    if line.get(1..3) == Some(":\\") && line.contains('>') {
        return true;
    }
    let mut words = line.split_whitespace().take(4);
    let Some(end) = words.position(|word| word.ends_with(['$', '#', '%', '>', '❯', '➜']))
    else {
        return false;
    };
    let mut prompt = line.split_whitespace().take(end + 1);
    // No line of any format has a key, a tag or a string where a prompt stands.
    !line.starts_with("- ")
        && !prompt.any(|word| word.ends_with(':') || word.contains(['<', '"', '{']))
}
