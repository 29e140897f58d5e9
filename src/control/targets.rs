//! The processes that a command is about: by name, glob, `@TAG` and state.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::policy::{Core, Process, State};
use crate::spec::words::nearest;
use crate::spec::{Name, split_replica};

/// A glob may have to be tried on every name, so a command has at most this many. Those such as `web*` do not count.
const MAX_GLOBS: usize = 256;
const WILDCARDS: [char; 3] = ['*', '?', '['];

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
        self.check_glob_count()?;
        let mut found: BTreeSet<&Name> = BTreeSet::new();
        let (indexes, mut seen) = (LazyCell::new(|| Indexes::of(core)), BTreeSet::new());
        for pattern in self.patterns.iter().filter(|pattern| seen.insert(*pattern)) {
            let matches = match core.process(pattern).filter(|process| process.is_listed()) {
                Some(process) => vec![&process.name],
                None => indexes.matching(pattern)?,
            };
            if matches.is_empty() {
                return Err(no_such(pattern, core));
            }
            found.extend(matches);
        }
        if self.patterns.is_empty() {
            found.extend(core.processes().map(|process| &process.name));
        }
        let in_state = |name: &&Name| self.state.is_none() || core.process(name).map(Process::state) == self.state;
        let mut names: Vec<Name> = found.into_iter().filter(in_state).cloned().collect();
        names.sort_by(|left, right| split_replica(left).cmp(&split_replica(right)));
        Ok(names)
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
        let glob = glob::Pattern::new(pattern)
            .map_err(|error| Failure::usage(format!("cannot read the pattern {pattern:?}: {}", error.msg)))?;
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
