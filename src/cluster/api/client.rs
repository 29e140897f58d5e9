//! Requests and watches, through the `kube` crate.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::Method;
use k8s_openapi::Resource;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher;
use serde_json::Value;

use super::access::Access;
use super::error::Error;
use super::query::{PAGE_SIZE, Query, WatchEvent};
use super::{config, plugin};

/// A token's file may be rotated, and is read again as often as kubectl's library does.
const TOKEN_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    expires: Option<Instant>,
}

impl Client {
    pub fn connect(access: &Access) -> Result<Self, Error> {
        let mut config = config::load(access).map_err(Box::new)?;
        // A budget's 429 is an answer, and a Lease's renewal must not come late.
        config.default_retry = false;
        // The server ends each watch before this, so a longer silence is a dead connection.
        config.read_timeout = Some(Duration::from_secs(330));
        // A kubeconfig's token has been read already, and kube must not open its file by a way of its own.
        let user = &mut config.auth_info;
        let token_lifetime = user.token_file.take_if(|_| user.token.is_some()).map(|_| TOKEN_LIFETIME);
        let lifetime = plugin::resolve(user)?.or(token_lifetime);
        let expires = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
        kube::Client::try_from(config).map(|kube| Self { kube, expires }).map_err(|error| classify(&error))
    }

    pub fn is_fresh(&self) -> bool {
        self.expires.is_none_or(|expires| Instant::now() < expires)
    }

    pub fn namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = hyper::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        self.kube.request(request.map_err(|error| classify(&error))?).await.map_err(|error| classify(&error))
    }

    pub fn watch<K: Resource>(&self, query: &Query) -> Watcher {
        let kind = GroupVersionKind::gvk(K::GROUP, K::VERSION, K::KIND);
        let resource = ApiResource::from_gvk_with_plural(&kind, K::URL_PATH_SEGMENT);
        let api = match &query.namespace {
            Some(namespace) => kube::Api::namespaced_with(self.kube.clone(), namespace, &resource),
            None => kube::Api::all_with(self.kube.clone(), &resource),
        };
        let config = watcher::Config {
            field_selector: query.fields.clone(),
            label_selector: query.labels.clone(),
            page_size: Some(PAGE_SIZE),
            ..Default::default()
        };
        Watcher(watcher(api, config).boxed())
    }
}

/// It pages, follows bookmarks, and lists again after a 410. It makes no request until it is asked for more.
pub struct Watcher(BoxStream<'static, watcher::Result<watcher::Event<DynamicObject>>>);

impl Watcher {
    pub async fn next(&mut self) -> WatchEvent {
        let json = |object: DynamicObject| {
            let DynamicObject { mut metadata, mut data, .. } = object;
            metadata.managed_fields = None;
            data["metadata"] = serde_json::to_value(metadata).unwrap_or_default();
            data
        };
        while let Some(event) = self.0.next().await {
            return match event {
                Ok(watcher::Event::Init) => WatchEvent::ListStarted,
                Ok(watcher::Event::InitDone) => WatchEvent::ListFinished,
                Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => {
                    WatchEvent::Changed(json(object))
                }
                Ok(watcher::Event::Delete(object)) => WatchEvent::Deleted(json(object)),
                Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                Err(error) => WatchEvent::Failed(classify(&error)),
            };
        }
        WatchEvent::Failed(Error::WatchEnded)
    }
}

/// Finds the server's answer in a chain of errors, or else the innermost cause.
fn classify(error: &(dyn std::error::Error + 'static)) -> Error {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    match causes().find_map(|cause| cause.downcast_ref::<kube::Error>()) {
        Some(kube::Error::Api(status)) => Error::Status {
            code: status.code,
            message: status.message.trim_end().to_owned(),
            causes: status.details.iter().flat_map(|it| &it.causes).map(|cause| cause.reason.clone()).collect(),
        },
        _ => Error::Unreachable { cause: causes().last().unwrap_or(error).to_string() },
    }
}
