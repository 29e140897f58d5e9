//! A Job's `podFailurePolicy` and a container's `restartPolicyRules`, as rules.

use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::spec::{Rule, RuleAction};

/// One rule of a `podFailurePolicy`.
pub struct FailureRule<'a> {
    /// The one container that the rule is for, if it is not for all.
    pub container_name: Option<ManifestField<'a>>,
    pub rule: Rule,
}

pub fn failure_rule(rule: ManifestField<'_>) -> Option<FailureRule<'_>> {
    let rule = rule.with_fields(KnownFields { read: "action onExitCodes", ignored: "onPodConditions", refused: "" });
    let actions =
        [("FailJob", RuleAction::Fail), ("Ignore", RuleAction::RestartUncounted), ("Count", RuleAction::Crash)];
    let action = rule.require("action").and(rule.choice("action", &actions))?;
    let codes = rule.get("onExitCodes")?.with_fields("containerName operator values");
    let mut rule = exit_rule(&codes, action)?;
    rule.not_codes.push(0);
    Some(FailureRule { container_name: codes.get("containerName"), rule })
}

fn exit_rule(codes: &ManifestField<'_>, action: RuleAction) -> Option<Rule> {
    let values: Vec<i32> = codes.items("values").iter().filter_map(|code| code.value().integer(0..=255)).collect();
    let is_in = codes.require("operator").and(codes.choice("operator", &[("In", true), ("NotIn", false)]))?;
    if values.is_empty() {
        return codes.fail("it has no values");
    }
    Some(if is_in {
        Rule { codes: values, ..Rule::new(action) }
    } else {
        Rule { not_codes: values, ..Rule::new(action) }
    })
}

pub fn restart_rule(rule: ManifestField<'_>) -> Option<Rule> {
    let rule = rule.with_fields("action exitCodes");
    let actions = [("Restart", RuleAction::Restart), ("RestartAllContainers", RuleAction::RestartPod)];
    exit_rule(
        &rule.require("exitCodes")?.with_fields("operator values"),
        rule.require("action").and(rule.choice("action", &actions))?,
    )
}
