//! What the containers of one pod have in common.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::claims::Claims;
use super::data::DataObjects;
use super::object::{EXPAND, Object};
use super::rules::FailureRule;
use crate::config::builder::process::ProcessBuilder;
use crate::config::syntax::manifest_field::ManifestField;
use crate::config::syntax::replica::escape_replica;
use crate::config::syntax::report::suggest;
use crate::spec::{DaemonSpec, Profile, PullLogin, Restart, Volume};

const PROFILE: &str = "dacapo/profile";
const RUNTIME: &str = "dacapo/runtime";

/// What a workload says about its pods.
pub struct Owner<'a> {
    pub object: &'a Object<'a>,
    /// The object and its templates, outermost first.
    pub annotated: Vec<ManifestField<'a>>,
    pub is_job: bool,
    pub is_indexed: bool,
    pub is_suspended: bool,
    pub ready_after: Option<Duration>,
    pub rules: Vec<FailureRule<'a>>,
    /// A StatefulSet's `volumeClaimTemplates`.
    pub claim_templates: Vec<ManifestField<'a>>,
}

pub struct Template<'a> {
    pub owner: &'a Owner<'a>,
    pub context: &'a Context<'a>,
    pub root: ManifestField<'a>,
    pub spec: ManifestField<'a>,
    pub security: Option<ManifestField<'a>>,
    /// The name that dacapo has for the pod, which has the namespace or the kind in it if another has the same name.
    pub name: String,
    /// Whether `{replica}` expands in what the workload says, as it does without `dacapo/expand: "false"`.
    pub expands: bool,
    pub pull_logins: Arc<[PullLogin]>,
    /// The pod's `metadata.name`, with `{replica}` in it if there are replicas.
    pub pod_name: String,
    pub replicas: Option<u32>,
    pub restart: Restart,
    pub profile: Option<Profile>,
    /// Whether the containers run as host processes, by `dacapo/runtime: host`.
    pub on_host: bool,
    /// The volumes by name. One that is left out, or could not be read, is `None`.
    pub volumes: BTreeMap<&'a str, Option<PodVolume>>,
}

pub struct PodVolume {
    pub source: Volume,
    /// Whether every mount of it is read-only, whatever the mount says.
    pub read_only: bool,
}

/// What the workloads of all the files have in common.
pub struct Context<'a> {
    pub defaults: &'a ProcessBuilder,
    pub daemon: DaemonSpec,
    pub data: DataObjects<'a>,
    pub claims: Claims<'a>,
    /// The process that has declared each port.
    pub ports: RefCell<BTreeMap<Port, String>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub protocol: String,
    pub number: u32,
}

impl Template<'_> {
    /// Returns a text of the workload's, escaped if the making of replicas is to leave it as it is.
    pub fn written(&self, text: &str) -> String {
        if self.replicas.is_some() && !self.expands { escape_replica(text) } else { text.to_owned() }
    }

    /// What a cluster adds to a pod's `metadata.labels` or `metadata.annotations`, with `{replica}` if there are replicas.
    pub fn added_to(&self, table: &str) -> Vec<(&'static str, String)> {
        let (object, is_labels) = (self.owner.object, table == "metadata.labels");
        let index = if self.replicas.is_some() { "{replica}" } else { "0" };
        let mut added = match object.kind {
            "StatefulSet" if is_labels => vec![
                ("apps.kubernetes.io/pod-index", index.to_owned()),
                ("statefulset.kubernetes.io/pod-name", self.pod_name.clone()),
            ],
            "Job" if is_labels => {
                vec![("job-name", object.name.to_owned()), ("batch.kubernetes.io/job-name", object.name.to_owned())]
            }
            _ => Vec::new(),
        };
        if self.owner.is_indexed {
            added.push(("batch.kubernetes.io/job-completion-index", index.to_owned()));
        }
        added
    }

    pub fn read_annotations(&mut self) {
        for annotations in self.owner.annotated.iter().filter_map(|field| field.get("metadata.annotations")) {
            for (key, field) in annotations.entries().into_iter().filter(|(key, _)| key.starts_with("dacapo/")) {
                match key {
                    PROFILE => self.profile = field.value().word(),
                    EXPAND => self.expands = annotations.flag(EXPAND) != Some(false),
                    RUNTIME => {
                        self.on_host =
                            annotations.choice(RUNTIME, &[("container", false), ("host", true)]) == Some(true)
                    }
                    _ => {
                        field
                            .value()
                            .fail::<()>("there is no such annotation", suggest(key, [PROFILE, RUNTIME, EXPAND]));
                    }
                }
            }
        }
    }
}
