//! The `node` commands.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::StatefulSet;

use super::args::{NodeArgs, NodeCommand};
use super::error::Error;
use super::load::load_file;
use super::screen::{Format, between, or_dash, print_json, print_table};
use crate::cluster::api::{self, Access, Api};
use crate::cluster::failover::{self, Declaration, DeclareError, FailoverStep, KubeletLease, NodeSnapshot, Outcome};
use crate::cluster::pods::{self, Pod};
use crate::cluster::shutdown::{self, Stopper, await_no_pods};
use crate::control::client::Client;
use crate::control::{Failure, Request};
use crate::host_check::CheckLevel;
use crate::policy::node_pods::PodRow;
use crate::spec::{Kubernetes, duration, node_name};
use crate::sys::describe;
use crate::sys::process::procfs::Identity;

/// With `--stop-pods` and no `--timeout`, everything but the grace period may take this long.
const TIMEOUT_BEYOND_GRACE: Duration = Duration::from_secs(60);

impl From<api::Error> for Error {
    fn from(error: api::Error) -> Self {
        Failure::new(error.to_string()).into()
    }
}

impl From<DeclareError> for Error {
    fn from(error: DeclareError) -> Self {
        Failure::new(error.to_string()).into()
    }
}

pub fn node(NodeArgs { config, command }: NodeArgs, client: &Client) -> Result<(), Error> {
    let connect = |named: Option<String>| connect(config.clone(), named);
    crate::probe::install_ciphers();
    // Dropping the runtime would wait for a look-up that hangs.
    let runtime = std::mem::ManuallyDrop::new(crate::cluster::runtime()?);
    let output = match command {
        NodeCommand::Pods { node, json } => {
            let from_daemon = if node.is_none() { client.query(&Request::Pods).ok() } else { None };
            let rows = match from_daemon {
                Some(rows) => rows,
                None => {
                    let (api, node) = connect(node)?;
                    runtime.block_on(pods::count_once(&api, &node))?
                }
            };
            match json.format() {
                Format::Json => print_json(&rows)?,
                Format::Text => print_pods(&rows)?,
            }
            return Ok(());
        }
        NodeCommand::AnnounceShutdown { if_powering_off: true, .. } if !is_powering_off()? => {
            "this host is not powering off, so there is nothing to announce\n".to_owned()
        }
        NodeCommand::AnnounceShutdown { node, timeout, stop_pods, grace, kubelet_dir, .. } => {
            let (api, node) = connect(node)?;
            let default_timeout = if stop_pods { grace.saturating_add(TIMEOUT_BEYOND_GRACE) } else { Duration::ZERO };
            await_no_pods(&kubelet_dir, timeout.unwrap_or(default_timeout), stop_pods.then(|| Stopper::new(grace)))
                .map_err(|leftover| Failure::new(format!("cannot announce a shutdown: {leftover}")))?;
            let boot_id = Identity::own().boot;
            if runtime.block_on(failover::announce_shutdown(&api, &node, &boot_id))?.boot_id() == boot_id {
                format!("announced that {node} is powering off, for the boot {boot_id}\n")
            } else {
                format!(
                    "announced, but to no effect: this host's boot id is {boot_id}, and that of {node} is another\n"
                )
            }
        }
        NodeCommand::Explain { node } => {
            let (api, node) = connect(Some(node))?;
            runtime.block_on(explain(&api, &node))?
        }
        NodeCommand::ConfirmDown { node, undo: true } => {
            let (api, node) = connect(Some(node))?;
            runtime.block_on(undo(&api, &node))?
        }
        NodeCommand::ConfirmDown { node, undo: false } => {
            let (api, node) = connect(Some(node))?;
            runtime.block_on(confirm_down(&api, &node))?
        }
    };
    Ok(write!(io::stdout(), "{}", crate::escape::lines(&output))?)
}

/// Returns a client of the cluster, and the name of the node that the command is about.
fn connect(config: Option<PathBuf>, named: Option<String>) -> Result<(Api, String), Error> {
    let settings = match config {
        Some(path) => load_file(path, CheckLevel::Text)?.kubernetes.unwrap_or_default(),
        None => Kubernetes::default(),
    };
    let node = named.or(settings.node).or_else(|| std::env::var("NODE_NAME").ok());
    let node =
        node.ok_or_else(|| Failure::usage("cannot tell which node this is\nhelp: pass --node NAME, or set NODE_NAME"))?;
    let node = node_name(&node).ok_or_else(|| Failure::usage(format!("{node:?} cannot be the name of a node")))?;
    Ok((Api::new(settings.kubeconfig.map_or(Access::Infer, Access::File), None), node))
}

fn print_pods(rows: &[PodRow]) -> io::Result<()> {
    let cells = |PodRow { namespace, pod, container, state, restarts, eviction, protected }: &PodRow| {
        let protected = protected.as_ref().map(|why| format!("protected: {why}"));
        let counts = [restarts.clean, restarts.crash, restarts.lost, restarts.unknown].map(|count| count.to_string());
        [
            &[namespace.clone(), pod.clone(), container.clone(), state.to_string()][..],
            &counts,
            &[or_dash(protected.as_ref().or(eviction.as_ref()))],
        ]
        .concat()
    };
    print_table(
        &["NAMESPACE", "POD", "CONTAINER", "STATE", "CLEAN", "CRASH", "LOST", "UNKNOWN", "EVICTION"],
        rows.iter().map(cells),
    )
}

fn is_powering_off() -> Result<bool, Failure> {
    let jobs = std::process::Command::new("systemctl").args(["list-jobs", "--no-legend"]).output();
    let jobs = jobs.map_err(|error| Failure::new(format!("cannot run systemctl: {}", describe(&error))))?;
    Ok(shutdown::is_powering_off(&String::from_utf8_lossy(&jobs.stdout)))
}

async fn confirm_down(api: &Api, name: &str) -> Result<String, DeclareError> {
    let on_wait = |wait| {
        let _ = writeln!(io::stderr(), "watching the Lease of {name} for {}", duration::show(wait));
    };
    let Outcome { before, event_failure } = failover::confirm_down(api, name, on_wait).await?;
    warn_of_event(event_failure);
    let outcome = if before.is_tainted() { "it is out of service already" } else { "it is now out of service" };
    Ok(format!("recorded that {name} is off, for the boot {}; {outcome}\n", before.boot_id()))
}

async fn undo(api: &Api, name: &str) -> Result<String, Error> {
    let Outcome { before, event_failure } = failover::undo(api, name).await?;
    warn_of_event(event_failure);
    let word = match before.declaration() {
        Some(Declaration { by, .. }) => format!("withdrew the {by}'s word that {name} is off"),
        None => format!("nobody has said that {name} is off"),
    };
    if before.has_others_taint() {
        let help = format!("kubectl taint node {name} node.kubernetes.io/out-of-service-");
        let message = format!("{word}, but it has an out-of-service taint that dacapo did not add\nhelp: {help}");
        Err(Failure::new(message).into())
    } else if before.has_own_taint() {
        Ok(format!(
            "{word}, and removed its taint\nPods that were deleted stay deleted. If {name} is running, they may \
             still be running there, beside their replacements.\n"
        ))
    } else {
        Ok(format!("{word}; it is not out of service\n"))
    }
}

fn warn_of_event(failure: Option<api::Error>) {
    if let Some(error) = failure {
        let _ = writeln!(io::stderr(), "warning: cannot make an Event: {}", crate::escape::lines(&error.to_string()));
    }
}

async fn explain(api: &Api, name: &str) -> Result<String, api::Error> {
    let snapshot = NodeSnapshot::read(api, name).await?;
    let (node, has_lapsed) = (&snapshot.node, snapshot.lease.seems_lapsed());
    let lease = match snapshot.lease.renewed {
        Some(at) => format!(
            "last renewed {} ago{}",
            between(at, Timestamp::now()),
            if has_lapsed { ", so it has lapsed" } else { "" }
        ),
        None => "none".to_owned(),
    };
    let declaration = node.declaration().map_or_else(
        || "Nobody has said that it is off.".to_owned(),
        |Declaration { by, at }| format!("The {by} said that it is off, at {at}."),
    );
    let next = what_happens_next(&snapshot, if has_lapsed { LeaseAge::Lapsed } else { LeaseAge::Fresh });
    let line_if_stuck = |pod: &Pod| {
        let is_stuck = pod.is_deleted || pod.owners.iter().any(|owner| owner.kind == StatefulSet::KIND);
        is_stuck.then(|| format!("  {}{}\n", pod.key(), if pod.is_deleted { " (Terminating)" } else { "" }))
    };
    let pods: String = pods::list_on_node(api, name).await?.iter().filter_map(line_if_stuck).collect();
    let pods = if pods.is_empty() {
        pods
    } else {
        format!("\nPods that are not replaced until it confirms their end:\n{pods}")
    };
    let readiness = if node.is_ready() { "Ready" } else { "not Ready" };
    Ok(format!(
        "{name} is {readiness}\n\nBoot id   {}\nLease     {lease}\nShutdown  {declaration}\nNext      {next}\n{pods}",
        node.boot_id()
    ))
}

#[derive(PartialEq)]
enum LeaseAge {
    Fresh,
    Lapsed,
}

fn what_happens_next(snapshot: &NodeSnapshot, lease: LeaseAge) -> String {
    let has_lapsed = lease == LeaseAge::Lapsed;
    let name = snapshot.node.name();
    if snapshot.node.is_tainted() {
        return "It has the out-of-service taint, so its pods are being deleted and their volumes freed.".to_owned();
    }
    match snapshot.node.step(KubeletLease { renewed: snapshot.lease.renewed, has_lapsed, is_seen_renewed: false }) {
        FailoverStep::Wait => {
            "Agents with failover = true will put it out of service once its Lease has lapsed.".to_owned()
        }
        FailoverStep::Taint | FailoverStep::Tainted => {
            "An agent with failover = true should put it out of service shortly. Is one running?".to_owned()
        }
        FailoverStep::Clear => "That no longer holds: it has booted again, or its kubelet went on.".to_owned(),
        FailoverStep::Silent if !has_lapsed => "Its kubelet is alive, so there is nothing to fail over.".to_owned(),
        FailoverStep::Silent => format!(
            "It is silent. It may be off, or cut off with its pods still running and writing, so they stay.\n          If you know that it is off: dacapo node confirm-down {name}"
        ),
    }
}
