//! Whether a trusted key has signed a commit or a tag. No I/O.

mod pgp;
mod ssh;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use crate::api::{Reason, Signer};
use crate::error_handling::{Failure, Result, capped, presentable, short};
use crate::k8s::Key;
use crate::source::secret::SecretFields;
use crate::yaml;

const MAX_NAME_BYTES: usize = 200;
const ALGORITHMS: &str = "Ed25519, RSA or a NIST curve";
const SSH_SIGNATURE: &str = "-----BEGIN SSH SIGNATURE-----";
const PGP_SIGNATURE: &str = "-----BEGIN PGP SIGNATURE-----";
const X509_SIGNATURE: &str = "-----BEGIN SIGNED MESSAGE-----";

/// A signature, with what it is over.
#[derive(Clone, Debug)]
pub(crate) struct Signed {
    pub payload: Vec<u8>,
    pub signature: Vec<u8>,
}

impl Signed {
    /// A tag's signature is the end of its message.
    pub fn of_tag(raw: &[u8]) -> Option<Self> {
        let starts_one = |at: &usize| {
            let rest = raw.split_at(*at).1.strip_prefix(b"\n").unwrap_or_default();
            [SSH_SIGNATURE, PGP_SIGNATURE, X509_SIGNATURE].iter().any(|start| rest.starts_with(start.as_bytes()))
        };
        let (payload, signature) = raw.split_at((0..raw.len()).rfind(starts_one)? + 1);
        Some(Self { payload: payload.into(), signature: signature.into() })
    }
}

/// All that may vouch for one commit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signatures {
    pub of_commit: Option<Signed>,
    /// The annotated tag by which it was found.
    pub tag: Option<Tag>,
}

#[derive(Clone, Debug)]
pub(crate) struct Tag {
    /// As the tag itself says, which is what was signed.
    pub name: String,
    /// The name of the ref, if that is another.
    pub found_as: Option<String>,
    pub signed: Option<Signed>,
}

pub(crate) struct Trust {
    pub signer: Signer,
    /// When the key or the signature expires.
    pub until: Option<Timestamp>,
}

/// The public keys in one Secret.
#[derive(Clone)]
pub(crate) struct TrustedKeys {
    secret: Key,
    ssh: Vec<(String, ssh::Trusted)>,
    pgp: Vec<(String, pgp::Trusted)>,
}

/// Why a signature does not count. Most come with the key's fingerprint.
#[derive(Debug)]
enum Refusal {
    Unreadable,
    X509,
    Unknown(String),
    Bad(String),
    Weak(String),
    Unsupported(String),
    NotForSigning(String),
    Expired(String, Timestamp),
    SignatureExpired(String, Timestamp),
    Revoked(String),
}

impl TrustedKeys {
    /// One entry that cannot be read fails them all: it may be the one that revokes another.
    pub fn in_secret(secret: &Secret) -> Result<Self> {
        let (fields, mut keys) = (SecretFields::of(secret), Self { secret: Key::of(secret), ssh: vec![], pgp: vec![] });
        for (name, bytes) in secret.data.iter().flatten() {
            let invalid = |problem: String| fields.invalid(format_args!("{name}: {problem}"));
            let text = || yaml::decode_text(&bytes.0).map_err(|error| invalid(error.to_string()));
            if name.ends_with(".sshpub") {
                keys.ssh.extend(ssh::parse(&text()?).map_err(invalid)?.into_iter().map(|key| (name.clone(), key)));
            } else if name.ends_with(".asc") {
                keys.pgp.extend(pgp::parse(&text()?).map_err(invalid)?.into_iter().map(|key| (name.clone(), key)));
            }
        }
        if keys.ssh.is_empty() && keys.pgp.is_empty() {
            return Err(fields.invalid("it has no public key under a name that ends in .sshpub or .asc; add one"));
        }
        Ok(keys)
    }

    /// Either signature is enough. A key's expiry is judged by `now`, since a signer says when it signed.
    pub fn vouch_for(&self, commit: &str, signatures: &Signatures, now: Timestamp) -> Result<Trust> {
        let (commit, tag) = (format!("commit {}", short(commit)), signatures.tag.as_ref());
        let by_tag = tag.and_then(|tag| Some(self.check_tag(tag, tag.signed.as_ref()?, now)));
        let by_commit = signatures.of_commit.as_ref().map(|signed| self.check(&commit, signed, now));
        let verdict = by_tag.into_iter().chain(by_commit).min_by_key(Result::is_err);
        verdict.unwrap_or_else(|| {
            let what = tag.map_or(format!("{commit} is not signed"), |tag| {
                format!("neither tag {} nor its {commit} is signed", tag.found_as.as_ref().unwrap_or(&tag.name))
            });
            let message = format!("{what}; push one that is signed by a key in Secret {}", self.secret);
            Err(Failure::new(Reason::SignatureMissing, message))
        })
    }

    /// Refuses a tag that was signed under another name than its ref's. Whoever can push could otherwise put an old
    /// release's tag under a new one's name.
    fn check_tag(&self, tag: &Tag, signed: &Signed, now: Timestamp) -> Result<Trust> {
        let Trust { signer, until } =
            self.check(&format!("tag {}", tag.found_as.as_ref().unwrap_or(&tag.name)), signed, now)?;
        let Some(found_as) = &tag.found_as else {
            return Ok(Trust { signer: Signer { tag: shown(&tag.name), ..signer }, until });
        };
        let message = format!(
            "tag {found_as} has a bad signature: key {} has signed it as {}; make the tag anew",
            signer.fingerprint, tag.name
        );
        Err(Failure::new(Reason::SignatureRejected, message))
    }

    fn check(&self, what: &str, signed: &Signed, now: Timestamp) -> Result<Trust> {
        let signature = String::from_utf8_lossy(&signed.signature).replace("\r\n", "\n");
        let checked = match signature.trim().lines().next().unwrap_or_default() {
            SSH_SIGNATURE => {
                ssh::check(&self.ssh, signature.trim(), &signed.payload).map(|signer| Trust { signer, until: None })
            }
            PGP_SIGNATURE => pgp::check(&self.pgp, signature.trim(), &signed.payload, now),
            X509_SIGNATURE => Err(Refusal::X509),
            _ => Err(Refusal::Unreadable),
        };
        checked.map_err(|refusal| Failure::new(Reason::SignatureRejected, format!("{what} {}", self.words(refusal))))
    }

    fn words(&self, refusal: Refusal) -> String {
        let (secret, again) = (&self.secret, "push one that a trusted key has signed");
        match refusal {
            Refusal::Unreadable => format!("has a bad signature, which cannot be read; {again}"),
            Refusal::X509 => "has an X.509 signature, which is not supported; sign with SSH or PGP".into(),
            Refusal::Unknown(key) => {
                format!("is signed by the unknown key {key}; add it to Secret {secret}, or {again}")
            }
            Refusal::Bad(key) => format!("has a bad signature by key {key}: it was changed after signing; {again}"),
            Refusal::Weak(key) => format!("has a bad signature by key {key}: its hash is too weak; sign with SHA-256"),
            Refusal::Unsupported(key) => {
                format!("is signed by key {key}, whose algorithm is not supported; use {ALGORITHMS}")
            }
            Refusal::NotForSigning(key) => format!("has a bad signature by key {key}, which may not sign; {again}"),
            Refusal::Expired(key, at) => {
                format!(
                    "is signed by key {key}, which expired at {at}; extend it and update Secret {secret}, or {again}"
                )
            }
            Refusal::SignatureExpired(key, at) => format!("has a signature by key {key} that expired at {at}; {again}"),
            Refusal::Revoked(key) => format!("is signed by the revoked key {key}; {again}"),
        }
    }
}

/// Rewords a refusal for a rollback, where the usual advice to push would not help.
pub(crate) fn of_a_rollback(refusal: Failure) -> Failure {
    let advice = "roll back to a signed commit, or run `plimsoll resume` and put a signed tag into spec.revision";
    let message = format!("cannot roll back: {}; {advice}", refusal.what_failed());
    refusal.reworded(message)
}

fn signer(entry: &str, fingerprint: String, name: &str) -> Signer {
    Signer { fingerprint, name: shown(name), key: entry.into(), tag: String::new() }
}

fn shown(name: &str) -> String {
    capped(presentable(name), MAX_NAME_BYTES)
}
