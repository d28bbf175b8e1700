//! Keeps every class's status true.
