//! Which folder the paths on a command line are read from.

use std::path::{Path, PathBuf};

use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::path::clean;

/// The root is the working directory, as a repository's is for a GitRepo. If a path leads out of it, the root is
/// that path's own checkout.
pub fn rooted(paths: Vec<String>) -> Result<(PathBuf, Vec<String>)> {
    // A leading slash means the root first, as in a GitRepo.
    let is_outside = |path: &&String| {
        clean(path).is_none_or(|below| !Path::new(".").join(below).exists() && Path::new(path).exists())
    };
    let Some(outside) = paths.iter().find(is_outside) else { return Ok((".".into(), paths)) };
    let first = real(outside)?;
    let working = real(".").ok().filter(|working| first.starts_with(working));
    let checkout = || git2::Repository::discover(&first).ok()?.workdir()?.canonicalize().ok();
    let root = working.or_else(checkout).unwrap_or(first);
    let below_root = |path: &String| match real(path)?.strip_prefix(&root) {
        Ok(below) => Ok(Path::new(".").join(below).to_string_lossy().into_owned()),
        Err(_) => {
            let message = format!("{path} and {outside} are not in one checkout; run the command once for each");
            Err(Failure::new(Reason::PathNotFound, message))
        }
    };
    let paths = paths.iter().map(below_root).collect::<Result<_>>()?;
    Ok((root, paths))
}

fn real(path: &str) -> Result<PathBuf> {
    Path::new(path).canonicalize().map_err(|error| Failure::new(Reason::PathNotFound, error).in_file(path, None))
}

pub fn head_commit(root: &Path) -> Option<String> {
    Some(git2::Repository::discover(root).ok()?.head().ok()?.target()?.to_string())
}
