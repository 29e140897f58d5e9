//! A pod's `imagePullSecrets`. As for the kubelet, one that is of no use is only a warning.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::Deserialize;

use super::data::{DataObjects, Values};
use super::object::{Object, text_if_any};
use crate::config::syntax::field::shortened;
use crate::config::syntax::manifest_field::ManifestField;
use crate::config::syntax::node::Value;
use crate::spec::PullLogin;

/// A byte of JSON takes up to this many once it has been parsed.
const PARSED_BYTE: usize = 16;

/// Helpers are not read, because a Secret must not name a program for root to run.
#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    username: Option<String>,
    password: Option<String>,
    auth: Option<String>,
}

pub fn read(spec: &ManifestField<'_>, user: &Object<'_>, data: &DataObjects<'_>) -> Arc<[PullLogin]> {
    let Some(list) = spec.get("imagePullSecrets").filter(|list| !list.is_off()) else { return Arc::default() };
    if !matches!(list.node.value, Value::List(_)) {
        list.warn("it is not a list, and is ignored");
        return Arc::default();
    }
    let of_item = |item: &ManifestField<'_>| {
        let name = item.get("name").and_then(|name| text_if_any(&name));
        let cause = match name.map(|name| (shortened(name), data.named("Secret", name, item, user))) {
            None => "it has no name".to_owned(),
            Some((name, None)) => format!("there is no Secret {name:?}"),
            // The parser's own message could quote a password.
            Some((name, Some(values))) => match logins(values, item) {
                Some(logins) => return logins,
                None => format!("the Secret {name:?} has no valid .dockerconfigjson or .dockercfg"),
            },
        };
        item.warn(format_args!("{cause}, so images are pulled without it"));
        Vec::new()
    };
    spec.items("imagePullSecrets").iter().flat_map(of_item).collect()
}

fn logins(values: &Values<'_>, at: &ManifestField<'_>) -> Option<Vec<PullLogin>> {
    let json = |key| {
        values.get(key).map(|value| &*value.bytes).filter(|json| at.value().charge(PARSED_BYTE * json.len()).is_some())
    };
    let entries = match json(".dockerconfigjson") {
        Some(json) => serde_json::from_slice::<DockerConfig>(json).ok()?.auths,
        None => serde_json::from_slice(json(".dockercfg")?).ok()?,
    };
    entries.into_iter().map(|(registry, entry)| login(registry, entry)).collect()
}

fn login(registry: String, Entry { username, password, auth }: Entry) -> Option<PullLogin> {
    let Some(auth) = auth.filter(|auth| !auth.is_empty()) else {
        return Some(PullLogin {
            registry,
            user: username.unwrap_or_default(),
            password: password.unwrap_or_default(),
        });
    };
    let pair = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(auth.trim().trim_end_matches('=')).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    Some(PullLogin { registry, user: user.to_owned(), password: password.to_owned() })
}
