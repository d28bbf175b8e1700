//! What the XML of libvirt's hosts and of its domains have in common. Values stay text until they
//! are used, so that a wrong one is reported in the words of its element.

use memchr::{memchr, memmem};

/// Declares elements, each with its attributes and texts, and after a `;` with its other children.
/// Any of them may be absent.
#[doc(hidden)]
#[macro_export]
macro_rules! xml_elements {
    ($($(#[$doc:meta])* $visibility:vis $name:ident {
        $($field:ident: $text:literal),* $(; $($child:ident $(as $tag:literal)?: $type:ty),*)?
    })*) => {$(
        $(#[$doc])*
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        $visibility struct $name {
            $(#[serde(rename = $text)] pub $field: Option<String>,)*
            $($($(#[serde(rename = $tag)])? pub $child: $type,)*)?
        }
    )*};
}

pub use xml_elements as elements;

elements! {
    /// The `<cpu>` of a host or a domain, or a `<mode>` of the domain capabilities.
    pub Cpu {
        name: "@name", mode: "@mode", matching: "@match", check: "@check", migratable: "@migratable",
        arch: "arch", vendor: "vendor";
        model: Vec<Model>, feature: Vec<Feature>, topology: Topology, maxphysaddr: Option<AddressWidth>,
        numa: Numa, microcode: Microcode, signature: Signature, counter: Vec<Counter>, blockers: Vec<Blockers>
    }
    pub Model { name: "$text", usable: "@usable" }
    pub Feature { name: "@name", policy: "@policy" }
    pub Topology { sockets: "@sockets", dies: "@dies", clusters: "@clusters", cores: "@cores", threads: "@threads" }
    pub AddressWidth { mode: "@mode", bits: "@bits", limit: "@limit" }
    pub Numa { ; cell: Vec<Cell> }
    pub Cell { id: "@id", memory: "@memory", unit: "@unit" }
    pub Microcode { version: "@version" }
    pub Signature { family: "@family", model: "@model", stepping: "@stepping" }
    pub Counter { name: "@name", frequency: "@frequency", scaling: "@scaling" }
    pub Blockers { model: "@model"; feature: Vec<Feature> }
}

/// Reads a value that libvirt may leave out or empty.
pub trait Value {
    /// Without the space around it.
    fn text(&self) -> Option<&str>;

    /// Also `None` if libvirt wrote something else than a `T`.
    fn parsed<T: std::str::FromStr>(&self) -> Option<T> {
        self.text()?.parse().ok()
    }

    fn is_yes(&self) -> bool {
        self.text() == Some("yes")
    }
}

impl Value for Option<String> {
    fn text(&self) -> Option<&str> {
        self.as_deref().map(str::trim).filter(|it| !it.is_empty())
    }
}

/// What concatenated XML starts with, and its length.
pub enum Part {
    Element(usize),
    /// A comment or a declaration.
    Other(usize),
    /// The text ends before what it starts with does.
    Unfinished,
}

/// The cause where a whole text ends in [`Part::Unfinished`].
pub const TRUNCATED: &str = "the XML is truncated: what starts here is never closed";

/// Cuts concatenated XML. An element's own syntax is checked when it is parsed.
pub fn first_part(text: &[u8]) -> Result<Part, &'static str> {
    let part = match text {
        _ if text.starts_with(b"<!--") => past(text, b"-->").map(Part::Other),
        _ if text.starts_with(b"<!DOCTYPE") => {
            return Err("libvirt's XML has no DOCTYPE, and hostcap reads none");
        }
        [b'<', b'?', ..] => past(text, b"?>").map(Part::Other),
        [b'<', ..] => element_length(text).map(Part::Element),
        _ => return Err("other text follows the XML"),
    };
    Ok(part.unwrap_or(Part::Unfinished))
}

/// The name of the element that a text starts with.
pub fn root_name(element: &[u8]) -> &[u8] {
    let mut words = element.get(1..).unwrap_or_default().split(ends_name);
    words.next().unwrap_or_default()
}

fn ends_name(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || b"/>".contains(byte)
}

fn past(text: &[u8], end: &[u8]) -> Option<usize> {
    Some(memmem::find(text, end)? + end.len())
}

/// Only tags of the root's name count, so a fault inside an element costs no other element.
pub(super) fn element_length(text: &[u8]) -> Option<usize> {
    let root = root_name(text);
    let names_root = |tag: &[u8]| {
        let after = tag.strip_prefix(root);
        after.is_some_and(|after| after.first().is_none_or(ends_name))
    };
    let (mut at, mut depth) = (0, 0);
    while at == 0 || depth > 0 {
        at += memchr(b'<', &text[at..])?;
        let tag = &text[at..];
        at += match tag {
            [_, b'!', b'-', b'-', ..] => past(tag, b"-->")?,
            [_, b'!', b'[', ..] => past(tag, b"]]>")?,
            [_, b'/', name @ ..] if names_root(name) => {
                depth -= 1;
                past(tag, b">")?
            }
            [_, name @ ..] if names_root(name) => {
                let length = past(tag, b">")?;
                depth += i32::from(!tag[..length].ends_with(b"/>"));
                length
            }
            _ => 1,
        };
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_element_ends_at_its_own_end_tag() {
        for element in [
            "<domain/>",
            "<domain><domains/><!-- </domain> --></domain >",
            "<domain><title><![CDATA[</domain>]]></title></domain>",
            "<domain><metadata><domain>a</domain><domain/></metadata></domain>",
        ] {
            let text = format!("{element}<domain></domain>");
            let part = first_part(text.as_bytes());
            assert!(matches!(part, Ok(Part::Element(length)) if length == element.len()));
            for cut in 1..element.len() {
                let part = first_part(&element.as_bytes()[..cut]);
                assert!(matches!(part, Ok(Part::Unfinished)), "{element} at {cut}");
            }
        }
    }
}
