//! The names of images.

use std::path::Path;

/// As skopeo has them. What a file really holds decides how it is read.
const TRANSPORTS: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];

/// The one spelling of an image's name. A path in it is relative to `folder`.
pub fn normalise(text: &str, folder: &Path) -> Result<String, String> {
    let Some((transport, rest)) = TRANSPORTS.iter().find_map(|it| Some((it, text.strip_prefix(it)?))) else {
        return in_registry(text.strip_prefix("docker://").unwrap_or(text));
    };
    let (path, tag) = rest.find(':').map_or((rest, ""), |colon| rest.split_at(colon));
    let path = std::path::absolute(folder.join(path)).map_err(|error| error.to_string())?;
    Ok(format!("{transport}{}{tag}", path.display()))
}

/// The path and the tag of an image that is in a file or a folder.
pub fn on_disk(name: &str) -> Option<(&Path, Option<&str>)> {
    let rest = TRANSPORTS.iter().find_map(|transport| name.strip_prefix(transport))?;
    Some(rest.split_once(':').map_or((Path::new(rest), None), |(path, tag)| (Path::new(path), Some(tag))))
}

#[cfg(feature = "containers")]
fn in_registry(text: &str) -> Result<String, String> {
    let name = text.parse::<oci_client::Reference>().ok().filter(|_| !text.starts_with(['.', '/']));
    name.map(|name| name.whole()).ok_or_else(|| {
        format!("{text:?} is not an image, such as nginx:1.27, oci:DIR:TAG, oci-archive:FILE or docker-archive:FILE")
    })
}

#[cfg(not(feature = "containers"))]
fn in_registry(_: &str) -> Result<String, String> {
    Err("this dacapo was built without the `containers` feature".to_owned())
}
