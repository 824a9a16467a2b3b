//! One object as it is to be put on the cluster.

use std::sync::Arc;

use serde_json::{Value, json};

use super::item::Item;
use super::live::LiveObject;
use super::manifest;
use super::marks::{COPY_LABEL, DIGEST_ANNOTATION, Owner, RESULT_FINALIZER, RUN_ANNOTATION, unmark};
use super::object::{Fields, put};
use crate::k8s::FIELD_MANAGER;
use crate::names;

#[derive(Clone, Debug)]
pub struct Placement {
    pub item: Item,
    /// For a Job or hook.
    pub run: Option<String>,
    /// What is there now.
    pub live: Option<Arc<LiveObject>>,
    /// Another's Namespace or CRD: we set our fields, and leave it theirs.
    pub is_shared: bool,
    /// It undoes drift.
    pub is_correction: bool,
}

impl Placement {
    pub fn new(item: &Item, run: Option<String>) -> Self {
        Self { item: item.clone(), run, live: None, is_shared: false, is_correction: false }
    }

    pub fn manager(&self, owner: &Owner) -> String {
        match self.is_shared {
            true => format!("{FIELD_MANAGER}-shared-{}", names::key_hash(&owner.unscoped_set_id())),
            false => FIELD_MANAGER.to_owned(),
        }
    }

    /// What is sent to the server. `source` is the recorded manifest, or the original of a copy.
    pub fn manifest(&self, source: Value, owner: &Owner) -> Value {
        let item = &self.item;
        let mut manifest =
            if item.is_copy { self.copy_of(&source, owner) } else { manifest::applicable(source, &item.id) };
        owner.mark_set(&mut manifest);
        if item.hook.is_none() && !item.is_copy {
            owner.mark_release(&mut manifest);
        } else if item.hook.is_some() && item.id.runs_to_an_end() {
            put(&mut manifest, &["metadata", "annotations", DIGEST_ANNOTATION], format!("{:016x}", item.digest));
        }
        if let Some(run) = &self.run {
            put(&mut manifest, &["metadata", "annotations", RUN_ANNOTATION], run.as_str());
        }
        if item.expires {
            let finalizers = manifest.list("metadata.finalizers").iter().cloned().chain([RESULT_FINALIZER.into()]);
            let finalizers: Vec<_> = finalizers.collect();
            put(&mut manifest, &["metadata", "finalizers"], finalizers);
        }
        if self.is_shared {
            unmark(&mut manifest);
        }
        manifest
    }

    fn copy_of(&self, original: &Value, owner: &Owner) -> Value {
        let id = &self.item.id;
        let metadata = json!({"name": id.name, "namespace": id.namespace, "labels": {COPY_LABEL: owner.bundle}});
        let mut copy = json!({"apiVersion": "v1", "kind": id.kind, "metadata": metadata});
        for field in ["type", "data", "binaryData"].into_iter().filter(|field| original.has(field)) {
            put(&mut copy, &[field], original.at(field).clone());
        }
        copy
    }
}
