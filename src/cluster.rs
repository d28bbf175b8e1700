//! Which cluster commands talk to.

use std::path::PathBuf;
use std::sync::OnceLock;

use hostcap_controller::client::{self, Client, Error};

/// A process talks to one cluster, so its choice is kept here rather than passed to every reader.
static CHOSEN: OnceLock<ClusterArgs> = OnceLock::new();

// kubectl's flags of the same names. A doc comment here would become the program's help.
#[derive(Default, clap::Args)]
pub(crate) struct ClusterArgs {
    /// Read this kubeconfig instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE", display_order = 901)]
    kubeconfig: Option<PathBuf>,

    /// Use this context of the kubeconfig instead of its current one
    #[arg(long, global = true, value_name = "NAME", display_order = 902)]
    context: Option<String>,
}

impl ClusterArgs {
    pub(crate) fn choose(self) {
        CHOSEN.get_or_init(|| self);
    }
}

pub(crate) async fn connect() -> Result<Client, Error> {
    let chosen = CHOSEN.get_or_init(ClusterArgs::default);
    client::connect_to(chosen.kubeconfig.as_deref(), chosen.context.as_deref()).await
}

/// The files that may say how to reach the cluster.
pub(crate) fn kubeconfigs() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let named = CHOSEN.get().and_then(|chosen| chosen.kubeconfig.clone());
    let usual = std::env::home_dir().map(|home| home.join(".kube/config"));
    (std::env::split_paths(&listed).chain(named).chain(usual)).collect()
}

/// The name of the kubeconfig context that [`connect`] uses, if it uses one.
pub(crate) fn context_name() -> Option<String> {
    let chosen = CHOSEN.get_or_init(ClusterArgs::default);
    (chosen.context.clone()).or_else(|| client::current_context(chosen.kubeconfig.as_deref()))
}
