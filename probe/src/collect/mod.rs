//! Captures hosts through the user's `ssh`.
