//! The flags that choose the hosts of the pools, and a guest's features.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use hostcap_compute::baseline::{self, Options, PoolRequest, Profile};
use hostcap_compute::cpu::FeatureSet;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;

use super::StackArgs;
use crate::input::{HostArgs, Loader, Subject};

// For the commands that are chiefly about hosts. A doc comment here would become their help.
#[derive(clap::Args)]
pub(crate) struct PoolArgs {
    /// Files, folders or archives of hosts, or - for standard input: hostcap reports, Nodes from
    /// kubectl, libvirt XML, cpuid -r, lscpu or /proc/cpuinfo. model:NAME is a hypothetical host of
    /// that CPU model
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    pub(crate) hosts: HostArgs,

    #[command(flatten)]
    profile: ProfileArgs,

    #[command(flatten)]
    pub(crate) stack: StackArgs,
}

#[derive(clap::Args)]
pub(crate) struct ProfileArgs {
    /// Which of the common features a guest gets
    #[arg(long, default_value_t, value_parser = profiles())]
    profile: Profile,

    /// Give these features although the profile leaves them out
    #[arg(long, value_name = "FEATURE", value_delimiter = ',')]
    keep: Vec<String>,

    /// Leave out these features, and all that need them
    #[arg(long, value_name = "FEATURE", value_delimiter = ',')]
    drop: Vec<String>,
}

fn profiles() -> impl TypedValueParser<Value = Profile> {
    PossibleValuesParser::new([
        PossibleValue::new("safe").help("Also leave out what breaks migration"),
        PossibleValue::new("exact").help("Leave out only what no guest can be given"),
    ])
    .try_map(|name| name.parse::<Profile>())
}

impl ProfileArgs {
    pub(crate) fn options<'a>(
        &self,
        catalog: &Catalog,
        hosts: impl IntoIterator<Item = &'a Host> + Clone,
    ) -> Result<Options> {
        let options = Options {
            profile: self.profile,
            keep: known_features("--keep", &self.keep, catalog, hosts.clone())?,
            drop: known_features("--drop", &self.drop, catalog, hosts.clone())?,
        };
        options.validate(catalog, hosts)?;
        Ok(options)
    }
}

impl PoolArgs {
    pub(crate) fn loader(&self) -> Loader<'_> {
        Loader::new(Subject::Hosts, &self.inputs, &self.hosts)
    }

    /// A request for all pools of `hosts`, with these options.
    pub(crate) fn request<'a>(
        &self,
        catalog: &Catalog,
        hosts: impl IntoIterator<Item = &'a Host> + Clone,
    ) -> Result<PoolRequest> {
        let mut request = PoolRequest::default();
        request.options = self.profile.options(catalog, hosts)?;
        request.skip_invalid = self.hosts.skip_invalid;
        Ok(request)
    }
}

/// The features given to `flag`. A mistyped one is an error, since it would silently do nothing.
pub(crate) fn known_features<'a>(
    flag: &'static str,
    names: &[String],
    catalog: &Catalog,
    hosts: impl IntoIterator<Item = &'a Host> + Clone,
) -> Result<FeatureSet> {
    baseline::known_features(catalog, names.iter().map(String::as_str), hosts).context(flag)
}
