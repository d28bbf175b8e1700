//! The chart, the scripts and the workflows.

mod chart;
mod install;
mod privilege;
