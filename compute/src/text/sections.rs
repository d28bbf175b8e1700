//! The format of most files in Proxmox's `/etc/pve`.

/// A heading at the left margin, and the indented lines of `key value` under it.
pub struct Section<'a> {
    /// The number of the heading's line.
    pub line: usize,
    /// As in `nfs: filer`.
    pub heading: &'a str,
    settings: Vec<(&'a str, &'a str)>,
}

impl<'a> Section<'a> {
    /// The sections of a text, without its comments.
    pub fn all_of(text: &'a str) -> Vec<Self> {
        let mut sections: Vec<Self> = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let content = line.trim();
            let (key, value) = content
                .split_once(char::is_whitespace)
                .unwrap_or((content, ""));
            match sections.last_mut() {
                _ if content.is_empty() || content.starts_with('#') => {}
                Some(section) if line.starts_with(char::is_whitespace) && !key.ends_with(':') => {
                    section.settings.push((key, value.trim()));
                }
                _ => sections.push(Self {
                    line: number,
                    heading: content,
                    settings: Vec::new(),
                }),
            }
        }
        sections
    }

    /// The two parts of a heading such as `nfs: filer`.
    pub fn kind_and_name(&self) -> Option<(&'a str, &'a str)> {
        let (kind, name) = self.heading.split_once(':')?;
        let is_word = |it: &str| !it.is_empty() && !it.contains(char::is_whitespace);
        Some((kind, name.trim())).filter(|(kind, name)| is_word(kind) && is_word(name))
    }

    /// Each value of a key.
    pub fn values(&self, key: &str) -> impl Iterator<Item = &'a str> {
        let settings = self.settings.iter().filter(move |(found, _)| *found == key);
        settings.map(|(_, value)| *value)
    }

    /// The items of a key whose value is a list; `None` without the key.
    pub fn list(&self, key: &str) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
        let items = self.values(key).last()?.split([',', ';', ' ']);
        Some(items.filter(|item| !item.is_empty()))
    }

    /// A switch may stand without a value, as `disable` does.
    pub fn is_on(&self, key: &str) -> bool {
        self.values(key)
            .any(|value| matches!(value, "" | "1" | "on" | "yes" | "true"))
    }
}
