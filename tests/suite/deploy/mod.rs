//! The chart, the scripts and the workflows.

mod argocd;
mod chart;
mod deckhouse;
mod install;
mod openshift;
mod privilege;
mod prometheus;
mod textfile;
