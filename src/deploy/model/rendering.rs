//! A revision that has been rendered, and has no record yet.

use serde_json::{Value, json};

use super::item::{Item, Items};
use super::kind::{CONFIG_MAPS, SECRETS};
use super::manifest;
use super::marks::Owner;
use super::record::Extras;
use super::record::contents::Contents;
use crate::api::{DeploymentOptions, DownstreamResource};
use crate::error_handling::{Failure, Result};
use crate::render::{Object, Rendered, Skipped};
use crate::sops::Decrypted;

#[derive(Clone, Default)]
pub struct Rendering {
    pub contents: Contents,
    pub items: Items,
    pub chart: Value,
    pub values: Value,
    pub extras: Extras,
    /// From a chart's `crds/`: created if missing, and never changed or deleted.
    pub crds: Vec<(Item, Object)>,
    pub warnings: Vec<String>,
    pub skipped: Vec<Skipped>,
    /// Tells its hooks from those of any other revision.
    pub nonce: String,
    pub decrypted: Decrypted,
    /// The encrypted files of custom resources, each with why it was left to an operator, if it was.
    pub encrypted: Vec<(String, Option<Failure>)>,
    /// The version of the keys, if some file that they do not open may be used.
    pub short_of_keys: Option<String>,
}

impl Rendering {
    pub fn of(mut rendered: Rendered, options: &DeploymentOptions, owner: &Owner, nonce: u64) -> Result<Self> {
        let (nonce, namespace) = (format!("{nonce:016x}"), &owner.release.namespace);
        for hook in &mut rendered.hooks {
            manifest::name_generated(&mut hook.value, &nonce[..5]);
        }
        rendered.objects.iter().chain(&rendered.hooks).chain(&rendered.crds).try_for_each(manifest::check)?;
        rendered.objects.iter_mut().chain(&mut rendered.hooks).for_each(|object| owner.mark_set(&mut object.value));
        let copy = |resource: &DownstreamResource| {
            let kind = if resource.kind.eq_ignore_ascii_case("Secret") { &SECRETS } else { &CONFIG_MAPS };
            kind.id(namespace, &resource.name)
        };
        let copies: Vec<_> = options.downstream_resources.iter().map(copy).collect();
        let contents = Contents { objects: rendered.objects, hooks: rendered.hooks, leftovers: Vec::new() };
        Ok(Self {
            items: Items::of(&contents, &copies, namespace),
            values: json!(options.helm.as_ref().and_then(|helm| helm.values.clone()).unwrap_or_default()),
            chart: rendered.chart,
            extras: Extras { default_values: rendered.default_values, notes: rendered.notes },
            crds: rendered.crds.into_iter().map(|object| (Item::of(&object, namespace), object)).collect(),
            warnings: rendered.warnings,
            skipped: rendered.skipped,
            contents,
            nonce,
            decrypted: Decrypted::default(),
            encrypted: Vec::new(),
            short_of_keys: None,
        })
    }

    pub fn all_items_mut(&mut self) -> impl Iterator<Item = &mut Item> {
        self.items.all_mut().chain(self.crds.iter_mut().map(|(item, _)| item))
    }

    /// Once the kinds are known, and with them which objects have a namespace.
    pub fn finish(&mut self, options: &DeploymentOptions) -> Result<()> {
        let dropped = self.items.drop_duplicates();
        self.warnings.extend(
            dropped.iter().map(|item| format!("{}: {} is defined again later, which wins", item.source, item.id)),
        );
        self.items.objects.iter().chain(&self.items.hooks).try_for_each(|item| item.check_scope(options))
    }
}

/// The manifest of an object or hook.
pub fn manifest_in<'a>(contents: &'a Contents, item: &Item) -> Option<&'a Value> {
    let list = if item.hook.is_some() { &contents.hooks } else { &contents.objects };
    list.get(item.position).map(|object| &object.value)
}
