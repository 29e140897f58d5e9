//! The processes that a command is about: by name, glob, `@TAG` and state.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::policy::{Command, Core, Idle, Operation, Process, State};
use crate::spec::words::nearest;
use crate::spec::{Name, base_name, split_replica};

/// A glob may have to be tried on every name, so a command has at most this many. Those such as `web*` do not count.
const MAX_GLOBS: usize = 256;
const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Targets {
    /// An empty list means every process.
    pub patterns: Vec<String>,
    pub state: Option<State>,
}

/// The processes that an operation is about.
#[derive(Default)]
pub struct Selection {
    pub names: Vec<Name>,
    passed_over: BTreeMap<Idle, Vec<Name>>,
}

impl Selection {
    /// Returns what to tell the operator of those that were passed over.
    pub fn note(&self) -> Option<String> {
        let line = |(why, names): (&Idle, &Vec<Name>)| {
            let why = match why {
                Idle::BetweenSlots => "scheduled, and not running now",
                Idle::Draining => "no longer in the config, and draining",
                Idle::NeverStarted => "never started",
            };
            format!("note: passing over {} ({why})\n", names.join(", "))
        };
        Some(self.passed_over.iter().map(line).collect::<String>()).filter(|lines| !lines.is_empty())
    }
}

impl Targets {
    /// Returns the processes in the order of their names and indices. A pattern that matches nothing is an
    /// error; a state is not.
    pub fn resolve(&self, core: &Core) -> Result<Vec<Name>, Failure> {
        let mut found = BTreeSet::new();
        self.for_each_pattern(core, |_, matches| found.extend(matches.into_iter().map(|process| &process.name)))?;
        Ok(in_order(found))
    }

    /// Does the same as [`Self::resolve`], and leaves out what the operation is not meant for. A pattern that has
    /// nothing else keeps those.
    pub fn select(&self, core: &Core, operation: Operation) -> Result<Selection, Failure> {
        let command = match operation {
            Operation::Follow(_) => return Ok(Selection::default()),
            Operation::Command { command, .. } => Some(command),
            Operation::RollingRestart { .. } => Some(Command::Restart),
            Operation::Wait(_) => None,
        };
        let (mut found, mut idle) = (BTreeSet::new(), BTreeMap::new());
        self.for_each_pattern(core, |pattern, mut matches| {
            // A replica that has left the config may still be draining.
            let is_configured = |process: &&Process| process.record.removed.is_none();
            if command == Some(Command::Restart) && !matches.iter().any(is_configured) {
                idle.extend(matches.drain(..).map(|process| (&process.name, Idle::Draining)));
            } else if command != Some(Command::Stop) && matches.iter().any(is_configured) {
                matches.retain(is_configured);
            }
            let is_wide = pattern.starts_with('@') || pattern.contains(WILDCARDS);
            if is_wide && command == Some(Command::Restart) && matches.iter().any(|it| core.idleness(it).is_none()) {
                idle.extend(matches.iter().filter_map(|process| Some((&process.name, core.idleness(process)?))));
                matches.retain(|process| core.idleness(process).is_none());
            }
            found.extend(matches.into_iter().map(|process| &process.name));
        })?;
        let mut passed_over: BTreeMap<Idle, Vec<Name>> = BTreeMap::new();
        for (name, why) in idle.into_iter().filter(|(name, _)| !found.contains(name)) {
            passed_over.entry(why).or_default().push(name.clone());
        }
        Ok(Selection { names: in_order(found), passed_over })
    }

    /// With no pattern, there is one call with an empty one, which matches every process.
    fn for_each_pattern<'a>(
        &self,
        core: &'a Core,
        mut each: impl FnMut(&str, Vec<&'a Process>),
    ) -> Result<(), Failure> {
        self.check_glob_count()?;
        let in_state = |process: &&Process| self.state.is_none_or(|state| process.state() == state);
        let (indexes, mut seen) = (LazyCell::new(|| Indexes::of(core)), BTreeSet::new());
        for pattern in self.patterns.iter().filter(|pattern| seen.insert(*pattern)) {
            let matches = match core.process(pattern).filter(|process| process.record.removed.is_none()) {
                Some(process) => vec![&process.name],
                None => indexes.matching(pattern)?,
            };
            if matches.is_empty() {
                return Err(no_such(pattern, core));
            }
            each(pattern, matches.into_iter().filter_map(|name| core.process(name)).filter(in_state).collect());
        }
        if self.patterns.is_empty() {
            each("", core.processes().filter(in_state).collect());
        }
        Ok(())
    }

    /// Sorts the patterns into globs, and names or tags, for a caller that has to try each glob on each name.
    pub fn globs_and_words(&self) -> Result<(Vec<glob::Pattern>, BTreeSet<String>), Failure> {
        let (globs, words): (BTreeSet<_>, _) =
            self.patterns.iter().cloned().partition(|it| !it.starts_with('@') && it.contains(WILDCARDS));
        if globs.len() > MAX_GLOBS {
            return Err(Failure::usage(format!("cannot match {} globs: the limit is {MAX_GLOBS}", globs.len())));
        }
        Ok((globs.iter().map(|glob| read_glob(glob)).collect::<Result<_, _>>()?, words))
    }

    fn check_glob_count(&self) -> Result<(), Failure> {
        let is_counted = |pattern: &&String| {
            !pattern.starts_with('@') && pattern.strip_suffix('*').unwrap_or(pattern).contains(WILDCARDS)
        };
        let count = self.patterns.iter().filter(is_counted).collect::<BTreeSet<_>>().len();
        if count > MAX_GLOBS {
            return Err(Failure::usage(format!(
                "cannot match {count} globs: the limit is {MAX_GLOBS} in one command\n\
                 help: names, @TAG and globs such as 'web*', whose only wildcard is a final *, have no limit"
            )));
        }
        Ok(())
    }
}

fn read_glob(pattern: &str) -> Result<glob::Pattern, Failure> {
    glob::Pattern::new(pattern)
        .map_err(|error| Failure::usage(format!("cannot read the pattern {pattern:?}: {}", error.msg)))
}

fn in_order(names: BTreeSet<&Name>) -> Vec<Name> {
    let mut names: Vec<Name> = names.into_iter().cloned().collect();
    names.sort_by(|left, right| split_replica(left).cmp(&split_replica(right)));
    names
}

type Index<'a> = BTreeMap<&'a str, Vec<&'a Name>>;

/// The processes under each word that selects them, so that many patterns do not each search them all.
#[derive(Default)]
struct Indexes<'a> {
    by_name: Index<'a>,
    by_pod: Index<'a>,
    by_tag: Index<'a>,
}

impl<'a> Indexes<'a> {
    fn of(core: &'a Core) -> Self {
        let mut indexes = Self::default();
        let spellings = |name: &'a str| std::iter::once(name).chain(Some(base_name(name)).filter(|base| *base != name));
        for Process { name, spec, .. } in core.processes() {
            for word in spellings(name) {
                indexes.by_name.entry(word).or_default().push(name);
            }
            for word in spec.pod.iter().flat_map(|member| spellings(&member.pod)) {
                indexes.by_pod.entry(word).or_default().push(name);
            }
            for tag in &spec.tags {
                indexes.by_tag.entry(tag).or_default().push(name);
            }
        }
        indexes
    }

    fn matching(&self, pattern: &str) -> Result<Vec<&'a Name>, Failure> {
        if let Some(tag) = pattern.strip_prefix('@') {
            return Ok(self.by_tag.get(tag).cloned().unwrap_or_default());
        }
        let glob = read_glob(pattern)?;
        let search = |index: &Index<'a>| match pattern.split_once(WILDCARDS) {
            None => index.get(pattern).cloned().unwrap_or_default(),
            Some((prefix, _)) => {
                let from_prefix = index.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
                let candidates = from_prefix.take_while(|(word, _)| word.starts_with(prefix));
                candidates.filter(|(word, _)| glob.matches(word)).flat_map(|(_, names)| names).copied().collect()
            }
        };
        let named = search(&self.by_name);
        Ok(if named.is_empty() { search(&self.by_pod) } else { named })
    }
}

fn no_such(pattern: &str, core: &Core) -> Failure {
    let similar = || nearest(pattern, core.processes().map(|process| base_name(&process.name)));
    let help = in_place_of_supervisorctls(pattern, core)
        .or_else(|| similar().map(|name| format!("did you mean {name:?}?")))
        .unwrap_or_else(|| "`dacapo status` lists the processes".to_owned());
    Failure::new(format!("cannot find {pattern:?}: no process matches it\nhelp: {help}"))
}

/// Says what to type for supervisorctl's `all`, `GROUP:*` or `GROUP:NAME`.
fn in_place_of_supervisorctls(pattern: &str, core: &Core) -> Option<String> {
    let has_process = |name| core.processes().any(|process| base_name(&process.name) == name);
    match pattern.split_once(':') {
        None => (pattern == "all").then(|| "'*' means all processes".to_owned()),
        Some((_, name)) if has_process(name) => Some(format!("a process is named without its group, as {name}")),
        Some((name, "*" | "")) if has_process(name) => {
            Some(format!("{name} means that process, with all its replicas"))
        }
        Some((group, "*" | "")) => Some(format!("a group is a tag, as in @{group}")),
        Some(_) => None,
    }
}
