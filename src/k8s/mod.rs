//! What every controller needs from Kubernetes: a client with deadlines, watch caches and work queues.

mod cache;
mod client;
mod credentials;
mod election;
mod guarded;
mod health;
mod history;
mod key;
mod kubeconfig;
mod locks;
mod lookup;
mod meta;
mod queue;
mod renewal;
mod store;
mod transport;
mod wake;
pub(crate) mod watch;
mod writes;

pub use cache::{Cache, Cached, Index, Selection, Subscription};
pub(crate) use client::HELM_MANAGER;
pub use client::{FIELD_MANAGER, call, client_for, found, load_config, segment, unless_exists};
pub(crate) use credentials::self_contained;
pub use election::Election;
pub(crate) use election::Obstacle;
pub(crate) use health::WATCH_HEALTH;
pub use key::Key;
pub use kubeconfig::{authorities_pem, config_of, inline_kubeconfig, inline_kubeconfig_at, single_context};
pub use locks::Locks;
pub use lookup::Lookup;
pub use meta::{Meta, Shard, input_differs};
pub use queue::Queue;
#[allow(deprecated)]
pub use watch::watch_retry_delay;
