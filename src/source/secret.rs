//! Reads a Secret's keys, with failures that name the Secret and the key but never a value.

use std::fmt::Display;

use k8s_openapi::api::core::v1::Secret;

use crate::api::Reason;
use crate::error_handling::{Failure, Result};

pub struct SecretFields<'a>(&'a Secret);

impl<'a> SecretFields<'a> {
    pub fn of(secret: &'a Secret) -> Self {
        Self(secret)
    }

    /// The Secret's `type`.
    pub fn kind(&self) -> &'a str {
        self.0.type_.as_deref().unwrap_or("Opaque")
    }

    /// An empty value counts as none.
    pub fn bytes(&self, key: &str) -> Option<&'a [u8]> {
        Some(self.0.data.as_ref()?.get(key)?.0.as_slice()).filter(|bytes| !bytes.is_empty())
    }

    /// Without the line ending that `echo` and editors leave.
    pub fn text(&self, key: &str) -> Result<Option<&'a str>> {
        let text = str::from_utf8(self.bytes(key).unwrap_or_default())
            .map_err(|_| self.invalid(format_args!("{key} is not UTF-8 text")))?;
        Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])).filter(|text| !text.is_empty()))
    }

    pub fn required(&self, key: &str) -> Result<&'a str> {
        self.text(key)?.ok_or_else(|| self.invalid(format_args!("the key {key} is missing or empty; add it")))
    }

    /// False if absent.
    pub fn flag(&self, key: &str) -> Result<bool> {
        match self.text(key)?.map(|text| text.trim().to_lowercase()).as_deref() {
            Some("true" | "t" | "1") => Ok(true),
            Some("false" | "f" | "0") | None => Ok(false),
            Some(_) => Err(self.invalid(format_args!("{key} must be true or false"))),
        }
    }

    pub fn invalid(&self, problem: impl Display) -> Failure {
        let part = |part: &'a Option<String>| part.as_deref().unwrap_or_default();
        let name = format!("Secret {}/{}", part(&self.0.metadata.namespace), part(&self.0.metadata.name));
        Failure::new(Reason::SecretInvalid, format!("{name}: {problem}")).on_object(name)
    }
}

/// The Secret `team/login`.
#[cfg(test)]
pub fn example(kind: &str, data: &[(&str, &str)]) -> Secret {
    let mut secret = Secret { type_: Some(kind.into()), ..Secret::default() };
    secret.metadata.namespace = Some("team".into());
    secret.metadata.name = Some("login".into());
    let entry = |(key, value): &(&str, &str)| (key.to_string(), k8s_openapi::ByteString(value.as_bytes().to_vec()));
    secret.data = Some(data.iter().map(entry).collect());
    secret
}
