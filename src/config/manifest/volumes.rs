//! A pod's volumes, and a container's mounts of them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::env::expand_field;
use super::object::text_if_any;
use super::template::{PodVolume, Template};
use super::{claims, downward};
use crate::config::builder::size;
use crate::config::keys::container::mount_target;
use crate::config::syntax::budget::STRING;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField, quantity};
use crate::spec::{FileKind, Mount, Text, Volume, VolumeFile};

const VOLUME: KnownFields<'_> = KnownFields {
    read: "name emptyDir hostPath configMap secret persistentVolumeClaim projected downwardAPI ephemeral",
    ignored: "",
    refused: "csi image nfs iscsi fc cephfs rbd glusterfs gitRepo awsElasticBlockStore azureDisk azureFile \
        gcePersistentDisk flexVolume cinder flocker photonPersistentDisk portworxVolume quobyte scaleIO storageos \
        vsphereVolume",
};
const PROJECTION: KnownFields<'_> = KnownFields {
    read: "configMap secret downwardAPI serviceAccountToken",
    ignored: "",
    refused: "clusterTrustBundle podCertificate",
};

/// Reads a pod's volumes. As on a cluster, a claim's template takes the place of a volume that has its name.
pub fn read_all<'a>(template: &Template<'a>) -> BTreeMap<&'a str, Option<PodVolume>> {
    let volumes = template.spec.items("volumes").into_iter().filter_map(|volume| read(volume, template));
    volumes.chain(template.owner.claim_templates.iter().filter_map(|claim| claim_template(claim, template))).collect()
}

fn claim_template<'a>(claim: &ManifestField<'a>, template: &Template<'_>) -> Option<(&'a str, Option<PodVolume>)> {
    claims::check(claim);
    let at = claim.require("metadata.name")?;
    let (name, ordinal) = (at.text()?, if template.replicas.is_some() { "{replica}" } else { "0" });
    let claim = at.value().claim_name(&format!("{name}-{}-{ordinal}", template.owner.object.name));
    let claim =
        claim.filter(|claim| template.context.claims.keep_to_namespace(claim, &at, claim_user(template)).is_some());
    let source = claim.map(|claim| Volume::Claim { claim, group: fs_group(template) });
    Some((name, source.map(|source| PodVolume { source, read_only: false })))
}

fn fs_group(template: &Template<'_>) -> Option<u32> {
    template.security.as_ref()?.count("fsGroup")
}

fn read<'a>(volume: ManifestField<'a>, template: &Template<'_>) -> Option<(&'a str, Option<PodVolume>)> {
    let name = volume.require("name")?.text()?;
    // The API server adds this one to every pod.
    if name.starts_with("kube-api-access-") && volume.get("projected").is_some() {
        volume.ignore("the service account's token");
        return Some((name, None));
    }
    let volume = volume.with_fields(VOLUME);
    let source = source(&volume, name, template);
    let read_only =
        matches!(source, Some(Volume::Files { .. })) || volume.flag("persistentVolumeClaim.readOnly") == Some(true);
    Some((name, source.map(|source| PodVolume { source, read_only })))
}

fn source(volume: &ManifestField<'_>, name: &str, template: &Template<'_>) -> Option<Volume> {
    let sources: Vec<_> = volume.entries().into_iter().filter(|(key, _)| *key != "name").collect();
    let empty_dir = |in_memory, size_limit| {
        Some(Volume::Shared { name: volume.value().name(name)?, in_memory, size_limit, group: fs_group(template) })
    };
    match &sources[..] {
        [] => empty_dir(false, None),
        [("emptyDir", dir)] => {
            let dir = dir.clone().with_fields("medium sizeLimit");
            let in_memory = dir.choice("medium", &[("", false), ("Memory", true)]) == Some(true);
            empty_dir(in_memory, dir.get("sizeLimit").and_then(|limit| size_limit(&limit, in_memory)))
        }
        [("hostPath", host)] => {
            use FileKind::*;
            let path = host.clone().with_fields("path type").require("path")?.value().path()?;
            let path = PathBuf::from(template.written(&path.to_string_lossy()));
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
        // Release 0.1.0 loaded these and mounted nothing, and their pods have to keep their fingerprints.
        [("persistentVolumeClaim" | "downwardAPI" | "projected" | "ephemeral", source)] if source.is_off() => None,
        [("ephemeral", ephemeral)] => {
            claims::check(&ephemeral.clone().with_fields("volumeClaimTemplate").require("volumeClaimTemplate")?);
            empty_dir(false, None)
        }
        [("persistentVolumeClaim", reference)] => {
            let reference = reference.clone().with_fields("claimName readOnly");
            let claim = template.context.claims.find(&reference.require("claimName")?, claim_user(template))?;
            // The kubelet leaves the files of a read-only claim as they are.
            let group = fs_group(template).filter(|_| reference.flag("readOnly") != Some(true));
            Some(Volume::Claim { claim, group })
        }
        [(kind @ ("configMap" | "secret" | "downwardAPI" | "projected"), source)] => {
            let (source, mode) = (source.clone(), source.mode("defaultMode").unwrap_or(0o644));
            let files = match *kind {
                "configMap" => data_files(
                    "ConfigMap",
                    &source.with_fields("name items defaultMode optional"),
                    "name",
                    mode,
                    template,
                ),
                "secret" => {
                    let source = source.with_fields("secretName items defaultMode optional");
                    data_files("Secret", &source, "secretName", mode, template)
                }
                "downwardAPI" => downward_files(&source.with_fields("items defaultMode"), mode, template),
                _ => projected_files(&source.with_fields("sources defaultMode"), mode, template),
            };
            Some(Volume::Files { files, group: fs_group(template) })
        }
        [_] => None,
        _ => volume.fail("it must have one source"),
    }
}

/// A wrong value is no error, because release 0.1.0 loaded any. As for the kubelet, zero is no limit.
fn size_limit(limit: &ManifestField<'_>, in_memory: bool) -> Option<u64> {
    if !in_memory {
        limit.ignore("sizeLimit");
        return None;
    }
    let bytes = text_if_any(limit).and_then(|text| quantity(text.trim()));
    if bytes.is_none() && !limit.is_off() {
        limit.warn("it is not a quantity, such as 256Mi, and so there is no limit");
    }
    bytes.filter(|bytes| *bytes > 0.0).map(|bytes| bytes.ceil() as u64)
}

/// Of two files with one path, the later is kept, as the kubelet keeps it.
fn projected_files(volume: &ManifestField<'_>, mode: u32, template: &Template<'_>) -> Vec<VolumeFile> {
    let mut files = BTreeMap::new();
    for source in volume.items("sources").into_iter().map(|source| source.with_fields(PROJECTION)) {
        let more = match &source.entries()[..] {
            [(key @ ("configMap" | "secret"), reference)] => {
                let kind = if *key == "secret" { "Secret" } else { "ConfigMap" };
                data_files(kind, &reference.clone().with_fields("name items optional"), "name", mode, template)
            }
            [("downwardAPI", downward)] => downward_files(&downward.clone().with_fields("items"), mode, template),
            [("serviceAccountToken", token)] => {
                token.warn("there is no API server to issue a token, so its file is left out");
                Vec::new()
            }
            [] | [_] => Vec::new(),
            _ => source.fail("it must have one source").unwrap_or_default(),
        };
        files.extend(more.into_iter().map(|file| (file.path.clone(), file)));
    }
    files.into_values().collect()
}

fn downward_files(source: &ManifestField<'_>, mode: u32, template: &Template<'_>) -> Vec<VolumeFile> {
    let file = |item: ManifestField<'_>| {
        let item = item.with_fields("path mode fieldRef resourceFieldRef");
        let downward::Content { text, names_replica } = downward::content(&item, template)?;
        Some(VolumeFile {
            path: relative(&item, item.require("path")?.text()?)?,
            content: text.as_bytes().into(),
            mode: item.mode("mode").unwrap_or(mode),
            names_replica,
        })
    };
    source.items("items").into_iter().filter_map(file).collect()
}

fn data_files(
    kind: &str,
    reference: &ManifestField<'_>,
    name_key: &str,
    mode: u32,
    template: &Template<'_>,
) -> Vec<VolumeFile> {
    let items = reference.items("items");
    match template.context.data.find(kind, reference, name_key, template.owner.object) {
        None => Vec::new(),
        Some(values) if items.is_empty() => values
            .iter()
            .take_while(|(key, _)| reference.value().charge(2 * STRING + key.len()).is_some())
            .filter_map(|(key, value)| {
                Some(VolumeFile {
                    path: relative(reference, key)?,
                    content: value.bytes.clone(),
                    mode,
                    names_replica: false,
                })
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
                    names_replica: false,
                })
            };
            items.into_iter().filter_map(file).collect()
        }
    }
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
    if let Some(field) = mount.get("recursiveReadOnly").filter(|field| field.text() != Some("Disabled")) {
        field.unsupported::<()>(", except as Disabled");
    }
    let propagation = super::security::propagation(&mount, template);
    let name = mount.require("name")?;
    let PodVolume { source, read_only } =
        template.volumes.get(name.text()?).or_else(|| name.fail("there is no such volume"))?.as_ref()?;
    // The process is charged in full once it is whole, but its mounts alone could be too much.
    mount.value().charge(size::volume(source))?;
    let source = source.clone();
    if template.on_host {
        return mount.unsupported(" with dacapo/runtime: host");
    }
    let target = mount.require("mountPath")?;
    let sub_path = mount.text_at("subPath").map(|path| Text::from(template.written(path)));
    let sub_path = sub_path.or_else(|| expand_field(&mount.get("subPathExpr")?, env, template));
    Some(Mount {
        read_only: mount.flag("readOnly") == Some(true) || *read_only,
        source,
        propagation,
        sub_path: sub_path.filter(|path| !path.expose().is_empty()).and_then(|path| relative_text(&mount, path)),
        target: mount_target(&target.value(), &Path::new("/").join(target.text()?).to_string_lossy())?,
    })
}

fn claim_user<'a>(template: &Template<'a>) -> claims::ClaimUser<'a> {
    claims::ClaimUser { namespace: template.owner.object.namespace, replicas: template.replicas }
}
