//! A sandbox may hold decrypted files, and a process that is killed cannot remove it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Once;

use crate::source::disk::children;

pub const PREFIX: &str = "plimsoll-render-";

/// To be taken before anything is written. It ends with the process, however that ends.
pub fn lock(sandbox: &Path) -> io::Result<File> {
    let directory = File::open(sandbox)?;
    // A file system without locks gives none to the sweeper either.
    let _unsupported = directory.lock();
    Ok(directory)
}

/// Removes the sandboxes that no process is using, the first time that it is called.
pub fn sweep() {
    static SWEPT: Once = Once::new();
    SWEPT.call_once(remove_unused);
}

/// An empty one may be about to be locked.
fn remove_unused() {
    let is_sandbox = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
    for path in children(&std::env::temp_dir()).filter(|path| is_sandbox(path) && children(path).next().is_some()) {
        if File::open(&path).is_ok_and(|directory| directory.try_lock().is_ok()) {
            // It may be another user's.
            let _kept = std::fs::remove_dir_all(&path);
        }
    }
}
