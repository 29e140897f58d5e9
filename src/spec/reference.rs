//! The names of images.

use std::path::Path;

/// These prefixes are skopeo's. What a file really holds decides how it is read.
const TRANSPORTS: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];

#[derive(Debug, thiserror::Error)]
pub enum ReferenceError {
    #[error("{0:?} is not an image, such as nginx:1.27, oci:DIR:TAG, oci-archive:FILE or docker-archive:FILE")]
    Malformed(String),
    #[error(transparent)]
    Path(std::io::Error),
    #[error("this dacapo was built without the `containers` feature")]
    NoContainers,
}

impl From<ReferenceError> for String {
    fn from(error: ReferenceError) -> Self {
        error.to_string()
    }
}

/// Returns the canonical spelling of an image's name. A path in it is relative to `folder`.
pub fn normalise(text: &str, folder: &Path) -> Result<String, ReferenceError> {
    let Some((transport, rest)) = TRANSPORTS.iter().find_map(|it| Some((it, text.strip_prefix(it)?))) else {
        return in_registry(text.strip_prefix("docker://").unwrap_or(text));
    };
    let (path, tag) = rest.find(':').map_or((rest, ""), |colon| rest.split_at(colon));
    let path = std::path::absolute(folder.join(path)).map_err(ReferenceError::Path)?;
    Ok(format!("{transport}{}{tag}", path.display()))
}

/// The path and the tag of an image that is in a file or a folder.
pub fn on_disk(name: &str) -> Option<(&Path, Option<&str>)> {
    let rest = TRANSPORTS.iter().find_map(|transport| name.strip_prefix(transport))?;
    Some(rest.split_once(':').map_or((Path::new(rest), None), |(path, tag)| (Path::new(path), Some(tag))))
}

#[cfg(feature = "containers")]
fn in_registry(text: &str) -> Result<String, ReferenceError> {
    let name = text.parse::<oci_client::Reference>().ok().filter(|_| !text.starts_with(['.', '/']));
    name.map(|name| name.whole()).ok_or_else(|| ReferenceError::Malformed(text.to_owned()))
}

#[cfg(not(feature = "containers"))]
fn in_registry(_: &str) -> Result<String, ReferenceError> {
    Err(ReferenceError::NoContainers)
}
