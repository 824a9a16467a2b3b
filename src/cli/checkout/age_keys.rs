//! The age keys of the person who runs the command.

use super::read_file;
use crate::api::{Bundle, DeploymentOptions};
use crate::bundle::{Decrypting, Settings};
use crate::render;
use crate::sops::Keys;

/// The variable that names the key file, as for `sops`.
pub(super) const KEY_FILE: &str = "SOPS_AGE_KEY_FILE";

/// `None` if the variable is not set.
pub fn users() -> Option<Keys> {
    let path = std::env::var_os(KEY_FILE).filter(|path| !path.is_empty())?;
    Some(read_file(KEY_FILE, path.as_ref()).map_or_else(Keys::unreadable, |bytes| Keys::in_file(&bytes, KEY_FILE)))
}

pub fn users_or_none() -> Keys {
    users().unwrap_or_else(|| {
        Keys::none(&format!("set {KEY_FILE} to decrypt it here, and the GitRepo's spec.decryption to deploy it"))
    })
}

/// Turns decryption on, for when there is no GitRepo to say whether files are decrypted.
pub fn with(keys: Keys, settings: Settings) -> Settings {
    Settings { decryption: Some(Decrypting { secret_name: String::new(), keys }), ..settings }
}

/// The controller would decrypt nothing for a GitRepo that does not ask for it.
pub fn if_asked_for(keys: impl FnOnce() -> Keys, mut settings: Settings) -> Settings {
    if let Some(decryption) = &mut settings.decryption {
        decryption.keys = keys();
    }
    settings
}

/// Whether a render with these options gets stand-ins for encrypted values.
pub(super) fn has_stand_ins(bundle: &Bundle, options: &DeploymentOptions, keys: &Keys) -> bool {
    let files = || render::files(&bundle.spec.resources).unwrap_or_default();
    keys.are_assumed()
        && (options.decryption.is_some() || !render::encrypted_files_in_use(&files(), options, "").is_empty())
}
