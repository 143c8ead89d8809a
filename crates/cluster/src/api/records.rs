//! Reads and writes `MirroredImage` objects.

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
    core::DeserializeGuard,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};

use super::{Cluster, Error, ErrorKind, NO_CRDS, Note, PAGE, call, options};
use crate::crd::MirroredImage;

const LIST: &str = "list MirroredImages";

/// One object that was edited by hand must not make the others unreadable.
type Guarded = DeserializeGuard<MirroredImage>;

#[derive(Clone)]
pub struct Records {
    cluster: Cluster,
    api: Api<MirroredImage>,
}

pub type RecordEvent = Event<MirroredImage>;

impl Cluster {
    pub fn records(&self) -> Records {
        Records { cluster: self.clone(), api: Api::all(self.client.clone()) }
    }
}

fn readable(record: Guarded) -> Option<MirroredImage> {
    let ignore = |bad: kube::core::error_boundary::InvalidObject| {
        tracing::warn!(
            "MirroredImage {} is unreadable; delete it: {}",
            bad.metadata.name.unwrap_or_default(),
            bad.error
        );
    };
    record.0.map_err(ignore).ok()
}

impl Records {
    /// Fails with `NotFound` if the custom resource is not installed.
    pub async fn list(&self) -> Result<Vec<MirroredImage>, Error> {
        let api = Api::<Guarded>::all(self.cluster.client.clone());
        let (mut records, mut page) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let list = call(LIST, api.list(&page)).await.map_err(|error| match error.kind {
                ErrorKind::NotFound => Error::new(error.kind, NO_CRDS),
                _ => error,
            })?;
            records.extend(list.items.into_iter().filter_map(readable));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(records);
            }
        }
    }

    /// Never ends: a failure is logged and retried.
    pub fn watch(&self) -> BoxStream<'static, RecordEvent> {
        let api = Api::<Guarded>::all(self.cluster.client.clone());
        let events = watcher(api, watcher::Config::default().page_size(PAGE)).default_backoff();
        let cluster = self.cluster.clone();
        let usable = move |event: watcher::Result<Event<Guarded>>| match event {
            Ok(Event::Init) => Some(Event::Init),
            Ok(Event::InitDone) => Some(Event::InitDone),
            Ok(Event::InitApply(record)) => readable(record).map(Event::InitApply),
            Ok(Event::Apply(record)) => readable(record).map(Event::Apply),
            Ok(Event::Delete(record)) => record.0.ok().map(Event::Delete),
            Err(error) => {
                cluster.watch_broke("mirroredimages", &error);
                None
            }
        };
        events.filter_map(move |event| std::future::ready(usable(event))).boxed()
    }

    pub async fn create(&self, record: &MirroredImage) -> Result<MirroredImage, Error> {
        call(&format!("create MirroredImage {}", record.name_any()), self.api.create(&options(), record))
            .await
    }

    /// This and the other writes fail with `Conflict` unless `record` is the latest version.
    pub async fn replace(&self, record: &MirroredImage) -> Result<MirroredImage, Error> {
        let name = record.name_any();
        call(&format!("update MirroredImage {name}"), self.api.replace(&name, &options(), record)).await
    }

    pub async fn replace_status(&self, record: &MirroredImage) -> Result<MirroredImage, Error> {
        let name = record.name_any();
        call(&format!("update MirroredImage {name}"), self.api.replace_status(&name, &options(), record))
            .await
    }

    pub async fn delete(&self, record: &MirroredImage) -> Result<(), Error> {
        let preconditions =
            Some(Preconditions { uid: record.uid(), resource_version: record.resource_version() });
        let (name, options) = (record.name_any(), DeleteParams { preconditions, ..DeleteParams::default() });
        call(&format!("delete MirroredImage {name}"), self.api.delete(&name, &options)).await.map(drop)
    }

    pub async fn tell(&self, record: &MirroredImage, note: Note) {
        self.cluster.publish(&record.object_ref(&()), note).await;
    }
}
