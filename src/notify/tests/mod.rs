mod forges;
mod forms;
mod telling;

use super::Source;
use crate::api::Chronicle;
use crate::api::deletion::{SourceKind, SourceRef};

fn source(chronicle: &Chronicle) -> Source<'_> {
    let of = SourceRef { kind: SourceKind::GitRepo, namespace: "team", name: "shop" };
    Source { of, chronicle, repo: "https://git.example/org/shop.git", branch: "main" }
}
