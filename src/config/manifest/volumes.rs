//! A pod's volumes, and a container's mounts of them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::env::expand_field;
use super::template::Template;
use crate::config::builder::size;
use crate::config::keys::container::mount_target;
use crate::config::syntax::budget::STRING;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::spec::{FileKind, Mount, Text, Volume, VolumeFile};

const VOLUME: KnownFields<'_> = KnownFields {
    read: "name emptyDir hostPath configMap secret",
    ignored: "",
    refused: "persistentVolumeClaim projected downwardAPI ephemeral csi image nfs iscsi fc cephfs rbd glusterfs \
        gitRepo awsElasticBlockStore azureDisk azureFile gcePersistentDisk",
};

pub fn read<'a>(volume: ManifestField<'a>, template: &Template<'_>) -> Option<(&'a str, Option<Volume>)> {
    let name = volume.require("name")?.text()?;
    // The API server adds this one to every pod.
    if name.starts_with("kube-api-access-") && volume.get("projected").is_some() {
        volume.ignore("the service account's token");
        return Some((name, None));
    }
    Some((name, source(&volume.with_fields(VOLUME), name, template)))
}

fn source(volume: &ManifestField<'_>, name: &str, template: &Template<'_>) -> Option<Volume> {
    let sources: Vec<_> = volume.entries().into_iter().filter(|(key, _)| *key != "name").collect();
    match &sources[..] {
        [] => Some(Volume::Shared { name: volume.value().name(name)?, in_memory: false }),
        [("emptyDir", dir)] => {
            let dir = dir.clone().with_fields(KnownFields { read: "medium", ignored: "sizeLimit", refused: "" });
            let in_memory = dir.choice("medium", &[("", false), ("Memory", true)]) == Some(true);
            Some(Volume::Shared { name: volume.value().name(name)?, in_memory })
        }
        [("hostPath", host)] => {
            use FileKind::*;
            let path = host.clone().with_fields("path type").require("path")?.value().path()?;
            let existing = |kind| Volume::Typed { path: path.clone(), kind, create: false };
            let created = |kind| Volume::Typed { path: path.clone(), kind, create: true };
            let untyped = Volume::Host(path.clone());
            let types = [
                ("", &untyped),
                ("DirectoryOrCreate", &created(Directory)),
                ("Directory", &existing(Directory)),
                ("FileOrCreate", &created(File)),
                ("File", &existing(File)),
                ("Socket", &existing(Socket)),
                ("CharDevice", &existing(CharDevice)),
                ("BlockDevice", &existing(BlockDevice)),
            ];
            Some(host.choice("type", &types).unwrap_or(&untyped).clone())
        }
        [("configMap", map)] => {
            Some(files("ConfigMap", &map.clone().with_fields("name items defaultMode optional"), "name", template))
        }
        [("secret", secret)] => Some(files(
            "Secret",
            &secret.clone().with_fields("secretName items defaultMode optional"),
            "secretName",
            template,
        )),
        [_] => None,
        _ => volume.fail("it must have one source"),
    }
}

fn files(kind: &str, reference: &ManifestField<'_>, name_key: &str, template: &Template<'_>) -> Volume {
    let (mode, items) = (reference.mode("defaultMode").unwrap_or(0o644), reference.items("items"));
    let files = match template.context.data.find(kind, reference, name_key, template.owner.object) {
        None => Vec::new(),
        Some(values) if items.is_empty() => values
            .iter()
            .take_while(|(key, _)| reference.value().charge(2 * STRING + key.len()).is_some())
            .filter_map(|(key, value)| {
                Some(VolumeFile { path: relative(reference, key)?, content: value.bytes.clone(), mode })
            })
            .collect(),
        Some(values) => {
            let file = |item: ManifestField<'_>| {
                let item = item.with_fields("key path mode");
                let content = match values.get(item.require("key")?.text()?) {
                    None if reference.flag("optional") != Some(true) => {
                        item.fail(format_args!("that {kind} has no such key"))
                    }
                    value => value.map(|value| value.bytes.clone()),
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

fn relative(at: &ManifestField<'_>, path: &str) -> Option<PathBuf> {
    relative_text(at, path.into()).map(|path| path.expose().into())
}

fn relative_text(at: &ManifestField<'_>, mut path: Text) -> Option<Text> {
    let is_inside =
        Path::new(path.expose()).components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
    if !is_inside || path.expose().is_empty() {
        return at.fail(format_args!("{path:?} must be a relative path with no `..`"));
    }
    path.edit(|path| {
        let steps = Path::new(path).components().filter(|step| *step != Component::CurDir);
        steps.collect::<PathBuf>().to_string_lossy().into_owned()
    });
    Some(path)
}

pub fn mount(mount: ManifestField<'_>, template: &Template<'_>, env: &BTreeMap<String, Text>) -> Option<Mount> {
    let mount = mount.with_fields("name mountPath readOnly subPath subPathExpr mountPropagation recursiveReadOnly");
    for (key, allowed) in [("mountPropagation", "None"), ("recursiveReadOnly", "Disabled")] {
        if let Some(field) = mount.get(key).filter(|field| field.text() != Some(allowed)) {
            field.unsupported::<()>(&format!(", except as {allowed}"));
        }
    }
    let name = mount.require("name")?;
    let source = template.volumes.get(name.text()?).or_else(|| name.fail("there is no such volume"))?.as_ref()?;
    // The process is charged in full once it is whole, but its mounts alone could be too much.
    mount.value().charge(size::volume(source))?;
    let source = source.clone();
    if template.on_host {
        return mount.unsupported(" with dacapo/runtime: host");
    }
    let target = mount.require("mountPath")?;
    let sub_path = mount.text_at("subPath").map(Text::from).or_else(|| expand_field(&mount.get("subPathExpr")?, env));
    Some(Mount {
        read_only: mount.flag("readOnly") == Some(true) || matches!(source, Volume::Files { .. }),
        source,
        sub_path: sub_path.filter(|path| !path.expose().is_empty()).and_then(|path| relative_text(&mount, path)),
        target: mount_target(&target.value(), &Path::new("/").join(target.text()?).to_string_lossy())?,
    })
}
