//! PGP signatures. The `pgp` crate does the arithmetic, and leaves expiry, revocation and a key's purpose to us.

use jiff::Timestamp;
use pgp::composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{KeyFlags, Signature, SignatureType};
use pgp::types::{EcdsaPublicParams, KeyDetails, PublicParams, Tag};

use super::{ALGORITHMS, Refusal, Trust, signer};

const BLOCK_START: &str = "-----BEGIN PGP ";

pub type Trusted = SignedPublicKey;

/// Any number of armored blocks, each with any number of keys. An error never quotes the text, which may be a
/// private key.
pub fn parse(text: &str) -> Result<Vec<Trusted>, String> {
    let block = |rest: &str| {
        let armored = format!("{BLOCK_START}{rest}");
        let keys: Vec<_> = Trusted::from_string_many(&armored).ok()?.0.collect::<Result<_, _>>().ok()?;
        Some(keys).filter(|keys| !keys.is_empty() && rest.starts_with("PUBLIC KEY BLOCK"))
    };
    let blocks: Option<Vec<_>> = text.split(BLOCK_START).skip(1).map(block).collect();
    let keys = blocks.map(|blocks| blocks.concat()).filter(|keys| !keys.is_empty());
    keys.ok_or_else(|| {
        format!("it is no public PGP key of {ALGORITHMS}; import any revocation, and use `gpg --export --armor`")
    })
}

pub(super) fn check(
    trusted: &[(String, Trusted)],
    armored: &str,
    payload: &[u8],
    now: Timestamp,
) -> Result<Trust, Refusal> {
    let signature = DetachedSignature::from_string(armored).map_err(|_| Refusal::Unreadable)?.0.signature;
    let by_primary =
        trusted.iter().find(|(_, key)| has_issued(&key.primary_key, &signature)).map(|found| (found, None));
    let by_subkey = || {
        let mut subkeys = trusted.iter().flat_map(|found| found.1.public_subkeys.iter().map(move |it| (found, it)));
        subkeys.find(|(_, subkey)| has_issued(&subkey.key, &signature)).map(|(found, subkey)| (found, Some(subkey)))
    };
    let Some(((entry, key), subkey)) = by_primary.or_else(by_subkey) else {
        let issuer = signature.issuer_fingerprint().first().map(|it| hex::encode_upper(it.as_bytes()));
        let issuer = issuer.or_else(|| signature.issuer_key_id().first().map(hex::encode_upper));
        return Err(issuer.map_or(Refusal::Unreadable, Refusal::Unknown));
    };
    let primary = fingerprint(&key.primary_key);
    let shown = || subkey.map_or(primary.clone(), |subkey| format!("{primary} (subkey {})", fingerprint(&subkey.key)));
    if !is_supported(&key.primary_key) || subkey.is_some_and(|subkey| !is_supported(&subkey.key)) {
        return Err(Refusal::Unsupported(shown()));
    }
    if matches!(signature.hash_alg(), Some(HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160)) {
        return Err(Refusal::Weak(shown()));
    }
    let verified =
        subkey.map_or_else(|| signature.verify(&key.primary_key, payload), |it| signature.verify(&it.key, payload));
    if verified.is_err() || !matches!(signature.typ(), Some(SignatureType::Binary | SignatureType::Text)) {
        return Err(Refusal::Bad(shown()));
    }

    // The Secret may hold an old export of the key beside a newer one that revokes or extends it.
    let copies =
        Vec::from_iter(trusted.iter().map(|(_, key)| key).filter(|it| fingerprint(&it.primary_key) == primary));
    let terms = Terms::of(key, &copies, subkey);
    let lifetime = signature.signature_expiration_time().and_then(|it| it.as_secs());
    let ends = [terms.expires, end(signature.created(), lifetime)];
    match ends.map(|end| end.filter(|at| *at <= now)) {
        _ if terms.is_revoked => Err(Refusal::Revoked(shown())),
        _ if !terms.may_sign => Err(Refusal::NotForSigning(shown())),
        [Some(at), _] => Err(Refusal::Expired(shown(), at)),
        [None, Some(at)] => Err(Refusal::SignatureExpired(shown(), at)),
        [None, None] => {
            Ok(Trust { signer: signer(entry, primary.clone(), &user(key)), until: ends.into_iter().flatten().min() })
        }
    }
}

/// What its owner has last said of a key.
struct Terms {
    is_revoked: bool,
    may_sign: bool,
    expires: Option<Timestamp>,
}

impl Terms {
    /// A revocation counts whoever has made it, since the Secret's owner has put it there.
    fn of(key: &Trusted, copies: &[&Trusted], subkey: Option<&SignedPublicSubKey>) -> Self {
        let (primary, details) = (&key.primary_key, || copies.iter().map(|copy| &copy.details));
        let users = details().flat_map(|details| &details.users);
        let certified = users.flat_map(|user| {
            let is_own = |it: &&Signature| it.verify_certification(primary, Tag::UserId, &user.id).is_ok();
            user.signatures.iter().filter(|it| it.typ() != Some(SignatureType::CertRevocation)).filter(is_own)
        });
        let direct = details().flat_map(|it| &it.direct_signatures).filter(|it| it.verify_key(primary).is_ok());
        let own = Vec::from_iter(newest(certified).into_iter().chain(newest(direct)));
        let is_revoked = details().any(|details| !details.revocation_signatures.is_empty());
        let expires = own.iter().filter_map(|it| expiry(primary, it)).min();
        let Some(subkey) = subkey.map(|subkey| &subkey.key) else {
            // Old keys name no purpose.
            let flags = own.iter().map(|it| it.key_flags()).find(|flags| *flags != KeyFlags::default());
            return Self { is_revoked, may_sign: !own.is_empty() && flags.is_none_or(|flags| flags.sign()), expires };
        };
        let same = || {
            copies.iter().flat_map(|it| &it.public_subkeys).filter(|it| it.key.fingerprint() == subkey.fingerprint())
        };
        let of_type = |kind| same().flat_map(|it| &it.signatures).filter(move |it| it.typ() == Some(kind));
        let bindings = of_type(SignatureType::SubkeyBinding);
        let binding = newest(bindings.filter(|it| it.verify_subkey_binding(primary, subkey).is_ok()));
        // The subkey must have signed the binding too, or anybody could claim another's subkey.
        let is_accepted = |it: &Signature| it.verify_primary_key_binding(subkey, primary).is_ok();
        Self {
            is_revoked: is_revoked || of_type(SignatureType::SubkeyRevocation).next().is_some(),
            may_sign: !own.is_empty()
                && binding.is_some_and(|it| it.key_flags().sign() && it.embedded_signature().is_some_and(is_accepted)),
            expires: expires.into_iter().chain(binding.and_then(|it| expiry(subkey, it))).min(),
        }
    }
}

/// The crate lacks the Brainpool curves, and refuses half of what `gpg` signs with secp256k1.
fn is_supported(key: &impl KeyDetails) -> bool {
    use EcdsaPublicParams::{Secp256k1, Unsupported};
    !matches!(key.public_params(), PublicParams::ECDSA(Secp256k1 { .. } | Unsupported { .. }))
}

fn has_issued(key: &impl KeyDetails, signature: &Signature) -> bool {
    match signature.issuer_fingerprint().as_slice() {
        [] => signature.issuer_key_id().contains(&&key.legacy_key_id()),
        named => named.contains(&&key.fingerprint()),
    }
}

fn newest<'a>(signatures: impl Iterator<Item = &'a Signature>) -> Option<&'a Signature> {
    signatures.max_by_key(|signature| signature.created().map(|at| at.as_secs()))
}

fn expiry(key: &impl KeyDetails, terms: &Signature) -> Option<Timestamp> {
    end(Some(key.created_at()), terms.key_expiration_time().and_then(|it| it.as_secs()))
}

/// A lifetime of zero is for ever.
fn end(start: Option<pgp::types::Timestamp>, seconds: Option<u32>) -> Option<Timestamp> {
    Timestamp::from_second(i64::from(start?.as_secs()) + i64::from(seconds.filter(|seconds| *seconds > 0)?)).ok()
}

fn fingerprint(key: &impl KeyDetails) -> String {
    hex::encode_upper(key.fingerprint().as_bytes())
}

fn user(key: &Trusted) -> String {
    let is_revoked = |it: &Signature| it.typ() == Some(SignatureType::CertRevocation);
    let users = key.details.users.iter().filter(|user| !newest(user.signatures.iter()).is_some_and(is_revoked));
    let user = users.min_by_key(|user| !user.is_primary());
    user.map(|user| String::from_utf8_lossy(user.id.id()).into_owned()).unwrap_or_default()
}
