//! The name by which ssh reaches a host.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use hostcap_compute::host::Login;

/// A host as `ssh` names it: `[user@]host`, or `ssh://[user@]host[:port]`.
///
/// It cannot be taken for an option or a path, and it is safe where `ssh` hands it to a shell,
/// as it does for `ProxyCommand`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    text: String,
    name: String,
}

/// The text is not a [`Destination`].
#[derive(Debug, thiserror::Error)]
#[error(
    "it must be [USER@]HOST or ssh://[USER@]HOST[:PORT], with letters, digits and . _ - : only, \
     and no part may start with - or ."
)]
pub struct InvalidDestination;

impl Destination {
    /// The host without its user. It is safe as a file name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The way to a host of this name that was read before.
    pub fn of_login(name: &str, login: &Login) -> Result<Self, InvalidDestination> {
        let Self { text, .. } = login.destination.as_deref().unwrap_or(name).parse()?;
        let name = name.to_owned();
        Ok(Self { text, name })
    }

    /// Another node of a cluster, at this address, with the user and the port of `like`.
    pub(super) fn of_member(
        name: &str,
        address: Option<&str>,
        like: Option<&Self>,
    ) -> Option<Self> {
        let rest = like.map_or("", |it| it.text.trim_start_matches("ssh://"));
        let user = rest.rfind('@').map_or("", |at| &rest[..=at]);
        let port = like
            .filter(|it| it.text.starts_with("ssh://"))
            .and(rest.rsplit_once(':'));
        let port = port
            .and_then(|(_, port)| port.parse::<u16>().ok())
            .map_or(String::new(), |it| format!(":{it}"));
        let name = name.parse::<Self>().ok()?.name;
        let host = match address.and_then(|it| it.parse().ok()) {
            Some(IpAddr::V6(address)) => format!("[{address}]"),
            Some(IpAddr::V4(address)) => address.to_string(),
            None => name.clone(),
        };
        let Self { text, .. } = format!("ssh://{user}{host}{port}").parse().ok()?;
        Some(Self { text, name })
    }
}

impl FromStr for Destination {
    type Err = InvalidDestination;

    fn from_str(text: &str) -> Result<Self, InvalidDestination> {
        let is_word = |word: &str| {
            (1..=240).contains(&word.len())
                && !word.starts_with(['-', '.'])
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c))
        };
        let rest = text.strip_prefix("ssh://").unwrap_or(text);
        let (users, host) = rest.rsplit_once('@').unwrap_or(("user", rest));
        // An IPv6 address has brackets around it in a URI.
        let bracketed = host.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let name = bracketed.map_or(host.to_owned(), |(address, port)| [address, port].concat());
        if !is_word(&name) || !users.split('@').all(is_word) {
            return Err(InvalidDestination);
        }
        let text = text.to_owned();
        Ok(Self { text, name })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_the_host_without_its_user() {
        for (text, name) in [
            ("10.0.0.1", "10.0.0.1"),
            ("root@pve-1.lan", "pve-1.lan"),
            ("ann@corp.example@pve_1", "pve_1"),
            ("ssh://root@pve-1:2222", "pve-1:2222"),
            ("ssh://[::1]:2222", "::1:2222"),
        ] {
            assert_eq!(text.parse::<Destination>().unwrap().name(), name);
        }
    }

    #[test]
    fn options_paths_and_shell_words_are_refused() {
        for text in [
            "", "-V", "-l@a", "a@-V", "ssh://-V", "[-V]", "../a", ".a", "a/b", "a b", "a;b", "$a",
            "`a`@b", "a\nb", "a@",
        ] {
            assert!(text.parse::<Destination>().is_err(), "{text:?}");
        }
    }
}
