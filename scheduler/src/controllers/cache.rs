//! The objects of one kind as last seen, from the watch or from our own writes.

use std::collections::{BTreeMap, BTreeSet};

use kube::{ResourceExt, runtime::watcher::Event};
use longshore_cluster::api::RecordEvent;

pub(super) struct Cache<K> {
    /// By [`key`].
    pub records: BTreeMap<String, K>,
    places: usize,
    listed: BTreeSet<Option<String>>,
    listings: BTreeMap<Option<String>, Vec<K>>,
}

/// `NAMESPACE/NAME`, or the name of what has no namespace.
pub(super) fn key(record: &impl ResourceExt) -> String {
    record.namespace().map(|namespace| namespace + "/").unwrap_or_default() + &record.name_any()
}

impl<K: ResourceExt> Cache<K> {
    /// For a watch that is made of one for each of so many `places`.
    pub(super) fn new(places: usize) -> Self {
        Self { records: BTreeMap::new(), places, listed: BTreeSet::new(), listings: BTreeMap::new() }
    }

    /// False while a place is being listed.
    pub(super) fn is_ready(&self) -> bool {
        self.listed.len() == self.places
    }

    /// Those whose keys begin with `start`.
    pub(super) fn under<'a>(&'a self, start: &str) -> impl Iterator<Item = &'a K> {
        self.records
            .range(start.to_owned()..)
            .take_while(move |(key, _)| key.starts_with(start))
            .map(|(_, record)| record)
    }

    pub(super) fn take(&mut self, (place, event): RecordEvent<K>) {
        match event {
            // Its list may be older than a write that is made meanwhile, so none must be.
            Event::Init => drop((self.listings.remove(&place), self.listed.remove(&place))),
            Event::InitApply(record) => self.listings.entry(place).or_default().push(slim(record)),
            Event::InitDone => {
                let listing = self.listings.remove(&place).unwrap_or_default();
                self.records.retain(|_, held| place.is_some() && held.namespace() != place);
                listing.into_iter().for_each(|record| self.put(record));
                self.listed.insert(place);
            }
            Event::Apply(record) => self.put(record),
            Event::Delete(record) => {
                if self.records.get(&key(&record)).is_some_and(|held| held.uid() == record.uid()) {
                    self.records.remove(&key(&record));
                }
            }
        }
    }

    /// The watch repeats our own writes, later than their replies did.
    pub(super) fn put(&mut self, record: K) {
        let version = |record: &K| record.resource_version()?.parse::<u128>().ok();
        let held = self.records.get(&key(&record)).and_then(version);
        if held.zip(version(&record)).is_none_or(|(held, offered)| held < offered) {
            self.records.insert(key(&record), slim(record));
        }
    }
}

fn slim<K: ResourceExt>(mut record: K) -> K {
    record.meta_mut().managed_fields = None;
    record
}
