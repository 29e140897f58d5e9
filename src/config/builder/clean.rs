//! The rules for `clean` that the text of a config is enough to check.

use std::collections::BTreeMap;
use std::path::Path;

use super::config::ConfigBuilder;
use super::process::ProcessBuilder;
use crate::config::syntax::report::Report;
use crate::spec::{Name, Spec, TMP_FOLDERS, base_name};

impl ProcessBuilder {
    pub(super) fn validate_clean(&self, report: &Report) {
        if self.spec.clean_first && self.spec.clean.is_empty() && self.own.contains_key("clean_first") {
            self.error(
                report,
                "clean_first",
                "it has clean_first, but no folder to clean",
                Some("name one in `clean`"),
            );
        }
        for folder in &self.spec.clean {
            let is_tmp = self.spec.exec.sandbox.private_tmp && TMP_FOLDERS.map(Path::new).contains(&&**folder);
            let cause = if self.is_container() {
                "that would be the host's folder, and each run of a container has fresh files already"
            } else if is_tmp || self.is_in_private_tmp(folder) {
                "that would be the host's folder, and each run has a fresh private /tmp already"
            } else if self.replicas.is_none() && folder.to_string_lossy().contains("{replica") {
                "{replica} expands only in a process that has replicas"
            } else {
                continue;
            };
            self.error(report, "clean", &format!("cannot clean {}: {cause}", folder.display()), None);
        }
    }
}

impl ConfigBuilder {
    /// Refuses a folder that holds the config, or that one process would empty while another uses it.
    pub fn check_clean(&self, spec: &Spec, report: &Report) {
        let refuse = |name: &Name, folder: &Path, cause: String, help| {
            if let Some(process) = self.processes.get(base_name(name)) {
                process.error(report, "clean", &format!("cannot clean {}: {cause}", folder.display()), help);
            }
        };
        let all = || spec.processes.iter().flat_map(|(name, it)| it.clean.iter().map(move |folder| (&**folder, name)));
        let owners: BTreeMap<&Path, &Name> = all().collect();
        for (folder, name) in all().take_while(|_| !report.has_stopped()) {
            let owner_of = |above| owners.get_key_value(above).filter(|(_, owner)| **owner != name);
            if let Some((above, other)) = folder.ancestors().find_map(owner_of) {
                let cause = format!("{other} cleans {}, and would delete the files of a live run", above.display());
                return refuse(name, folder, cause, Some("give each a folder of its own; replicas can use {replica}"));
            }
        }
        for file in &spec.files {
            if let Some((folder, name)) = file.ancestors().find_map(|above| owners.get_key_value(above)) {
                return refuse(name, folder, format!("it holds the config, {}", file.display()), None);
            }
        }
    }
}
