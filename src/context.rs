//! What the global flags resolve to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use hostcap_compute::Fleet;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::fleet::Assumed;
use hostcap_compute::host::Host;

use crate::cluster::ClusterArgs;

#[derive(Clone)]
pub(crate) struct Context {
    loaded: Option<&'static Catalog>,
    /// The folder that `loaded` was read from.
    pub(crate) cpu_map: Option<PathBuf>,
    pub(crate) assumed: BTreeSet<Assumed>,
    pub(crate) cluster: ClusterArgs,
}

impl Context {
    pub(crate) fn new(
        cpu_map: Option<&Path>,
        assumed: BTreeSet<Assumed>,
        cluster: ClusterArgs,
    ) -> Result<Self> {
        let loaded = cpu_map.map(hostcap_probe::cpu_map::load).transpose();
        let loaded = loaded.context("cannot read the CPU map")?;
        Ok(Self {
            loaded: loaded.map(|catalog| &*Box::leak(Box::new(catalog))),
            cpu_map: cpu_map.map(Path::to_owned),
            assumed,
            cluster,
        })
    }

    /// This context with another catalog, which lives as long as the process.
    pub(crate) fn with_catalog(&self, catalog: Catalog) -> Self {
        let mut context = self.clone();
        context.loaded = Some(Box::leak(Box::new(catalog)));
        context
    }

    /// A fleet of these hosts, under the global flags.
    pub(crate) fn fleet<'a>(&self, hosts: impl IntoIterator<Item = &'a Host>) -> Fleet<'a> {
        Fleet::new(hosts)
            .with_catalog(self.catalog())
            .assuming(self.assumed.iter().copied())
    }

    pub(crate) fn catalog(&self) -> &'static Catalog {
        self.loaded.unwrap_or_else(Catalog::builtin)
    }
}

/// Runs work that talks to a cluster. Commands that do not call this never start a runtime.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build();
    runtime
        .context("cannot start the async runtime")?
        .block_on(work)
}
