//! What a change brings that any API server would refuse. No I/O.

use std::collections::HashMap;

use super::version::Version;
use crate::cli::checkout::lint::slips::{is_tolerated, misspelt_fields, misspelt_kind};
use crate::deploy::model::item::Item;
use crate::error_handling::Failure;
use crate::render::Object;

/// A field that the deployed revision already had is tolerated.
pub(super) fn of(before: Option<&Version>, after: &Version) -> Vec<Failure> {
    let old = before.iter().flat_map(|it| items(it).map(|item| (&item.id, it.manifest(item))));
    let (mut old, mut failures) = (HashMap::<_, _>::from_iter(old), Vec::new());
    for item in items(after) {
        let object = |value| Object { value, source: item.source.clone() };
        let (old, new) = (object(old.remove(&item.id).unwrap_or_default()), object(after.manifest(item)));
        if old.value == new.value {
            continue;
        }
        failures.extend(misspelt_kind(&new));
        if !is_tolerated(&new, after.slot.options()) {
            let known = Vec::from_iter(misspelt_fields(&old));
            failures.extend(misspelt_fields(&new).filter(|it| known.iter().all(|old| old.message() != it.message())));
        }
    }
    failures
}

fn items<'a>(version: &'a Version) -> impl Iterator<Item = &'a Item> {
    version.release.items.objects.iter().chain(&version.release.items.hooks)
}
