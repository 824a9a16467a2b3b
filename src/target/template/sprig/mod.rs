//! Sprig's template functions, as Helm has them, less those that read the clock, chance or the environment.

mod arguments;
mod collections;
mod encodings;
mod numbers;
mod patterns;
mod printing;
mod text;
mod words;

#[cfg(test)]
mod tests;

use gotmpl::Value;

use self::arguments::Arguments;
pub use self::encodings::from_json;
pub use self::printing::OUTPUT;

/// Why a call failed. It must not quote an argument, which may be a secret.
pub type Problem = String;
type Outcome<T = Value> = Result<T, Problem>;
pub type Function = fn(&Arguments) -> Outcome;

/// A `must` variant is the plain function, unless that hides its errors.
pub fn function(name: &str) -> Option<Function> {
    let groups = [
        text::function,
        words::function,
        numbers::function,
        encodings::function,
        patterns::function,
        printing::function,
        collections::function,
    ];
    let find = |name: &str| groups.iter().find_map(|group| group(name));
    find(name).or_else(|| find(&without_must(name)?))
}

fn without_must(name: &str) -> Option<String> {
    let (first, rest) = name.strip_prefix("must")?.split_at_checked(1)?;
    Some(first.to_lowercase() + rest)
}

pub fn call(function: Function, values: &[Value]) -> Outcome {
    let arguments = Arguments::new(values);
    let result = function(&arguments)?;
    arguments.all_used().map(|()| result)
}

pub fn changes_its_map(name: &str) -> bool {
    matches!(name, "set" | "unset" | "merge" | "mergeOverwrite" | "mustMerge" | "mustMergeOverwrite")
}

/// Sprig's dates, random values and keys. Most would give a new deployment ID on every pass.
pub fn is_left_out(name: &str) -> bool {
    const NAMES: &str = "ago date date_in_zone date_modify dateInZone dateModify duration durationRound htmlDate \
        htmlDateInZone must_date_modify mustDateModify mustToDate now toDate unixEpoch randAlphaNum randAlpha \
        randAscii randNumeric randInt randBytes shuffle uuidv4 bcrypt htpasswd derivePassword genPrivateKey \
        buildCustomCert genCA genCAWithKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert \
        genSignedCertWithKey encryptAES decryptAES";
    NAMES.split(' ').any(|known| known == name)
}

fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::List(items.into_iter().map(Into::into).collect())
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Map(std::sync::Arc::new(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()))
}

/// Refuses a result of `count` times `size` bytes before it is built.
fn check_room(count: usize, size: usize) -> Outcome<()> {
    if count.saturating_mul(size) > super::engine::MAX_BYTES { Err(super::engine::too_large()) } else { Ok(()) }
}
