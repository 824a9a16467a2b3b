//! Paths within a [`FileTree`], and the one place where its links are followed.

use super::tree::{Entry, EntryKind, FileTree};
use crate::error_handling::Result;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
const MAX_LINK_BYTES: u64 = 4096;

pub fn join(directory: &str, name: &str) -> String {
    match (directory, name) {
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{directory}/{name}"),
    }
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or_default()
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// Without empty parts, `.` and `..`, going by the text alone. `None` if it climbs above the root.
pub fn clean(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

/// The rest of `path` if it is `directory` or lies below it.
pub fn below<'a>(directory: &str, path: &'a str) -> Option<&'a str> {
    match path.strip_prefix(directory)? {
        rest if directory.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix('/'),
    }
}

/// A file or directory, with its path free of links.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub path: String,
    pub entry: Entry,
}

impl Target {
    pub fn is_directory(&self) -> bool {
        self.entry.kind == EntryKind::Directory
    }
}

/// Why a path leads nowhere. Each reads as the end of a sentence about the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeadEnd {
    #[error("does not exist")]
    Missing,
    #[error("leads out of the repository")]
    Outside,
    #[error("runs through more than {MAX_LINKS} links")]
    Loop,
}

/// Follows `relative` from the link-free directory `from`, as the kernel would, but never out of the tree.
/// The outer error is the tree's own, such as a submodule that cannot be fetched.
pub fn resolve(tree: &dyn FileTree, from: &str, relative: &str) -> Result<Result<Target, DeadEnd>> {
    let backwards = |path: &str| path.rsplit('/').map(String::from).collect::<Vec<_>>();
    let (mut path, mut pending, mut links) = (from.to_owned(), backwards(relative), 0);
    while let Some(part) = pending.pop() {
        match part.as_str() {
            "" | "." => continue,
            ".." if path.is_empty() => return Ok(Err(DeadEnd::Outside)),
            ".." => {
                path.truncate(parent(&path).len());
                continue;
            }
            _ => {}
        }
        let next = join(&path, &part);
        match tree.entry(&next)?.map(|entry| entry.kind) {
            None => return Ok(Err(DeadEnd::Missing)),
            Some(EntryKind::File) if !pending.is_empty() => return Ok(Err(DeadEnd::Missing)),
            Some(EntryKind::File | EntryKind::Directory) => path = next,
            Some(EntryKind::Link) if links == MAX_LINKS => return Ok(Err(DeadEnd::Loop)),
            Some(EntryKind::Link) => {
                let target = tree.read(&next, MAX_LINK_BYTES)?;
                if target.starts_with(b"/") {
                    return Ok(Err(DeadEnd::Outside));
                }
                pending.extend(backwards(&String::from_utf8_lossy(&target)));
                links += 1;
            }
        }
    }
    Ok(tree.entry(&path)?.map(|entry| Target { path, entry }).ok_or(DeadEnd::Missing))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::source::memory::MemoryTree;

    #[rstest]
    #[case::plain("./file", Ok("app/file"))]
    #[case::up("../lib//x/y", Ok("lib/x/y"))]
    #[case::root("..", Ok(""))]
    #[case::chain("hop", Ok("lib/x/y"))]
    #[case::up_from_where_a_link_leads("deep/../z", Ok("lib/z"))]
    #[case::through_a_file("file/../file", Err(DeadEnd::Missing))]
    #[case::dangling("dangling", Err(DeadEnd::Missing))]
    #[case::above_the_root("../../app/file", Err(DeadEnd::Outside))]
    #[case::absolute_link("absolute", Err(DeadEnd::Outside))]
    #[case::absolute_path_stays_inside("/file", Ok("app/file"))]
    #[case::round("round", Err(DeadEnd::Loop))]
    fn paths_resolve_within_the_tree(#[case] relative: &str, #[case] expected: Result<&str, DeadEnd>) {
        let tree = MemoryTree::of(&[
            ("app/file", ""),
            ("lib/x/y", ""),
            ("lib/z", ""),
            ("app/deep", "-> ../lib/x"),
            ("app/hop", "-> deep/y"),
            ("app/dangling", "-> nothing"),
            ("app/absolute", "-> /app/file"),
            ("app/round", "-> round"),
        ]);
        let found = resolve(&tree, "app", relative).unwrap().map(|target| target.path);
        assert_eq!(found, expected.map(String::from));
    }
}
