//! The API server, as paths and JSON. Only the few fields that dacapo reads are ever kept.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::Mutex;

#[cfg(feature = "kubernetes")]
use super::client::Client;

const PATIENCE: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(20);
/// Few enough that a page of pods is small in memory.
pub const PAGE: u32 = 50;

#[derive(Clone)]
pub enum Access {
    File(PathBuf),
    ServiceAccount,
    /// `$KUBECONFIG` or `~/.kube/config`, and else the service account.
    Usual,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    pub message: String,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into() }
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}

/// Makes a 404 into `None`.
pub fn if_there(answer: Result<Value, Error>) -> Result<Option<Value>, Error> {
    answer.map(Some).or_else(|error| if error.code == Some(404) { Ok(None) } else { Err(error) })
}

/// What a watch tells. A listing is `Listing`, then `Changed` for each object, then `Listed`.
pub enum Watched {
    Listing,
    Listed,
    Changed(Value),
    Deleted(Value),
    Failed(Error),
}

/// The objects of one kind in the core group that have these fields and labels.
pub struct Query {
    pub kind: &'static str,
    pub fields: Option<String>,
    pub labels: Option<String>,
}

#[derive(Clone)]
pub struct Api {
    access: Access,
    namespace: Option<String>,
    client: Arc<Mutex<Option<Client>>>,
}

impl Api {
    pub fn new(access: Access, namespace: Option<String>) -> Self {
        Self { access, namespace, client: Arc::default() }
    }

    async fn client(&self) -> Result<Client, Error> {
        let mut client = self.client.lock().await;
        match &*client {
            Some(client) => Ok(client.clone()),
            None => Ok(client.insert(Client::connect(&self.access)?).clone()),
        }
    }

    /// A token may have been rotated, or a connection be dead, so the next request starts afresh.
    async fn reconsider(&self, error: &Error) {
        if matches!(error.code, None | Some(401)) {
            *self.client.lock().await = None;
        }
    }

    /// Of a Lease in dacapo's own namespace, or of all of them.
    pub async fn lease_path(&self, name: Option<&str>) -> Result<String, Error> {
        let client = self.client().await?;
        let namespace = self.namespace.as_deref().unwrap_or(client.namespace());
        Ok(format!(
            "/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases{}",
            name.map_or_else(String::new, |name| format!("/{name}"))
        ))
    }

    /// A `PATCH` is a merge patch.
    pub async fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let answer = tokio::time::timeout(PATIENCE, self.client().await?.call(method, path, body)).await;
        let answer = answer.unwrap_or_else(|_| Err(Error::new("the API server does not answer")));
        if let Err(error) = &answer {
            self.reconsider(error).await;
        }
        answer
    }

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        self.call("GET", path, None).await
    }

    /// What `keep` makes of each object that has these fields.
    pub async fn list<T>(
        &self,
        path: &str,
        fields: &str,
        mut keep: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let (mut kept, mut token) = (Vec::new(), String::new());
        loop {
            let pairs = [("limit", &*PAGE.to_string()), ("fieldSelector", fields), ("continue", &token)];
            let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let mut page = self.get(&format!("{path}?{query}")).await?;
            if let Value::Array(items) = page["items"].take() {
                kept.extend(items.into_iter().filter_map(&mut keep));
            }
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(kept),
                Some(next) => next.clone_into(&mut token),
            }
        }
    }

    /// Never returns. After a failure it lists again.
    pub async fn watch(&self, query: &Query, mut each: impl AsyncFnMut(Watched)) {
        let mut wait = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let error = match self.client().await {
                Ok(client) => client.watch(query, &mut each).await,
                Err(error) => error,
            };
            self.reconsider(&error).await;
            each(Watched::Failed(error)).await;
            wait = if began.elapsed() > 2 * LONGEST_RETRY { FIRST_RETRY } else { LONGEST_RETRY.min(wait * 2) };
            // Every node's agent has seen the same failure.
            let luck = RandomState::new().hash_one(0) as f64 / u64::MAX as f64;
            tokio::time::sleep(wait.mul_f64(0.5 + luck / 2.0)).await;
        }
    }
}

/// Without the feature, no client can be made.
#[cfg(not(feature = "kubernetes"))]
#[derive(Clone)]
enum Client {}

#[cfg(not(feature = "kubernetes"))]
impl Client {
    fn connect(_: &Access) -> Result<Self, Error> {
        Err(Error::new("this dacapo was built without the `kubernetes` feature"))
    }

    fn namespace(&self) -> &str {
        match *self {}
    }

    async fn call(&self, _: &str, _: &str, _: Option<&Value>) -> Result<Value, Error> {
        match *self {}
    }

    async fn watch(&self, _: &Query, _: &mut impl AsyncFnMut(Watched)) -> Error {
        match *self {}
    }
}
