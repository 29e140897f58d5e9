//! A pod's volumes, and a container's mounts of them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::env::expand;
use super::part::{Fields, Part};
use super::template::Template;
use crate::config::container_keys;
use crate::spec::{FileKind, Mount, Volume, VolumeFile};

const VOLUME: Fields<'_> = Fields {
    read: "name emptyDir hostPath configMap secret",
    ignored: "",
    refused: "persistentVolumeClaim projected downwardAPI ephemeral csi image nfs iscsi fc cephfs rbd glusterfs gitRepo \
        awsElasticBlockStore azureDisk azureFile gcePersistentDisk",
};

pub fn read<'a>(volume: Part<'a>, template: &Template<'_>) -> Option<(&'a str, Option<Volume>)> {
    let name = volume.require("name")?.text()?;
    // The API server adds this one to every pod.
    if name.starts_with("kube-api-access-") && volume.get("projected").is_some() {
        volume.ignore("the service account's token");
        return Some((name, None));
    }
    Some((name, source(&volume.with(VOLUME), name, template)))
}

fn source(volume: &Part<'_>, name: &str, template: &Template<'_>) -> Option<Volume> {
    let shared = |in_memory| Some(Volume::Shared { name: volume.field().name(name)?, in_memory });
    let sources: Vec<_> = volume.entries().into_iter().filter(|(key, _)| *key != "name").collect();
    match &sources[..] {
        [] => shared(false),
        [("emptyDir", dir)] => {
            let dir = dir.clone().with(Fields { read: "medium", ignored: "sizeLimit", refused: "" });
            shared(dir.choice("medium", &[("", false), ("Memory", true)]) == Some(true))
        }
        [("hostPath", host)] => {
            use FileKind::*;
            let path = host.clone().with("path type").require("path")?.field().path()?;
            let types = [
                ("", None),
                ("DirectoryOrCreate", Some((Directory, true))),
                ("Directory", Some((Directory, false))),
                ("FileOrCreate", Some((File, true))),
                ("File", Some((File, false))),
                ("Socket", Some((Socket, false))),
                ("CharDevice", Some((CharDevice, false))),
                ("BlockDevice", Some((BlockDevice, false))),
            ];
            Some(match host.choice("type", &types).flatten() {
                Some((kind, create)) => Volume::Typed { path, kind, create },
                None => Volume::Host(path),
            })
        }
        [("configMap", map)] => {
            Some(files("ConfigMap", &map.clone().with("name items defaultMode optional"), "name", template))
        }
        [("secret", secret)] => {
            Some(files("Secret", &secret.clone().with("secretName items defaultMode optional"), "secretName", template))
        }
        [_] => None,
        _ => volume.fail("it must have one source"),
    }
}

fn files(kind: &str, reference: &Part<'_>, name_key: &str, template: &Template<'_>) -> Volume {
    let (mode, items) = (reference.mode("defaultMode").unwrap_or(0o644), reference.items("items"));
    let files = match template.context.data.find(kind, reference, name_key, template.owner.object) {
        None => Vec::new(),
        Some(values) if items.is_empty() => values
            .iter()
            .filter_map(|(key, content)| {
                Some(VolumeFile { path: relative(reference, key)?, content: content.clone(), mode })
            })
            .collect(),
        Some(values) => {
            let file = |item: Part<'_>| {
                let item = item.with("key path mode");
                let content = match values.get(item.require("key")?.text()?) {
                    None if reference.flag("optional") != Some(true) => {
                        item.fail(format_args!("that {kind} has no such key"))
                    }
                    content => content.cloned(),
                };
                Some(VolumeFile {
                    path: relative(&item, item.require("path")?.text()?)?,
                    content: content?,
                    mode: item.mode("mode").unwrap_or(mode),
                })
            };
            items.into_iter().filter_map(file).collect()
        }
    };
    Volume::Files { files, group: template.security.as_ref().and_then(|pod| pod.count("fsGroup")) }
}

fn relative(at: &Part<'_>, path: &str) -> Option<PathBuf> {
    let is_inside = Path::new(path).components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
    if is_inside && !path.is_empty() {
        Some(Path::new(path).components().filter(|step| *step != Component::CurDir).collect())
    } else {
        at.fail(format_args!("{path:?} must be a relative path with no `..`"))
    }
}

pub fn mount(mount: Part<'_>, template: &Template<'_>, env: &BTreeMap<String, String>) -> Option<Mount> {
    let mount = mount.with("name mountPath readOnly subPath subPathExpr mountPropagation recursiveReadOnly");
    for (key, allowed) in [("mountPropagation", "None"), ("recursiveReadOnly", "Disabled")] {
        mount
            .get(key)
            .filter(|part| part.text() != Some(allowed))
            .and_then(|part| part.unsupported::<()>(&format!(", except as {allowed}")));
    }
    let name = mount.require("name")?;
    let source = template.volumes.get(name.text()?).or_else(|| name.fail("there is no such volume"))?.clone()?;
    if template.on_host {
        return mount.unsupported(" with dacapo/runtime: host");
    }
    let target = mount.require("mountPath")?;
    let sub_path =
        mount.text_at("subPath").map(str::to_owned).or_else(|| Some(expand(mount.text_at("subPathExpr")?, env)));
    Some(Mount {
        read_only: mount.flag("readOnly") == Some(true) || matches!(source, Volume::Files { .. }),
        source,
        sub_path: sub_path.filter(|path| !path.is_empty()).and_then(|path| relative(&mount, &path)),
        target: container_keys::inside(&target.field(), &Path::new("/").join(target.text()?).to_string_lossy())?,
    })
}
