//! The facts that a user can vouch for, where nothing shows them.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A kind of fact that the user vouches for. It fills gaps in the evidence, and never overrides it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Assumed {
    /// The hosts reach the same disks.
    Storage,
    /// The hosts have the same networks.
    Networks,
    /// No rule of the cluster stands in the way.
    Cluster,
}

/// A word that names no [`Assumed`].
#[derive(Debug, thiserror::Error)]
#[error("it is not one of storage, networks and cluster")]
pub struct UnknownAssumption;

impl Assumed {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Storage, Self::Networks, Self::Cluster];

    /// What is taken to be true, as a clause that follows "assuming that".
    pub fn clause(self) -> &'static str {
        match self {
            Self::Storage => "the hosts reach the same disks",
            Self::Networks => "the hosts have the same networks",
            Self::Cluster => "no rule of the cluster stands in the way",
        }
    }
}

/// The word that `--assume` takes.
impl fmt::Display for Assumed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Assumed {
    type Err = UnknownAssumption;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let is_named = |kind: &Self| kind.to_string() == word.trim();
        Self::ALL
            .into_iter()
            .find(is_named)
            .ok_or(UnknownAssumption)
    }
}
