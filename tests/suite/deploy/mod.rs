//! The chart, the scripts and the workflows.

mod cluster_script;
