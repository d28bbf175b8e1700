//! The VirtualMachineClass CRD, generated from the Rust types.

mod schema;

use hostcap_compute::class::{DEFAULT_ANNOTATION, GROUP, KIND, PLURAL, Version};
use k8s_openapi::ByteString;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceConversion, CustomResourceDefinition,
    CustomResourceDefinitionNames, CustomResourceDefinitionSpec, CustomResourceDefinitionVersion,
    CustomResourceSubresourceStatus, CustomResourceSubresources, CustomResourceValidation,
    ServiceReference, WebhookClientConfig, WebhookConversion,
};
use kube::Resource;
use kube::core::ObjectMeta;

pub(crate) const NAME: &str = "virtualmachineclasses.virtualization.deckhouse.io";
pub(crate) const CONVERT_PATH: &str = "/convert";

/// How the API server reaches the conversion webhook.
#[derive(Clone, Debug)]
pub struct Conversion {
    /// The webhook's address.
    pub endpoint: Endpoint,
    /// The authorities to trust, in PEM. Without them, something else has to inject a bundle.
    pub ca_bundle: Option<Vec<u8>>,
    /// The version in which classes are stored.
    pub storage: Version,
}

/// The address of the conversion webhook.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// A Service in the cluster.
    Service {
        /// The Service's namespace.
        namespace: String,
        /// The Service's name.
        name: String,
        /// The Service's port.
        port: u16,
    },
    /// `https://HOST:PORT`, to which `/convert` is added if it is not there.
    Url(String),
}

/// The class CRD. With a conversion webhook it serves both versions; without one, v1alpha3 alone.
pub fn definition(conversion: Option<&Conversion>) -> CustomResourceDefinition {
    let storage = conversion.map_or(Version::V1alpha3, |conversion| conversion.storage);
    let served = Version::ALL.into_iter().rev();
    let served = served.filter(|&version| conversion.is_some() || version == storage);
    CustomResourceDefinition {
        metadata: ObjectMeta {
            name: Some(NAME.to_owned()),
            ..ObjectMeta::default()
        },
        spec: CustomResourceDefinitionSpec {
            group: GROUP.to_owned(),
            scope: "Cluster".to_owned(),
            names: CustomResourceDefinitionNames {
                kind: KIND.to_owned(),
                list_kind: Some(format!("{KIND}List")),
                plural: PLURAL.to_owned(),
                singular: Some(KIND.to_lowercase()),
                short_names: Some(vec!["vmc".to_owned(), "vmclass".to_owned()]),
                categories: Some(vec!["virtualization-cluster".to_owned()]),
            },
            versions: served.map(|version| serve(version, storage)).collect(),
            conversion: conversion.map(Conversion::stanza),
            preserve_unknown_fields: None,
        },
        status: None,
    }
}

/// Whether Deckhouse installed the CRD, and so has a controller of its own for it.
pub(crate) fn is_owned_by_deckhouse(crd: &impl Resource) -> bool {
    let labels = crd.meta().labels.as_ref();
    labels
        .and_then(|labels| labels.get("heritage"))
        .is_some_and(|owner| owner == "deckhouse")
}

impl Conversion {
    /// The CRD's `spec.conversion`.
    fn stanza(&self) -> CustomResourceConversion {
        let mut client = WebhookClientConfig {
            ca_bundle: self.ca_bundle.clone().map(ByteString),
            ..WebhookClientConfig::default()
        };
        match &self.endpoint {
            Endpoint::Url(url) => {
                let base = url.trim_end_matches('/').trim_end_matches(CONVERT_PATH);
                client.url = Some(format!("{base}{CONVERT_PATH}"));
            }
            Endpoint::Service {
                namespace,
                name,
                port,
            } => {
                client.service = Some(ServiceReference {
                    namespace: namespace.clone(),
                    name: name.clone(),
                    path: Some(CONVERT_PATH.to_owned()),
                    port: Some((*port).into()),
                });
            }
        }
        CustomResourceConversion {
            strategy: "Webhook".to_owned(),
            webhook: Some(WebhookConversion {
                client_config: Some(client),
                conversion_review_versions: vec!["v1".to_owned()],
            }),
        }
    }
}

fn serve(version: Version, storage: Version) -> CustomResourceDefinitionVersion {
    CustomResourceDefinitionVersion {
        name: version.name().to_owned(),
        served: true,
        storage: version == storage,
        deprecated: (version == Version::V1alpha2).then_some(true),
        schema: Some(CustomResourceValidation {
            open_api_v3_schema: Some(schema::of(version)),
        }),
        subresources: Some(CustomResourceSubresources {
            status: Some(CustomResourceSubresourceStatus(serde_json::json!({}))),
            scale: None,
        }),
        additional_printer_columns: Some(columns()),
        ..CustomResourceDefinitionVersion::default()
    }
}

fn columns() -> Vec<CustomResourceColumnDefinition> {
    let column = |name: &str, type_: &str, path: &str| CustomResourceColumnDefinition {
        name: name.to_owned(),
        type_: type_.to_owned(),
        json_path: path.to_owned(),
        ..CustomResourceColumnDefinition::default()
    };
    let condition = |name: &str| {
        let path = format!(".status.conditions[?(@.type==\"{name}\")].status");
        column(name, "string", &path)
    };
    let wide = |name: &str| CustomResourceColumnDefinition {
        priority: Some(1),
        ..condition(name)
    };
    let is_default = DEFAULT_ANNOTATION.replace('.', "\\.");
    let is_default = format!(".metadata.annotations.{is_default}");
    vec![
        column("Phase", "string", ".status.phase"),
        column("Type", "string", ".spec.cpu.type"),
        // A column shows its first match, and a class has at most one of the two.
        column("Model", "string", ".*['cpu.model','cpuModel.name']"),
        condition("MigrationSafe"),
        column("IsDefault", "string", &is_default),
        wide("Schedulable"),
        wide("Drifted"),
        column("Age", "date", ".metadata.creationTimestamp"),
    ]
}
