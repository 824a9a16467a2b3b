//! What a repository holds at one commit, and the manifests that its folders render to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Formatter};

use serde_json::{Value, json};

use crate::deploy::model::object::{ObjectId, put};

/// The namespace that is itself among the objects.
pub const SHOP: &str = "shop";
/// The model server refuses an object with this name.
pub const REFUSED: &str = "refused";
/// A Job fails if its name ends in this.
pub const FAILS: &str = "fails";
pub const CLUSTERS: [&str; 2] = ["canary", "production"];

/// One of the few objects that stories are about.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Thing {
    /// A ConfigMap in its folder's namespace.
    Floating(u8),
    /// A ConfigMap in `SHOP`.
    Pinned(u8),
    Claim,
    /// Has `resource-policy: keep`.
    Kept,
    Shop,
}

impl Thing {
    pub const ALL: [Self; 7] =
        [Self::Floating(0), Self::Floating(1), Self::Pinned(0), Self::Pinned(1), Self::Claim, Self::Kept, Self::Shop];

    pub fn id(self, namespace: &str) -> ObjectId {
        match self {
            Self::Floating(number) => ObjectId::new("v1", "ConfigMap", namespace, &format!("floating-{number}")),
            Self::Pinned(number) => ObjectId::new("v1", "ConfigMap", SHOP, &format!("pinned-{number}")),
            Self::Claim => ObjectId::new("v1", "PersistentVolumeClaim", SHOP, "claim"),
            Self::Kept => ObjectId::new("v1", "ConfigMap", namespace, "kept"),
            Self::Shop => ObjectId::new("v1", "Namespace", "", SHOP),
        }
    }
}

/// The stage at which a folder fails.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Break {
    FleetYaml,
    /// Its target matches no cluster.
    Target,
    Template,
    Render,
    PreHook,
    /// An object is refused before the folder's others are applied; with `LateApply`, after them.
    EarlyApply,
    LateApply,
    Health,
    PostHook,
}

impl Break {
    pub const ALL: [Self; 9] = [
        Self::FleetYaml,
        Self::Target,
        Self::Template,
        Self::Render,
        Self::PreHook,
        Self::EarlyApply,
        Self::LateApply,
        Self::Health,
        Self::PostHook,
    ];
}

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Folder {
    pub things: BTreeSet<Thing>,
    /// What its objects hold. The model server lets `value` change, and `shape` only fall.
    pub value: u32,
    pub shape: u32,
    pub release: Option<u8>,
    pub is_in_shop: bool,
    pub is_for_canary_only: bool,
    pub is_gated: bool,
    pub is_atomic: bool,
    pub is_forced: bool,
    pub keeps_resources: bool,
    /// One that succeeds, before each revision and around the uninstall.
    pub has_hook: bool,
    pub broken: Option<Break>,
}

impl Folder {
    pub fn namespace(&self) -> &'static str {
        if self.is_in_shop { SHOP } else { "home" }
    }

    /// A slip in the target does not change what is meant.
    pub fn is_meant_for(&self, cluster: usize) -> bool {
        cluster == 0 || !self.is_for_canary_only
    }

    pub fn needs_shop(&self) -> bool {
        !self.is_in_shop && self.things.iter().any(|thing| matches!(thing, Thing::Pinned(_) | Thing::Claim))
    }

    /// The objects and the hooks of the bundle `name`.
    pub fn render(&self, name: &str) -> (Vec<Value>, Vec<Value>) {
        let manifest = |api_version: &str, id: &ObjectId| {
            let metadata = json!({"name": id.name, "namespace": id.namespace});
            let spec = json!({"value": self.value, "shape": if id.is_namespace() { 0 } else { self.shape }});
            json!({"apiVersion": api_version, "kind": id.kind, "metadata": metadata, "spec": spec})
        };
        let own = |api_version, kind, name: &str| {
            manifest(api_version, &ObjectId::new(api_version, kind, self.namespace(), name))
        };
        let hook = |ending: &str, events: &str| {
            let mut job = own("batch/v1", "Job", &format!("{name}-{ending}"));
            put(&mut job, &["metadata", "annotations", "helm.sh/hook"], events);
            job
        };
        let (mut objects, mut hooks) = (Vec::new(), Vec::new());
        for thing in &self.things {
            let mut object = manifest("v1", &thing.id(self.namespace()));
            if *thing == Thing::Kept {
                put(&mut object, &["metadata", "annotations", "helm.sh/resource-policy"], "keep");
            }
            objects.push(object);
        }
        hooks.extend(self.has_hook.then(|| hook("works", "pre-install,pre-upgrade,pre-delete,post-delete")));
        match self.broken {
            Some(Break::PreHook) => hooks.push(hook(FAILS, "pre-install,pre-upgrade")),
            Some(Break::PostHook) => hooks.push(hook(FAILS, "post-install,post-upgrade")),
            Some(Break::EarlyApply) => objects.push(own("v1", "Secret", REFUSED)),
            Some(Break::LateApply) => objects.push(own("v1", "Service", REFUSED)),
            Some(Break::Health) => {
                let mut service = own("v1", "Service", &format!("{name}-unreachable"));
                put(&mut service, &["spec", "type"], "LoadBalancer");
                objects.push(service);
            }
            Some(Break::FleetYaml | Break::Target | Break::Template | Break::Render) | None => {}
        }
        (objects, hooks)
    }
}

impl Display for Folder {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        let flags = [
            (self.is_for_canary_only, " canary-only"),
            (self.is_gated, " gated"),
            (self.has_hook, " hook"),
            (self.is_atomic, " atomic"),
            (self.is_forced, " force"),
            (self.keeps_resources, " keepResources"),
        ];
        let flags: String = flags.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect();
        let Self { things, value, shape, release, broken, .. } = self;
        write!(f, "{things:?} {value}/{shape} in {} as {release:?}{flags}, broken at {broken:?}", self.namespace())
    }
}

/// Folders by number. Where two GitRepos share a repository, one has the even folders and the other the odd.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commit(pub BTreeMap<u8, Folder>);

impl Commit {
    /// Each object that is meant for a cluster, with its folder.
    pub fn wanted(&self, cluster: usize) -> BTreeMap<ObjectId, &Folder> {
        let folders = self.0.values().filter(|folder| folder.is_meant_for(cluster));
        folders.flat_map(|folder| folder.things.iter().map(move |it| (it.id(folder.namespace()), folder))).collect()
    }

    /// Two folders with one release name, and a GitRepo with no folder, are mistakes that nothing mends by itself.
    pub fn is_sound(&self, repos: usize) -> bool {
        let mut names = BTreeSet::new();
        self.0.values().filter_map(|folder| folder.release).all(|name| names.insert(name))
            && (0..repos).all(|repo| self.0.keys().any(|number| usize::from(*number) % repos == repo))
    }

    /// Takes a thing out of its folder, which goes if that empties it.
    pub fn take(&mut self, thing: Thing) {
        self.0.retain(|_, folder| !folder.things.remove(&thing) || !folder.things.is_empty());
    }

    /// The same with nothing broken. A rolled-back folder is tried again only for a change, so it gets one.
    pub fn mended(&self) -> Self {
        let mut mended = self.clone();
        for folder in mended.0.values_mut() {
            (folder.broken, folder.shape) = (None, 0);
            folder.value += u32::from(folder.is_atomic) * 1000;
        }
        if mended.0.values().any(Folder::needs_shop) {
            let holder = mended.0.values_mut().filter(|folder| folder.needs_shop());
            let widest = holder.min_by_key(|folder| folder.is_for_canary_only).map(|folder| folder.things.clone());
            let is_alone = |folder: &Folder| folder.things.len() == 1 && folder.things.contains(&Thing::Shop);
            for folder in mended.0.values_mut() {
                if Some(&folder.things) == widest.as_ref() {
                    folder.things.insert(Thing::Shop);
                } else if !is_alone(folder) {
                    folder.things.remove(&Thing::Shop);
                }
            }
        }
        mended
    }
}
