//! One encrypted value, and how its plaintext is written.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::{AesGcm, aes::Aes256};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Format;
use super::ciphertext::MARK;
use super::metadata::Metadata;
use crate::yaml;

const TAG_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Type {
    #[strum(serialize = "str", serialize = "bytes")]
    Text,
    Int,
    Float,
    Bool,
    Time,
    Comment,
}

pub struct Sealed {
    /// With the tag at its end.
    data: Vec<u8>,
    iv: [u8; 32],
    pub kind: Type,
}

impl Sealed {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.strip_prefix(MARK)?.strip_suffix(']')?.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name);
        let [data, iv, tag] = ["data:", "iv:", "tag:"].map(|name| BASE64_STANDARD.decode(field(name)?).ok());
        let kind = field("type:")?.parse().ok()?;
        let tag = tag.filter(|tag| tag.len() == TAG_BYTES && fields.next().is_none())?;
        Some(Self { data: [data?, tag].concat(), iv: iv?.try_into().ok()?, kind })
    }
}

/// The key of one file.
pub enum DataKey {
    Known(Box<AesGcm<Aes256, U32>>),
    /// It opens everything, to a stand-in of the same type.
    Assumed,
}

impl DataKey {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        Some(Self::Known(Box::new(AesGcm::new_from_slice(bytes).ok()?)))
    }

    /// A value is bound to its path, so it cannot be moved under another key.
    pub fn open(&self, sealed: &Sealed, path: &[String]) -> Option<Vec<u8>> {
        self.open_with(sealed, &(path.join(":") + ":"))
    }

    pub fn vouches_for(&self, mac: &str, metadata: &Metadata) -> bool {
        let stored = || self.open_with(&Sealed::parse(metadata.get("mac")?)?, metadata.get("lastmodified")?);
        matches!(self, Self::Assumed) || stored().is_some_and(|stored| stored == mac.as_bytes())
    }

    fn open_with(&self, sealed: &Sealed, bound_to: &str) -> Option<Vec<u8>> {
        match (self, sealed.kind) {
            (Self::Known(cipher), _) => {
                cipher.decrypt(&sealed.iv.into(), Payload { msg: &sealed.data, aad: bound_to.as_bytes() }).ok()
            }
            // Valid both as a name and as base64, and different for each value.
            (Self::Assumed, Type::Text | Type::Comment) => Some(format!("sops{}", hex::encode(&sealed.iv[..4])).into()),
            (Self::Assumed, Type::Int | Type::Float) => Some("1".into()),
            (Self::Assumed, Type::Bool) => Some("True".into()),
            (Self::Assumed, Type::Time) => Some("2000-01-01T00:00:00Z".into()),
        }
    }
}

impl Type {
    /// On one line. Nothing vouches for the type, so `None` if the plaintext is not of it.
    pub(super) fn written(self, bytes: &[u8], format: Format) -> Option<String> {
        let text = String::from_utf8_lossy(bytes);
        Some(match (self, format, &*text) {
            (Self::Text, Format::Dotenv, _) => text.replace('\n', "\\n"),
            (Self::Text, Format::Yaml, _) if text.as_bytes() != bytes => {
                format!("!!binary {}", BASE64_STANDARD.encode(bytes))
            }
            (Self::Text, Format::Yaml, _) => yaml::to_scalar(&text),
            (Self::Text, Format::Json | Format::Binary, _) => serde_json::to_string(&text).ok()?,
            (Self::Bool, _, "True" | "False") => text.to_lowercase(),
            (Self::Float, Format::Yaml, "+Inf" | "-Inf" | "NaN") => text.replace("Inf", ".inf").replace("NaN", ".nan"),
            (Self::Int, ..) => text.parse::<i64>().ok()?.to_string(),
            (Self::Float, ..) => text.parse::<f64>().ok().filter(|float| float.is_finite())?.to_string(),
            (Self::Time, Format::Json | Format::Binary, _) => {
                text.parse::<jiff::Timestamp>().map(|_| format!("\"{text}\"")).ok()?
            }
            (Self::Time, ..) => text.parse::<jiff::Timestamp>().map(|_| text.to_string()).ok()?,
            (Self::Bool | Self::Comment, ..) => return None,
        })
    }
}
