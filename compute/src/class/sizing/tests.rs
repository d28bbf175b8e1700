use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn policies(list: Value) -> Vec<SizingPolicy> {
    serde_json::from_value(list).unwrap()
}

fn size(cores: u32, memory: &str, fraction: &str) -> Size {
    Size {
        cores,
        memory: memory.parse().ok(),
        core_fraction: fraction.parse().ok(),
        dedicated_cores: None,
    }
}

fn messages(size: Size, policies: &[SizingPolicy]) -> Vec<String> {
    let violations = size.violations(policies).into_iter();
    violations.map(|violation| violation.message).collect()
}

#[test]
fn says_all_that_is_wrong_and_what_is_near() {
    let policies = policies(json!([{
        "cores": {"min": 2, "max": 9, "step": 4},
        "coreFractions": ["25%", "75%"],
        "memory": {"min": "1.5Gi", "max": "32Gi", "step": "2Gi", "perCore": {"min": "1Gi"}},
    }]));
    let odd = size(8, "4Gi", "60%");
    assert_eq!(
        messages(odd, &policies),
        [
            "a core fraction of 60% is not allowed with 8 cores; use 25%, 75%",
            "8 cores is between the steps 6 and 9",
            "4Gi of memory is between the steps 3584Mi and 5632Mi",
            "512Mi per core is under the minimum of 1Gi",
        ]
    );
    let near = [size(6, "7680Mi", "75%"), size(9, "9728Mi", "75%")];
    assert_eq!(nearest(&policies, odd), near);
}

#[test]
fn a_maximum_that_misses_the_other_grid_is_passed_over() {
    let per_core = json!({"min": "2Gi", "max": "3Gi"});
    let memory = json!({"min": "4Gi", "max": "22Gi", "step": "2Gi", "perCore": per_core});
    let policies = policies(json!([{"cores": {"min": 3, "max": 4}, "memory": memory}]));
    let near = nearest(&policies, size(3, "21Gi", ""));
    assert_eq!(near, [size(3, "6Gi", "Auto")]);
}

#[test]
fn a_step_of_one_byte_over_exbibytes_is_answered() {
    let memory = json!({"max": "7Ei", "step": 1, "perCore": {"max": "7Ei"}});
    let policies = policies(json!([{"cores": {"min": 1, "max": 1024}, "memory": memory}]));
    assert_eq!(size(1024, "6Ei", "").violations(&policies), []);
    let near = nearest(&policies, size(u32::MAX, "9Ei", ""));
    assert_eq!(near, [size(1024, "7Ei", "Auto")]);
}

#[test]
fn dedicated_cores_count_only_where_stated() {
    let only = |allowed: bool| {
        policies(json!([{"cores": {"min": 1, "max": 4}, "dedicatedCores": [allowed]}]))
    };
    for (allowed, stated, fraction, expected) in [
        (true, None, "5%", None),
        (true, Some(true), "", None),
        (true, Some(false), "", Some("have to be dedicated")),
        (false, Some(true), "", Some("not allowed")),
        (true, Some(true), "50%", Some("100%")),
    ] {
        let mut size = size(2, "1Gi", fraction);
        size.dedicated_cores = stated;
        let said = messages(size, &only(allowed)).concat();
        assert_eq!(said.is_empty(), expected.is_none(), "{said}");
        assert!(said.contains(expected.unwrap_or("")), "{said}");
    }
}

#[test]
fn impossible_memory_is_a_fault() {
    for (memory, cause) in [
        (json!({"step": "512m", "max": "4Gi"}), "less than a byte"),
        (json!({"perCore": {"min": "-1"}}), "perCore.min is negative"),
        (json!({"perCore": {"min": "2Gi", "max": "1Gi"}}), "is over"),
        (json!({"max": "3Gi", "perCore": {"min": "2Gi"}}), "no size"),
        (json!({"min": "9Gi", "perCore": {"max": "2Gi"}}), "no size"),
    ] {
        let policies = policies(json!([{"cores": {"min": 2, "max": 4}, "memory": memory}]));
        let fault = faults(&policies)[0].to_string();
        assert!(fault.contains(cause), "{fault}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(400))]
    #[test]
    fn the_nearest_memory_is_what_a_search_finds(
        [min, max, wanted] in [0..40u64, 0..40, 1..48],
        [step, core_min, core_max] in [0..6u64, 0..8, 0..12],
        cores in 1..4u32,
    ) {
        let mebibytes = |count: u64| Quantity::from_bytes(count << 20);
        let policies = policies(json!([{"cores": {"min": cores, "max": cores}, "memory": {
            "min": mebibytes(min), "max": mebibytes(max), "step": mebibytes(step),
            "perCore": {"min": mebibytes(core_min), "max": mebibytes(core_max)},
        }}]));
        let of = |count: u64| size(cores, &format!("{count}Mi"), "100%");
        let allowed = |count: &u64| of(*count).violations(&policies).is_empty();
        let mut found = Vec::from_iter((1..=wanted).rev().find(allowed));
        found.extend((wanted..64).find(allowed));
        found.dedup();
        let found: Vec<_> = found.into_iter().map(of).collect();
        let is_impossible = faults(&policies).iter().any(|f| f.to_string().contains(".memory"));
        prop_assert_eq!(is_impossible, found.is_empty());
        prop_assert_eq!(nearest(&policies, of(wanted)), found);
    }
}
