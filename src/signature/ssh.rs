//! SSH signatures. Each carries its public key, so trusting is comparing.

use ssh_key::{HashAlg, PublicKey, SshSig};

use super::{Refusal, signer};
use crate::api::Signer;

/// What git signs under, so that no signature of another kind of message counts.
const NAMESPACE: &str = "git";

const MAX_WORDS_BEFORE_A_KEY: usize = 32;

#[derive(Clone)]
pub struct Trusted {
    key: PublicKey,
    name: String,
}

/// Lines as in a `.pub` file, or as in git's `allowed_signers`. An error never quotes the text, which may be a
/// private key.
pub fn parse(text: &str) -> Result<Vec<Trusted>, String> {
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    lines.map(|(number, line)| parse_line(line).map_err(|problem| format!("line {number} {problem}"))).collect()
}

fn parse_line(line: &str) -> Result<Trusted, &'static str> {
    let words = Vec::from_iter(line.split_whitespace());
    let key_at = |at: usize| {
        Some((words.split_at_checked(at)?, PublicKey::from_openssh(&words.get(at..at + 2)?.join(" ")).ok()?))
    };
    let found = (0..words.len().min(MAX_WORDS_BEFORE_A_KEY)).find_map(key_at);
    let ((before, rest), key) = found.ok_or("is no public SSH key; use the line in its .pub file")?;
    let before = Vec::from_iter(before.iter().copied().filter(|word| *word != "namespaces=\"git\""));
    // Passing over `valid-before` or `@revoked` would trust more than was meant.
    if before.iter().any(|word| word.contains('=') || word.starts_with('@') || word.contains("cert-authority")) {
        return Err("has options, which are not supported; remove them, or the line if the key is not to be trusted");
    }
    let name = if before.is_empty() { rest.split_at(2).1 } else { &before }.join(" ");
    Ok(Trusted { key, name: name.trim_matches('"').into() })
}

pub(super) fn check(trusted: &[(String, Trusted)], signature: &str, payload: &[u8]) -> Result<Signer, Refusal> {
    let signature = SshSig::from_pem(signature).map_err(|_| Refusal::Unreadable)?;
    let fingerprint = signature.public_key().fingerprint(HashAlg::Sha256).to_string();
    match trusted.iter().find(|(_, it)| it.key.key_data() == signature.public_key()) {
        None => Err(Refusal::Unknown(fingerprint)),
        Some((_, it)) if it.key.algorithm().is_dsa() => Err(Refusal::Unsupported(fingerprint)),
        Some((_, it)) if it.key.verify(NAMESPACE, payload, &signature).is_err() => Err(Refusal::Bad(fingerprint)),
        Some((entry, it)) => Ok(signer(entry, fingerprint, &it.name)),
    }
}

#[cfg(test)]
mod tests {
    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

    #[rstest::rstest]
    #[case::public_file("KEY release bot\r\n", Ok("release bot"))]
    #[case::several("# ours\nKEY a\n\nKEY\tb", Ok("a, b"))]
    #[case::allowed_signers("ci@example.com namespaces=\"git\" KEY", Ok("ci@example.com"))]
    #[case::with_a_limit("ci@example.com valid-before=\"20200101\" KEY", Err("line 1 has options"))]
    #[case::a_name_in_quotes("\"release bot\" namespaces=\"git\" KEY", Ok("release bot"))]
    #[case::revoked("@revoked KEY", Err("line 1 has options"))]
    #[case::an_authority("cert-authority KEY", Err("line 1 has options"))]
    #[case::private("KEY\n-----BEGIN OPENSSH PRIVATE KEY-----", Err("line 2 is no public SSH key"))]
    fn keys_are_read_as_people_keep_them(#[case] text: &str, #[case] expected: Result<&str, &str>) {
        match (super::parse(&text.replace("KEY", KEY)), expected) {
            (Ok(keys), Ok(names)) => assert_eq!(Vec::from_iter(keys.into_iter().map(|it| it.name)).join(", "), names),
            (Err(problem), Err(start)) => assert!(problem.starts_with(start), "{problem}"),
            (found, _) => panic!("{:?}", found.map(|keys| keys.len())),
        }
    }
}
