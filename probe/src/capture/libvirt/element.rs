//! XML as a tree that borrows from its text.

use std::borrow::Cow;
use std::str::FromStr;

use quick_xml::XmlVersion;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};

use crate::capture::stream::{MAX_DEPTH, count_lines, too_deep};

pub(super) struct Element<'a> {
    start: BytesStart<'a>,
    text: Cow<'a, str>,
    children: Vec<Element<'a>>,
}

impl<'a> Element<'a> {
    /// Reads one root element. An error comes with its line.
    pub(super) fn parse(text: &'a str) -> Result<Self, (usize, String)> {
        let mut reader = quick_xml::Reader::from_str(text);
        reader.config_mut().trim_text_start = true;
        Self::read(&mut reader).map_err(|cause| {
            let end = usize::try_from(reader.buffer_position()).unwrap_or(usize::MAX);
            let before = &text.as_bytes()[..end.min(text.len())];
            (1 + count_lines(before), cause)
        })
    }

    fn read(reader: &mut quick_xml::Reader<&'a [u8]>) -> Result<Self, String> {
        let mut open: Vec<Self> = Vec::new();
        loop {
            let closed = match reader.read_event().map_err(|cause| cause.to_string())? {
                Event::Start(_) if open.len() == MAX_DEPTH => {
                    return Err(too_deep());
                }
                Event::Start(start) => {
                    open.push(Self::new(start));
                    continue;
                }
                Event::Empty(start) => Self::new(start),
                Event::End(_) => open.pop().ok_or("an end tag has no start")?,
                Event::Eof => return Err("the XML is truncated".into()),
                event => {
                    if let Some((element, text)) = open.last_mut().zip(text_of(event)?) {
                        element.add_text(text);
                    }
                    continue;
                }
            };
            match open.last_mut() {
                Some(parent) => parent.children.push(closed),
                None => return Ok(closed),
            }
        }
    }

    fn new(start: BytesStart<'a>) -> Self {
        Self {
            start,
            text: Cow::Borrowed(""),
            children: Vec::new(),
        }
    }

    fn add_text(&mut self, text: Cow<'a, str>) {
        if self.text.is_empty() {
            self.text = text;
        } else {
            self.text.to_mut().push_str(&text);
        }
    }

    pub(super) fn name(&self) -> &str {
        self.start.name().into_inner()
    }

    /// Trimmed; `None` when empty.
    pub(super) fn text(&self) -> Option<&str> {
        Some(self.text.trim()).filter(|text| !text.is_empty())
    }

    pub(super) fn children(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.children
            .iter()
            .filter(move |child| child.name() == name)
    }

    /// The first element at a path such as `host/cpu`.
    pub(super) fn find(&self, path: &str) -> Option<&Self> {
        (path.split('/')).try_fold(self, |element, name| element.children(name).next())
    }

    pub(super) fn text_at(&self, path: &str) -> Option<&str> {
        self.find(path)?.text()
    }

    pub(super) fn number_at<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text_at(path)?.parse().ok()
    }

    /// `None` also when the attribute is malformed.
    pub(super) fn attribute(&self, name: &str) -> Option<Cow<'_, str>> {
        let [value] = self.attributes([name]).ok()?;
        value
    }

    /// Several attributes, in one pass.
    pub(super) fn attributes<const N: usize>(
        &self,
        names: [&str; N],
    ) -> Result<[Option<Cow<'_, str>>; N], String> {
        let mut values = [const { None }; N];
        for attribute in self.start.attributes().with_checks(false) {
            let attribute = attribute.map_err(|cause| cause.to_string())?;
            let Some(at) = names.iter().position(|name| *name == attribute.key.0) else {
                continue;
            };
            let value = match attribute.value.bytes().any(|byte| byte == b'&') {
                true => (attribute.normalized_value(XmlVersion::Implicit1_0))
                    .map_err(|cause| cause.to_string())?,
                false => attribute.value,
            };
            if values[at].replace(value).is_some() {
                return Err(format!("attribute {} occurs twice", names[at]));
            }
        }
        Ok(values)
    }

    pub(super) fn number<T: FromStr>(&self, attribute: &str) -> Option<T> {
        self.attribute(attribute)?.parse().ok()
    }

    pub(super) fn has(&self, attribute: &str, value: &str) -> bool {
        self.attribute(attribute).as_deref() == Some(value)
    }
}

fn text_of(event: Event<'_>) -> Result<Option<Cow<'_, str>>, String> {
    Ok(match event {
        Event::Text(text) => Some(text.into_inner()),
        Event::CData(text) => Some(text.into_inner()),
        Event::GeneralRef(reference) => Some(match reference.resolve_char_ref() {
            Ok(Some(character)) => character.to_string().into(),
            _ => {
                let name = reference.into_inner();
                let text = resolve_xml_entity(&name);
                text.ok_or_else(|| format!("unknown entity &{name};"))?
                    .into()
            }
        }),
        _ => None,
    })
}
