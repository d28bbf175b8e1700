//! Which cluster commands talk to.

use std::path::PathBuf;

use anyhow::Result;
use hostcap_controller::client::{self, Client, Error};

use crate::context::block_on;

// kubectl's flags of the same names. A doc comment here would become the program's help.
#[derive(Clone, clap::Args)]
pub(crate) struct ClusterArgs {
    /// Read this kubeconfig instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE", display_order = 901)]
    kubeconfig: Option<PathBuf>,

    /// Use this context of the kubeconfig instead of its current one
    #[arg(long, global = true, value_name = "NAME", display_order = 902)]
    context: Option<String>,
}

impl ClusterArgs {
    pub(crate) async fn connect(&self) -> Result<Client, Error> {
        client::connect_to(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    /// Connects and makes some calls, for a command that has no async runtime of its own.
    pub(crate) fn read<T>(&self, read: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> Result<T> {
        block_on(async { Ok(read(&self.connect().await?).await?) })
    }

    /// With this context, unless the flags name one.
    pub(crate) fn or_context(&self, context: Option<&str>) -> Self {
        let context = self.context.as_deref().or(context).map(str::to_owned);
        Self {
            context,
            ..self.clone()
        }
    }

    /// The files that may say how to reach the cluster.
    pub(crate) fn kubeconfigs(&self) -> Vec<PathBuf> {
        let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let usual = std::env::home_dir().map(|home| home.join(".kube/config"));
        let named = self.kubeconfig.clone();
        (std::env::split_paths(&listed).chain(named).chain(usual)).collect()
    }

    /// The name of the kubeconfig context that [`connect`](Self::connect) uses, if it uses one.
    pub(crate) fn context_name(&self) -> Option<String> {
        (self.context.clone()).or_else(|| client::current_context(self.kubeconfig.as_deref()))
    }
}
