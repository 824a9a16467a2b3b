//! The age keys that files are decrypted with, or why there are none.

use std::fmt;
use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::Secret;
use serde::{Serialize, Serializer};

use super::altered;
use super::metadata::Metadata;
use super::value::DataKey;
use crate::api::Reason;
use crate::error_handling::{Failure, Result, and_more, capped};
use crate::source::secret::SecretFields;
use crate::{go_json, yaml};

/// How the names of a Secret's entries with keys end.
const SUFFIX: &str = ".agekey";
const MAX_KEYS: usize = 256;
const MAX_SHOWN_RECIPIENTS: usize = 5;
/// A post-quantum recipient is about two thousand bytes long.
const MAX_SHOWN_RECIPIENT_BYTES: usize = 70;

/// Having none is a failure only once a file needs them.
#[derive(Clone)]
pub struct Keys(Result<Ring>);

#[derive(Clone)]
enum Ring {
    /// `source` is where they are kept.
    Known {
        source: String,
        keys: Arc<[Key]>,
    },
    Assumed,
}

struct Key {
    identity: Box<dyn age::Identity + Send + Sync>,
    recipient: String,
}

impl Default for Keys {
    fn default() -> Self {
        // Every build and render asks for this, and wording a failure takes a pass of redaction.
        static NONE: LazyLock<Keys> =
            LazyLock::new(|| Keys::none("name a Secret with its age key in the GitRepo's spec.decryption.secretName"));
        NONE.clone()
    }
}

impl Keys {
    pub(crate) fn none(advice: &str) -> Self {
        Self::unreadable(Failure::new(Reason::NotDecrypted, format!("it is encrypted with SOPS; {advice}")))
    }

    pub(crate) fn unreadable(failure: Failure) -> Self {
        Self(Err(failure))
    }

    /// For checking all else without a key: each value is decrypted to a stand-in.
    pub(crate) fn assumed() -> Self {
        Self(Ok(Ring::Assumed))
    }

    /// `source` is what messages call the Secret, which may be a copy.
    pub(crate) fn in_secret(secret: &Secret, source: &str) -> Self {
        let read = || {
            let (fields, mut keys) = (SecretFields::of(secret), Vec::new());
            for (name, bytes) in secret.data.iter().flatten().filter(|(name, _)| Self::is_entry(name)) {
                keys.extend(parse(&bytes.0).map_err(|problem| fields.invalid(format_args!("{name}: {problem}")))?);
            }
            let none = format!("it has no age key under a name that ends in {SUFFIX}; add one");
            ring(source, keys, &none).map_err(|problem| fields.invalid(problem))
        };
        Self(read())
    }

    /// As `age-keygen` writes it.
    pub(crate) fn in_file(bytes: &[u8], source: &str) -> Self {
        let ring = parse(bytes).and_then(|keys| ring(source, keys, "it has no age key; name the file that has"));
        Self(ring.map_err(|problem| Failure::new(Reason::SecretInvalid, problem).context(source)))
    }

    /// Whether an entry of a Secret is read.
    pub(crate) fn is_entry(name: &str) -> bool {
        name.ends_with(SUFFIX)
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.0.as_ref().err()
    }

    pub(crate) fn are_assumed(&self) -> bool {
        matches!(self.0, Ok(Ring::Assumed))
    }

    /// It changes with what the keys can open, and gives nothing of them away.
    pub(crate) fn version(&self) -> String {
        let public = match &self.0 {
            Ok(Ring::Known { keys, .. }) => Vec::from_iter(keys.iter().map(|key| key.recipient.as_str())),
            Ok(Ring::Assumed) => Vec::new(),
            Err(failure) => vec![failure.message()],
        };
        format!("{:.16}", go_json::sha256_hex(public.join("\n")))
    }

    /// One item for each of our keys that the file names: the data key, or `None` if that key cannot decrypt it.
    pub(super) fn fitting(&self, metadata: &Metadata) -> impl Iterator<Item = Option<DataKey>> {
        let keys = if let Ok(Ring::Known { keys, .. }) = &self.0 { &keys[..] } else { &[] };
        keys.iter().filter_map(|key| {
            let (_, sealed) = metadata.for_age().find(|(theirs, _)| theirs.eq_ignore_ascii_case(&key.recipient))?;
            Some(key.open(sealed.trim().as_bytes()))
        })
    }

    pub(super) fn data_key(&self, metadata: &Metadata) -> Result<DataKey> {
        let Ring::Known { source, keys } = self.0.as_ref().map_err(Clone::clone)? else { return Ok(DataKey::Assumed) };
        let mut fitting = self.fitting(metadata).peekable();
        if fitting.peek().is_some() {
            return fitting.flatten().next().ok_or_else(|| altered("its data key cannot be decrypted"));
        }
        let (ssh, theirs): (Vec<_>, Vec<_>) =
            metadata.for_age().map(|(recipient, _)| recipient).partition(|recipient| recipient.starts_with("ssh-"));
        let others =
            Vec::from_iter(metadata.other_key_types().into_iter().chain(ssh.first().map(|_| "SSH"))).join(", ");
        let ours = listed(&Vec::from_iter(keys.iter().map(|key| key.recipient.as_str())));
        let message = match (listed(&theirs).as_str(), others.as_str()) {
            ("", "") => return Err(altered("it names no key")),
            ("", _) => format!("its key type ({others}) is not supported; add {ours} with `sops updatekeys`"),
            (theirs, _) => format!(
                "no key fits: it is encrypted for {theirs}, and {source} has {ours}; add its key there, or one of \
                 these to the file with `sops updatekeys`"
            ),
        };
        Err(Failure::new(Reason::DecryptionFailed, message))
    }
}

impl Key {
    fn parse(text: &str) -> Option<Self> {
        let classic = text.parse().map(|it: age::x25519::Identity| Self::new(it.to_public(), it));
        classic.ok().or_else(|| text.parse().map(|it: age::pq::Identity| Self::new(it.to_public(), it)).ok())
    }

    fn new(recipient: impl ToString, identity: impl age::Identity + Send + Sync + 'static) -> Self {
        Self { identity: Box::new(identity), recipient: recipient.to_string() }
    }

    fn open(&self, sealed: &[u8]) -> Option<DataKey> {
        let decryptor = age::Decryptor::new_buffered(age::armor::ArmoredReader::new(sealed)).ok()?;
        let (mut reader, mut bytes) = (decryptor.decrypt([&*self.identity as _].into_iter()).ok()?, Vec::new());
        std::io::Read::read_to_end(&mut reader, &mut bytes).ok()?;
        DataKey::new(&bytes)
    }
}

/// An error never quotes the text, which holds private keys.
fn parse(bytes: &[u8]) -> Result<Vec<Key>, String> {
    let text = yaml::decode_text(bytes).map_err(|error| error.to_string())?;
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(|(number, line)| line.split_whitespace().map(move |word| (number, word)));
    let no_key = |number| format!("line {number} is no private age key; use what `age-keygen` writes");
    words.take(MAX_KEYS + 1).map(|(number, word)| Key::parse(word).ok_or_else(|| no_key(number))).collect()
}

fn ring(source: &str, mut keys: Vec<Key>, none: &str) -> Result<Ring, String> {
    match keys.len() {
        0 => return Err(none.into()),
        1..=MAX_KEYS => keys.sort_by(|one, other| one.recipient.cmp(&other.recipient)),
        _ => return Err(format!("it has more than {MAX_KEYS} age keys; remove some")),
    }
    Ok(Ring::Known { source: source.into(), keys: keys.into() })
}

fn listed(recipients: &[&str]) -> String {
    let shown =
        recipients.iter().take(MAX_SHOWN_RECIPIENTS).map(|it| capped(it.to_string(), MAX_SHOWN_RECIPIENT_BYTES));
    and_more(&Vec::from_iter(shown).join(", "), recipients.len().saturating_sub(MAX_SHOWN_RECIPIENTS))
}

impl Serialize for Keys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.version())
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Keys({})", self.version())
    }
}
