//! Real servers on loopback for Plimsoll's end-to-end tests, demo and benchmark.
//!
//! The testbed sees Plimsoll as a user does: it runs the binary and reads JSON from the API server.
//! A test starts with [`World::start`] and reads as a story:
//!
//! ```text
//! let world = World::start().await?;
//! let repo = world.repo_with([("app.yaml", greeting("hello"))]).await?;
//! let app = world.create_gitrepo(&repo, json!({})).await?;
//! app.becomes_ready().await?;
//!
//! repo.push([("app.yaml", "kind: [")]).await?;
//! let failure = app.fails_with("ManifestInvalid").await?;
//! assert!(failure.message.contains("app.yaml"), "{failure:?}");
//! assert_eq!(world.greeting().await?, "hello");
//! ```
//!
//! | Variable | Effect |
//! |---|---|
//! | `PLIMSOLL_TOOLS` | the folder that holds etcd, kube-apiserver, gitea, helm and the rest |
//! | `PLIMSOLL_BINARY` | the `plimsoll` to test, in place of the one built beside the tests |
//! | `PLIMSOLL_KEEP` | keep the scratch folder, which holds every server's log |

mod browser;
mod chart;
mod command;
mod container;
mod controller;
mod counting_helm;
mod gitea;
mod host;
mod keys;
mod kube;
pub mod manifests;
mod page;
mod process;
mod relay;
mod server;
mod tls;
mod wait;
mod world;

pub use browser::Browser;
pub use chart::{SYSTEM_NAMESPACE, chart_path};
pub use command::{Command, Output, folder_with, helm, plimsoll, plimsoll_within, program_folders, tool};
pub use container::Container;
pub use controller::{Controller, Launch};
pub use counting_helm::CountingHelm;
pub use gitea::{Change, Gitea, Repo, SshKey, package_chart};
pub use host::{scratch_dir, unique};
pub use keys::{AgeKey, Signer};
pub use kube::{
    Api, Condition, ControlPlane, Failure, History, Object, Refusal, Version, Write, condition, failures, is_ready,
    items, text,
};
pub use manifests::greeting;
pub use page::{Page, Reply};
pub use relay::Relay;
pub use server::{Answer, Fault, Request, Server, Tunnel};
pub use tls::Authority;
pub use wait::{PATIENCE, eventually, eventually_within};
pub use world::World;
