//! Rules that only unusual inputs reach.
