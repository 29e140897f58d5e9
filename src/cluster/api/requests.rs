//! Requests and watches, over a connection that is made when it is needed.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::Method;
use k8s_openapi::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::access::Access;
#[cfg(feature = "kubernetes")]
use super::client::{Client, Watcher};
use super::connection::Connection;
use super::error::Error;
#[cfg(not(feature = "kubernetes"))]
use super::no_client::{Client, Watcher};
use super::query::{PAGE_SIZE, Query, WatchEvent};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Api {
    access: Access,
    namespace: Option<String>,
    connection: Arc<Connection>,
}

impl Api {
    pub fn new(access: Access, namespace: Option<String>) -> Self {
        Self { access, namespace, connection: Arc::default() }
    }

    async fn client(&self) -> Result<Client, Error> {
        self.connection.client(&self.access).await
    }

    /// A token may have been rotated, or a connection be dead, so the next request starts afresh.
    fn disconnect_if_stale(&self, error: &Error) {
        if matches!(error.code(), None | Some(401)) {
            self.connection.close();
        }
    }

    /// Returns the namespace in which dacapo keeps its own Leases.
    pub async fn own_namespace(&self) -> Result<String, Error> {
        let client = self.client().await?;
        Ok(self.namespace.as_deref().unwrap_or(client.namespace()).to_owned())
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.client().await?.call(method, path, body)).await;
        let answer = answer.unwrap_or(Err(Error::TimedOut));
        if let Err(error) = &answer {
            self.disconnect_if_stale(error);
        }
        answer
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        Ok(serde_json::from_value(self.call(Method::GET, path, None).await?)?)
    }

    /// Returns `None` if the object does not exist.
    pub async fn get_optional<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.get(path).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub async fn create(&self, path: &str, object: &impl Serialize) -> Result<Value, Error> {
        self.call(Method::POST, path, Some(&serde_json::to_value(object)?)).await
    }

    pub async fn update(&self, path: &str, object: &impl Serialize) -> Result<Value, Error> {
        self.call(Method::PUT, path, Some(&serde_json::to_value(object)?)).await
    }

    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<(), Error> {
        self.call(Method::PATCH, path, Some(patch)).await?;
        Ok(())
    }

    /// Returns what `keep` makes of each object that matches the field selector. A malformed object is skipped.
    pub async fn list<K: DeserializeOwned, T>(
        &self,
        path: &str,
        fields: &str,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let (mut kept, mut token) = (Vec::new(), String::new());
        loop {
            let pairs = [("limit", &*PAGE_SIZE.to_string()), ("fieldSelector", fields), ("continue", &token)];
            let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let mut page: Value = self.get(&format!("{path}?{query}")).await?;
            if let Value::Array(items) = page["items"].take() {
                kept.extend(items.into_iter().filter_map(|item| keep(serde_json::from_value(item).ok()?)));
            }
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(kept),
                Some(next) => next.clone_into(&mut token),
            }
        }
    }

    /// Watches the objects of a kind for ever, and lists them again after each failure.
    pub async fn watch<K: Resource>(&self, query: &Query, mut each: impl AsyncFnMut(WatchEvent)) {
        let mut wait = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let error = match self.start_watch::<K>(query).await {
                Ok(mut watch) => loop {
                    match watch.next().await {
                        WatchEvent::Failed(error) => break error,
                        event => each(event).await,
                    }
                },
                Err(error) => error,
            };
            each(WatchEvent::Failed(error)).await;
            wait = if began.elapsed() > 2 * LONGEST_RETRY { FIRST_RETRY } else { LONGEST_RETRY.min(wait * 2) };
            sleep_with_jitter(wait).await;
        }
    }

    /// Starts a watch for a caller that decides by itself whether to try again.
    pub async fn start_watch<K: Resource>(&self, query: &Query) -> Result<Watch, Error> {
        let client = self.client().await.inspect_err(|error| self.disconnect_if_stale(error))?;
        Ok(Watch { api: self.clone(), watcher: client.watch::<K>(query) })
    }
}

/// A watch, which is to be dropped once it has failed.
pub struct Watch {
    api: Api,
    watcher: Watcher,
}

impl Watch {
    pub async fn next(&mut self) -> WatchEvent {
        let event = self.watcher.next().await;
        if let WatchEvent::Failed(error) = &event {
            self.api.disconnect_if_stale(error);
        }
        event
    }
}

/// Every node's agent has seen the same failure, so jitter keeps them from retrying together.
pub async fn sleep_with_jitter(longest: Duration) {
    let jitter = RandomState::new().hash_one(0) as f64 / u64::MAX as f64;
    tokio::time::sleep(longest.mul_f64(0.5 + jitter / 2.0)).await;
}
