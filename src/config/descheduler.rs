//! A DeschedulerPolicy, v1alpha1 or v1alpha2.

use super::field::Field;
use super::manifest::part::{Fields, Ignored, Part};
use super::yaml;
use crate::spec::words::{Word, nearest};
use crate::spec::{
    ConditionFilter, EvictionPolicy, Evictor, Operator, Protection, Requirement, Selector, Strategy, StrategyName,
};

const POLICY: Fields<'_> = Fields {
    read: "apiVersion kind metadata strategies profiles nodeSelector maxNoOfPodsToEvictPerNode maxNoOfPodsToEvictPerNamespace \
        maxNoOfPodsToEvictTotal gracePeriodSeconds evictionFailureEventNotification evictLocalStoragePods \
        evictSystemCriticalPods evictFailedBarePods evictDaemonSetPods ignorePvcPods",
    ignored: "metricsCollector metricsProviders",
    refused: "",
};
const EVICTOR: &str = "evictLocalStoragePods evictSystemCriticalPods evictFailedBarePods evictDaemonSetPods ignorePvcPods \
    ignorePodsWithoutPDB podProtections priorityThreshold labelSelector namespaceLabelSelector minReplicas minPodAge nodeFit \
    nodeSelector noEvictionPolicy";
const STATES: &str = "Pending Running Succeeded Failed Unknown NodeAffinity NodeLost Shutdown UnexpectedAdmissionError \
    ContainerCreating PodInitializing CrashLoopBackOff ErrImagePull ImagePullBackOff InvalidImageName CreateContainerConfigError \
    CreateContainerError OOMKilled Error Completed DeadlineExceeded Evicted ContainerCannotRun StartError";

/// The file that `field` names is among the report's sources, unless it could not be read.
pub fn read(field: &Field<'_>) -> Option<EvictionPolicy> {
    let (report, path) = (field.report, field.path()?);
    let documents = yaml::documents(report, report.sources.iter().position(|source| source.path == path)?);
    let [node] = &documents[..] else { return field.fail("the file must have one DeschedulerPolicy", None) };
    let ignored = Ignored::default();
    let root = Part { node, path: String::new(), subject: "the eviction policy".into(), report, ignored: &ignored };
    root.require("kind").and(root.choice("kind", &[("DeschedulerPolicy", ())]))?;
    let root = root.with(POLICY);
    let versions = [("descheduler/v1alpha1", "profiles"), ("descheduler/v1alpha2", "strategies")];
    if let Some(misplaced) = root.get(root.require("apiVersion").and(root.choice("apiVersion", &versions))?) {
        return misplaced.fail("it belongs to the other apiVersion");
    }

    let mut strategies: Vec<Strategy> = root.items("profiles").into_iter().flat_map(|it| profile(it, &root)).collect();
    for (name, settings) in root.get("strategies").map(|table| table.entries()).unwrap_or_default() {
        strategies.extend(old_strategy(
            name,
            settings.with(Fields { read: "enabled params", ignored: "weight", refused: "" }),
            &root,
        ));
    }
    if strategies.is_empty() && !report.has_errors() {
        report.warning(Some(&field.node.at), "the eviction policy enables no strategy that dacapo has", None);
    }
    ignored
        .borrow()
        .iter()
        .for_each(|(what, place)| report.warning(Some(place), format!("the eviction policy: {what} is ignored"), None));
    Some(EvictionPolicy {
        nodes: text_selector(&root),
        per_node: root.count("maxNoOfPodsToEvictPerNode"),
        per_namespace: root.count("maxNoOfPodsToEvictPerNamespace"),
        total: root.count("maxNoOfPodsToEvictTotal"),
        grace_seconds: root.count("gracePeriodSeconds"),
        strategies,
    })
}

fn strategy_name(name: &str, at: &Part<'_>) -> Option<StrategyName> {
    StrategyName::parse(name).or_else(|| {
        match nearest(name, StrategyName::spellings()).filter(|known| strsim::damerau_levenshtein(known, name) <= 2) {
            Some(known) => {
                at.field().fail(format_args!("there is no strategy {name:?}"), Some(format!("did you mean {known:?}?")))
            }
            None => {
                at.warn(format_args!("{} is not supported, and is skipped", name.escape_debug()));
                None
            }
        }
    })
}

fn old_strategy(name: &str, settings: Part<'_>, root: &Part<'_>) -> Option<Strategy> {
    settings.flag("enabled").filter(|is_enabled| *is_enabled)?;
    let mut strategy = Strategy::new(strategy_name(name, &settings)?, Evictor::default());
    switches(root, &mut strategy.evictor);
    if let Some(params) = settings.get("params") {
        const OWN: &str =
            "podsHavingTooManyRestarts podLifeTime failedPods thresholdPriority thresholdPriorityClassName nodeFit";
        // What belongs in the inner table is often put beside it.
        arguments(&params, OWN, &mut strategy);
        for inner in OWN.split(' ').take(3).filter_map(|key| params.get(key)) {
            arguments(&inner, "", &mut strategy);
        }
        let evictor = &mut strategy.evictor;
        evictor.priority = params.get("thresholdPriority").and_then(|it| it.field().integer(i32::MIN..=i32::MAX));
        evictor.priority_class = params
            .get("thresholdPriorityClassName")
            .filter(|it| !it.is_off())
            .and_then(|it| super::cluster_keys::object_name(&it.field()));
        evictor.node_fit = node_fit(&params, text_selector(root));
    }
    complete(strategy, &settings)
}

fn profile(profile: Part<'_>, root: &Part<'_>) -> Vec<Strategy> {
    let profile = profile.with("name pluginConfig plugins");
    let configs: Vec<_> = profile.items("pluginConfig").into_iter().map(|config| config.with("name args")).collect();
    let args = |name: &str| configs.iter().find(|config| config.text_at("name") == Some(name))?.get("args");
    let mut evictor = Evictor::default();
    switches(root, &mut evictor);
    if let Some(args) = args("DefaultEvictor") {
        read_evictor(args.with(EVICTOR), root, &mut evictor);
    }

    let points = profile
        .get("plugins")
        .map(|it| it.with("presort sort deschedule balance filter preevictionfilter preEvictionFilter").entries());
    let enabled = points.into_iter().flatten().flat_map(|(_, point)| {
        let disabled = words(&point, "disabled");
        point
            .with("enabled disabled")
            .items("enabled")
            .into_iter()
            .filter(move |name| !disabled.iter().any(|it| Some(it.as_str()) == name.text()))
    });
    let strategy = |at: Part<'_>| {
        let name = at.text().filter(|name| *name != "DefaultEvictor")?;
        let mut strategy = Strategy::new(strategy_name(name, &at)?, evictor.clone());
        strategy.older_than_seconds = (strategy.name == StrategyName::RemoveFailedPods).then_some(3600);
        args(name).inspect(|args| arguments(args, "", &mut strategy));
        complete(strategy, &at)
    };
    enabled.filter_map(strategy).collect()
}

fn arguments(args: &Part<'_>, also: &str, strategy: &mut Strategy) {
    let own = match strategy.name {
        StrategyName::RemovePodsHavingTooManyRestarts => "podRestartThreshold states",
        StrategyName::PodLifeTime => {
            "maxPodLifeTimeSeconds states podStatusPhases ownerKinds exitCodes conditions includingEphemeralContainers"
        }
        StrategyName::RemoveFailedPods => "minPodLifetimeSeconds reasons exitCodes excludeOwnerKinds",
    };
    let args = args.clone().with(&*format!("namespaces labelSelector includingInitContainers {own} {also}"));
    for (key, included, excluded) in [
        ("namespaces", &mut strategy.namespaces, &mut strategy.not_namespaces),
        ("ownerKinds", &mut strategy.owner_kinds, &mut strategy.not_owner_kinds),
    ] {
        let Some(table) = args.get(key).map(|table| table.with("include exclude")) else { continue };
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
        .extend(args.items("exitCodes").iter().filter_map(|code| code.field().integer(i32::MIN..=i32::MAX)));
    let states: Vec<(&str, &str)> = STATES.split_whitespace().map(|state| (state, state)).collect();
    let given = args.items("states").into_iter().chain(args.items("podStatusPhases"));
    strategy
        .states
        .extend(given.filter_map(|state| state.one_of(&states)).map(str::to_owned).chain(words(&args, "reasons")));
    strategy.conditions.extend(args.items("conditions").into_iter().map(|condition| {
        let condition = condition.with("type status reason minTimeSinceLastTransitionSeconds");
        let text = |key| condition.text_at(key).map(str::to_owned);
        ConditionFilter {
            kind: text("type"),
            status: text("status"),
            reason: text("reason"),
            for_seconds: condition.count("minTimeSinceLastTransitionSeconds"),
        }
    }));
}

/// Without its condition, a strategy would evict every pod.
fn complete(strategy: Strategy, at: &Part<'_>) -> Option<Strategy> {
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
        _ => Some(strategy),
    }
}

fn switches(table: &Part<'_>, evictor: &mut Evictor) {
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

fn read_evictor(args: Part<'_>, root: &Part<'_>, evictor: &mut Evictor) {
    switches(&args, evictor);
    if let Some(table) = args
        .get("podProtections")
        .map(|it| it.with(Fields { read: "defaultDisabled extraEnabled", ignored: "config", refused: "" }))
    {
        let named = |key| table.items(key).iter().filter_map(|name| name.field().word()).collect::<Vec<Protection>>();
        let disabled = named("defaultDisabled");
        evictor.protections.retain(|protection| !disabled.contains(protection));
        evictor.protections.extend(named("extraEnabled"));
    }
    if let Some(threshold) = args.get("priorityThreshold").map(|it| it.with("value name")) {
        evictor.priority = threshold.get("value").and_then(|it| it.field().integer(i32::MIN..=i32::MAX));
        evictor.priority_class = threshold
            .get("name")
            .filter(|it| !it.is_off())
            .and_then(|it| super::cluster_keys::object_name(&it.field()));
    }
    evictor.labels = selector(&args, "labelSelector").unwrap_or_default();
    evictor.namespace_labels = selector(&args, "namespaceLabelSelector").unwrap_or_default();
    evictor.min_replicas = args.count("minReplicas").unwrap_or(0);
    evictor.min_age = args.get("minPodAge").and_then(|age| age.field().duration());
    evictor.node_fit = node_fit(&args, text_selector(if args.get("nodeSelector").is_some() { &args } else { root }));
    evictor.honours_no_eviction =
        args.choice("noEvictionPolicy", &[("", false), ("Preferred", false), ("Mandatory", true)]) == Some(true);
}

fn node_fit(table: &Part<'_>, nodes: Selector) -> Option<Selector> {
    table.flag("nodeFit").filter(|is_on| *is_on)?;
    table.get("nodeFit")?.warn("it looks at selectors, node affinity and taints, and not at free resources");
    Some(nodes)
}

fn words(table: &Part<'_>, key: &str) -> Vec<String> {
    table.items(key).iter().filter_map(|word| Some(word.text()?.trim().to_owned())).collect()
}

fn selector(table: &Part<'_>, key: &str) -> Option<Selector> {
    let table = table.get(key)?.with("matchLabels matchExpressions");
    let labels = table.get("matchLabels").map(|labels| labels.entries()).unwrap_or_default();
    let requirement = |it: Part<'_>| {
        let it = it.with("key operator values");
        Some(Requirement {
            key: it.require("key")?.text()?.to_owned(),
            operator: it.require("operator")?.field().word()?,
            values: words(&it, "values"),
        })
    };
    Some(Selector {
        match_labels: labels
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value.text()?.to_owned())))
            .collect(),
        match_expressions: table.items("matchExpressions").into_iter().filter_map(requirement).collect(),
    })
}

/// A `nodeSelector`, such as `pool=web,zone in (a, b),!spot`.
fn text_selector(table: &Part<'_>) -> Selector {
    let Some(part) = table.get("nodeSelector") else { return Selector::default() };
    let mut is_in_list = false;
    let terms = part.text().unwrap_or_default().split(|c| {
        is_in_list = (is_in_list || c == '(') && c != ')';
        c == ',' && !is_in_list
    });
    let requirement = |term: &str| {
        let operators = [
            ("!=", Operator::NotIn),
            ("==", Operator::In),
            ("=", Operator::In),
            (" notin ", Operator::NotIn),
            (" in ", Operator::In),
        ];
        let split = operators.into_iter().find_map(|(sign, operator)| Some((term.split_once(sign)?, operator)));
        let ((key, values), operator) = split.unwrap_or(match term.strip_prefix('!') {
            Some(key) => ((key, ""), Operator::DoesNotExist),
            None => ((term, ""), Operator::Exists),
        });
        if !key.trim().chars().all(|c| c.is_ascii_alphanumeric() || "./_-".contains(c)) {
            return part.fail(format_args!("{term:?} is not a selector, such as pool=web"));
        }
        let values = values.trim_matches([' ', '(', ')']).split(',').map(|value| value.trim().to_owned()).collect();
        Some(Requirement { key: key.trim().to_owned(), operator, values })
    };
    let match_expressions = terms.map(str::trim).filter(|term| !term.is_empty()).filter_map(requirement).collect();
    Selector { match_expressions, ..Selector::default() }
}
