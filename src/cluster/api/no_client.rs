//! The stand-in for the client in a build without the `kubernetes` feature.

use hyper::Method;
use serde_json::Value;

use super::access::Access;
use super::error::Error;
use super::query::{Query, WatchEvent};

/// This type has no values, because no client can be made.
#[derive(Clone)]
pub enum Client {}

impl Client {
    pub fn connect(_: &Access) -> Result<Self, Error> {
        Err(Error::NotBuilt)
    }

    pub fn is_fresh(&self) -> bool {
        match *self {}
    }

    pub fn namespace(&self) -> &str {
        match *self {}
    }

    pub async fn call(&self, _: Method, _: &str, _: Option<&Value>) -> Result<Value, Error> {
        match *self {}
    }

    #[expect(clippy::extra_unused_type_parameters, reason = "callers name the kind, as the real client needs")]
    pub fn watch<K>(&self, _: &Query) -> Watcher {
        match *self {}
    }
}

pub enum Watcher {}

impl Watcher {
    pub async fn next(&mut self) -> WatchEvent {
        match *self {}
    }
}
