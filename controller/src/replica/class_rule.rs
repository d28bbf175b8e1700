//! The rule that sends classes to our validating webhook.
//!
//! A manifest cannot see whose CRD a cluster has, and a webhook that fails closed would block
//! Deckhouse's classes while no replica answers. So the chart installs the webhook without a rule,
//! and a replica adds the rule once it has seen that the CRD is not Deckhouse's.

use std::convert::Infallible;
use std::time::Duration;

use hostcap_compute::class::{GROUP, PLURAL, Version};
use k8s_openapi::api::admissionregistration::v1::{
    RuleWithOperations, ValidatingWebhookConfiguration,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, PostParams};
use tokio::time::sleep;

use crate::client::{Backoff, Client, Error, Retries};
use crate::crd;

/// The class webhook's name in the chart.
const WEBHOOK: &str = "classes.hostcap.io";
const POLL: Duration = Duration::from_secs(5);
const FAILURE: &str = "cannot keep the rule of the class webhook";

pub(super) struct ClassRule<'a> {
    pub(super) client: &'a Client,
    /// The names of the ValidatingWebhookConfigurations that may hold the webhook.
    pub(super) configurations: &'a [String],
}

impl ClassRule<'_> {
    /// Runs before the CRD is installed, so that no class slips past the webhook, and before a
    /// replica refuses Deckhouse's CRD, so that it leaves no rule behind.
    pub(super) async fn set_at_start(&self) {
        if let Err(cause) = self.update(true).await {
            tracing::warn!(%cause, "{FAILURE}");
        }
    }

    /// Follows a configuration that is applied again, and a CRD that changes hands.
    pub(super) async fn keep(&self) -> Infallible {
        let mut retries = Retries::new(FAILURE, Backoff::new(POLL / 25, POLL));
        loop {
            sleep(retries.pause(self.update(false).await, POLL)).await;
        }
    }

    /// A missing CRD counts as ours only if this replica `is_starting`, and so is about to install it.
    async fn update(&self, is_starting: bool) -> Result<(), Error> {
        let api = Api::<ValidatingWebhookConfiguration>::all(self.client.kube());
        let crds = Api::<CustomResourceDefinition>::all(self.client.kube());
        for name in self.configurations {
            let Some(mut configuration) = api.get_opt(name).await? else {
                continue;
            };
            let mut webhooks = configuration.webhooks.iter_mut().flatten();
            let Some(webhook) = webhooks.find(|webhook| webhook.name == WEBHOOK) else {
                continue;
            };
            let crd = crds.get_metadata_opt(crd::NAME).await?;
            let is_ours = crd.map_or(is_starting, |crd| !crd::is_owned_by_deckhouse(&crd));
            let has_rule = webhook.rules.iter().flatten().next().is_some();
            if has_rule != is_ours {
                webhook.rules = is_ours.then(|| vec![rule()]);
                api.replace(name, &PostParams::default(), &configuration)
                    .await?;
                tracing::info!(name, checks_classes = is_ours, "switched the class webhook");
            }
        }
        Ok(())
    }
}

fn rule() -> RuleWithOperations {
    let list = |items: &[&str]| Some(items.iter().map(|&item| item.to_owned()).collect());
    RuleWithOperations {
        api_groups: list(&[GROUP]),
        api_versions: list(&[Version::V1alpha3.name()]),
        resources: list(&[PLURAL]),
        operations: list(&["CREATE", "UPDATE"]),
        scope: Some("Cluster".to_owned()),
    }
}
