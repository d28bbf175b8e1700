//! The corpus of sizing cases, through `fit` and through a real API server.

use serde_json::{Value, json};

use super::{FRACTION, File, items, list, sized_class, start, template, text};
use crate::support::cluster::{CLASSES, Cluster};
use crate::support::kubevirt::{VMS, vm};
use crate::support::{corpus, hostcap, read_json};

/// A size, and what has to become of it.
struct Case {
    name: String,
    policies: Value,
    size: Value,
    allowed: bool,
    /// Where the corpus gives them.
    violations: Option<Value>,
    /// What the VM ends up with, if it is allowed.
    fraction: Value,
}

fn sizing_cases() -> Vec<Case> {
    let corpus = read_json(corpus("sizing-cases.json"));
    let sized = items(&corpus["cases"])
        .iter()
        .chain(items(&corpus["defectCases"]));
    let sized = sized.map(|case| {
        let corrected = case["allowedByArithmetic"].as_bool();
        Case {
            name: text(&case["name"]).to_owned(),
            policies: case["policies"].clone(),
            size: case["vm"].clone(),
            allowed: corrected.unwrap_or(case["allowed"] == true),
            violations: corrected.is_none().then(|| case["violations"].clone()),
            fraction: case["vm"]["coreFraction"].clone(),
        }
    });
    let defaulted = items(&corpus["defaultingCases"]).iter().map(|case| Case {
        name: format!("default-{}", text(&case["name"])),
        policies: case["policies"].clone(),
        size: json!({"cores": case["cores"], "memory": "1Gi"}),
        allowed: !case["coreFraction"].is_null(),
        violations: None,
        // Deckhouse gives 100% where the class states no fraction, and hostcap leaves the request.
        fraction: match states_no_fraction(case) {
            true => json!("Auto"),
            false => case["coreFraction"].clone(),
        },
    });
    let cases: Vec<_> = sized.chain(defaulted).collect();
    assert!(cases.len() >= 80);
    cases
}

fn states_no_fraction(case: &Value) -> bool {
    let policies = items(&case["policies"]);
    let is_silent = |policy: &Value| {
        let listed = policy["coreFractions"].as_array();
        listed.is_none_or(Vec::is_empty) && policy["defaultCoreFraction"].is_null()
    };
    case["coreFraction"] == "100%" && policies.iter().all(is_silent)
}

#[test]
#[ignore = "needs the corpus"]
fn fit_gives_every_verdict() {
    for case in sizing_cases() {
        let class = File::of(sized_class("case", &case.policies));
        let fit = |size: &Value| {
            let mut flags = vec![
                format!("--cores={}", size["cores"]),
                format!("--memory={}", text(&size["memory"])),
            ];
            flags.extend((size["coreFraction"].as_str()).map(|f| format!("--core-fraction={f}")));
            let command = ["fit", class.path(), "-o", "json"].map(str::to_owned);
            hostcap(command.into_iter().chain(flags))
        };
        let (name, run) = (&case.name, fit(&case.size));
        let answer = run.json();
        assert_eq!(answer["allowed"], case.allowed, "{name}");
        assert_eq!(run.code, Some((!case.allowed).into()), "{name}");
        assert_eq!(answer["coreFraction"], case.fraction, "{name}");
        let rules = items(&answer["violations"])
            .iter()
            .map(|v| v["rule"].clone());
        if let Some(expected) = case.violations {
            assert_eq!(rules.collect::<Value>(), expected, "{name}");
        }
        let nearest = items(&answer["nearest"]);
        let hopeless = name == "memory-inverted-bounds";
        assert_eq!(nearest.is_empty(), case.allowed || hopeless, "{name}");
        nearest.iter().for_each(|size| drop(fit(size).exits(0)));
    }
}

#[test]
#[ignore = "needs the corpus and a cluster"]
fn admission_gives_every_verdict() {
    let (cluster, _controller) = start(Cluster::start(), &[], &[]);
    class_cases(&cluster);
    vm_cases(&cluster);
}

fn class_cases(cluster: &Cluster) {
    let corpus = read_json(corpus("sizing-cases.json"));
    let cases = [&corpus["classCases"], &corpus["defectClassCases"]]
        .map(items)
        .concat();
    assert!(cases.len() >= 40);
    for case in cases {
        let name = text(&case["name"]);
        let by_intent = case["validByIntent"] == false || name == "memory-inverted";
        let expected = match case["rejectedBy"].as_str() {
            None if !by_intent => None,
            None | Some("webhook") => Some("denied the request: spec.sizingPolicies["),
            Some("cel") => Some("max must be greater than"),
            Some(_) => Some("is invalid"),
        };
        let run = cluster.try_apply(sized_class(&format!("class-{name}"), &case["policies"]));
        assert_eq!(run.code == Some(0), expected.is_none(), "{name}: {run:?}");
        assert!(
            run.stderr.contains(expected.unwrap_or("")),
            "{name}: {run:?}"
        );
    }
}

fn vm_cases(cluster: &Cluster) {
    let cases = sizing_cases();
    // kubectl goes on after a refusal.
    cluster.try_apply(list(
        cases.iter().map(|c| sized_class(&c.name, &c.policies)),
    ));
    let (cases, inadmissible): (Vec<_>, Vec<_>) =
        (cases.iter()).partition(|case| !cluster.get(CLASSES, &case.name).is_null());
    assert_eq!(
        inadmissible.iter().map(|c| &c.name).collect::<Vec<_>>(),
        [
            "nested-first-match-rejects",
            "nested-first-match-accepts",
            "memory-inverted-bounds"
        ]
    );
    let vms = cases.iter().map(|Case { name, size, .. }| {
        let domain = json!({"cpu": {"cores": size["cores"]}, "memory": {"guest": size["memory"]}});
        let mut vm = vm(name, Some(name), json!({"domain": domain}));
        if let Some(fraction) = size.get("coreFraction") {
            vm["metadata"]["annotations"] = json!({FRACTION: fraction});
        }
        vm
    });
    let refusals = cluster.try_apply(list(vms)).stderr;
    for Case {
        name,
        size,
        allowed,
        fraction,
        ..
    } in cases
    {
        let stored = cluster.get(VMS, name);
        assert_eq!(!stored.is_null(), *allowed, "{name}");
        let denied = format!("denied the request: class {name}: ");
        assert_eq!(refusals.contains(&denied), !allowed, "{name}");
        let percent = (fraction.as_str().filter(|_| *allowed)).and_then(|f| f.strip_suffix('%'));
        let millis =
            percent.map(|p| p.parse::<u64>().unwrap() * 10 * size["cores"].as_u64().unwrap());
        let request = millis.map(|millis| match millis % 1000 {
            0 => (millis / 1000).to_string(),
            _ => format!("{millis}m"),
        });
        let resources = &template(&stored)["domain"]["resources"];
        assert_eq!(resources["requests"]["cpu"], json!(request), "{name}");
    }
}
