//! Watches a custom kind, which may not be installed yet, or any more.

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    runtime::watcher::{self, Event, watcher},
};

use super::{Cluster, Error, ErrorKind, PAGE, call};
use crate::crd::Watched;

const PAUSE: Duration = Duration::from_secs(2);

pub enum KindEvent {
    /// It is looked for again shortly.
    Unavailable(Error),
    /// A watch has begun, with a list.
    Found(ApiResource),
    Objects(Box<Event<DynamicObject>>),
}

impl Cluster {
    /// Never ends. A watch that breaks or expires starts again from discovery.
    pub fn watch_kind(&self, kind: &Watched) -> BoxStream<'static, KindEvent> {
        let (cluster, kind) = (self.clone(), kind.clone());
        let rounds = stream::iter(0u64..).then(move |round| {
            let (cluster, kind) = (cluster.clone(), kind.clone());
            async move {
                if round > 0 {
                    tokio::time::sleep(PAUSE).await;
                }
                match cluster.discover(&kind).await {
                    Ok(resource) => cluster.until_broken(resource),
                    Err(error) => stream::iter([KindEvent::Unavailable(error)]).boxed(),
                }
            }
        });
        rounds.flatten().boxed()
    }

    async fn discover(&self, kind: &Watched) -> Result<ApiResource, Error> {
        let (action, version) = (format!("list {kind}"), format!("{}/{}", kind.group, kind.version));
        let missing =
            || Error::new(ErrorKind::NotFound, format!("the cluster does not serve {kind}; install its CRD"));
        let served = call(&action, self.client.list_api_group_resources(&version)).await;
        let served =
            served.map_err(|error| if error.kind == ErrorKind::NotFound { missing() } else { error })?;
        let found =
            served.resources.into_iter().find(|resource| resource.name == kind.plural).ok_or_else(missing)?;
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(&kind.group, &kind.version, &found.kind),
            &kind.plural,
        );
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
        call(&action, api.list_metadata(&ListParams::default().limit(1))).await.map(|_| resource)
    }

    fn until_broken(self, resource: ApiResource) -> BoxStream<'static, KindEvent> {
        let (api, plural) = (Api::all_with(self.client.clone(), &resource), resource.plural.clone());
        let events = watcher(api, watcher::Config::default().page_size(PAGE)).scan((), move |(), event| {
            let event = event.map_err(|error| self.watch_broke(&plural, &error));
            std::future::ready(event.ok().map(|event| KindEvent::Objects(event.into())))
        });
        stream::iter([KindEvent::Found(resource)]).chain(events).boxed()
    }
}
