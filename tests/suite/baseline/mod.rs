//! `baseline`, its exports, `demo` and `report`.
