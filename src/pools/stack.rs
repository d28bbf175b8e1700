//! The `--stack` argument.

use anyhow::{Result, bail};
use hostcap_compute::cpu::Stack;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct StackArgs {
    /// The oldest releases that the result must work on, such as debian-12 or qemu-7.2,libvirt-9.0
    ///
    /// A name is qemu-X.Y, libvirt-X.Y, pve-X[.Y], nova-X, debian-12, debian-13, debian-sid,
    /// ubuntu-22.04, ubuntu-24.04, kubevirt-X.Y, openshift-X.Y, harvester-X.Y or deckhouse-X.Y.
    /// A host's own releases and lists of names count as well.
    #[arg(long, value_name = "NAME[,NAME...]", value_parser = catalogued_stack)]
    stack: Vec<(String, Stack)>,
}

impl StackArgs {
    /// The arguments as they were given.
    pub(crate) fn names(&self) -> Vec<String> {
        self.stack.iter().map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn of_names(names: &[String]) -> Result<Self> {
        let stack = names.iter().map(|name| catalogued_stack(name));
        Ok(Self {
            stack: stack.collect::<Result<_>>()?,
        })
    }

    /// `context` with a catalog for this stack. Inputs must be read with it, since a newer stack
    /// makes the readers decode more features.
    pub(crate) fn apply(&self, context: &Context) -> Context {
        if self.stack.is_empty() {
            return context.clone();
        }
        let named = self.stack.iter();
        let oldest = named.fold(Stack::default(), |oldest, (_, stack)| oldest.oldest(stack));
        context.with_catalog(context.catalog().for_stack(oldest))
    }
}

/// Refuses a release that is older than the catalog, of which nothing could be promised.
fn catalogued_stack(text: &str) -> Result<(String, Stack)> {
    let stack: Stack = text.parse()?;
    for (component, release) in stack.releases() {
        if let Some((oldest, _)) = component.catalogued_releases()
            && release < oldest
        {
            let named = component.titled(release);
            bail!("{named} is older than the catalog, which starts at {oldest}");
        }
    }
    Ok((text.to_owned(), stack))
}
