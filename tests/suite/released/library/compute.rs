//! The public paths of `hostcap-compute` 0.1.0, listed from rustdoc's JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};
use std::str::FromStr;
use std::sync::Arc;

use hostcap_compute::{
    analysis, baseline, catalog, class, evaluate, export, feature, host, labels, node, prose,
    quantity, selector, sizing, vm, workload,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[rustfmt::skip]
fn analysis<'a>() {
    fields!(analysis::Blame<'a> { arch: host::Arch, vendor: Option<host::Vendor>, pool_size: usize, hosts: Vec<&'a str>, cpus: Vec<String>, features: feature::FeatureSet, unproven: feature::FeatureSet, level: Option<feature::Level>, model: Option<String> });
    implements!(analysis::Blame<'a>: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&analysis::Blame<'a>) -> String = analysis::Blame::sentence;
    fields!(analysis::Patch<'a> { hosts: Vec<&'a str>, features: feature::FeatureSet });
    implements!(analysis::Patch<'a>: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&analysis::Patch<'a>) -> String = analysis::Patch::sentence;
    let _: fn(&catalog::Catalog, &[analysis::Group<'a>], &baseline::Options) -> Vec<analysis::Blame<'a>> = analysis::blame;
    let _: fn(&[analysis::Group<'a>]) -> Vec<analysis::Patch<'a>> = analysis::patches;
    fields!(analysis::PoolChange { title: String, arch: host::Arch, vendor: Option<host::Vendor>, before: Option<analysis::PoolState>, after: Option<analysis::PoolState>, lost: feature::FeatureSet, gained: feature::FeatureSet, old_model_fits: bool });
    implements!(analysis::PoolChange: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&analysis::PoolChange) -> bool = analysis::PoolChange::is_none;
    fields!(analysis::PoolState { hosts: usize, model: Option<String>, level: Option<feature::Level>, physical_address_bits: Option<u8>, machine_type: Option<String> });
    implements!(analysis::PoolState: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&catalog::Catalog, &[&host::Host], &[&host::Host], &baseline::Options) -> Vec<analysis::PoolChange> = analysis::pool_changes;
    fields!(analysis::ClassAccount { name: String, phase: class::Phase, model: Option<String>, features: feature::FeatureSet, problems: Vec<String>, nodes: Vec<analysis::Standing>, stored_phase: Option<class::Phase>, differences: Vec<analysis::Difference> });
    implements!(analysis::ClassAccount: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&class::VirtualMachineClass, &evaluate::NodeIndex, &evaluate::Circumstances<'_>) -> analysis::ClassAccount = analysis::ClassAccount::of;
    fields!(analysis::ClassChange { name: String, phase_before: class::Phase, phase_after: class::Phase, nodes_before: usize, nodes_after: usize, gained: Vec<String>, lost: Vec<analysis::Standing>, refused: Vec<analysis::Standing>, problems: Vec<String> });
    implements!(analysis::ClassChange: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&class::VirtualMachineClass, &evaluate::NodeIndex, &evaluate::NodeIndex, &evaluate::Circumstances<'_>) -> analysis::ClassChange = analysis::ClassChange::of;
    let _: fn(&analysis::ClassChange) -> bool = analysis::ClassChange::is_harmed;
    fields!(analysis::Difference { hosts: Vec<String>, listed: bool, why: String });
    implements!(analysis::Difference: Clone, Debug, Eq, Send, Serialize, Sync);
    fields!(analysis::Standing { hosts: Vec<String>, available: bool, reason: String, lacks_model: Option<String>, lacks_features: feature::FeatureSet });
    implements!(analysis::Standing: Clone, Debug, Eq, Send, Serialize, Sync);
    fields!(analysis::Capabilities { features: feature::FeatureSet, models: BTreeSet<String>, machine_types: BTreeSet<String>, others: BTreeSet<String> });
    implements!(analysis::Capabilities: Clone, Debug, Default, Ord, Send, Serialize, Sync);
    let _: fn(&analysis::Capabilities) -> bool = analysis::Capabilities::is_empty;
    fields!(analysis::Delta { lost: analysis::Capabilities, gained: analysis::Capabilities, unconfirmed: analysis::Capabilities, updates: Vec<String> });
    implements!(analysis::Delta: Clone, Debug, Default, Ord, Send, Serialize, Sync);
    let _: fn(&analysis::Delta) -> bool = analysis::Delta::is_loss;
    fields!(analysis::Diff<'a> { changes: Vec<analysis::HostChange<'a>>, unchanged: usize, removed: Vec<&'a str>, added: Vec<&'a str> });
    implements!(analysis::Diff<'a>: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&[&'a host::Host], &[&'a host::Host]) -> analysis::Diff<'a> = analysis::Diff::of;
    let _: fn(&analysis::Diff<'a>) -> bool = analysis::Diff::is_loss;
    fields!(analysis::HostChange<'a> { hosts: Vec<&'a str>, delta: analysis::Delta });
    implements!(analysis::HostChange<'a>: Clone, Debug, Eq, Send, Serialize, Sync);
    implements!(analysis::Group<'a>: Clone, Debug, Send, Sync);
    let _: fn(&'a host::Host) -> analysis::Group<'a> = analysis::Group::of_one;
    let _: fn(&'a analysis::Group<'a>) -> &'a [&'a host::Host] = analysis::Group::hosts;
    let _: fn(&analysis::Group<'a>) -> &'a host::Host = analysis::Group::first;
    { fn call<'a>(a: &analysis::Group<'a>) -> impl Iterator<Item = &'a str> { analysis::Group::names(a) } }
    let _: fn(&analysis::Group<'a>) -> Option<host::Offer<'a>> = analysis::Group::offer;
    let _: fn(&analysis::Group<'a>) -> Option<&'a host::Vendor> = analysis::Group::vendor;
    let _: fn(&analysis::Group<'a>) -> String = analysis::Group::cpu;
    let _: fn(&analysis::Group<'a>) -> analysis::GroupSummary<'a> = analysis::Group::summary;
    fields!(analysis::GroupSummary<'a> { cpu: String, hosts: Vec<&'a str> });
    implements!(analysis::GroupSummary<'a>: Clone, Debug, Eq, Send, Serialize, Sync);
    { fn call<'a>(a: impl IntoIterator<Item = &'a host::Host>) -> Vec<analysis::Group<'a>> { analysis::groups(a) } }
    variants!(analysis::Clock { Free, FixedHz(u64), OfFirstHost });
    implements!(analysis::Clock: Copy, Debug, Default, Eq, Hash, Send, Serialize, Sync);
    fields!(analysis::GuestCpu { arch: host::Arch, vendor: Option<host::Vendor>, model: Option<String>, require: feature::FeatureSet, disable: feature::FeatureSet, forbid: feature::FeatureSet, unknown: feature::FeatureSet, passthrough: bool, physical_address_bits: Option<u8>, clock: analysis::Clock, machine_type: Option<String> });
    implements!(analysis::GuestCpu: Clone, Debug, Default, Eq, Hash, Send, Serialize, Sync);
    let _: fn(&catalog::Catalog, &analysis::Group<'_>, &baseline::Options) -> analysis::GuestCpu = analysis::GuestCpu::of_group;
    let _: fn(&analysis::GuestCpu, &catalog::Catalog) -> feature::FeatureSet = analysis::GuestCpu::features;
    fields!(analysis::Judged<'a> { hosts: Vec<&'a str>, verdict: analysis::Verdict });
    implements!(analysis::Judged<'a>: Clone, Debug, Eq, Send, Serialize, Sync);
    fields!(analysis::Matrix<'a> { groups: Vec<analysis::GroupSummary<'a>>, verdicts: Vec<Vec<analysis::Verdict>> });
    implements!(analysis::Matrix<'a>: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&catalog::Catalog, &[analysis::Group<'a>], &baseline::Options) -> analysis::Matrix<'a> = analysis::Matrix::of;
    let _: [&'static str; 4] = analysis::NEVER_CHECKED;
    let _: fn(&catalog::Catalog, &analysis::GuestCpu, &analysis::Group<'_>, &analysis::Group<'_>) -> analysis::Verdict = analysis::can_migrate;
    let _: fn(&catalog::Catalog, &analysis::GuestCpu, &analysis::Group<'_>, &[analysis::Group<'a>]) -> Vec<analysis::Judged<'a>> = analysis::destinations;
    fields!(analysis::Outline { model: Option<String>, level: Option<feature::Level>, hosts: usize, features: usize });
    implements!(analysis::Outline: Clone, Debug, Eq, Send, Serialize, Sync);
    fields!(analysis::Plan<'a> { objective: &'static str, exact: bool, cpu_types: usize, score: usize, ideal_score: usize, pools: Vec<analysis::PlannedPool>, steps: Vec<analysis::Step>, unplaced: Vec<&'a str> });
    implements!(analysis::Plan<'a>: Clone, Debug, PartialEq, Send, Serialize, Sync);
    fields!(analysis::PlannedPool { name: String, pool: baseline::Pool, selector: selector::Selector });
    implements!(analysis::PlannedPool: Clone, Debug, PartialEq, Send, Serialize, Sync);
    literal!(analysis::Request { max_pools: usize, min_hosts: usize, name: &'a str });
    implements!(analysis::Request<'a>: Copy, Debug, Eq, Send, Sync);
    fields!(analysis::Step { pools: usize, score: usize, gain: usize, new_pools: Vec<analysis::Outline> });
    implements!(analysis::Step: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(usize) -> analysis::TooFewPools = analysis::TooFewPools;
    implements!(analysis::TooFewPools: Send, Sync, std::error::Error);
    let _: fn(&catalog::Catalog, &[Vec<&'a host::Host>], &baseline::Options, analysis::Request<'_>) -> Result<analysis::Plan<'a>, analysis::TooFewPools> = analysis::plan;
    variants!(analysis::Answer { Yes, Unknown, No });
    implements!(analysis::Answer: Copy, Debug, Default, Hash, Ord, Send, Serialize, Sync);
    let _: fn(analysis::Answer) -> &'static str = analysis::Answer::as_str;
    fields!(analysis::Reason { topic: analysis::Topic, message: String, features: feature::FeatureSet });
    implements!(analysis::Reason: Clone, Debug, Display, Hash, Ord, Send, Serialize, Sync);
    let _: fn(&analysis::Reason, usize) -> String = analysis::Reason::naming_up_to;
    open_variants!(analysis::Topic { Architecture, Vendor, Model, Features, MsrBits, XsaveLayout, AddressWidth, Tsc, MachineType, Kernel, Evidence, Hugepages, Encryption, Devices, Placement, NodeState, Definition });
    implements!(analysis::Topic: Copy, Debug, Hash, Ord, Send, Serialize, Sync);
    fields!(analysis::Verdict { answer: analysis::Answer, blockers: Vec<analysis::Reason>, undecided: Vec<analysis::Reason>, warnings: Vec<analysis::Reason>, not_checked: Vec<analysis::Reason> });
    implements!(analysis::Verdict: Clone, Debug, Default, Hash, Ord, Send, Serialize, Sync);
    let _: fn(&analysis::Verdict) -> bool = analysis::Verdict::is_yes;
    { fn call(a: &analysis::Verdict) -> impl Iterator<Item = &analysis::Reason> { analysis::Verdict::obstacles(a) } }
    let _: fn(analysis::Verdict) -> analysis::Verdict = analysis::Verdict::strict;
}

#[rustfmt::skip]
fn baseline<'a>() {
    implements!(baseline::Floor: Clone, Debug, Default, Eq, Send, Sync);
    let _: fn(&mut baseline::Floor, &feature::FeatureSet) = baseline::Floor::require;
    let _: fn(&mut baseline::Floor, feature::Level) = baseline::Floor::require_level;
    let _: fn(&mut baseline::Floor, baseline::GuestSystem) = baseline::Floor::require_guest;
    let _: fn(&baseline::Floor, &baseline::Pool, &[&host::Host]) -> Vec<baseline::Shortfall> = baseline::Floor::shortfalls;
    open_variants!(baseline::GuestSystem { Rhel9, Rhel10, Windows11 });
    implements!(baseline::GuestSystem: Copy, Debug, Eq, Send, Sync);
    fields!(baseline::Shortfall { features: feature::FeatureSet, hosts: Vec<String>, undecided_hosts: Vec<String>, left_out: Option<baseline::Reason> });
    implements!(baseline::Shortfall: Clone, Debug, Eq, Send, Serialize, Sync);
    open_variants!(baseline::Hazard { InvariantTsc, Tsx, Mpx, Nesting, Unstable, HostSetting, Enclaves, Cet, EmulatedOnAmd });
    implements!(baseline::Hazard: Copy, Debug, Display, Ord, Send, Sync);
    let _: fn(&str, Option<&host::Vendor>) -> Option<baseline::Hazard> = baseline::Hazard::of;
    variants!(baseline::ModelKind { Named, Generic, Passthrough, None });
    implements!(baseline::ModelKind: Copy, Debug, Eq, Send, Serialize, Sync);
    fields!(baseline::Pool { arch: host::Arch, vendor: Option<host::Vendor>, hosts: Vec<String>, evidence: host::Evidence, profile: baseline::Profile, model: Option<String>, model_kind: baseline::ModelKind, require: feature::FeatureSet, disable: feature::FeatureSet, level: Option<feature::Level>, common: feature::FeatureSet, undecided: feature::FeatureSet, features: feature::FeatureSet, left_out: Vec<baseline::LeftOut>, usable_models: BTreeSet<String>, physical_address_bits: Option<u8>, tsc_frequency_hz: Option<u64>, machine_type: Option<String>, hugepage_bytes: Vec<u64>, warnings: Vec<baseline::Warning> });
    implements!(baseline::Pool: Clone, Debug, PartialEq, Send, Serialize, Sync);
    let _: fn(&catalog::Catalog, &[&host::Host], &baseline::Options) -> baseline::Pool = baseline::Pool::of;
    let _: fn(&baseline::Pool) -> String = baseline::Pool::title;
    literal!(baseline::LeftOut { feature: String, reason: baseline::Reason });
    implements!(baseline::LeftOut: Clone, Debug, Eq, Send, Serialize, Sync);
    literal!(baseline::Options { profile: baseline::Profile, keep: feature::FeatureSet, drop: feature::FeatureSet });
    implements!(baseline::Options: Clone, Debug, Default, Eq, Send, Sync);
    variants!(baseline::Profile { Safe, Exact });
    implements!(baseline::Profile: Copy, Debug, Default, Deserialize<'static>, Display, Eq, FromStr, Hash, Send, Serialize, Sync);
    open_variants!(baseline::Reason { Hazard(baseline::Hazard), Dropped, Needs(String), HostOnly, NoQemuFlag });
    implements!(baseline::Reason: Clone, Debug, Display, Ord, Send, Serialize, Sync);
    variants!(baseline::SkipReason { Emulated, NoEvidence });
    implements!(baseline::SkipReason: Copy, Debug, Display, Ord, Send, Serialize, Sync);
    literal!(baseline::Skipped { host: String, reason: baseline::SkipReason });
    implements!(baseline::Skipped: Clone, Debug, Ord, Send, Serialize, Sync);
    literal!(baseline::Split { pools: Vec<Vec<&'a host::Host>>, skipped: Vec<baseline::Skipped> });
    implements!(baseline::Split<'a>: Debug, Default, Send, Sync);
    { fn call<'a>(a: impl IntoIterator<Item = &'a host::Host>) -> baseline::Split<'a> { baseline::split(a) } }
    fields!(baseline::Warning { kind: baseline::WarningKind, message: String });
    implements!(baseline::Warning: Clone, Debug, Eq, Send, Serialize, Sync);
    open_variants!(baseline::WarningKind { SiliconEvidence, PartialEvidence, UnverifiedLabels, StaleLabels, NoKvm, UnknownCpu, NoNamedModel, UnknownNames, MitigationMissing, MitigationLeftOut, Rsba, CannotKeep, HazardKept, NestedHosts, KernelSkew, XsaveLayout, NoCommonTsc, NoCommonMachineType });
    implements!(baseline::WarningKind: Copy, Debug, Ord, Send, Serialize, Sync);
}

#[rustfmt::skip]
fn catalog<'a>() {
    literal!(catalog::CatalogData { libvirt: String, qemu: String, features: Vec<catalog::Feature>, models: Vec<catalog::ModelData> });
    implements!(catalog::CatalogData: Clone, Debug, Default, Deserialize<'static>, PartialEq, Send, Serialize, Sync);
    literal!(catalog::Difference { add: String, remove: String });
    implements!(catalog::Difference: Clone, Debug, Default, Deserialize<'static>, PartialEq, Send, Serialize, Sync);
    let _: fn(&feature::FeatureSet, &feature::FeatureSet) -> catalog::Difference = catalog::Difference::between;
    let _: fn(&catalog::Difference, &feature::FeatureSet) -> feature::FeatureSet = catalog::Difference::applied_to;
    literal!(catalog::Feature { name: String, word: catalog::Word, bit: u8, aliases: Vec<String>, qemu: Option<String>, needs: Vec<String>, builds_on: Vec<String> });
    implements!(catalog::Feature: Clone, Debug, Deserialize<'static>, PartialEq, Send, Serialize, Sync);
    literal!(catalog::ModelData { name: String, vendor: Option<host::Vendor>, signatures: Vec<catalog::Signature>, describes_guests: bool, base: Option<String>, libvirt: catalog::Difference, removed: Vec<String>, qemu: Option<catalog::Difference>, qemu_nested: catalog::Difference, alias_of: Option<String> });
    implements!(catalog::ModelData: Clone, Debug, Default, Deserialize<'static>, PartialEq, Send, Serialize, Sync);
    variants!(catalog::Register { Eax, Ebx, Ecx, Edx });
    implements!(catalog::Register: Copy, Debug, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    literal!(catalog::Signature { family: u32, model: u32, steppings: Vec<u32> });
    implements!(catalog::Signature: Clone, Debug, Deserialize<'static>, PartialEq, Send, Serialize, Sync);
    variants!(catalog::Word { Cpuid(u32, u32, catalog::Register), Msr(u32) });
    implements!(catalog::Word: Copy, Debug, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    fields!(catalog::Model { name: String, vendor: Option<host::Vendor>, signatures: Vec<catalog::Signature>, describes_guests: bool, libvirt: feature::FeatureSet, removed: feature::FeatureSet, qemu: Option<feature::FeatureSet>, qemu_nested: feature::FeatureSet, alias_of: Option<String> });
    implements!(catalog::Model: Clone, Debug, Send, Sync);
    let _: fn(&catalog::Model) -> bool = catalog::Model::is_versioned;
    let _: fn(&str) -> bool = catalog::is_obsolete;
    implements!(catalog::Catalog: Debug, Send, Sync);
    let _: fn(catalog::CatalogData) -> Result<catalog::Catalog, catalog::MissingBase> = catalog::Catalog::from_libvirt_map;
    let _: fn() -> &'static catalog::Catalog = catalog::Catalog::builtin;
    let _: fn(&catalog::Catalog) -> &str = catalog::Catalog::libvirt_version;
    let _: fn(&catalog::Catalog) -> &str = catalog::Catalog::qemu_version;
    let _: fn(&catalog::Catalog) -> &[catalog::Feature] = catalog::Catalog::features;
    let _: fn(&'a catalog::Catalog, &str) -> Option<&'a catalog::Feature> = catalog::Catalog::feature;
    let _: fn(&catalog::Catalog) -> &[catalog::Model] = catalog::Catalog::models;
    let _: fn(&'a catalog::Catalog, &str) -> Option<&'a catalog::Model> = catalog::Catalog::model;
    let _: fn(&'a catalog::Catalog, &'a str) -> &'a str = catalog::Catalog::qemu_name;
    let _: fn(&catalog::Catalog) -> &feature::FeatureSet = catalog::Catalog::accelerator_features;
    { fn call(a: &catalog::Catalog, b: impl FnMut(catalog::Word) -> Option<u64>) -> (feature::FeatureSet, feature::FeatureSet) { catalog::Catalog::decode(a, b) } }
    let _: fn(&catalog::Catalog, &catalog::Model) -> feature::FeatureSet = catalog::Catalog::demands;
    implements!(catalog::MissingBase: Send, Sync, std::error::Error);
}

#[rustfmt::skip]
fn class<'a>() {
    literal!(class::Admission { faults: Vec<class::InvalidClass>, warnings: Vec<String> });
    implements!(class::Admission: Clone, Debug, Default, Eq, Send, Sync);
    let _: fn(&mut Value, class::Version) = class::convert;
    variants!(class::CoreFraction { Fixed(class::Percent), Auto });
    implements!(class::CoreFraction: Copy, Debug, Deserialize<'static>, Display, Eq, FromStr, Hash, JsonSchema, Send, Serialize, Sync);
    implements!(class::InvalidFraction: Send, Sync, std::error::Error);
    implements!(class::Percent: Copy, Debug, Deserialize<'static>, Display, Hash, JsonSchema, Ord, Send, Serialize, Sync);
    let _: fn(u64) -> Option<class::Percent> = class::Percent::new;
    let _: fn(class::Percent) -> u8 = class::Percent::get;
    literal!(class::Metadata { name: String, namespace: Option<String>, uid: Option<String>, resource_version: Option<String>, generation: Option<i64>, creation_timestamp: Option<String>, deletion_timestamp: Option<String>, labels: BTreeMap<String, String>, annotations: BTreeMap<String, String>, finalizers: Vec<String>, owner_kinds: Vec<String> });
    implements!(class::Metadata: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    let _: fn(&'a class::Metadata, &str) -> Option<&'a str> = class::Metadata::annotation;
    let _: fn(&'a class::Metadata, &str) -> Option<&'a str> = class::Metadata::label;
    literal!(class::ClassSpec { cpu: class::Cpu, node_selector: selector::Selector, tolerations: Vec<node::Toleration>, sizing_policies: Vec<class::SizingPolicy> });
    implements!(class::ClassSpec: Clone, Debug, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    let _: fn(class::Cpu) -> class::ClassSpec = class::ClassSpec::new;
    literal!(class::CoreRange { min: u32, max: u32, step: Option<u32> });
    implements!(class::CoreRange: Copy, Debug, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    literal!(class::Cpu { r#type: class::CpuType, model: Option<String>, features: Vec<String>, discovery: Option<class::Discovery> });
    implements!(class::Cpu: Clone, Debug, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    let _: fn(class::CpuType) -> class::Cpu = class::Cpu::of_type;
    variants!(class::CpuType { Host, HostPassthrough, Discovery, Model, Features });
    implements!(class::CpuType: Copy, Debug, Deserialize<'static>, Display, Eq, Hash, JsonSchema, Send, Serialize, Sync);
    literal!(class::Discovery { node_selector: selector::Selector });
    implements!(class::Discovery: Clone, Debug, Default, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    literal!(class::MemoryPolicy { min: Option<quantity::Quantity>, max: Option<quantity::Quantity>, step: Option<quantity::Quantity>, per_core: Option<class::PerCoreMemory> });
    implements!(class::MemoryPolicy: Copy, Debug, Default, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    literal!(class::PerCoreMemory { min: Option<quantity::Quantity>, max: Option<quantity::Quantity> });
    implements!(class::PerCoreMemory: Copy, Debug, Default, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    literal!(class::SizingPolicy { cores: class::CoreRange, core_fractions: Vec<class::Percent>, default_core_fraction: Option<class::CoreFraction>, dedicated_cores: Vec<bool>, memory: Option<class::MemoryPolicy> });
    implements!(class::SizingPolicy: Clone, Debug, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    literal!(class::ClassStatus { phase: class::Phase, cpu_model: Option<class::CpuModel>, cpu_features: class::CpuFeatures, available_nodes: Vec<Arc<str>>, max_allocatable_resources: BTreeMap<String, quantity::Quantity>, conditions: Vec<class::Condition>, observed_generation: Option<i64> });
    implements!(class::ClassStatus: Clone, Debug, Default, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    let _: fn(&'a class::ClassStatus, &class::ConditionType) -> Option<&'a class::Condition> = class::ClassStatus::condition;
    literal!(class::Condition { r#type: class::ConditionType, status: class::ConditionStatus, reason: class::Reason, message: String, last_transition_time: String, observed_generation: Option<i64> });
    implements!(class::Condition: Clone, Debug, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    let _: fn(&class::Condition) -> bool = class::Condition::is_news;
    variants!(class::ConditionStatus { True, False, Unknown });
    implements!(class::ConditionStatus: Copy, Debug, Deserialize<'static>, Display, Eq, From<bool>, Hash, JsonSchema, Send, Serialize, Sync);
    variants!(class::ConditionType { Ready, Discovered, Schedulable, MigrationSafe, Drifted, InUse, Other(String) });
    implements!(class::ConditionType: Clone, Debug, Deserialize<'static>, Display, Hash, Ord, Send, Serialize, Sync);
    literal!(class::CpuFeatures { enabled: feature::FeatureSet, not_enabled_common: feature::FeatureSet });
    implements!(class::CpuFeatures: Clone, Debug, Default, Deserialize<'static>, Eq, JsonSchema, Send, Serialize, Sync);
    let _: fn(&class::CpuFeatures) -> bool = class::CpuFeatures::is_empty;
    literal!(class::CpuModel { name: String, require: feature::FeatureSet, disable: feature::FeatureSet, optional: feature::FeatureSet });
    implements!(class::CpuModel: Clone, Debug, Default, Deserialize<'static>, Eq, Hash, JsonSchema, Send, Serialize, Sync);
    variants!(class::Phase { Pending, Ready, Terminating });
    implements!(class::Phase: Copy, Debug, Default, Deserialize<'static>, Display, Eq, Hash, JsonSchema, Send, Serialize, Sync);
    variants!(class::Reason { DiscoverySucceeded, DiscoveryFailed, DiscoverySkip, SuitableNodesFound, NoCpuFeaturesEnabled, NoSuitableNodesFound, VirtualMachineClassInUse, InvalidSpec, WaitingForNodes, Settling, RediscoveryPending, SchedulableNodesFound, NoSchedulableNodes, NoKnownHazard, MixedVendors, NoCommonModel, UnlikeHosts, UnverifiedLabels, HazardousFeatures, UnknownCpus, NotFrozen, PoolUnchanged, PoolEmpty, FeaturesLost, ModelLost, ProfileChanged, FeaturesGained, Other(String) });
    implements!(class::Reason: Clone, Debug, Deserialize<'static>, Display, Eq, Hash, Send, Serialize, Sync);
    let _: &'static str = class::GROUP;
    let _: &'static str = class::KIND;
    let _: &'static str = class::PLURAL;
    let _: &'static str = class::FINALIZER;
    let _: &'static str = class::DEFAULT_ANNOTATION;
    let _: &'static str = class::FROZEN_ANNOTATION;
    variants!(class::Version { V1alpha2, V1alpha3 });
    implements!(class::Version: Copy, Debug, Default, Deserialize<'static>, Ord, Send, Serialize, Sync);
    let _: [class::Version; 2] = class::Version::ALL;
    let _: fn(class::Version) -> &'static str = class::Version::name;
    let _: fn(class::Version) -> String = class::Version::api_version;
    let _: fn(&str) -> Option<class::Version> = class::Version::of_api_version;
    fields!(class::VirtualMachineClass { metadata: class::Metadata, status: Option<class::ClassStatus> });
    implements!(class::VirtualMachineClass: Clone, Debug, Deserialize<'static>, PartialEq, Send, Serialize, Sync);
    let _: fn(&class::VirtualMachineClass) -> Vec<class::InvalidClass> = class::VirtualMachineClass::faults;
    let _: fn(&class::VirtualMachineClass, Option<&class::VirtualMachineClass>, &[class::VirtualMachineClass], &[&node::Node], &catalog::Catalog) -> class::Admission = class::VirtualMachineClass::admit;
    let _: fn(&class::VirtualMachineClass, Option<&class::VirtualMachineClass>) -> bool = class::VirtualMachineClass::becomes_default;
    { fn call(a: impl Into<String>, b: class::ClassSpec) -> class::VirtualMachineClass { class::VirtualMachineClass::new(a, b) } }
    let _: fn(&class::VirtualMachineClass) -> &str = class::VirtualMachineClass::name;
    let _: fn(&class::VirtualMachineClass) -> Result<&class::ClassSpec, class::InvalidClass> = class::VirtualMachineClass::spec;
    let _: fn(&class::VirtualMachineClass) -> Result<&class::ClassSpec, class::InvalidClass> = class::VirtualMachineClass::readable_spec;
    let _: fn(&class::VirtualMachineClass) -> &[String] = class::VirtualMachineClass::unknown_fields;
    let _: fn(&class::VirtualMachineClass) -> bool = class::VirtualMachineClass::is_default;
    let _: fn(&class::VirtualMachineClass) -> bool = class::VirtualMachineClass::is_terminating;
    implements!(class::InvalidClass: Clone, Eq, Send, Sync, std::error::Error);
}

#[rustfmt::skip]
fn evaluate<'a>() {
    implements!(evaluate::Change: Debug, Send, Sync);
    implements!(evaluate::NodeIndex: Debug, Default, FromIterator<&'static host::Host>, FromIterator<Arc<node::Node>>, FromIterator<node::Node>, Send, Sync);
    let _: fn(&evaluate::NodeIndex) -> usize = evaluate::NodeIndex::len;
    let _: fn(&evaluate::NodeIndex) -> bool = evaluate::NodeIndex::is_empty;
    let _: fn(&'a evaluate::NodeIndex, &str) -> Option<&'a Arc<node::Node>> = evaluate::NodeIndex::get;
    { fn call(a: &evaluate::NodeIndex) -> impl Iterator<Item = &Arc<node::Node>> { evaluate::NodeIndex::nodes(a) } }
    { fn call(a: &evaluate::NodeIndex) -> impl Iterator<Item = &Arc<node::Node>> { evaluate::NodeIndex::taking_part(a) } }
    let _: fn(&evaluate::NodeIndex) -> bool = evaluate::NodeIndex::has_virt_handler;
    let _: fn(&evaluate::NodeIndex) -> usize = evaluate::NodeIndex::stale_count;
    let _: fn(&mut evaluate::NodeIndex, node::Node) -> Option<evaluate::Change> = evaluate::NodeIndex::apply;
    let _: fn(&mut evaluate::NodeIndex, &str) -> Option<evaluate::Change> = evaluate::NodeIndex::remove;
    let _: fn(&mut evaluate::NodeIndex) = evaluate::NodeIndex::begin_list;
    let _: fn(&mut evaluate::NodeIndex, node::Node) = evaluate::NodeIndex::stage;
    let _: fn(&mut evaluate::NodeIndex) = evaluate::NodeIndex::finish_list;
    let _: fn(&mut evaluate::NodeIndex, &mut Vec<Arc<str>>) = evaluate::NodeIndex::share_names;
    implements!(evaluate::Membership: Clone, Debug, Send, Sync);
    let _: fn(&class::VirtualMachineClass) -> evaluate::Membership = evaluate::Membership::of;
    let _: fn(&evaluate::Membership) -> Option<&class::InvalidClass> = evaluate::Membership::problem;
    let _: fn(&evaluate::Membership, &'a evaluate::NodeIndex) -> Vec<&'a node::Node> = evaluate::Membership::nodes;
    let _: fn(&evaluate::Membership, &node::Node, &evaluate::NodeIndex) -> evaluate::Verdict = evaluate::Membership::verdict;
    let _: fn(&evaluate::Membership, &evaluate::Change) -> bool = evaluate::Membership::is_affected_by;
    variants!(evaluate::Verdict { In, InvalidClass(class::InvalidClass), TakesNoPart, Selector(Vec<selector::Requirement>), Lacks { model: Option<String>, features: feature::FeatureSet } });
    implements!(evaluate::Verdict: Clone, Debug, Display, Eq, Send, Sync);
    literal!(evaluate::Transition { is_warning: bool, reason: &'static str, note: String });
    implements!(evaluate::Transition: Clone, Debug, Eq, Send, Sync);
    let _: fn() -> evaluate::Transition = evaluate::Transition::sizing_changed;
    let _: fn(Option<&class::ClassStatus>, &class::ClassStatus) -> Vec<evaluate::Transition> = evaluate::transitions;
    let _: usize = evaluate::NAME_BUDGET;
    fields!(evaluate::Circumstances<'a> { catalog: &'a catalog::Catalog, now: &'a str, settled: evaluate::Settled<'a>, users: Option<&'a [String]>, name_budget: usize });
    implements!(evaluate::Circumstances<'a>: Copy, Debug, Send, Sync);
    let _: fn(&'a catalog::Catalog, &'a str) -> evaluate::Circumstances<'a> = evaluate::Circumstances::new;
    variants!(evaluate::Settled { Any, Only(&'a feature::FeatureSet), None });
    implements!(evaluate::Settled<'a>: Copy, Debug, Send, Sync);
    fields!(evaluate::Evaluation { status: class::ClassStatus, membership: evaluate::Membership, available: usize, record: Option<String>, candidate: Option<feature::FeatureSet> });
    implements!(evaluate::Evaluation: Clone, Debug, Send, Sync);
    let _: fn(&class::VirtualMachineClass, &evaluate::NodeIndex, &catalog::Catalog, &str) -> class::ClassStatus = evaluate::status_of;
    let _: fn(&class::VirtualMachineClass, &evaluate::NodeIndex, &evaluate::Circumstances<'_>) -> evaluate::Evaluation = evaluate::evaluate;
}

#[rustfmt::skip]
fn export<'a>() {
    open_variants!(export::Target { Libvirt, Qemu, Kubevirt, Vmclass, Proxmox, CapiProxmox, Nova });
    implements!(export::Target: Copy, Debug, Display, Eq, Send, Serialize, Sync);
    let _: [export::Target; 7] = export::Target::ALL;
    let _: fn(export::Target) -> Option<&'static str> = export::Target::separator;
    let _: fn(export::Target, &catalog::Catalog, export::Subject<'_>) -> Result<export::Export, export::ExportError> = export::Target::export;
    fields!(export::Export { target: export::Target, text: String, verify: String, warnings: Vec<String> });
    implements!(export::Export: Clone, Debug, Eq, Send, Serialize, Sync);
    implements!(export::ExportError: Send, Sync, std::error::Error);
    literal!(export::Subject { pool: &'a baseline::Pool, name: &'a str, selector: Option<&'a selector::Selector> });
    implements!(export::Subject<'a>: Copy, Debug, Send, Sync);
    { fn call<'a>(a: &str, b: impl IntoIterator<Item = &'a baseline::Pool>) -> Vec<String> { export::pool_names(a, b) } }
}

#[rustfmt::skip]
fn feature() {
    variants!(feature::Level { V1, V2, V3, V4 });
    implements!(feature::Level: Copy, Debug, Deserialize<'static>, Display, FromStr, Hash, Ord, Send, Serialize, Sync);
    let _: [feature::Level; 4] = feature::Level::ALL;
    let _: fn(&feature::FeatureSet) -> Option<feature::Level> = feature::Level::of;
    let _: fn(feature::Level) -> &'static feature::FeatureSet = feature::Level::features;
    let _: fn(&str) -> &str = feature::canonical;
    implements!(feature::FeatureSet: BitAnd<&'static feature::FeatureSet>, BitAndAssign<&'static feature::FeatureSet>, BitOr<&'static feature::FeatureSet>, BitOrAssign<&'static feature::FeatureSet>, Clone, Debug, Default, Deserialize<'static>, Display, Extend<String>, FromIterator<String>, Hash, JsonSchema, Ord, Send, Serialize, Sub<&'static feature::FeatureSet>, SubAssign<&'static feature::FeatureSet>, Sync);
    let _: fn() -> feature::FeatureSet = feature::FeatureSet::new;
    let _: fn(&mut feature::FeatureSet, &str) = feature::FeatureSet::insert;
    let _: fn(&mut feature::FeatureSet, &str) = feature::FeatureSet::remove;
    let _: fn(&feature::FeatureSet, &str) -> bool = feature::FeatureSet::contains;
    let _: fn(&feature::FeatureSet) -> usize = feature::FeatureSet::len;
    let _: fn(&feature::FeatureSet) -> bool = feature::FeatureSet::is_empty;
    let _: fn(&feature::FeatureSet, &feature::FeatureSet) -> bool = feature::FeatureSet::is_subset;
    { fn call(a: &feature::FeatureSet) -> impl Iterator<Item = &str> { feature::FeatureSet::iter(a) } }
    { fn call<'a>(a: impl IntoIterator<Item = &'a feature::FeatureSet>) -> Option<feature::FeatureSet> { feature::FeatureSet::intersection(a) } }
    { fn call<'a>(a: impl IntoIterator<Item = &'a feature::FeatureSet>) -> feature::FeatureSet { feature::FeatureSet::union(a) } }
    implements!(&'static feature::FeatureSet: BitAnd);
    implements!(&'static feature::FeatureSet: BitOr);
    implements!(&'static feature::FeatureSet: Sub);
}

#[rustfmt::skip]
fn host<'a>() {
    literal!(host::Cpu { vendor: Option<host::Vendor>, brand: Option<String>, family: Option<u32>, model: Option<u32>, stepping: Option<u32>, microcode: Option<u64>, features: feature::FeatureSet, unknown: feature::FeatureSet, physical_address_bits: Option<u8>, xsave_layout: Vec<host::XsaveComponent> });
    implements!(host::Cpu: Clone, Debug, Default, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    literal!(host::Tsc { frequency_hz: u64, scalable: bool });
    implements!(host::Tsc: Copy, Debug, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    literal!(host::XsaveComponent { index: u32, offset: u32, size: u32 });
    implements!(host::XsaveComponent: Copy, Debug, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    variants!(host::Evidence { Hypervisor, Silicon, Mixed });
    implements!(host::Evidence: Copy, Debug, Deserialize<'static>, Hash, Ord, Send, Serialize, Sync);
    literal!(host::Guest { vendor: Option<host::Vendor>, features: feature::FeatureSet, unknown: feature::FeatureSet, models: BTreeSet<String>, undecided_models: BTreeSet<String>, unusable_models: BTreeMap<String, feature::FeatureSet>, host_model: Option<host::HostModel>, physical_address_bits: Option<u8>, hyperv: Option<BTreeSet<String>> });
    implements!(host::Guest: Clone, Debug, Default, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    literal!(host::HostModel { name: String, require: feature::FeatureSet, disable: feature::FeatureSet });
    implements!(host::HostModel: Clone, Debug, Default, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    literal!(host::Offer { evidence: host::Evidence, features: &'a feature::FeatureSet, unknown: &'a feature::FeatureSet, models: Option<&'a BTreeSet<String>> });
    implements!(host::Offer<'a>: Copy, Debug, Eq, Hash, Send, Sync);
    variants!(host::Arch { X86_64, Aarch64, S390x, Ppc64le, Other(String), Unknown });
    implements!(host::Arch: Clone, Debug, Default, Deserialize<'static>, Display, From<&'static str>, From<String>, Hash, Ord, Send, Serialize, Sync);
    let _: fn(&host::Arch) -> &str = host::Arch::as_str;
    implements!(String: From<host::Arch>);
    variants!(host::Vendor { Intel, Amd, Hygon, Other(String) });
    implements!(host::Vendor: Clone, Debug, Deserialize<'static>, Display, From<&'static str>, From<String>, Hash, Ord, Send, Serialize, Sync);
    let _: fn(&host::Vendor) -> &str = host::Vendor::as_str;
    implements!(String: From<host::Vendor>);
    literal!(host::Devices { iommu: host::Fact, vfio: Option<Vec<host::PciDevice>>, mediated_types: Option<Vec<host::MediatedType>> });
    implements!(host::Devices: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    variants!(host::Fact { Present, Absent, Denied, Unknown });
    implements!(host::Fact: Copy, Debug, Default, Deserialize<'static>, Eq, From<bool>, Hash, Send, Serialize, Sync);
    let _: fn(host::Fact) -> bool = host::Fact::is_present;
    let _: fn(host::Fact, host::Fact) -> host::Fact = host::Fact::and;
    let _: fn(host::Fact) -> Option<bool> = host::Fact::known;
    literal!(host::Hugepages { size_bytes: u64, total: Option<u64>, free: Option<u64> });
    implements!(host::Hugepages: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::Kernel { release: Option<String>, boot_id: Option<String>, realtime: host::Fact, transparent_hugepages: Option<host::TransparentHugepages>, vulnerabilities: BTreeMap<String, String> });
    implements!(host::Kernel: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::Ksm { available: host::Fact, running: host::Fact, saved_bytes: Option<u64> });
    implements!(host::Ksm: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::Kvm { device: host::Fact, nested: host::Fact, virtualized: host::Fact });
    implements!(host::Kvm: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::MachineType { name: String, canonical: Option<String> });
    implements!(host::MachineType: Clone, Debug, Deserialize<'static>, Hash, Ord, Send, Serialize, Sync);
    literal!(host::MediatedType { parent: String, id: String, name: Option<String>, available_instances: Option<u32> });
    implements!(host::MediatedType: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::NumaNode { id: u32, cpus: Vec<u32>, memory_bytes: Option<u64>, hugepages: Vec<host::Hugepages> });
    implements!(host::NumaNode: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::PciDevice { address: String, id: String, iommu_group: Option<u32> });
    implements!(host::PciDevice: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::Sev { sev: host::Fact, es: host::Fact, snp: host::Fact, max_guests: Option<u32>, max_es_guests: Option<u32>, cbit_position: Option<u8>, reduced_address_bits: Option<u8>, cpu: host::SevKinds, kernel: host::SevKinds, device: host::Fact, pdh: Option<String>, cert_chain: Option<String> });
    implements!(host::Sev: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::SevKinds { sev: host::Fact, es: host::Fact, snp: host::Fact });
    implements!(host::SevKinds: Copy, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    literal!(host::Topology { online_cpus: Option<u32>, sockets: Option<u32>, cores: Option<u32>, threads_per_core: Option<u32> });
    implements!(host::Topology: Clone, Debug, Default, Deserialize<'static>, Eq, Send, Serialize, Sync);
    variants!(host::TransparentHugepages { Always, Madvise, Never });
    implements!(host::TransparentHugepages: Copy, Debug, Deserialize<'static>, Eq, Send, Serialize, Sync);
    let _: u32 = host::SCHEMA_VERSION;
    literal!(host::Host { name: String, arch: host::Arch, sources: BTreeSet<host::Source>, cpu: Arc<host::Cpu>, guest: Option<Arc<host::Guest>>, emulated: Option<Arc<host::Guest>>, tsc: Option<host::Tsc>, machine_types: Option<Arc<[host::MachineType]>>, topology: host::Topology, numa: Vec<host::NumaNode>, memory_bytes: Option<u64>, hugepages: Vec<host::Hugepages>, kernel: host::Kernel, kvm: host::Kvm, sev: host::Sev, tdx: host::Fact, secure_execution: host::Fact, ksm: host::Ksm, cpu_manager: host::Fact, devices: Option<Box<host::Devices>>, notes: Vec<host::Note>, node: Option<Arc<node::Node>> });
    implements!(host::Host: Clone, Debug, Default, Deserialize<'static>, PartialEq, Send, Serialize, Sync);
    { fn call(a: impl Into<String>) -> host::Host { host::Host::named(a) } }
    let _: fn(&host::Host) -> bool = host::Host::is_partial;
    let _: fn(&host::Host) -> Option<&host::Vendor> = host::Host::vendor;
    let _: fn(&host::Host) -> Option<u8> = host::Host::physical_address_bits;
    let _: fn(&host::Host) -> Option<host::Offer<'_>> = host::Host::offer;
    implements!(evaluate::NodeIndex: FromIterator<&'static host::Host>);
    variants!(host::Source { Cpuid, Cpuinfo, Lscpu, Sysfs, Kvm, LibvirtCapabilities, LibvirtDomainCapabilities, LibvirtCpu, NodeLabels });
    implements!(host::Source: Copy, Debug, Deserialize<'static>, Hash, Ord, Send, Serialize, Sync);
    literal!(host::Note { kind: host::NoteKind, message: String, fix: Option<String> });
    implements!(host::Note: Clone, Debug, Deserialize<'static>, Ord, Send, Serialize, Sync);
    variants!(host::NoteKind { Failed, Missing, Disagreement });
    implements!(host::NoteKind: Copy, Debug, Deserialize<'static>, Ord, Send, Serialize, Sync);
    literal!(host::Report { schema_version: u32, host: host::Host, labels: BTreeMap<String, String> });
    implements!(host::Report: Clone, Debug, Deserialize<'static>, PartialEq, Send, Serialize, Sync);
    let _: fn(host::Host, &labels::LabelOptions) -> host::Report = host::Report::new;
}

#[rustfmt::skip]
fn labels<'a>() {
    literal!(labels::keys::Prefix { kubevirt: &'static str, deckhouse: &'static str });
    implements!(labels::keys::Prefix: Copy, Debug, Eq, Hash, Send, Sync);
    let _: fn(labels::keys::Prefix, &str) -> String = labels::keys::Prefix::key;
    let _: fn(labels::keys::Prefix) -> [&'static str; 2] = labels::keys::Prefix::spellings;
    let _: fn(labels::keys::Prefix, &str) -> Option<&str> = labels::keys::Prefix::strip;
    let _: fn(labels::keys::Prefix, &'a labels::Labels, &str) -> Option<&'a str> = labels::keys::Prefix::get;
    { fn call(a: labels::keys::Prefix, b: &labels::Labels) -> impl Iterator<Item = &str> { labels::keys::Prefix::names(a, b) } }
    let _: labels::keys::Prefix = labels::keys::CPU_FEATURE;
    let _: labels::keys::Prefix = labels::keys::HYPERV;
    let _: labels::keys::Prefix = labels::keys::KUBEVIRT;
    let _: &'static str = labels::keys::ARCH;
    let _: &'static str = labels::keys::HOSTNAME;
    implements!(labels::upkeep::Findings: Clone, Debug, Eq, Send, Sync);
    let _: fn(&host::Host, &labels::LabelOptions) -> labels::upkeep::Findings = labels::upkeep::Findings::new;
    let _: fn(&labels::upkeep::Findings) -> &[String] = labels::upkeep::Findings::failures;
    let _: fn(&labels::upkeep::Findings) -> Vec<String> = labels::upkeep::Findings::warnings;
    literal!(labels::upkeep::Change { label: String, from: Option<String>, to: Option<String> });
    implements!(labels::upkeep::Change: Clone, Debug, Eq, Send, Serialize, Sync);
    fields!(labels::upkeep::Plan { labels: BTreeMap<String, String>, annotations: BTreeMap<String, String>, hand_over: BTreeSet<String>, delete: BTreeSet<String>, yielded: BTreeSet<String> });
    implements!(labels::upkeep::Plan: Clone, Debug, Default, Eq, Send, Sync);
    let _: fn() -> labels::upkeep::Plan = labels::upkeep::Plan::cleanup;
    let _: fn(&labels::upkeep::NodeMetadata, &labels::upkeep::Findings) -> labels::upkeep::Plan = labels::upkeep::Plan::beside;
    let _: fn(&labels::upkeep::NodeMetadata, &labels::upkeep::Findings) -> Result<labels::upkeep::Plan, labels::upkeep::Refusal> = labels::upkeep::Plan::take_over;
    let _: fn(&mut labels::upkeep::Plan, &labels::upkeep::NodeMetadata, &str) = labels::upkeep::Plan::spare;
    let _: fn(&labels::upkeep::Plan, &labels::upkeep::NodeMetadata) -> bool = labels::upkeep::Plan::is_met_by;
    let _: fn(&labels::upkeep::Plan, &labels::upkeep::NodeMetadata) -> bool = labels::upkeep::Plan::is_applied_to;
    let _: fn(&labels::upkeep::Plan, &labels::upkeep::NodeMetadata) -> Vec<labels::upkeep::Change> = labels::upkeep::Plan::changes;
    open_variants!(labels::upkeep::Refusal { NoLibvirt, PartialProbe(String), Deckhouse });
    implements!(labels::upkeep::Refusal: Clone, Eq, Send, Sync, std::error::Error);
    literal!(labels::upkeep::NodeMetadata { labels: labels::upkeep::Entries, annotations: labels::upkeep::Entries });
    implements!(labels::upkeep::NodeMetadata: Clone, Debug, Default, Eq, Send, Sync);
    let _: fn(&labels::upkeep::NodeMetadata) -> bool = labels::upkeep::NodeMetadata::is_taken_over;
    literal!(labels::upkeep::Entries { values: BTreeMap<String, String>, ours: BTreeSet<String>, theirs: BTreeSet<String> });
    implements!(labels::upkeep::Entries: Clone, Debug, Default, Eq, Send, Sync);
    fields!(labels::LabelOptions { obsolete_models: BTreeSet<String> });
    implements!(labels::LabelOptions: Clone, Debug, Default, Send, Sync);
    let _: fn(&host::Host, Option<&host::Guest>, &labels::LabelOptions) -> BTreeMap<String, String> = labels::all_labels;
    implements!(labels::Labels: Clone, Debug, Default, Deserialize<'static>, Eq, FromIterator<(String, String)>, Hash, Send, Serialize, Sync);
    let _: fn(&'a labels::Labels, &str) -> Option<&'a str> = labels::Labels::get;
    let _: fn(&labels::Labels) -> bool = labels::Labels::is_empty;
    let _: fn(&labels::Labels) -> BTreeMap<String, String> = labels::Labels::to_map;
    variants!(labels::InvalidLabel { Name(String), Prefix(String), Value(String) });
    implements!(labels::InvalidLabel: Clone, Eq, Send, Sync, std::error::Error);
    let _: fn(&str) -> Result<(), labels::InvalidLabel> = labels::check_key;
    let _: fn(&str) -> Result<(), labels::InvalidLabel> = labels::check_value;
}

#[rustfmt::skip]
fn node() {
    implements!(node::NodeInterner: Debug, Default, Send, Sync);
    let _: fn(&mut node::NodeInterner, &mut node::Node) = node::NodeInterner::intern;
    variants!(node::Effect { NoSchedule, PreferNoSchedule, NoExecute, Any, Unknown(String) });
    implements!(node::Effect: Clone, Debug, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    literal!(node::Taint { key: String, value: String, effect: node::Effect });
    implements!(node::Taint: Clone, Debug, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    literal!(node::Toleration { key: Option<String>, operator: Option<node::TolerationOperator>, value: Option<String>, effect: Option<node::Effect>, toleration_seconds: Option<i64> });
    implements!(node::Toleration: Clone, Debug, Default, Deserialize<'static>, Eq, Hash, JsonSchema, Send, Serialize, Sync);
    variants!(node::TolerationOperator { Equal, Exists, Unknown(String) });
    implements!(node::TolerationOperator: Clone, Debug, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    fields!(node::Node { name: String, labels: labels::Labels, allocatable: node::Allocatable, taints: Vec<node::Taint>, cordoned: bool, ready: bool, kernel: Option<String>, boot_id: Option<String>, probed_boot_id: Option<String>, unverified: bool });
    implements!(node::Node: Clone, Debug, Default, Deserialize<'static>, PartialEq, Send, Sync);
    { fn call(a: impl Into<String>, b: labels::Labels) -> node::Node { node::Node::new(a, b) } }
    let _: fn(&host::Host) -> Arc<node::Node> = node::Node::of_host;
    let _: fn(&host::Host, bool) -> node::Node = node::Node::joining;
    let _: fn(node::Node) -> host::Host = node::Node::into_host;
    let _: fn(&node::Node) -> Option<&Arc<host::Guest>> = node::Node::guest;
    let _: fn(&node::Node) -> bool = node::Node::has_virt_handler;
    let _: fn(&node::Node, bool) -> bool = node::Node::takes_part;
    implements!(evaluate::NodeIndex: FromIterator<node::Node>);
    fields!(node::Allocatable { cpu: quantity::Quantity, memory: quantity::Quantity });
    implements!(node::Allocatable: Clone, Debug, Default, Eq, FromIterator<(String, quantity::Quantity)>, Send, Sync);
    { fn call(a: &node::Allocatable) -> impl Iterator<Item = (&str, quantity::Quantity)> { node::Allocatable::iter(a) } }
    let _: fn(&node::Allocatable, &str) -> quantity::Quantity = node::Allocatable::get;
}

#[rustfmt::skip]
fn prose() {
    let _: fn(usize, &str) -> String = prose::count;
    { fn call<S: AsRef<str>>(a: impl IntoIterator<Item = S>, b: usize) -> String { prose::some_of(a, b) } }
    { fn call<'a>(a: &str, b: impl IntoIterator<Item = &'a str>) -> Option<&'a str> { prose::nearest(a, b) } }
    let _: fn(String, usize) -> String = prose::shortened;
}

#[rustfmt::skip]
fn quantity() {
    implements!(quantity::Quantity: Copy, Debug, Default, Deserialize<'static>, Display, FromStr, Hash, JsonSchema, Ord, Send, Serialize, Sync);
    let _: fn(u64) -> quantity::Quantity = quantity::Quantity::from_bytes;
    let _: fn(i64) -> quantity::Quantity = quantity::Quantity::from_millis;
    let _: fn(quantity::Quantity) -> i64 = quantity::Quantity::units;
    let _: fn(quantity::Quantity) -> bool = quantity::Quantity::is_zero;
    implements!(quantity::InvalidQuantity: Send, Sync, std::error::Error);
}

#[rustfmt::skip]
fn selector() {
    literal!(selector::Selector { match_labels: BTreeMap<String, String>, match_expressions: Vec<selector::Requirement> });
    implements!(selector::Selector: Clone, Debug, Default, Deserialize<'static>, Display, Eq, FromStr, Hash, JsonSchema, Send, Serialize, Sync);
    let _: fn(&selector::Selector) -> bool = selector::Selector::is_empty;
    let _: fn(&selector::Selector, &labels::Labels) -> bool = selector::Selector::matches;
    { fn call(a: &selector::Selector) -> impl Iterator<Item = selector::Requirement> { selector::Selector::requirements(a) } }
    let _: fn(&selector::Selector, selector::SelectorKind) -> Result<(), selector::InvalidSelector> = selector::Selector::validate;
    literal!(selector::Requirement { key: String, operator: selector::Operator, values: Vec<String> });
    implements!(selector::Requirement: Clone, Debug, Deserialize<'static>, Display, Eq, Hash, JsonSchema, Send, Serialize, Sync);
    let _: fn(&selector::Requirement, &labels::Labels) -> bool = selector::Requirement::matches;
    variants!(selector::Operator { In, NotIn, Exists, DoesNotExist, Gt, Lt, Unknown(String) });
    implements!(selector::Operator: Clone, Debug, Deserialize<'static>, Eq, Hash, Send, Serialize, Sync);
    variants!(selector::SelectorKind { Label, Node });
    implements!(selector::SelectorKind: Copy, Debug, Eq, Send, Sync);
    implements!(selector::InvalidSelector: Clone, Eq, Send, Sync, std::error::Error);
}

#[rustfmt::skip]
fn sizing() {
    let _: fn(&[class::SizingPolicy], sizing::Size) -> Vec<sizing::Size> = sizing::nearest;
    implements!(sizing::Pod: Clone, Debug, Deserialize<'static>, Send, Sync);
    literal!(sizing::Room { name: String, fits: bool, free_cpu: quantity::Quantity, free_memory: quantity::Quantity, obstacle: Option<String> });
    implements!(sizing::Room: Clone, Debug, Eq, Send, Serialize, Sync);
    { fn call<'a>(a: impl IntoIterator<Item = &'a node::Node>, b: &[sizing::Pod], c: sizing::Size, d: &[node::Toleration]) -> Vec<sizing::Room> { sizing::room(a, b, c, d) } }
    literal!(sizing::Size { cores: u32, memory: Option<quantity::Quantity>, core_fraction: Option<class::CoreFraction>, dedicated_cores: Option<bool> });
    implements!(sizing::Size: Copy, Debug, Display, Eq, Send, Serialize, Sync);
    let _: fn(sizing::Size, &[class::SizingPolicy]) -> sizing::Size = sizing::Size::defaulted;
    let _: fn(sizing::Size) -> Option<quantity::Quantity> = sizing::Size::cpu_request;
    let _: fn(sizing::Size, &[class::SizingPolicy]) -> Vec<sizing::Violation> = sizing::Size::violations;
    literal!(sizing::Violation { rule: sizing::Rule, message: String });
    implements!(sizing::Violation: Clone, Debug, Eq, Send, Serialize, Sync);
    open_variants!(sizing::Rule { NoPolicy, CoreFraction, CoreStep, MemoryRange, MemoryStep, PerCoreRange, PerCoreStep, DedicatedCores, NoNode });
    implements!(sizing::Rule: Copy, Debug, Eq, Send, Serialize, Sync);
    let _: fn(sizing::Rule, String) -> sizing::Violation = sizing::Rule::broken;
}

#[rustfmt::skip]
fn vm<'a>() {
    literal!(vm::Adopter { classes: &'a [class::VirtualMachineClass], nodes: &'a [&'a node::Node], catalog: &'a catalog::Catalog });
    implements!(vm::Adopter<'a>: Copy, Send, Sync);
    let _: fn(&vm::Adopter<'a>, &vm::Manifest, Option<&vm::VirtualMachineInstance>) -> vm::Adoption = vm::Adopter::plan;
    fields!(vm::Adoption { namespace: String, name: String, state: vm::AdoptionState, class: Option<String>, loses: Option<feature::FeatureSet>, needs_restart: bool, clear_cpu: bool, obstacles: Vec<String> });
    implements!(vm::Adoption: Clone, Debug, Eq, Send, Serialize, Sync);
    variants!(vm::AdoptionState { Moved, Restart, Outdated, Movable, Blocked });
    implements!(vm::AdoptionState: Copy, Debug, Ord, Send, Serialize, Sync);
    implements!(vm::Manifest: Clone, Debug, Deserialize<'static>, PartialEq, Send, Sync, TryFrom<Value>);
    let _: fn(&Value) -> bool = vm::Manifest::is_vm;
    let _: fn(&vm::Manifest) -> &Value = vm::Manifest::json;
    let _: fn(&vm::Manifest) -> &vm::VirtualMachine = vm::Manifest::vm;
    let _: fn(&vm::Manifest, Result<&class::VirtualMachineClass, vm::Refusal>, Option<&vm::Manifest>, &catalog::Catalog) -> Result<vm::Mutation, vm::Refusal> = vm::Manifest::with_class;
    let _: fn(&vm::Manifest, Option<&vm::Manifest>) -> Result<vm::Manifest, vm::Refusal> = vm::Manifest::without_class;
    literal!(vm::Mutation { manifest: vm::Manifest, warnings: Vec<String> });
    implements!(vm::Mutation: Clone, Debug, PartialEq, Send, Sync);
    let _: fn(String) -> vm::Refusal = vm::Refusal;
    implements!(vm::Refusal: Clone, Eq, Send, Sync, std::error::Error);
    { fn call<'a>(a: impl IntoIterator<Item = &'a class::VirtualMachineClass>) -> Result<&'a class::VirtualMachineClass, vm::Refusal> { vm::default_class(a) } }
    fields!(vm::InstanceSpec { node_selector: BTreeMap<String, String>, tolerations: Vec<node::Toleration> });
    implements!(vm::InstanceSpec: Clone, Debug, Default, Deserialize<'static>, PartialEq, Send, Sync);
    let _: fn(&vm::InstanceSpec, &[&node::Node]) -> Option<String> = vm::InstanceSpec::why_no_node;
    fields!(vm::VirtualMachine { metadata: class::Metadata });
    implements!(vm::VirtualMachine: Clone, Debug, Deserialize<'static>, PartialEq, Send, Sync);
    let _: fn(&vm::VirtualMachine, &vm::VirtualMachine) -> bool = vm::VirtualMachine::may_disturb;
    let _: fn(&vm::VirtualMachine, &vm::VirtualMachine, &vm::VirtualMachineInstance, &[&node::Node]) -> Result<Vec<String>, vm::Refusal> = vm::VirtualMachine::check_running;
    let _: fn(&vm::VirtualMachine) -> &vm::InstanceSpec = vm::VirtualMachine::template;
    let _: fn(&vm::VirtualMachine) -> Option<&str> = vm::VirtualMachine::class_name;
    fields!(vm::VirtualMachineInstance { metadata: class::Metadata, spec: vm::InstanceSpec });
    implements!(vm::VirtualMachineInstance: Clone, Debug, Deserialize<'static>, PartialEq, Send, Sync);
    let _: &'static str = vm::CLASS_LABEL;
}

#[rustfmt::skip]
fn workload<'a>() {
    fields!(workload::Checked<'a> { name: &'a str, kind: workload::Kind, host: Option<&'a str>, ok: bool, starts_on: workload::HostList<'a>, refused: Arc<[analysis::Judged<'a>]>, not_migratable: Vec<analysis::Reason>, moves: Arc<[workload::Move<'a>]>, blocked: Option<Arc<[analysis::Judged<'a>]>>, stranded: Option<workload::Stranded<'a>>, warnings: Vec<analysis::Reason>, not_checked: Vec<analysis::Reason> });
    implements!(workload::Checked<'a>: Clone, Debug, PartialEq, Send, Serialize, Sync);
    fields!(workload::Move<'a> { from: Vec<&'a str>, to: workload::HostList<'a> });
    implements!(workload::Move<'a>: Clone, Debug, PartialEq, Send, Serialize, Sync);
    fields!(workload::Stranded<'a> { on: Vec<&'a str>, assumed: bool, refused: Arc<[analysis::Judged<'a>]> });
    implements!(workload::Stranded<'a>: Clone, Debug, PartialEq, Send, Serialize, Sync);
    let _: fn(&catalog::Catalog, &'a [workload::Workload], &[&'a host::Host], &BTreeSet<&str>) -> Vec<workload::Checked<'a>> = workload::check;
    fields!(workload::Definitions { vms: Vec<vm::VirtualMachine>, instances: Vec<vm::VirtualMachineInstance>, pods: Vec<workload::LauncherPod> });
    implements!(workload::Definitions: Debug, Default, Send, Sync);
    let _: fn(&str) -> bool = workload::Definitions::holds_manifests;
    let _: fn(&mut workload::Definitions, &str, &str) -> Result<(), workload::InvalidDefinition> = workload::Definitions::add_text;
    let _: fn(&mut workload::Definitions, &str, workload::Manifest) -> Result<bool, workload::InvalidDefinition> = workload::Definitions::add_manifest;
    let _: fn(workload::Definitions) -> Result<Vec<workload::Workload>, workload::InvalidDefinition> = workload::Definitions::into_workloads;
    implements!(workload::InvalidDefinition: Send, Sync, std::error::Error);
    implements!(workload::Manifest: Debug, Deserialize<'static>, Send, Sync);
    fields!(workload::VmChange<'a> { name: &'a str, kind: workload::Kind, broken: bool, no_longer_starts_on: Vec<&'a str>, no_longer_moves_to: Vec<&'a str>, reasons: Vec<analysis::Reason> });
    implements!(workload::VmChange<'a>: Clone, Debug, Eq, Send, Serialize, Sync);
    let _: fn(&catalog::Catalog, &'a [workload::Workload], &[&'a host::Host], &[&'a host::Host]) -> Vec<workload::VmChange<'a>> = workload::harmed_vms;
    implements!(workload::HostList<'a>: Clone, Debug, Default, PartialEq, Send, Serialize, Sync);
    { fn call<'a>(a: &workload::HostList<'a>) -> impl Iterator<Item = &'a str> { workload::HostList::iter(a) } }
    let _: fn(&workload::HostList<'a>, &str) -> bool = workload::HostList::contains;
    let _: fn(&workload::HostList<'a>) -> usize = workload::HostList::len;
    let _: fn(&workload::HostList<'a>) -> bool = workload::HostList::is_empty;
    implements!(workload::LauncherPod: Clone, Debug, Deserialize<'static>, PartialEq, Send, Sync);
    fields!(workload::Workload { name: String, kind: workload::Kind, host: Option<String>, stopped: bool });
    implements!(workload::Workload: Clone, Debug, PartialEq, Send, Sync);
    let _: fn(&workload::Workload, &catalog::Catalog, &'a host::Host, &'a host::Host, &[&'a host::Host]) -> Vec<analysis::Judged<'a>> = workload::Workload::destinations;
    let _: fn(&workload::Workload, &catalog::Catalog, &[analysis::Group<'a>]) -> analysis::Matrix<'a> = workload::Workload::matrix;
    open_variants!(workload::Kind { VirtualMachine, VirtualMachineInstance, LibvirtDomain, ProxmoxVm, ProxmoxMachine, ProxmoxMachineTemplate });
    implements!(workload::Kind: Copy, Debug, Display, Ord, Send, Serialize, Sync);
}
