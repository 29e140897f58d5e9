//! Requests and watches, through the `kube` crate.

use std::pin::pin;

use futures_util::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::Kubeconfig;
use kube::runtime::watcher;
use serde_json::Value;

use super::api::{Access, Error, PAGE, Query, Watched};
use super::{kubeconfig, proxy};

#[derive(Clone)]
pub struct Client(kube::Client);

fn explain(error: &(dyn std::error::Error + 'static)) -> Error {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    match causes().find_map(|cause| cause.downcast_ref::<kube::Error>()) {
        Some(kube::Error::Api(status)) => Error { code: Some(status.code), message: status.message.clone() },
        _ => Error::new(format!("cannot reach the API server: {}", causes().last().unwrap_or(error))),
    }
}

fn settings(access: &Access) -> Result<kube::Config, String> {
    let in_cluster = |mut config: kube::Config| {
        config.proxy_url = proxy::choose(&config.cluster_url, None)?;
        Ok(config)
    };
    match access {
        Access::File(path) => Kubeconfig::read_from(path)
            .map_err(Into::into)
            .and_then(kubeconfig::current)
            .map_err(|error| format!("cannot use the kubeconfig {}: {error}", path.display())),
        Access::ServiceAccount => kube::Config::incluster()
            .map_err(|error| format!("there is no kubeconfig, and this is not a pod: {error}"))
            .and_then(in_cluster),
        Access::Usual => match (Kubeconfig::read().map(kubeconfig::current), kube::Config::incluster()) {
            (Ok(Ok(config)), _) => Ok(config),
            (_, Ok(config)) => in_cluster(config),
            (Ok(Err(error)), Err(_)) => Err(format!("cannot use the kubeconfig: {error}")),
            (Err(_), Err(_)) => Err("cannot find a cluster\nhelp: pass --config FILE, or set KUBECONFIG".to_owned()),
        },
    }
}

impl Client {
    pub fn connect(access: &Access) -> Result<Self, Error> {
        let mut config = settings(access).map_err(Error::new)?;
        // A budget's 429 is an answer, and a Lease's renewal must not come late.
        config.default_retry = false;
        // The server ends each watch before this, so a longer silence is a dead connection.
        config.read_timeout = Some(std::time::Duration::from_secs(330));
        kube::Client::try_from(config).map(Self).map_err(|error| explain(&error))
    }

    pub fn namespace(&self) -> &str {
        self.0.default_namespace()
    }

    pub async fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let request = hyper::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", if method == "PATCH" { "application/merge-patch+json" } else { "application/json" })
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        self.0.request(request.map_err(|error| explain(&error))?).await.map_err(|error| explain(&error))
    }

    /// It pages, follows bookmarks, and lists again after a 410. Returns at any other failure.
    pub async fn watch(&self, query: &Query, each: &mut impl AsyncFnMut(Watched)) -> Error {
        let api =
            kube::Api::all_with(self.0.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", query.kind)));
        let config = watcher::Config {
            field_selector: query.fields.clone(),
            label_selector: query.labels.clone(),
            page_size: Some(PAGE),
            ..Default::default()
        };
        let json = |object: DynamicObject| {
            let DynamicObject { mut metadata, mut data, .. } = object;
            metadata.managed_fields = None;
            data["metadata"] = serde_json::to_value(metadata).unwrap_or_default();
            data
        };
        let mut events = pin!(watcher(api, config));
        while let Some(event) = events.next().await {
            each(match event {
                Ok(watcher::Event::Init) => Watched::Listing,
                Ok(watcher::Event::InitDone) => Watched::Listed,
                Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => Watched::Changed(json(object)),
                Ok(watcher::Event::Delete(object)) => Watched::Deleted(json(object)),
                Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                Err(error) => return explain(&error),
            })
            .await;
        }
        Error::new("the watch has ended")
    }
}
