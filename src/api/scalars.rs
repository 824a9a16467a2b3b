//! Values with a spelling of their own on the wire.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub type StringMap = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApiVersion {
    #[default]
    #[serde(rename = "fleet.cattle.io/v1alpha1")]
    V1Alpha1,
}

/// An instant in whole seconds, as Kubernetes stores it, so that it is equal to itself once read back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(Timestamp);
schema!(Time, { "type": "string", "format": "date-time" });

impl Time {
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    pub fn timestamp(self) -> Timestamp {
        self.0
    }
}

impl From<Timestamp> for Time {
    fn from(instant: Timestamp) -> Self {
        Self(Timestamp::from_second(instant.as_second()).unwrap_or(instant))
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

/// Bytes, in base64 on the wire.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);
schema!(Bytes, { "type": "string", "format": "byte" });

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?.replace(['\r', '\n'], "");
        STANDARD.decode(text).map(Self).map_err(|_| de::Error::custom("not valid base64"))
    }
}

/// A count, or a percentage such as `25%`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a whole number or a percentage")]
pub enum IntOrString {
    Int(i64),
    String(String),
}
schema!(IntOrString, { "x-kubernetes-int-or-string": true });

/// A mapping with any contents.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Values(pub serde_json::Map<String, serde_json::Value>);
schema!(Values, { "type": "object", "x-kubernetes-preserve-unknown-fields": true });

/// Values hold passwords as often as not.
impl std::fmt::Debug for Values {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}

/// A length of time as Go writes it (`90s`, `1h30m`), kept as written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GoDuration(pub String);
schema!(GoDuration, {
    "type": "string",
    "maxLength": 32,
    "pattern": "^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$",
});

impl GoDuration {
    /// `None` if the text is no duration, or is beyond Go's range of 292 years.
    pub fn parse(&self) -> Option<Duration> {
        if self.0 == "0" {
            return Some(Duration::ZERO);
        }
        let is_number = |c: char| c.is_ascii_digit() || c == '.';
        let mut nanoseconds = 0.0;
        let mut rest = self.0.as_str();
        loop {
            let (number, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
            let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
            nanoseconds += number.parse::<f64>().ok()?
                * match unit {
                    "ns" => 1.0,
                    "us" | "µs" => 1e3,
                    "ms" => 1e6,
                    "s" => 1e9,
                    "m" => 60e9,
                    "h" => 3600e9,
                    _ => return None,
                };
            if tail.is_empty() {
                return (nanoseconds <= i64::MAX as f64).then(|| Duration::from_nanos(nanoseconds.round() as u64));
            }
            rest = tail;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case("0", Some(0))]
    #[case("15s", Some(15_000))]
    #[case("1h0m0s", Some(3_600_000))]
    #[case("1.5m250ms", Some(90_250))]
    #[case("2000µs", Some(2))]
    #[case("", None)]
    #[case("5", None)]
    #[case("1d", None)]
    #[case("-1s", None)]
    #[case("2562048h", None)]
    fn durations_read_as_in_go(#[case] text: &str, #[case] milliseconds: Option<u64>) {
        assert_eq!(GoDuration(text.into()).parse(), milliseconds.map(Duration::from_millis));
    }
}
