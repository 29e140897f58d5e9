//! A typed object that keeps the fields which its type does not know.

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// An API server may be newer than our types, and an update erases whatever it leaves out. So the wrapper is serialised as
/// the JSON that was read, with only the changes to `object` applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Lossless<K> {
    pub object: K,
    as_read: Value,
}

impl<K> Lossless<K> {
    /// Wraps an object that the server does not have yet.
    pub fn new(object: K) -> Self {
        Self { object, as_read: Value::Null }
    }

    pub fn as_read(&self) -> &Value {
        &self.as_read
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Lossless<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let as_read = Value::deserialize(deserializer)?;
        Ok(Self { object: K::deserialize(&as_read).map_err(D::Error::custom)?, as_read })
    }
}

impl<K: Serialize + DeserializeOwned> Serialize for Lossless<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let before =
            Option::<K>::deserialize(&self.as_read).and_then(serde_json::to_value).map_err(S::Error::custom)?;
        let after = serde_json::to_value(&self.object).map_err(S::Error::custom)?;
        let mut json = self.as_read.clone();
        apply_changes(&mut json, &before, &after);
        json.serialize(serializer)
    }
}

/// Changes in `json` whatever differs between `before` and `after`. A list that differs is replaced whole.
fn apply_changes(json: &mut Value, before: &Value, after: &Value) {
    if let (Value::Object(fields), Value::Object(old), Value::Object(new)) = (&mut *json, before, after) {
        fields.retain(|key, _| new.contains_key(key) || !old.contains_key(key));
        for (key, value) in new.iter().filter(|(key, value)| before[*key] != **value) {
            apply_changes(fields.entry(key).or_insert(Value::Null), &before[key], value);
        }
    } else {
        *json = after.clone();
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::coordination::v1::Lease;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_update_keeps_the_fields_of_a_newer_server() {
        let mut json = json!({
            "metadata": { "name": "l", "newer": 1, "ownerReferences": [{ "name": "o", "newer": 2 }] },
            "spec": { "holderIdentity": "a", "strategy": "s", "newer": 3 },
            "status": { "newer": 4 },
        });
        let mut lease = Lossless::<Lease>::deserialize(&json).unwrap();
        let spec = lease.object.spec.as_mut().unwrap();
        spec.holder_identity = Some("b".to_owned());
        spec.lease_transitions = Some(1);
        spec.strategy = None;
        json["spec"] = json!({ "holderIdentity": "b", "leaseTransitions": 1, "newer": 3 });
        assert_eq!(json!(lease), json);
    }
}
