//! Probing this machine, and `collect`.
