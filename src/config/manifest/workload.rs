//! What each kind of workload adds to its pod's template: replicas, retries and a schedule.

use super::part::{Fields, Part};
use super::template::{self, Owner};
use super::{Context, Object};
use crate::config::assemble::Assembly;
use crate::config::draft::MOST_PROCESSES;
use crate::config::pod::{self, PodDraft, SLOT_RETRIES};
use crate::spec::{Overlap, Rule, RuleAction};

pub const KINDS: [&str; 8] =
    ["Pod", "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob"];

const SERVICE: Fields<'_> = Fields {
    read: "template replicas selector minReadySeconds",
    ignored: "strategy updateStrategy revisionHistoryLimit progressDeadlineSeconds paused serviceName podManagementPolicy \
        persistentVolumeClaimRetentionPolicy",
    refused: "volumeClaimTemplates ordinals",
};
const JOB: Fields<'_> = Fields {
    read: "template selector manualSelector backoffLimit activeDeadlineSeconds completions parallelism completionMode \
        podFailurePolicy suspend",
    ignored: "ttlSecondsAfterFinished podReplacementPolicy managedBy",
    refused: "backoffLimitPerIndex maxFailedIndexes successPolicy",
};
const CRON_JOB: Fields<'_> = Fields {
    read: "jobTemplate schedule timeZone concurrencyPolicy startingDeadlineSeconds suspend",
    ignored: "successfulJobsHistoryLimit failedJobsHistoryLimit",
    refused: "",
};

pub fn read(object: &Object<'_>, context: &Context<'_>, assembly: &mut Assembly) -> Option<()> {
    let at = object.root.get("metadata.name").unwrap_or(object.root.clone());
    let mut pod = PodDraft { name: at.field().name(object.name)?, at: Some(at.node.at.clone()), ..PodDraft::default() };
    let mut owner = Owner {
        object,
        annotated: vec![object.root.clone()],
        is_job: false,
        is_indexed: false,
        is_suspended: false,
        ready_after: None,
        rules: Vec::new(),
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
            let spec = spec.with(SERVICE);
            pod.replicas = spec.number("replicas", 0..=MOST_PROCESSES as u32);
            owner.ready_after = spec.seconds("minReadySeconds").filter(|time| !time.is_zero());
            template_in(&spec, "template")?
        }
    };
    owner.annotated.push(template.clone());
    template::read(&template, &owner, pod, context, assembly)
}

fn template_in<'a>(spec: &Part<'a>, key: &str) -> Option<Part<'a>> {
    let template = spec.require(key)?.with("metadata spec");
    template.get("metadata").map(|metadata| metadata.with(super::METADATA));
    Some(template)
}

fn cron_job<'a>(spec: Part<'a>, pod: &mut PodDraft, owner: &mut Owner<'a>) -> Option<Part<'a>> {
    let spec = spec.with(CRON_JOB);
    pod.schedule.cron = spec.require("schedule").and_then(|schedule| pod::cron(&schedule.field()));
    pod.schedule.zone = spec.get("timeZone").and_then(|zone| pod::zone(&zone.field()));
    pod.schedule.deadline = spec.seconds("startingDeadlineSeconds");
    let policies = [("Allow", None), ("Forbid", Some(Overlap::Forbid)), ("Replace", Some(Overlap::Replace))];
    match spec.choice("concurrencyPolicy", &policies) {
        Some(None) => spec.get("concurrencyPolicy")?.warn("Allow acts as Forbid, because two copies never run at once"),
        overlap => pod.schedule.overlap = overlap.flatten(),
    }
    owner.is_suspended = spec.flag("suspend") == Some(true);
    template_in(&spec, "jobTemplate")
}

/// Each completion is a replica.
fn job<'a>(spec: Part<'a>, pod: &mut PodDraft, owner: &mut Owner<'a>) -> Option<Part<'a>> {
    let spec = spec.with(JOB);
    pod.backoff_limit = spec.count("backoffLimit").or(Some(SLOT_RETRIES));
    pod.timeout = spec.seconds("activeDeadlineSeconds");
    let parallelism = spec.number("parallelism", 0..=MOST_PROCESSES as u32).unwrap_or(1);
    let completions = spec.number("completions", 0..=MOST_PROCESSES as u32).unwrap_or(parallelism.max(1));
    if completions != 1 {
        (pod.replicas, pod.parallelism) = (Some(completions), Some(parallelism.max(1)));
    }
    owner.is_job = true;
    owner.is_indexed = spec.choice("completionMode", &[("NonIndexed", false), ("Indexed", true)]) == Some(true);
    owner.is_suspended |= spec.flag("suspend") == Some(true) || parallelism == 0;
    let rules = spec.get("podFailurePolicy").map(|policy| policy.with("rules").items("rules"));
    owner.rules = rules.into_iter().flatten().filter_map(failure_rule).collect();
    template_in(&spec, "template")
}

/// With the name of the one container that it is for.
fn failure_rule(rule: Part<'_>) -> Option<(Option<Part<'_>>, Rule)> {
    let rule = rule.with(Fields { read: "action onExitCodes", ignored: "onPodConditions", refused: "" });
    let actions =
        [("FailJob", RuleAction::Fail), ("Ignore", RuleAction::RestartUncounted), ("Count", RuleAction::Crash)];
    let action = rule.require("action").and(rule.choice("action", &actions))?;
    let codes = rule.get("onExitCodes")?.with("containerName operator values");
    let mut rule = exit_rule(&codes, action)?;
    rule.not_codes.push(0);
    Some((codes.get("containerName"), rule))
}

pub fn exit_rule(codes: &Part<'_>, action: RuleAction) -> Option<Rule> {
    let values: Vec<i32> = codes.items("values").iter().filter_map(|code| code.field().integer(0..=255)).collect();
    match codes.require("operator").and(codes.choice("operator", &[("In", true), ("NotIn", false)]))? {
        _ if values.is_empty() => codes.fail("it has no values"),
        true => Some(Rule { codes: values, ..Rule::new(action) }),
        false => Some(Rule { not_codes: values, ..Rule::new(action) }),
    }
}
