//! The digest of what a process runs.
//!
//! The hash is given a line `PATH=VALUE` for each value in the JSON of an [`Exec`]. Digests are stored, so these lines
//! may never change.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::container::Volume;
use super::process::Exec;

impl Exec {
    /// Returns a digest that is stored, to tell later whether what the process runs has changed. Settings that are
    /// unset are left out, so that a release which adds one does not restart everything when it takes over.
    pub fn fingerprint(&self) -> u64 {
        let mut exec = self.clone();
        exec.leave_out_later_facts();
        let contents: Vec<_> = exec.volume_files_mut().map(|file| std::mem::take(&mut file.content)).collect();
        let mut hasher = Hasher { hash: Sha256::new(), path: String::new(), contents: contents.into_iter() };
        hasher.add(&serde_json::to_value(exec).unwrap_or_default());
        hasher.hash.finalize().iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    /// Takes out what release 0.1.0 did not find in a manifest that it loaded, so that an upgrade restarts nothing.
    fn leave_out_later_facts(&mut self) {
        for text in self.command.iter_mut().chain(self.env.values_mut()) {
            text.keep_only_hashed();
        }
        let Some(container) = &mut self.container else { return };
        (container.termination_log, container.makes_host_paths) = (None, false);
        for text in &mut container.args {
            text.keep_only_hashed();
        }
        for mount in &mut container.mounts {
            mount.sub_path.take_if(|path| path.keep_only_hashed() && path.expose().is_empty());
            if let Volume::Shared { size_limit, group, .. } = &mut mount.source {
                (*size_limit, *group) = (None, None);
            }
        }
    }
}

struct Hasher {
    hash: Sha256,
    path: String,
    /// The contents of the volumes' files, in order. They are kept out of the JSON, where each byte would take 32.
    contents: std::vec::IntoIter<Arc<[u8]>>,
}

impl Hasher {
    fn add(&mut self, value: &Value) {
        match value {
            Value::Null | Value::Bool(false) => {}
            Value::Array(_) if self.path.ends_with(r#"."content""#) => {
                let content = self.contents.next().unwrap_or_default();
                self.add_bytes(&content);
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_below(format_args!(".{index}"), item);
                }
            }
            Value::Object(fields) => {
                for (key, item) in BTreeMap::from_iter(fields) {
                    self.add_below(format_args!(".{key:?}"), item);
                }
            }
            Value::Bool(true) | Value::Number(_) | Value::String(_) => {
                self.hash.update(format!("{}={value}\n", self.path));
            }
        }
    }

    fn add_below(&mut self, step: std::fmt::Arguments<'_>, value: &Value) {
        let length = self.path.len();
        let _ = self.path.write_fmt(step);
        self.add(value);
        self.path.truncate(length);
    }

    /// Adds the lines that an array of numbers would give. Formatting each would take several times as long as hashing it.
    fn add_bytes(&mut self, bytes: &[u8]) {
        static ENDINGS: LazyLock<Vec<String>> =
            LazyLock::new(|| (0..=u8::MAX).map(|byte| format!("={byte}\n")).collect());
        let mut lines = String::new();
        for (tens, chunk) in bytes.chunks(10).enumerate() {
            let start = if tens == 0 { format!("{}.", self.path) } else { format!("{}.{tens}", self.path) };
            lines.clear();
            for (last_digit, byte) in ('0'..='9').zip(chunk) {
                lines.push_str(&start);
                lines.push(last_digit);
                lines.push_str(&ENDINGS[usize::from(*byte)]);
            }
            self.hash.update(&lines);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Container, Mount, VolumeFile};

    /// Writes the lines as release 0.1.0 did, from the whole JSON.
    fn lines(value: &Value, path: &str) -> String {
        match value {
            Value::Null | Value::Bool(false) => String::new(),
            Value::Array(items) => {
                items.iter().enumerate().map(|(n, item)| lines(item, &format!("{path}.{n}"))).collect()
            }
            Value::Object(fields) => BTreeMap::from_iter(fields)
                .into_iter()
                .map(|(key, item)| lines(item, &format!("{path}.{key:?}")))
                .collect(),
            Value::Bool(true) | Value::Number(_) | Value::String(_) => format!("{path}={value}\n"),
        }
    }

    #[test]
    fn the_files_of_volumes_are_hashed_as_arrays_of_numbers() {
        let file = |size: &usize| VolumeFile {
            path: "content".into(),
            content: (0..=255).cycle().take(*size).collect(),
            mode: 0o644,
            names_replica: false,
        };
        let mount = |source| Mount { source, sub_path: None, target: "/v".into(), read_only: true, propagation: None };
        let files = |sizes: &[usize]| mount(Volume::Files { files: sizes.iter().map(file).collect(), group: Some(7) });
        let mounts = vec![files(&[1, 0, 10, 11]), mount(Volume::Host("/h".into())), files(&[]), files(&[1234, 9])];
        let exec = Exec {
            env: [("content".to_owned(), "text".into())].into(),
            container: Some(Box::new(Container { mounts, ..Container::default() })),
            ..Exec::default()
        };
        let expected = Sha256::digest(lines(&serde_json::to_value(&exec).unwrap(), ""));
        assert_eq!(exec.fingerprint().to_be_bytes(), expected[..8]);
    }
}
