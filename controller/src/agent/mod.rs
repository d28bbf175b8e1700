//! Keeps one Node's labels true.
