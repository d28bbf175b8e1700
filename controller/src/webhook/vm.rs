//! Admission of KubeVirt VMs.

use axum::body::Body;
use axum::extract::State;
use hostcap_compute::fleet::Fleet;
use hostcap_compute::platform::kubevirt::{
    Assignment, ClusterContext, Refusal, Running, VirtualMachine, VirtualMachineInstance,
    VmManifest,
};
use hostcap_compute::vm::Finding;

use super::Sources;
use super::review::{Admitted, Answer, Change, answer};

const KIND: &str = "VirtualMachine";

/// What a VM without the class label gets.
#[derive(Clone, Copy)]
enum Unlabelled {
    NoClass,
    DefaultClass,
}

pub(super) async fn mutate(State(sources): State<Sources>, body: Body) -> Answer {
    answer(body, KIND, |vm| admit(sources, vm, Unlabelled::NoClass)).await
}

pub(super) async fn default(State(sources): State<Sources>, body: Body) -> Answer {
    answer(body, KIND, |vm| {
        admit(sources, vm, Unlabelled::DefaultClass)
    })
    .await
}

async fn admit(
    sources: Sources,
    change: Change,
    unlabelled: Unlabelled,
) -> Result<Admitted, Refusal> {
    let given = VmManifest::try_from(change.new)?;
    // The object of a request need not name the request's namespace.
    let in_namespace = |manifest: &VmManifest| {
        let mut vm = manifest.vm().clone();
        vm.metadata.namespace = change.namespace.clone().or(vm.metadata.namespace);
        vm
    };
    let vm = in_namespace(&given);
    let old = change.old.and_then(|old| VmManifest::try_from(old).ok());
    let old = old.as_ref().map(in_namespace);
    let class = async {
        match (vm.class_name(), unlabelled) {
            (Some(name), _) => Some(sources.class(name).await),
            (None, Unlabelled::DefaultClass) => Some(sources.default_class().await),
            (None, Unlabelled::NoClass) => None,
        }
    };
    let (class, context, instance) =
        tokio::join!(class, sources.context(&vm), sources.instance(old.as_ref()));

    let mut warnings = Vec::new();
    let context = context.unwrap_or_else(|failure| {
        warnings.push(format!("KubeVirt's defaults were assumed: {failure}"));
        ClusterContext::default()
    });
    let assignment = Assignment::new(&vm, &context, sources.catalog)
        .replacing(old.as_ref())
        .running(!matches!(instance, Ok(None)));
    let edit = match &class {
        Some(class) => assignment.put(class.as_ref().map_err(Refusal::clone))?,
        None => assignment.release()?,
    };
    warnings.extend(edit.all_warnings().iter().map(Finding::with_remedy));

    let disturbed = match old.as_ref().filter(|old| edit.vm.may_disturb(old)) {
        Some(old) => instance?.map(|instance| (old, instance)),
        None => None,
    };
    if let Some((old, instance)) = disturbed {
        warnings.extend(review_instance(&sources, &context, &edit.vm, old, &instance).await?);
    }
    match sources.hosts() {
        Some(hosts) => {
            let class = class.as_ref().and_then(|class| class.as_ref().ok());
            let fleet = Fleet::new(&hosts).with_catalog(sources.catalog);
            let findings = fleet.review_start(&context, &edit.vm, class);
            warnings.extend(findings.iter().map(Finding::with_remedy));
        }
        None => warnings.push("the nodes are not yet known, so none was tried for the VM".into()),
    }

    let mut edited = given.json().clone();
    edit.apply_to(&mut edited);
    Ok(Admitted {
        patch: json_patch::diff(given.json(), &edited),
        warnings,
    })
}

async fn review_instance(
    sources: &Sources,
    context: &ClusterContext,
    vm: &VirtualMachine,
    old: &VirtualMachine,
    instance: &VirtualMachineInstance,
) -> Result<Vec<String>, Refusal> {
    // Listing all pods is slow in a large cluster, so only a VM with rules about them pays for that.
    let minds_pods = vm.template().has_pod_rules() || instance.spec.has_pod_rules();
    let pods = match minds_pods {
        true => sources.pods().await,
        false => sources.pods_beside(instance).await,
    };
    let later = "the VM is running, and the nodes are not yet known; try again";
    let hosts = sources.hosts().ok_or_else(|| Refusal(later.to_owned()))?;
    let fleet = Fleet::new(&hosts).with_catalog(sources.catalog);
    let fleet = fleet.with_pods(pods.iter().flatten().filter(|_| minds_pods));
    let running = Running::new(instance, pods.iter().flatten());
    let verdict = fleet.review_update(context, vm, old, running);
    // Without its pod, an instance is taken to have started where it runs, which can be too strict.
    let findings = verdict.map_err(|refusal| match &pods {
        Ok(_) => refusal,
        Err(failure) => Refusal(format!("{refusal}; {failure}")),
    })?;
    let unread = pods.err().filter(|_| minds_pods);
    let unread =
        unread.map(|failure| format!("its rules about other pods were not checked: {failure}"));
    let warnings = findings.iter().map(Finding::with_remedy);
    Ok(warnings.chain(unread).collect())
}
