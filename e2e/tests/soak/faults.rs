//! What the proxies do to requests.

use std::time::Duration;

use fastrand::Rng;
use testbed::{Answer, Fault, Request};

const LONGEST_DELAY_MS: u64 = 500;
/// Each server fails between these shares of its requests, in percent.
const ODDS: std::ops::Range<u8> = 2..20;

pub fn of_api_server(mut rng: Rng) -> impl FnMut(&Request) -> Option<Fault> {
    let odds = rng.u8(ODDS);
    move |request| {
        let refusal = match rng.u8(..3) {
            0 => Answer::api_status(500, "InternalError"),
            1 if request.query.contains("watch=true") => Answer::api_status(410, "Expired"),
            1 if request.method != "GET" => Answer::api_status(409, "Conflict"),
            _ => Answer::api_status(429, "TooManyRequests").header("retry-after", "1"),
        };
        sometimes(&mut rng, odds, refusal)
    }
}

/// For git and the registry.
pub fn of_remote(mut rng: Rng) -> impl FnMut(&Request) -> Option<Fault> {
    let odds = rng.u8(ODDS);
    move |_| {
        let refusal = match rng.u8(..6) {
            0 => Answer::status(409),
            1 => Answer::status(410),
            2 | 3 => Answer::status(429).header("retry-after", "1"),
            _ => Answer::status(500),
        };
        sometimes(&mut rng, odds, refusal)
    }
}

fn sometimes(rng: &mut Rng, odds: u8, refusal: Answer) -> Option<Fault> {
    (rng.u8(..100) < odds).then(|| match rng.u8(..5) {
        0 => Fault::Drop,
        1 => Fault::DropAnswer,
        2 => Fault::Delay(Duration::from_millis(rng.u64(..LONGEST_DELAY_MS))),
        _ => refusal.into(),
    })
}
