//! The processes that `dacapo events NAME...` is about, which may have been removed, or may be yet to come.

use std::collections::BTreeSet;

use crate::control::{Failure, Targets};
use crate::controller::calls::{Caller, Query};
use crate::spec::{Name, Spec, base_name};

pub struct Patterns {
    /// These are names and tags, with their `@`.
    words: BTreeSet<String>,
    globs: Vec<glob::Pattern>,
    /// A name stays here, so that the last events of a process are shown when it has lost its tags with its settings.
    selected: BTreeSet<Name>,
}

impl Patterns {
    /// `stored` are the names that have events. With `must_match`, a pattern that matches nothing is an error.
    pub async fn resolve(
        patterns: Vec<String>,
        stored: impl Iterator<Item = &Name>,
        must_match: bool,
        caller: &Caller,
    ) -> Result<Self, Failure> {
        let targets = Targets { patterns, state: None };
        let (globs, words) = targets.globs_and_words()?;
        let mut this = Self { words, globs, selected: BTreeSet::new() };
        this.selected = stored.filter(|name| this.matches(name)).cloned().collect();

        let spellings: BTreeSet<&str> = this.selected.iter().flat_map(|name| [name, base_name(name)]).collect();
        let has_events = |pattern: &str| match this.globs.iter().find(|glob| glob.as_str() == pattern) {
            Some(glob) => spellings.iter().any(|word| glob.matches(word)),
            None => spellings.contains(pattern),
        };
        let others = Vec::from_iter(targets.patterns.into_iter().filter(|pattern| !has_events(pattern)));
        if !others.is_empty() {
            match caller.query(|reply| Query::Names(Targets { patterns: others, state: None }, reply)).await {
                Ok(names) => this.selected.extend(names),
                Err(failure) if must_match => return Err(failure),
                Err(_) => {}
            }
        }
        let spec = caller.query(Query::Spec).await;
        for name in spec.processes.keys() {
            this.select(name, &spec);
        }
        Ok(this)
    }

    pub fn selected(&self) -> &BTreeSet<Name> {
        &self.selected
    }

    /// Whether the process is meant, by its name, its pod or a tag.
    pub fn select(&mut self, name: &Name, spec: &Spec) -> bool {
        if self.selected.contains(name) {
            return true;
        }
        let is_meant = self.matches(name)
            || spec.processes.get(name).is_some_and(|process| {
                let has_tag = process.tags.iter().any(|tag| self.words.contains(&format!("@{tag}")));
                // As in other commands, a word means a pod only if no process has that name.
                let pod =
                    process.pod.as_ref().map(|member| &member.pod).filter(|pod| !spec.processes.contains_key(*pod));
                has_tag || pod.is_some_and(|pod| self.matches(pod))
            });
        is_meant && self.selected.insert(name.clone())
    }

    fn matches(&self, name: &str) -> bool {
        let matches = |word| self.words.contains(word) || self.globs.iter().any(|glob| glob.matches(word));
        matches(name) || matches(base_name(name))
    }
}
