//! The flags that say what an input is for. Every command that reads a kind has the same ones.
//! A doc comment on one of these structs would become a command's help.

use std::path::PathBuf;

use hostcap_compute::k8s::Selector;

#[derive(Clone, Default, clap::Args)]
pub(crate) struct HostArgs {
    /// Take the hosts from these inputs [default: those in the other inputs]
    #[arg(long, alias = "node", value_name = "INPUT", num_args = 1..)]
    pub(crate) nodes: Vec<PathBuf>,

    /// Read the current kubeconfig context: its Nodes, and its VMs and classes unless others are given
    #[arg(long)]
    pub(crate) cluster: bool,

    /// Keep only the hosts whose labels match, as in `zone=a,!spot`
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub(crate) selector: Option<Selector>,

    /// Go on without the hosts that cannot be read; the result may not hold for them
    #[arg(long)]
    pub(crate) skip_invalid: bool,
}

#[derive(clap::Args)]
pub(crate) struct VmArgs {
    /// Take the VMs from these inputs [default: the cluster's, or those in the other inputs]
    #[arg(long, alias = "vm", value_name = "INPUT", num_args = 1..)]
    pub(crate) vms: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct ClassArgs {
    /// Take the classes from this input or, with --cluster, the live class of this name; may be
    /// repeated [default: the cluster's, or those in the other inputs]
    #[arg(long, alias = "classes", value_name = "INPUT|NAME")]
    pub(crate) class: Vec<PathBuf>,
}

impl HostArgs {
    /// Whether the flags name a fleet.
    pub(crate) fn are_given(&self) -> bool {
        self.cluster || !self.nodes.is_empty()
    }

    /// The same choice of hosts, for inputs that stand beside that fleet.
    pub(crate) fn for_other_inputs(&self) -> Self {
        Self {
            nodes: Vec::new(),
            cluster: false,
            ..self.clone()
        }
    }
}
