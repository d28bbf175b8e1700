//! The host that this program runs on.
