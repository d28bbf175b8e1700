use serde_json::{Value, json};

use super::{DEFAULT, FRACTION, File, class, items, list, refused, sized, sized_class, template};
use crate::support::kubevirt::{instancetype, vm};
use crate::support::{Run, exact, hostcap, names};

fn render(vm: &Value, class: &Value) -> Run {
    let (vm, class) = (File::of(vm), File::of(class));
    hostcap(["render", vm.path(), "-o", "json", "--class", class.path()])
}

fn on_fleet(vm: &Value, class: &Value) -> Run {
    let (vm, class) = (File::of(vm), File::of(class));
    hostcap([
        "render",
        vm.path(),
        "-ojson",
        "--class",
        class.path(),
        "--nodes=fixtures/fleet",
    ])
}

fn amd() -> Value {
    let amd = json!({"matchLabels": {"cpu-vendor.node.kubevirt.io/AMD": "true"}});
    let cpu = json!({"type": "Discovery", "discovery": {"nodeSelector": amd}});
    exact(class("amd", json!({"cpu": cpu})))
}

fn exists(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

fn affinity(terms: Value) -> Value {
    let required = json!({"nodeSelectorTerms": terms});
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}})
}

#[test]
fn a_class_adds_to_a_vm_and_another_takes_that_away() {
    let placed = class(
        "placed",
        json!({
            "cpu": {"type": "Model", "model": "EPYC"},
            "nodeSelector": {
                "matchLabels": {"zone": "a", "disk": "ssd"},
                "matchExpressions": [exists("rack")],
            },
            "tolerations": [exists("vms"), {"key": "gpu", "value": "b"}, exists("own")],
        }),
    );
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": ["n"]});
    let own = json!({
        "domain": {"cpu": {"sockets": 3, "threads": 2, "newer": [1]}, "devices": {}},
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "gpu", "value": "a"}, exists("own")],
        "affinity": affinity(json!([{"matchFields": [by_name]}, {"matchExpressions": [exists("rack")]}, {}])),
        "volumes": [{"name": "x", "size": 9007199254740993u64, "none": null}],
    });
    let mut original = vm("a", None, own.clone());
    original["metadata"]["annotations"] = json!({FRACTION: "25%"});

    let first = render(&original, &placed).exits(0).json();
    let mut expected = own.clone();
    expected["domain"]["cpu"]["model"] = json!("EPYC");
    expected["domain"]["resources"] = json!({"requests": {"cpu": "1500m"}});
    expected["nodeSelector"]["zone"] = json!("a");
    expected["tolerations"].as_array_mut().unwrap().extend([
        exists("vms"),
        json!({"key": "gpu", "operator": "Equal", "value": "b"}),
    ]);
    expected["affinity"] = affinity(json!([
        {"matchFields": [by_name], "matchExpressions": [exists("rack")]},
        {"matchExpressions": [exists("rack")]},
        {},
    ]));
    assert_eq!(*template(&first), expected);
    assert_eq!(first["metadata"]["labels"]["hostcap.io/class"], "placed");
    assert_eq!(render(&first, &placed).json(), first);

    // By way of any class, the VM ends as it would have without it.
    let host = sized_class("host", &json!([]));
    for original in [
        original,
        vm("bare", None, json!({"domain": {"devices": {}}})),
    ] {
        let placed = render(&original, &placed).json();
        let discovered = on_fleet(&placed, &amd()).json();
        assert_eq!(discovered, on_fleet(&original, &amd()).json());
        assert_eq!(
            render(&discovered, &host).json(),
            render(&original, &host).json()
        );
    }
}

#[test]
fn a_discovered_cpu_is_required_in_full_but_for_invtsc() {
    let evaluated = hostcap([
        "class",
        File::of(amd()).path(),
        "-ojson",
        "--nodes=fixtures/fleet",
    ]);
    let frozen = &evaluated.json()["items"][0];
    let original = vm("a", None, sized(1, "1Gi"));
    let rendered = on_fleet(&original, &amd()).exits(0);
    assert!(rendered.stderr.contains("is not frozen"), "{rendered:?}");
    let rendered = rendered.json();
    let cpu = &template(&rendered)["domain"]["cpu"];
    let with_policy = |policy: &str| {
        let features = items(&cpu["features"])
            .iter()
            .filter(|f| f["policy"] == policy);
        names(&features.map(|feature| feature["name"].clone()).collect())
    };
    let mut enabled = names(&frozen["status"]["cpuFeatures"]["enabled"]);
    assert!(enabled.remove("invtsc"));
    assert_eq!(cpu["model"], frozen["status"]["cpuModel"]["name"]);
    assert_eq!(with_policy("require"), enabled);
    assert_eq!(with_policy("optional"), names(&json!(["invtsc"])));
    assert_eq!(
        with_policy("disable"),
        names(&frozen["status"]["cpuModel"]["disable"])
    );

    // A frozen class needs no nodes, and an open one cannot do without.
    assert_eq!(render(&original, frozen).json(), rendered);
    refused(render(&original, &amd()), "has no CPU model");
}

#[test]
fn every_conflict_is_named_and_nothing_is_printed() {
    let mut class = amd();
    class["spec"]["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/arch": "amd64"}});
    let mut own = vm(
        "a",
        None,
        json!({
            "domain": {
                "cpu": {"cores": 2, "model": "Nehalem", "features": [{"name": "AVX2", "policy": "disable"}]},
                "resources": {"requests": {"cpu": "100m"}},
            },
            "nodeSelector": {"kubernetes.io/arch": "arm64"},
        }),
    );
    own["metadata"]["annotations"] = json!({FRACTION: "50%"});
    let run = on_fleet(&list([vm("fine", None, json!({})), own]), &class).exits(1);
    for conflict in [
        "VM a: class amd: domain.cpu.model is \"Nehalem\"",
        "has \"AVX2\" as disable, but the class has it as require",
        "nodeSelector has kubernetes.io/arch=arm64",
        "requests.cpu is 100m, but 2 cores (50% of each requested) needs 1",
    ] {
        assert!(run.stderr.contains(conflict), "{}", run.stderr);
    }
    assert_eq!(run.stdout, "");
}

#[test]
fn a_vm_that_would_grow_without_bound_is_refused() {
    let expressions: Vec<_> = (0..100).map(|at| exists(&format!("key-{at}"))).collect();
    let selector = json!({"matchExpressions": expressions});
    let class = class(
        "a",
        json!({"cpu": {"type": "Host"}, "nodeSelector": selector}),
    );
    let terms = vec![json!({"matchExpressions": [exists("own")]}); 1000];
    let vm = vm("a", None, json!({"affinity": affinity(json!(terms))}));
    refused(render(&vm, &class), "over 1 MiB");
}

#[test]
fn a_damaged_record_is_named() {
    let mut vm = vm("a", None, json!({}));
    vm["metadata"]["annotations"] = json!({"hostcap.io/applied": "{"});
    let run = render(&vm, &sized_class("host", &json!([])));
    refused(run, "remove the damaged annotation hostcap.io/applied");
}

#[test]
fn the_cpu_request_follows_the_fraction() {
    let open = sized_class("open", &json!([]));
    let policy = json!({"cores": {"min": 1, "max": 8}, "coreFractions": ["10%", "50%"], "defaultCoreFraction": "10%"});
    let listed = sized_class("listed", &json!([policy]));
    let sized = sized_class("sized", &json!([{"cores": {"min": 1, "max": 8}}]));
    let four = json!({"cores": 4});
    let dedicated = json!({"cores": 4, "dedicatedCpuPlacement": true});
    let asks = |cpu: &str| json!({"requests": {"cpu": cpu}});
    let limit = |cpu: &str| json!({"limits": {"cpu": cpu}});
    for (class, cpu, resources, fraction, expected) in [
        (&open, &four, json!({}), None, Ok(json!(null))),
        (&open, &four, json!({}), Some("100%"), Ok(json!("4"))),
        (&sized, &four, json!({}), None, Ok(json!(null))),
        (&open, &four, json!({}), Some("Auto"), Ok(json!(null))),
        (&open, &four, asks("123m"), None, Ok(json!("123m"))),
        (&open, &four, limit("2"), None, Ok(json!(null))),
        (
            &open,
            &four,
            limit("2"),
            Some("100%"),
            Err("limits.cpu is 2"),
        ),
        (
            &open,
            &four,
            json!({}),
            Some("half"),
            Err("\"half\" is not"),
        ),
        (&open, &dedicated, json!({}), None, Ok(json!(null))),
        (
            &open,
            &dedicated,
            json!({}),
            Some("50%"),
            Err("need a core fraction of 100%"),
        ),
        (&listed, &four, json!({}), None, Ok(json!("400m"))),
        (&listed, &four, asks("2000m"), None, Ok(json!("2000m"))),
        (
            &listed,
            &four,
            asks("123m"),
            None,
            Err("requests.cpu is 123m"),
        ),
        (
            &listed,
            &four,
            asks("123m"),
            Some("Auto"),
            Ok(json!("123m")),
        ),
        // Without a topology, the limit is the number of cores.
        (&listed, &json!({}), limit("6"), Some("50%"), Ok(json!("3"))),
        (
            &listed,
            &json!({}),
            limit("9"),
            None,
            Err("no policy covers 9 cores"),
        ),
    ] {
        let mut vm = vm(
            "a",
            None,
            json!({"domain": {"cpu": cpu, "resources": resources}}),
        );
        if let Some(fraction) = fraction {
            vm["metadata"]["annotations"] = json!({FRACTION: fraction});
        }
        let run = render(&vm, class);
        match expected {
            Ok(request) => {
                let rendered = run.exits(0).json();
                let resources = &template(&rendered)["domain"]["resources"];
                assert_eq!(resources["requests"]["cpu"], request, "{vm}");
            }
            Err(cause) => refused(run, cause),
        }
    }
}

#[test]
fn an_applied_request_stays_until_something_states_a_fraction() {
    let defaulting = |name, fraction| {
        let policy = json!({"cores": {"min": 1, "max": 8}, "defaultCoreFraction": fraction});
        sized_class(name, &json!([policy]))
    };
    let request = |vm: &Value, class: &Value| {
        let rendered = render(vm, class).exits(0).json();
        template(&rendered)["domain"]["resources"]["requests"]["cpu"].clone()
    };
    let own = vm("a", None, json!({"domain": {"cpu": {"cores": 4}}}));
    let mut applied = render(&own, &defaulting("c", "100%")).exits(0).json();
    let silent = sized_class("c", &json!([]));
    assert_eq!(render(&applied, &silent).exits(0).json(), applied);
    assert_eq!(request(&applied, &silent), "4");
    assert_eq!(request(&applied, &defaulting("c", "50%")), "2");
    assert_eq!(request(&applied, &defaulting("c", "Auto")), Value::Null);
    applied["metadata"]["annotations"][FRACTION] = json!("Auto");
    assert_eq!(request(&applied, &silent), Value::Null);
}

#[test]
fn a_vm_of_a_class_across_vendors_asks_for_intels_mitigations_as_optional() {
    let class = exact(class("any", json!({"cpu": {"type": "Discovery"}})));
    let [class, vm] = [class, vm("a", None, json!({}))].map(File::of);
    let (class, nodes) = (class.path(), "--nodes=fixtures/fleet");
    let rendered = hostcap(["render", vm.path(), "--class", class, nodes, "-ojson"]);
    let rendered = rendered.exits(0).json();
    let features = template(&rendered)["domain"]["cpu"]["features"].as_array();
    let has = |name, policy| {
        features
            .unwrap()
            .contains(&json!({"name": name, "policy": policy}))
    };
    assert!(has("spec-ctrl", "optional") && has("ssbd", "require"));
    // One Intel host lacks it, so a guest that had it could not move there.
    assert!(!has("md-clear", "optional"));
}

#[test]
fn labels_choose_among_several_classes_and_other_objects_pass() {
    let mut default = class("old", json!({"cpu": {"type": "Model", "model": "Nehalem"}}));
    default["metadata"]["annotations"] = json!({DEFAULT: "true"});
    let classes = list([
        default,
        class("fast", json!({"cpu": {"type": "HostPassthrough"}})),
    ]);
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "Yg=="}});
    let objects = [
        vm("a", Some("fast"), json!({})),
        secret.clone(),
        vm("b", None, json!({})),
    ];
    let rendered = render(&list(objects), &classes).exits(0).json();
    let model = |at: usize| &template(&rendered["items"][at])["domain"]["cpu"]["model"];
    assert_eq!([model(0), model(2)], ["host-passthrough", "Nehalem"]);
    assert_eq!(rendered["items"][1], secret);

    refused(
        render(&vm("a", Some("gone"), json!({})), &classes),
        "no class \"gone\"",
    );
    render(&secret, &classes).fails_with("no kubevirt.io VirtualMachine");
    render(
        &vm("a", None, json!({"domain": {"cpu": {"cores": "two"}}})),
        &classes,
    )
    .fails_with("spec.template.spec.domain.cpu.cores");
}

/// kubectl reads YAML 1.1, in which `no` is false and `0644` is octal.
#[test]
#[ignore = "needs kubectl"]
fn kubectl_reads_the_same_values_before_and_after() {
    let original = File::of(
        r#"
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: a}
spec:
  template:
    spec:
      domain:
        cpu: {cores: 1, dedicatedCpuPlacement: no}
      plain: [yes, No, on, OFF, y, n, 0644, 0o17, 0x1F, 1_000, 1e3, 1.0, 1:30, 2001-12-14, ~, 089, 1.10.2, +1]
      quoted: ["yes", "No", "on", "y", "0644", "0o17", "0x1F", "1_000", "1e3", "1:30", "2001-12-14", "~", "", "<<", "=", ".5"]
      shared: &shared {a: 1}
      merged: {<<: *shared, b: 2}
      text: |
        #cloud-config
          indented: a line that is long enough to be folded by a writer that likes to fold long lines

      spaces: "  two  spaces in a line that is long enough to be folded by a writer that likes to fold  "
"#,
    );
    let class = File::of(sized_class("host", &json!([])));
    let rendered = hostcap(["render", original.path(), "--class", class.path()]).exits(0);
    let read = |file: &File| {
        let mut kubectl = crate::support::process::tool("kubectl");
        kubectl.args(["label", "--local", "a=b", "-o", "json", "-f", file.path()]);
        let mut spec = template(&Run::of(&mut kubectl).exits(0).json()).clone();
        spec["domain"] = spec["domain"]["cpu"]["dedicatedCpuPlacement"].take();
        spec
    };
    assert_eq!(read(&File::of(rendered.stdout)), read(&original));
}

#[test]
fn instancetypes_may_follow_their_vms_and_each_remark_is_made_once() {
    let typed = |at: usize| {
        let mut vm = vm(&format!("vm-{at}"), None, json!({}));
        vm["spec"]["instancetype"] = json!({"name": if at % 100 == 1 { "large" } else { "small" }});
        vm
    };
    let types = [
        instancetype("small", 2, "4Gi"),
        instancetype("large", 2, "1Pi"),
    ];
    let objects = list((0..300).map(typed).chain(types.clone()));
    let class = File::of(class(
        "milan",
        json!({"cpu": {"type": "Model", "model": "EPYC-Milan"}}),
    ));
    let render = |file: File, format| {
        hostcap([
            "render",
            file.path(),
            format,
            "--class",
            class.path(),
            "--nodes=fixtures/fleet",
        ])
        .exits(0)
    };
    let run = render(File::of(&objects), "-oyaml");
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    assert!(
        run.stderr
            .contains("VM vm-1 and 2 other VMs: the VM cannot start"),
        "{}",
        run.stderr
    );
    let again = render(File::of(run.stdout), "-ojson").json();
    assert_eq!(again, render(File::of(objects), "-ojson").json());
    let (vms, others) = items(&again["items"]).split_at(300);
    assert_eq!(others, types);
    for (at, vm) in vms.iter().enumerate() {
        assert_eq!(vm["metadata"]["name"], format!("vm-{at}"));
        assert_eq!(
            template(vm)["domain"],
            json!({"cpu": {"model": "EPYC-Milan"}, "devices": {}})
        );
    }
}
