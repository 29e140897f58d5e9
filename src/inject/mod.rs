//! Rewriting Kubernetes manifests so that their containers run under `dacapo run`. Nothing here does any I/O.
//!
//! `documents` reads and writes the text, `object` finds the pods in it, and `pod` changes each.

mod clean;
mod command;
mod documents;
mod error;
mod installer;
mod listen;
mod names;
mod object;
mod options;
mod pod;
mod probes;
mod stop;

pub use command::ImageConfig;
use command::ReadImage;
use documents::Reader;
pub use error::Error;
use object::PodSpec;
pub use options::Options;
use pod::Findings;

pub struct Rewritten {
    pub text: String,
    pub warnings: Vec<String>,
}

/// A document in which nothing is wrapped comes out byte for byte as it went in.
pub fn rewrite(manifests: &str, options: &Options, read_image: ReadImage<'_>) -> Result<Rewritten, Error> {
    let mut rewritten = Rewritten { text: String::new(), warnings: Vec::new() };
    let (mut reader, mut under_dacapo) = (Reader::default(), Vec::new());
    for document in documents::split(manifests) {
        let (mut root, mut is_changed) = (reader.read(&document)?, false);
        for PodSpec { object, claims, spec } in object::pod_specs(&mut root) {
            let mut findings = Findings::default();
            is_changed |= pod::wrap(spec, &claims, options, read_image, &mut findings).map_err(|cause| Error::Pod {
                object: object.clone(),
                line: document.line,
                cause,
            })?;
            rewritten.warnings.extend(findings.warnings.iter().map(|warning| format!("{object}: {warning}")));
            under_dacapo.extend(findings.under_dacapo);
        }
        if is_changed {
            rewritten.text += &document.with_content(&root);
        } else {
            rewritten.text += document.text;
        }
    }
    if let Some(name) = options.containers.iter().find(|name| !under_dacapo.contains(name)) {
        return Err(Error::NoSuchContainer { name: name.clone(), warnings: rewritten.warnings });
    }
    if under_dacapo.is_empty() {
        rewritten.warnings.push("there is no container to wrap, so nothing is changed".to_owned());
    }
    Ok(rewritten)
}
