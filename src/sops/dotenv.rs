//! Where each value stands in a dotenv file, whose metadata is flattened into lines of its own.

use super::ciphertext::MARK;
use super::layout::{Content, Layout, Leaf};
use super::metadata::Metadata;

/// `None` unless it is one, and encrypted. The text has the line ends that `sops` gave it.
pub fn read(text: &str) -> Option<(String, Layout)> {
    let is_own = |line: &&str| line.starts_with("sops_mac=") || line.starts_with("sops_lastmodified=");
    // Otherwise a carriage return is part of a value.
    let was_converted = text.split('\n').find(is_own)?.ends_with('\r');
    let text = if was_converted { text.replace("\r\n", "\n") } else { text.to_owned() };
    let (mut layout, mut metadata, mut start) = (Layout::default(), Metadata::default(), 0);
    for (index, whole) in text.split_inclusive('\n').enumerate() {
        let line = whole.strip_suffix('\n').unwrap_or(whole);
        if !line.trim().is_empty() && !line.starts_with('#') {
            let (key, value) = line.split_once('=')?;
            let value = if key.starts_with("sops_") || value.starts_with(MARK) { value.trim_end() } else { value };
            let (span, value) = (start + key.len() + 1..start + line.len(), value.replace("\\n", "\n"));
            match key.strip_prefix("sops_") {
                Some(flattened) => {
                    metadata.add(unflattened(flattened), value);
                    layout.cuts.push((start..start + whole.len(), String::new()));
                }
                None => {
                    let (path, content) = (vec![key.to_owned()], Content::Text(value));
                    layout.leaves.push(Leaf { path, span, line: index + 1, document: 0, content });
                }
            }
        }
        start += whole.len();
    }
    layout.metadata.push(metadata);
    Some((text, layout))
}

/// `age__list_0__map_enc` is `age.enc`.
fn unflattened(key: &str) -> String {
    let keys = key.split("__").filter(|part| !part.starts_with("list_"));
    Vec::from_iter(keys.map(|part| part.strip_prefix("map_").unwrap_or(part))).join(".")
}
