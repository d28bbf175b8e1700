//! A class's CPU is well formed, and one that was frozen ill formed says so.

use super::*;

fn features(listed: &[&str]) -> VirtualMachineClass {
    class(json!({"cpu": {"type": "Features", "features": listed}}))
}

#[test]
fn a_features_class_gets_a_base_that_suits_its_features() {
    let nodes = index([node("a", "SapphireRapids", "+md-clear")]);
    for (listed, base) in [
        ("md-clear", "Penryn"),
        ("aes", "Nehalem"),
        ("avx2", "Haswell-noTSX"),
        ("avx512vnni", "Haswell-noTSX"),
        ("amx-int8", "SapphireRapids"),
    ] {
        let status = reconcile(&mut features(&[listed]), &nodes);
        assert_eq!(model(&status), base);
        assert_condition(&status, ConditionType::Drifted, "False", "");
    }
}

#[test]
fn discovery_keeps_amx_on_a_base_that_describes_it_or_not_at_all() {
    let mut class = discovery();
    let status = reconcile(&mut class, &index([node("a", "SapphireRapids", "")]));
    assert_eq!(model(&status), "SapphireRapids");
    assert!(status.cpu_model.unwrap().disable.contains("rtm"));

    let without_tsx = index([node("a", "SapphireRapids", "-hle -rtm")]);
    let status = reconcile(&mut discovery(), &without_tsx);
    assert!(model(&status).starts_with("Icelake-Server"));
    assert_condition(&status, ConditionType::Ready, "True", "cannot use amx-bf16");
    assert!(!status.cpu_model.unwrap().require.contains("amx-tile"));
}

#[test]
fn an_ill_formed_frozen_cpu_stays_until_it_is_rediscovered() {
    let nodes = index([node("a", "Skylake-Server-noTSX-IBRS", "")]);
    let mut class = features(&["avx512f"]);
    let record = r#"{"features":["avx512f"],"cpuModel":{"name":"Penryn","require":["avx512f"]}}"#;
    annotate(&mut class, FROZEN_ANNOTATION, record);
    let status = reconcile(&mut class, &nodes);
    assert_eq!(model(&status), "Penryn");
    assert_condition(
        &status,
        ConditionType::Drifted,
        "True IllFormedCpu",
        "rediscover",
    );

    annotate(&mut class, "hostcap.io/rediscover", "1");
    let status = reconcile(&mut class, &nodes);
    assert_eq!(model(&status), "Haswell-noTSX");
    assert_condition(&status, ConditionType::Drifted, "False", "");
}

#[test]
fn topoext_is_never_turned_off_and_a_class_that_did_is_told() {
    let nodes = index([node("a", "EPYC-Milan", "")]);
    let mut class = discovery();
    let status = reconcile(&mut class, &nodes);
    assert!(!status.cpu_model.unwrap().disable.contains("topoext"));

    let record = class.metadata.annotation(FROZEN_ANNOTATION).unwrap();
    let record = record.replace(r#""disable":["#, r#""disable":["topoext","#);
    annotate(&mut class, FROZEN_ANNOTATION, &record);
    let status = reconcile(&mut class, &nodes);
    assert_condition(
        &status,
        ConditionType::Drifted,
        "True IllFormedCpu",
        "topoext",
    );
}
