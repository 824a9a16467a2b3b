//! Turns a file tree into Bundles: [`discover`] finds their folders, and [`Builder`] makes one of each.

mod build;
mod chart_folder;
pub mod content;
mod dependencies;
mod discover;
mod files;
mod fleet_yaml;
mod helm_ignore;
mod ignore;
pub(crate) mod literals;
pub(crate) mod overrides;
pub mod provenance;
pub(crate) mod pushes;
mod settings;
pub(crate) mod sync;
pub mod values;
mod values_files;

#[cfg(test)]
mod like_helm;
#[cfg(test)]
mod tests;

pub(crate) use self::build::hold_back;
pub use self::build::{Builder, Built, name_conflicts};
pub use self::discover::{Discovery, FLEET_FILES, Folder, discover, nothing_found};
pub use self::files::chart_files;
pub use self::fleet_yaml::FleetYaml;
pub(crate) use self::settings::Decrypting;
pub use self::settings::{Settings, default_target};

/// Contents by path, relative to the Bundle's folder.
pub type Files = std::collections::BTreeMap<String, Vec<u8>>;
