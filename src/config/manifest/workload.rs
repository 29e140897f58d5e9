//! What each kind of workload adds to its pod's template: replicas, retries and a schedule.

use super::object::{METADATA, Object, text_if_any};
use super::pod;
use super::rules::failure_rule;
use super::template::{Context, Owner};
use crate::config::builder::config::ConfigBuilder;
use crate::config::builder::pod::PodBuilder;
use crate::config::builder::process::MAX_PROCESSES;
use crate::config::builder::schedule::SLOT_RETRIES;
use crate::config::keys::schedule;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::spec::{Overlap, Replication};

const SERVICE: KnownFields<'_> = KnownFields {
    read: "template replicas selector minReadySeconds volumeClaimTemplates serviceName podManagementPolicy",
    ignored: "strategy updateStrategy revisionHistoryLimit progressDeadlineSeconds paused \
        persistentVolumeClaimRetentionPolicy",
    refused: "ordinals",
};
const JOB: KnownFields<'_> = KnownFields {
    read: "template selector manualSelector backoffLimit activeDeadlineSeconds completions parallelism completionMode \
        podFailurePolicy suspend",
    ignored: "ttlSecondsAfterFinished podReplacementPolicy managedBy",
    refused: "backoffLimitPerIndex maxFailedIndexes successPolicy",
};
const CRON_JOB: KnownFields<'_> = KnownFields {
    read: "jobTemplate schedule timeZone concurrencyPolicy startingDeadlineSeconds suspend",
    ignored: "successfulJobsHistoryLimit failedJobsHistoryLimit",
    refused: "",
};

/// Adds the workload as a pod of this name.
pub fn read(object: &Object<'_>, name: &str, context: &Context<'_>, config: &mut ConfigBuilder) -> Option<()> {
    let at = object.root.get("metadata.name").unwrap_or(object.root.clone());
    let mut pod = PodBuilder { name: at.value().name(name)?, at: Some(at.node.at.clone()), ..PodBuilder::default() };
    let mut owner = Owner {
        object,
        annotated: vec![object.root.clone()],
        is_job: false,
        is_indexed: false,
        is_suspended: false,
        ready_after: None,
        rules: Vec::new(),
        claim_templates: Vec::new(),
    };
    let spec = object.root.require("spec")?;
    let template = match object.kind {
        "Pod" => object.root.clone(),
        "Job" => job(spec, &mut pod, &mut owner)?,
        "CronJob" => {
            let job_template = cron_job(spec, &mut pod, &mut owner)?;
            owner.annotated.push(job_template.clone());
            job(job_template.require("spec")?, &mut pod, &mut owner)?
        }
        _ => {
            let spec = spec.with_fields(SERVICE);
            pod.replicas = spec.number("replicas", 0..=MAX_PROCESSES as u32);
            owner.ready_after = spec.seconds("minReadySeconds").filter(|time| !time.is_zero());
            if spec.get("volumeClaimTemplates").is_some_and(|templates| !templates.is_off()) {
                owner.claim_templates = spec.items("volumeClaimTemplates");
            }
            if object.kind != "StatefulSet" && !owner.claim_templates.is_empty() {
                spec.get("volumeClaimTemplates")?.fail::<()>("only a StatefulSet has them");
            }
            if object.kind == "StatefulSet" {
                pod.replication = management_policy(&spec);
            } else if let Some(policy) = spec.get("podManagementPolicy") {
                policy.ignore("podManagementPolicy");
            }
            template_in(&spec, "template")?
        }
    };
    owner.annotated.push(template.clone());
    pod::read(&template, &owner, pod, context, config)
}

/// A wrong value is no error, because release 0.1.0 loaded any.
fn management_policy(spec: &ManifestField<'_>) -> Replication {
    let Some(policy) = spec.get("podManagementPolicy") else { return Replication::Ordered };
    match text_if_any(&policy) {
        Some("Parallel") => Replication::Independent,
        Some("OrderedReady" | "") => Replication::Ordered,
        _ => {
            policy.warn("it is neither OrderedReady nor Parallel, and is taken for OrderedReady");
            Replication::Ordered
        }
    }
}

fn template_in<'a>(spec: &ManifestField<'a>, key: &str) -> Option<ManifestField<'a>> {
    let template = spec.require(key)?.with_fields("metadata spec");
    if let Some(metadata) = template.get("metadata") {
        metadata.with_fields(METADATA);
    }
    Some(template)
}

/// Reads a CronJob's spec, and returns its Job template.
fn cron_job<'a>(spec: ManifestField<'a>, pod: &mut PodBuilder, owner: &mut Owner<'a>) -> Option<ManifestField<'a>> {
    let spec = spec.with_fields(CRON_JOB);
    pod.schedule.cron = spec.require("schedule").and_then(|schedule| schedule::cron(&schedule.value()));
    pod.schedule.zone = spec.get("timeZone").and_then(|zone| schedule::zone(&zone.value()));
    pod.schedule.deadline = spec.seconds("startingDeadlineSeconds");
    let policies = [("Allow", None), ("Forbid", Some(Overlap::Forbid)), ("Replace", Some(Overlap::Replace))];
    match spec.choice("concurrencyPolicy", &policies) {
        Some(None) => spec.get("concurrencyPolicy")?.warn("Allow acts as Forbid, because two copies never run at once"),
        overlap => pod.schedule.overlap = overlap.flatten(),
    }
    owner.is_suspended = spec.flag("suspend") == Some(true);
    template_in(&spec, "jobTemplate")
}

/// Reads a Job's spec, and returns its pod template. Each completion is a replica.
fn job<'a>(spec: ManifestField<'a>, pod: &mut PodBuilder, owner: &mut Owner<'a>) -> Option<ManifestField<'a>> {
    let spec = spec.with_fields(JOB);
    pod.backoff_limit = spec.count("backoffLimit").or(Some(SLOT_RETRIES));
    pod.timeout = spec.seconds("activeDeadlineSeconds");
    let parallelism = spec.number("parallelism", 0..=MAX_PROCESSES as u32).unwrap_or(1);
    let completions = spec.number("completions", 0..=MAX_PROCESSES as u32).unwrap_or(parallelism.max(1));
    if completions != 1 {
        (pod.replicas, pod.parallelism) = (Some(completions), Some(parallelism.max(1)));
    }
    if spec.get("completions").is_none() && parallelism > 1 {
        pod.replication = Replication::WorkQueue;
    }
    owner.is_job = true;
    owner.is_indexed = spec.choice("completionMode", &[("NonIndexed", false), ("Indexed", true)]) == Some(true);
    owner.is_suspended |= spec.flag("suspend") == Some(true) || parallelism == 0;
    let rules = spec.get("podFailurePolicy").map(|policy| policy.with_fields("rules").items("rules"));
    owner.rules = rules.into_iter().flatten().filter_map(failure_rule).collect();
    template_in(&spec, "template")
}
