//! `hostcap maintain`.

mod cluster;
mod kubevirt;
