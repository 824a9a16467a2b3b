//! How long a watch is asked to last. No I/O.

use std::time::Duration;

const USUAL_SECONDS: u32 = 32;
const FEWEST_SECONDS: u32 = 4;

/// A proxy that cuts every request at one age would cost a list each time, so watches learn to end before that.
pub(super) struct Renewal {
    most_seconds: u32,
    last_cut: Option<Duration>,
}

impl Default for Renewal {
    fn default() -> Self {
        Self { most_seconds: USUAL_SECONDS, last_cut: None }
    }
}

impl Renewal {
    /// Spread, so that the watches of one process are not all renewed at once.
    pub fn seconds(&self) -> u32 {
        fastrand::u32(self.most_seconds - self.most_seconds / 8..=self.most_seconds)
    }

    pub fn is_shortened_by_cut_after(&mut self, age: Duration) -> bool {
        let is_as_before = self.last_cut.replace(age).is_some_and(|last| last.abs_diff(age) < Duration::from_secs(1));
        let shorter = age.mul_f64(0.8).as_secs().try_into().unwrap_or(USUAL_SECONDS);
        let is_shortened = is_as_before && (FEWEST_SECONDS..self.most_seconds).contains(&shorter);
        if is_shortened {
            self.most_seconds = shorter;
        }
        is_shortened
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::one_cut(&[15.0], 28..=32)]
    #[case::unlike_cuts(&[15.0, 9.0], 28..=32)]
    #[case::refusals(&[0.1, 0.1], 28..=32)]
    #[case::a_proxy(&[15.0, 15.2], 11..=12)]
    #[case::a_proxy_at_the_usual_length(&[30.0, 30.0], 21..=24)]
    fn only_two_cuts_at_one_age_shorten_it(#[case] cuts: &[f64], #[case] expected: std::ops::RangeInclusive<u32>) {
        let mut renewal = Renewal::default();
        cuts.iter().for_each(|age| _ = renewal.is_shortened_by_cut_after(Duration::from_secs_f64(*age)));
        assert!((0..50).all(|_| expected.contains(&renewal.seconds())));
    }
}
