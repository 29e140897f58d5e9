//! Wrapping the containers of one pod.

use std::net::SocketAddr;

use serde_json::json;

use super::clean::Cleaner;
use super::command::{Original, ReadImage, literal};
use super::documents::Node;
use super::error::PodError;
use super::names::name_of;
use super::options::Options;
use super::stop::{self, GRACE_KEY, UnheededSignal};
use super::{installer, listen, probes};

/// Each wrapped container is compared with all the others, and no real pod comes near this.
const MOST_CONTAINERS: usize = 100;

#[derive(Default)]
pub struct Findings {
    /// The containers that run under dacapo, whether by this pass or from before it.
    pub under_dacapo: Vec<String>,
    pub warnings: Vec<String>,
}

impl Findings {
    fn warn(&mut self, container: &str, what: impl std::fmt::Display) {
        self.warnings.push(format!("container {container:?} {what}"));
    }
}

/// Returns whether the pod has changed.
pub fn wrap(
    pod: &mut Node,
    claims: &[String],
    options: &Options,
    read_image: ReadImage<'_>,
    findings: &mut Findings,
) -> Result<bool, PodError> {
    check_types(pod)?;
    let (old_grace, mut is_changed) = (stop::pod_grace(pod), false);
    let mut cleaner = Cleaner::new(options, claims);
    for (index, mut container) in pod.get("containers").items().to_vec().into_iter().enumerate() {
        let name = name_of(&container).ok_or(PodError::NoName)?.to_owned();
        if !(options.containers.is_empty() || options.containers.contains(&name)) || !always_restarts(pod, &container) {
            continue;
        }
        if let Some(reason) = reason_to_leave(pod, &container) {
            findings.warn(&name, format_args!("is left as it is: {reason}"));
            continue;
        }
        let original = Original::of(&container, &name, read_image)?;
        if original.image.is_for_windows {
            findings.warn(&name, "is left as it is: its image is for Windows");
            continue;
        }
        if original.is_dacapo(&container) {
            findings.warn(&name, "is left as it is: it runs dacapo already");
            findings.under_dacapo.push(name);
            continue;
        }
        if original.is_init_system(&container) {
            findings.warn(&name, "is left as it is: it runs an init system, which has to be PID 1");
            continue;
        }
        let stop = match stop::arrange(&mut container, &original.image, old_grace, options) {
            Ok(stop) => stop,
            Err(UnheededSignal(signal)) => {
                findings.warn(&name, format_args!("is left as it is: dacapo would not stop on its {signal}"));
                continue;
            }
        };

        let volume = installer::add(pod, claims, &container, options);
        let dacapo = installer::mount(&mut container, &volume);
        let clean = cleaner.plan(pod, &container, &original.words(&container), &dacapo)?;
        for warning in clean.warnings {
            findings.warn(&name, warning);
        }
        let mut run = vec![dacapo, "run".to_owned()];
        if options.process.backoff_limit.is_none() {
            // A crash then ends the container, so that the kubelet counts it and backs off.
            run.extend(["--backoff-limit", "0"].map(String::from));
        }
        run.extend(stop.flags);
        run.extend(clean.flags);
        run.extend_from_slice(&options.flags);
        if let Some(wanted) = options.listen_address() {
            let port = listen::declare_port(pod, &mut container, wanted.port())?;
            if port != wanted.port() {
                findings.warn(&name, format_args!("listens on port {port}, since {} is taken", wanted.port()));
            }
            run.extend(["--listen".to_owned(), listen::show(SocketAddr::new(wanted.ip(), port))]);
        }
        run.push("--".to_owned());
        container.set("command", Node::List([literal(&run), original.command].concat()));
        if !original.default_args.is_empty() {
            container.set("args", Node::List(original.default_args));
        }
        if stop.pod_grace > stop::pod_grace(pod) {
            pod.set(GRACE_KEY, json!(stop.pod_grace.as_millis().div_ceil(1000) as u64));
        }
        if let Some(warning) = probes::warning(&container, &options.process) {
            findings.warn(&name, warning);
        }
        pod.items_mut("containers")[index] = container;
        findings.under_dacapo.push(name);
        is_changed = true;
    }
    Ok(is_changed)
}

/// A container's own policy outranks its pod's.
fn always_restarts(pod: &Node, container: &Node) -> bool {
    let policy = [container, pod].into_iter().find_map(|it| it.get("restartPolicy").text().filter(|it| !it.is_empty()));
    policy.is_none_or(|policy| policy == "Always")
}

fn reason_to_leave(pod: &Node, container: &Node) -> Option<&'static str> {
    if is_for_windows(pod) {
        Some("its pod is for Windows")
    } else if !container.get("restartPolicyRules").items().is_empty() {
        Some("its restartPolicyRules would not see a clean exit")
    } else {
        None
    }
}

fn is_for_windows(pod: &Node) -> bool {
    const OS_LABELS: [&str; 2] = ["kubernetes.io/os", "beta.kubernetes.io/os"];
    let is_windows = |os: &Node| os.text() == Some("windows");
    let needs_windows = |expression: &Node| {
        OS_LABELS.map(Some).contains(&expression.get("key").text())
            && expression.get("operator").text() == Some("In")
            && expression.get("values").items().iter().any(is_windows)
    };
    let terms = pod.at("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    is_windows(pod.at("os.name"))
        || OS_LABELS.iter().any(|label| is_windows(pod.get("nodeSelector").get(label)))
        || terms.items().iter().flat_map(|term| term.get("matchExpressions").items()).any(needs_windows)
}

/// What is added to or replaced must be what it seems, or the user's value would be lost.
fn check_types(pod: &Node) -> Result<(), PodError> {
    let containers = pod.get("containers").items();
    let of_pod = ["containers", "initContainers", "volumes"].map(|key| (key, pod.get(key)));
    let of_containers =
        containers.iter().flat_map(|it| ["command", "args", "ports", "volumeMounts"].map(|key| (key, it.get(key))));
    let mut lists = of_pod.into_iter().chain(of_containers);
    if let Some((key, _)) = lists.find(|(_, value)| !value.is_null() && !matches!(value, Node::List(_))) {
        return Err(PodError::WrongType { key, expected: "a list" });
    }
    if containers.len() > MOST_CONTAINERS {
        return Err(PodError::TooManyContainers(MOST_CONTAINERS));
    }
    match pod.get(GRACE_KEY) {
        grace if grace.is_null() || grace.integer().is_some() => Ok(()),
        _ => Err(PodError::WrongType { key: GRACE_KEY, expected: "a whole number" }),
    }
}
