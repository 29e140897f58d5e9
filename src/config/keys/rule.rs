//! The keys of one of a process's `rules`.

use crate::config::syntax::field::Field;
use crate::config::syntax::shape::{exit_code, list, scalar, word};
use crate::config::syntax::table::{self, Key, keys};
use crate::spec::words::Word;
use crate::spec::{Rule, RuleAction};

pub const RULE_KEYS: &[Key<Rule>] = keys! { |rule, field|
    /// The rule matches only these exit codes.
    "codes": list(exit_code()) => rule.codes = non_empty(field, exit_codes(field)?)?,
    /// The rule matches none of these exit codes.
    "not_codes": list(exit_code()) => rule.not_codes = exit_codes(field)?,
    /// The rule matches only deaths by these signals.
    "signals": list(scalar()) => rule.signals = non_empty(field, field.list(Field::signal)?)?,
    /// The rule matches only runs that are shorter than this.
    "shorter_than": scalar() => rule.shorter_than = Some(field.duration()?),
    /// What follows an exit that the rule matches.
    "action": word::<RuleAction>() => rule.action = field.word()?,
};

pub fn rule(field: &Field<'_>) -> Option<Rule> {
    field.entries()?;
    let mut rule = Rule::new(RuleAction::Crash);
    if table::read(field, RULE_KEYS, &mut rule).contains_key("action") {
        Some(rule)
    } else {
        field.fail("a rule needs an action", Some(format!("the actions are {}", RuleAction::spellings().join(", "))))
    }
}

pub fn exit_codes(field: &Field<'_>) -> Option<Vec<i32>> {
    field.list(|code| code.integer(0..=255))
}

fn non_empty<T>(field: &Field<'_>, items: Vec<T>) -> Option<Vec<T>> {
    if items.is_empty() { field.fail("an empty list would match no exit", None) } else { Some(items) }
}
