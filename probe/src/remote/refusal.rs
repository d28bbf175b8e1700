//! Why `ssh`, `sudo` or the host's shell failed, in words that hold no secret.
//!
//! Their error output may repeat a login script, a banner or a `ProxyCommand` with a password. So it
//! is never quoted: it only chooses among these phrases.

/// The first that the output holds is the cause.
const KNOWN_CAUSES: [&str; 23] = [
    "sudo: a password is required",
    "sudo: command not found",
    "sudo: not found",
    "you must have a tty to run sudo",
    "is not in the sudoers file",
    "is not allowed to execute",
    "Host key verification failed",
    "Too many authentication failures",
    "Permission denied",
    "Could not resolve hostname",
    "Connection refused",
    "Connection timed out",
    "No route to host",
    "Network is unreachable",
    "Connection reset",
    "Connection closed",
    "Unable to negotiate",
    "Bad configuration option",
    "bad configuration options",
    "Bad owner or permissions",
    "Can't open user config file",
    "can't cd",
    "No such file or directory",
];

pub(super) fn cause_in(errors: &str) -> &'static str {
    let known = KNOWN_CAUSES.into_iter().find(|it| errors.contains(it));
    known.unwrap_or("the login or the shell failed; log in by hand to see why")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_of_the_output_is_quoted() {
        let errors = ".bashrc: export: `PW=hunter2 x': not a valid identifier";
        assert!(!cause_in(errors).contains("hunter2"));
        let errors = format!("{errors}; root@a: Permission denied (publickey).");
        assert_eq!(cause_in(&errors), "Permission denied");
    }
}
