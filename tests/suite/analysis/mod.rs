//! `explain`, `plan`, `can-migrate`, `check` and `diff`.
