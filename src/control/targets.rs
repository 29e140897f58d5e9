//! The processes that a command is about: by name, glob, `@TAG` and state.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::policy::{Core, Process, State};
use crate::spec::words::nearest;
use crate::spec::{Name, split_replica};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Targets {
    /// An empty list means every process.
    pub patterns: Vec<String>,
    pub state: Option<State>,
}

impl Targets {
    /// Returns the processes in the order of their names and indices. A pattern that matches nothing is an
    /// error; a state is not.
    pub fn resolve(&self, core: &Core) -> Result<Vec<Name>, Failure> {
        let mut found: BTreeSet<&Name> = BTreeSet::new();
        for pattern in &self.patterns {
            let matches = matching(pattern, core)?;
            if matches.is_empty() {
                return Err(no_such(pattern, core));
            }
            found.extend(matches.into_iter().map(|process| &process.name));
        }
        if self.patterns.is_empty() {
            found.extend(core.processes().map(|process| &process.name));
        }
        let in_state = |name: &&Name| self.state.is_none() || core.process(name).map(Process::state) == self.state;
        let mut names: Vec<Name> = found.into_iter().filter(in_state).cloned().collect();
        names.sort_by(|left, right| split_replica(left).cmp(&split_replica(right)));
        Ok(names)
    }
}

fn matching<'a>(pattern: &str, core: &'a Core) -> Result<Vec<&'a Process>, Failure> {
    if let Some(process) = core.process(pattern).filter(|process| process.is_listed()) {
        return Ok(vec![process]);
    }
    if let Some(tag) = pattern.strip_prefix('@') {
        return Ok(core.processes().filter(|process| process.spec.tags.iter().any(|other| other == tag)).collect());
    }
    let glob = glob::Pattern::new(pattern)
        .map_err(|error| Failure::usage(format!("cannot read the pattern {pattern:?}: {}", error.msg)))?;
    let matches = |name: &str| glob.matches(name) || glob.matches(base_name(name));
    let is_in_pod = |process: &Process| process.spec.pod.as_ref().is_some_and(|member| matches(&member.pod));
    let named: Vec<_> = core.processes().filter(|process| matches(&process.name)).collect();
    Ok(if named.is_empty() { core.processes().filter(|process| is_in_pod(process)).collect() } else { named })
}

/// Returns a name without its replica's index.
fn base_name(name: &str) -> &str {
    let (base, _index) = split_replica(name);
    base
}

fn no_such(pattern: &str, core: &Core) -> Failure {
    let help = match nearest(pattern, core.processes().map(|process| base_name(&process.name))) {
        Some(name) => format!("did you mean {name:?}?"),
        None => "`dacapo status` lists the processes".to_owned(),
    };
    Failure::new(format!("cannot find {pattern:?}: no process matches it\nhelp: {help}"))
}
