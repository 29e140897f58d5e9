//! Requests about the Leases in dacapo's own namespace.

use k8s_openapi::api::coordination::v1;
use tokio::task::JoinSet;

use super::object::Lease;
use super::watch::LeaseWatch;
use crate::cluster::api::{Api, Error, path};

/// The controller's way to Leases. It makes each request on the agent's thread.
#[derive(Clone)]
pub struct LeaseApi {
    api: Api,
    runtime: tokio::runtime::Handle,
}

impl LeaseApi {
    pub(crate) fn new(api: Api, runtime: tokio::runtime::Handle) -> Self {
        Self { api, runtime }
    }

    pub async fn read(&self, name: &str) -> Result<Option<Lease>, Error> {
        let (api, name) = (self.api.clone(), name.to_owned());
        self.on_agent_thread(async move { read(&api, &name).await }).await
    }

    pub async fn write(&self, lease: Lease) -> Result<Lease, Error> {
        let api = self.api.clone();
        self.on_agent_thread(async move { write(&api, &lease).await }).await
    }

    pub fn watch(&self, name: &str) -> LeaseWatch {
        LeaseWatch::start(self.api.clone(), name.to_owned(), &self.runtime)
    }

    async fn on_agent_thread<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        // A `JoinSet` aborts the request if the caller gives up.
        let mut task = JoinSet::new();
        task.spawn_on(request, &self.runtime);
        task.join_next().await.and_then(Result::ok).unwrap_or(Err(Error::AgentStopped))
    }
}

pub async fn read(api: &Api, name: &str) -> Result<Option<Lease>, Error> {
    api.get_optional(&path::object_in::<v1::Lease>(&api.own_namespace().await?, name)).await
}

/// Creates the Lease, or updates it unless it has changed since it was read.
pub async fn write(api: &Api, lease: &Lease) -> Result<Lease, Error> {
    let namespace = api.own_namespace().await?;
    let metadata = &lease.object.metadata;
    let written = if metadata.resource_version.is_some() {
        let name = metadata.name.as_deref().unwrap_or_default();
        api.update(&path::object_in::<v1::Lease>(&namespace, name), lease).await?
    } else {
        api.create(&path::all_in::<v1::Lease>(&namespace), lease).await?
    };
    Ok(serde_json::from_value(written)?)
}
