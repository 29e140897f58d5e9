//! A DeschedulerPolicy, v1alpha1 or v1alpha2.

mod selector;

use super::syntax::field::Field;
use super::syntax::manifest_field::{IgnoredField, IgnoredFields, KnownFields, ManifestField};
use super::syntax::yaml;
use crate::spec::words::{Word, nearest};
use crate::spec::{ConditionFilter, EvictionPolicy, Evictor, Protection, Selector, Strategy, StrategyName};
use selector::{selector, text_selector, words};

const POLICY: KnownFields<'_> = KnownFields {
    read: "apiVersion kind metadata strategies profiles nodeSelector maxNoOfPodsToEvictPerNode \
        maxNoOfPodsToEvictPerNamespace maxNoOfPodsToEvictTotal gracePeriodSeconds evictionFailureEventNotification \
        evictLocalStoragePods evictSystemCriticalPods evictFailedBarePods evictDaemonSetPods ignorePvcPods",
    ignored: "metricsCollector metricsProviders",
    refused: "",
};
const EVICTOR: &str = "evictLocalStoragePods evictSystemCriticalPods evictFailedBarePods evictDaemonSetPods \
    ignorePvcPods ignorePodsWithoutPDB podProtections priorityThreshold labelSelector namespaceLabelSelector \
    minReplicas minPodAge nodeFit nodeSelector noEvictionPolicy";
const STATES: &str = "Pending Running Succeeded Failed Unknown NodeAffinity NodeLost Shutdown \
    UnexpectedAdmissionError ContainerCreating PodInitializing CrashLoopBackOff ErrImagePull ImagePullBackOff \
    InvalidImageName CreateContainerConfigError CreateContainerError OOMKilled Error Completed DeadlineExceeded \
    Evicted ContainerCannotRun StartError";

/// Reads the policy in the file that `field` names. That file is among the report's sources, unless it could not be
/// read.
pub fn read(field: &Field<'_>) -> Option<EvictionPolicy> {
    let (report, path) = (field.report, field.path()?);
    let documents = yaml::documents(report, report.sources.iter().position(|source| source.path == path)?);
    let [node] = &documents[..] else { return field.fail("the file must have one DeschedulerPolicy", None) };
    let ignored = IgnoredFields::default();
    let root =
        ManifestField { node, path: String::new(), subject: "the eviction policy".into(), report, ignored: &ignored };
    root.require("kind").and(root.choice("kind", &[("DeschedulerPolicy", ())]))?;
    let root = root.with_fields(POLICY);
    let versions = [("descheduler/v1alpha1", "profiles"), ("descheduler/v1alpha2", "strategies")];
    if let Some(misplaced) = root.get(root.require("apiVersion").and(root.choice("apiVersion", &versions))?) {
        return misplaced.fail("it belongs to the other apiVersion");
    }

    let mut strategies: Vec<Strategy> = root.items("profiles").into_iter().flat_map(|it| profile(it, &root)).collect();
    for (name, settings) in root.get("strategies").map(|table| table.entries()).unwrap_or_default() {
        strategies.extend(v1alpha1_strategy(
            name,
            settings.with_fields(KnownFields { read: "enabled params", ignored: "weight", refused: "" }),
            &root,
        ));
    }
    if strategies.is_empty() && !report.has_errors() {
        report.warning(Some(&field.node.at), "the eviction policy enables no strategy that dacapo has", None);
    }
    for IgnoredField { what, first_seen } in ignored.borrow().iter() {
        report.warning(Some(first_seen), format!("the eviction policy: {what} is ignored"), None);
    }
    Some(EvictionPolicy {
        nodes: text_selector(&root),
        per_node: root.count("maxNoOfPodsToEvictPerNode"),
        per_namespace: root.count("maxNoOfPodsToEvictPerNamespace"),
        total: root.count("maxNoOfPodsToEvictTotal"),
        grace_seconds: root.count("gracePeriodSeconds"),
        strategies,
    })
}

fn strategy_name(name: &str, at: &ManifestField<'_>) -> Option<StrategyName> {
    StrategyName::parse(name).or_else(|| {
        match nearest(name, StrategyName::spellings()).filter(|known| strsim::damerau_levenshtein(known, name) <= 2) {
            Some(known) => {
                at.value().fail(format_args!("there is no strategy {name:?}"), Some(format!("did you mean {known:?}?")))
            }
            None => {
                at.warn(format_args!("{} is not supported, and is skipped", name.escape_debug()));
                None
            }
        }
    })
}

fn v1alpha1_strategy(name: &str, settings: ManifestField<'_>, root: &ManifestField<'_>) -> Option<Strategy> {
    settings.flag("enabled").filter(|is_enabled| *is_enabled)?;
    let mut strategy = Strategy::new(strategy_name(name, &settings)?, Evictor::default());
    read_protection_flags(root, &mut strategy.evictor);
    if let Some(params) = settings.get("params") {
        const PARAMS: &str =
            "podsHavingTooManyRestarts podLifeTime failedPods thresholdPriority thresholdPriorityClassName nodeFit";
        // What belongs in the inner table is often put beside it.
        read_arguments(&params, PARAMS, &mut strategy);
        for inner in
            ["podsHavingTooManyRestarts", "podLifeTime", "failedPods"].into_iter().filter_map(|key| params.get(key))
        {
            read_arguments(&inner, "", &mut strategy);
        }
        let evictor = &mut strategy.evictor;
        evictor.priority = params.get("thresholdPriority").and_then(|it| it.value().integer(i32::MIN..=i32::MAX));
        evictor.priority_class =
            params.get("thresholdPriorityClassName").filter(|it| !it.is_off()).and_then(|it| it.value().object_name());
        evictor.node_fit = node_fit(&params, text_selector(root));
    }
    require_condition(strategy, &settings)
}

/// Reads the strategies that one profile of v1alpha2 enables.
fn profile(profile: ManifestField<'_>, root: &ManifestField<'_>) -> Vec<Strategy> {
    let profile = profile.with_fields("name pluginConfig plugins");
    let configs: Vec<_> =
        profile.items("pluginConfig").into_iter().map(|config| config.with_fields("name args")).collect();
    let args = |name: &str| configs.iter().find(|config| config.text_at("name") == Some(name))?.get("args");
    let mut evictor = Evictor::default();
    read_protection_flags(root, &mut evictor);
    if let Some(args) = args("DefaultEvictor") {
        read_evictor(args.with_fields(EVICTOR), root, &mut evictor);
    }

    let points = profile.get("plugins").map(|it| {
        it.with_fields("presort sort deschedule balance filter preevictionfilter preEvictionFilter").entries()
    });
    let enabled = points.into_iter().flatten().flat_map(|(_, point)| {
        let disabled = words(&point, "disabled");
        point
            .with_fields("enabled disabled")
            .items("enabled")
            .into_iter()
            .filter(move |name| !disabled.iter().any(|it| Some(it.as_str()) == name.text()))
    });
    let strategy = |at: ManifestField<'_>| {
        let name = at.text().filter(|name| *name != "DefaultEvictor")?;
        let mut strategy = Strategy::new(strategy_name(name, &at)?, evictor.clone());
        strategy.older_than_seconds = (strategy.name == StrategyName::RemoveFailedPods).then_some(3600);
        if let Some(args) = args(name) {
            read_arguments(&args, "", &mut strategy);
        }
        require_condition(strategy, &at)
    };
    enabled.filter_map(strategy).collect()
}

/// Reads a strategy's arguments. `also` lists further fields that the table may have.
fn read_arguments(args: &ManifestField<'_>, also: &str, strategy: &mut Strategy) {
    let own = match strategy.name {
        StrategyName::RemovePodsHavingTooManyRestarts => "podRestartThreshold states",
        StrategyName::PodLifeTime => {
            "maxPodLifeTimeSeconds states podStatusPhases ownerKinds exitCodes conditions includingEphemeralContainers"
        }
        StrategyName::RemoveFailedPods => "minPodLifetimeSeconds reasons exitCodes excludeOwnerKinds",
    };
    let args = args.clone().with_fields(&*format!("namespaces labelSelector includingInitContainers {own} {also}"));
    for (key, included, excluded) in [
        ("namespaces", &mut strategy.namespaces, &mut strategy.not_namespaces),
        ("ownerKinds", &mut strategy.owner_kinds, &mut strategy.not_owner_kinds),
    ] {
        let Some(table) = args.get(key).map(|table| table.with_fields("include exclude")) else { continue };
        (*included, *excluded) = (words(&table, "include"), words(&table, "exclude"));
        if !included.is_empty() && !excluded.is_empty() {
            table.fail::<()>("it has both include and exclude");
        }
    }
    strategy.not_owner_kinds.extend(words(&args, "excludeOwnerKinds"));
    strategy.labels = selector(&args, "labelSelector").unwrap_or(strategy.labels.clone());
    strategy.restarts = args.number("podRestartThreshold", 1..=u32::MAX).or(strategy.restarts);
    strategy.older_than_seconds =
        args.count("maxPodLifeTimeSeconds").or(args.count("minPodLifetimeSeconds")).or(strategy.older_than_seconds);
    strategy.init_containers |= args.flag("includingInitContainers") == Some(true);
    strategy.ephemeral_containers |= args.flag("includingEphemeralContainers") == Some(true);
    strategy
        .exit_codes
        .extend(args.items("exitCodes").iter().filter_map(|code| code.value().integer(i32::MIN..=i32::MAX)));
    let states: Vec<(&str, &str)> = STATES.split_whitespace().map(|state| (state, state)).collect();
    let given = args.items("states").into_iter().chain(args.items("podStatusPhases"));
    strategy
        .states
        .extend(given.filter_map(|state| state.one_of(&states)).map(str::to_owned).chain(words(&args, "reasons")));
    strategy.conditions.extend(args.items("conditions").into_iter().map(|condition| {
        let condition = condition.with_fields("type status reason minTimeSinceLastTransitionSeconds");
        let text = |key| condition.text_at(key).map(str::to_owned);
        ConditionFilter {
            kind: text("type"),
            status: text("status"),
            reason: text("reason"),
            for_seconds: condition.count("minTimeSinceLastTransitionSeconds"),
        }
    }));
}

/// Refuses a strategy that lacks its condition, because it would evict every pod.
fn require_condition(strategy: Strategy, at: &ManifestField<'_>) -> Option<Strategy> {
    let has_filter = !(strategy.states.is_empty() && strategy.exit_codes.is_empty() && strategy.conditions.is_empty());
    match strategy.name {
        StrategyName::RemovePodsHavingTooManyRestarts if strategy.restarts.is_none() => {
            at.fail("it has no podRestartThreshold")
        }
        StrategyName::PodLifeTime if strategy.older_than_seconds.is_none() && !has_filter => {
            at.fail("it has no maxPodLifeTimeSeconds")
        }
        StrategyName::PodLifeTime if strategy.older_than_seconds.is_none() => {
            at.warn("PodLifeTime has no maxPodLifeTimeSeconds, so it evicts a pod that matches however young it is");
            Some(strategy)
        }
        StrategyName::RemovePodsHavingTooManyRestarts | StrategyName::PodLifeTime | StrategyName::RemoveFailedPods => {
            Some(strategy)
        }
    }
}

fn read_protection_flags(table: &ManifestField<'_>, evictor: &mut Evictor) {
    use Protection::*;
    let is_on = |key| table.flag(key) == Some(true);
    let off = [
        ("evictFailedBarePods", FailedBarePods),
        ("evictDaemonSetPods", DaemonSetPods),
        ("evictLocalStoragePods", PodsWithLocalStorage),
        ("evictSystemCriticalPods", SystemCriticalPods),
    ];
    evictor.protections.retain(|protection| !off.iter().any(|(key, it)| it == protection && is_on(key)));
    let on = [("ignorePvcPods", PodsWithPVC), ("ignorePodsWithoutPDB", PodsWithoutPDB)];
    evictor.protections.extend(on.into_iter().filter(|(key, _)| is_on(key)).map(|(_, protection)| protection));
}

fn read_evictor(args: ManifestField<'_>, root: &ManifestField<'_>, evictor: &mut Evictor) {
    read_protection_flags(&args, evictor);
    if let Some(table) = args
        .get("podProtections")
        .map(|it| it.with_fields(KnownFields { read: "defaultDisabled extraEnabled", ignored: "config", refused: "" }))
    {
        let named = |key| table.items(key).iter().filter_map(|name| name.value().word()).collect::<Vec<Protection>>();
        let disabled = named("defaultDisabled");
        evictor.protections.retain(|protection| !disabled.contains(protection));
        evictor.protections.extend(named("extraEnabled"));
    }
    if let Some(threshold) = args.get("priorityThreshold").map(|it| it.with_fields("value name")) {
        evictor.priority = threshold.get("value").and_then(|it| it.value().integer(i32::MIN..=i32::MAX));
        evictor.priority_class =
            threshold.get("name").filter(|it| !it.is_off()).and_then(|it| it.value().object_name());
    }
    evictor.labels = selector(&args, "labelSelector").unwrap_or_default();
    evictor.namespace_labels = selector(&args, "namespaceLabelSelector").unwrap_or_default();
    evictor.min_replicas = args.count("minReplicas").unwrap_or(0);
    evictor.min_age = args.get("minPodAge").and_then(|age| age.value().duration());
    evictor.node_fit = node_fit(&args, text_selector(if args.get("nodeSelector").is_some() { &args } else { root }));
    evictor.honours_no_eviction =
        args.choice("noEvictionPolicy", &[("", false), ("Preferred", false), ("Mandatory", true)]) == Some(true);
}

fn node_fit(table: &ManifestField<'_>, nodes: Selector) -> Option<Selector> {
    table.flag("nodeFit").filter(|is_on| *is_on)?;
    table.get("nodeFit")?.warn("it looks at selectors, node affinity and taints, and not at free resources");
    Some(nodes)
}
