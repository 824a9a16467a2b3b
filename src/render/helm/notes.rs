//! Gets a chart's NOTES.txt out of `helm template`, which renders it and prints nothing of it.

use base64::prelude::{BASE64_STANDARD, Engine};

pub const NOTES_FILE: &str = "templates/NOTES.txt";
/// Helm runs the templates of a folder in reverse order, so this one comes last and can change no other.
pub const CARRIER_FILE: &str = "templates/!notes.yaml";
pub const CARRIER: &str = r#"apiVersion: v1
kind: ConfigMap
metadata:
  name: notes
data:
  plimsoll.dev-rendered-notes: x{{ include (print .Template.BasePath "/NOTES.txt") . | trunc 65536 | b64enc }}
"#;
const MARK: &str = "\n  plimsoll.dev-rendered-notes: x";

/// Splits what Helm rendered into the chart's own documents and its notes.
pub fn take_from(output: Vec<u8>) -> (Vec<u8>, String) {
    let Some(text) = str::from_utf8(&output).ok().filter(|text| text.contains(MARK)) else {
        return (output, String::new());
    };
    let (carriers, own): (Vec<_>, Vec<_>) = text.split_inclusive("\n---\n").partition(|it| it.contains(MARK));
    let encoded = carriers.iter().find_map(|carrier| carrier.split_once(MARK)?.1.lines().next());
    let notes = encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()).unwrap_or_default();
    (own.concat().into(), String::from_utf8_lossy(&notes).into_owned())
}
