//! Takes logins, keys and tokens out of the address of a disk or a server.

/// What stands in place of a value that was taken out.
pub(super) const REMOVED: &str = "removed";

/// Whether a setting or attribute that hostcap does not know is named like a credential.
pub(super) fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = ["passw", "passphrase", "secret", "token", "credential"];
    words.iter().any(|word| name.contains(word))
}

/// A text that may end in a URL, in one of QEMU's `json:` names, or in options such as Ceph's
/// `:key=`. Any other text stays as it is.
pub(super) fn without_credentials(text: &str) -> String {
    if let Some((before, _)) = text.split_once("json:{") {
        return format!("{before}json:{REMOVED}");
    }
    let Some((scheme, rest)) = text.split_once("://") else {
        return before_secret_option(text).to_owned();
    };
    let place = match rest.rsplit_once('@') {
        // The @ may be part of the query, or the ? part of the password.
        Some((login, _)) if login.contains('?') => REMOVED,
        Some((_, place)) => place,
        None => rest,
    };
    before_secret_option(&format!("{scheme}://{}", without_query(place))).to_owned()
}

pub(super) fn without_query(address: &str) -> &str {
    address.split('?').next().unwrap_or_default()
}

/// A secret may hold the separators, so all that follows it goes too.
fn before_secret_option(text: &str) -> &str {
    let mut separators = text.match_indices([':', ';', ',']).map(|(at, _)| at);
    let starts_secret = |at: &usize| {
        let option = text[at + 1..].split([':', ';', ',']).next();
        let name = option.and_then(|option| Some(option.split_once('=')?.0.trim()));
        name.is_some_and(|name| name.ends_with("key") || names_a_secret(name))
    };
    &text[..separators.find(starts_secret).unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_only_its_place() {
        for (given, kept) in [
            ("iscsi://me%hunter2@san/iqn.a:b/1", "iscsi://san/iqn.a:b/1"),
            ("https://me:hun/t@er2@web/a?sig=hunter2", "https://web/a"),
            ("https://web/a?by=me@lan&sig=hunter2", "https://removed"),
            ("https://web/a;token=hunter2", "https://web/a"),
            ("rbd:pool/a:key=hunter2:id=me", "rbd:pool/a"),
            (r#"json:{"password":"hunter2"}"#, "json:removed"),
            ("pool/a@snapshot", "pool/a@snapshot"),
            ("/var/lib/secret/a.qcow2", "/var/lib/secret/a.qcow2"),
        ] {
            assert_eq!(without_credentials(given), kept);
        }
    }
}
