//! When a Schedule's window is open. It follows from the clock alone, so it survives a restart.

use std::time::Duration;

use croner::parser::{CronParser, Seconds};
use jiff::Timestamp;
use jiff1::ZonedDateTime;
use jiff1::tz::TimeZone;

use crate::api::{Reason, ScheduleSpec};
use crate::error_handling::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// `Some` while it is open.
    pub closes: Option<Timestamp>,
    pub next_opening: Option<Timestamp>,
}

impl Window {
    pub fn at(spec: &ScheduleSpec, now: Timestamp) -> Result<Self> {
        let invalid = |problem: String| Failure::new(Reason::SpecInvalid, problem);
        let parser =
            CronParser::builder().seconds(Seconds::Required).alternative_weekdays(true).sloppy_ranges(true).build();
        let cron = parser.parse(&spec.schedule).map_err(|error| {
            invalid(format!("spec.schedule {:?}: {error}; write six fields, seconds first", spec.schedule))
        })?;
        let zone = match spec.location.as_str() {
            "" | "Local" => TimeZone::system(),
            name => TimeZone::get(name)
                .map_err(|_| invalid(format!("spec.location {name:?} is no time zone; write it as Europe/Oslo")))?,
        };
        let duration = spec.duration.parse().filter(|duration| !duration.is_zero());
        let duration = duration.ok_or_else(|| invalid("spec.duration is not set; write it as 30m or 2h".into()))?;

        let second = jiff1::Timestamp::from_second(now.as_second()).unwrap_or_default().to_zoned_datetime(zone);
        let instant = |time: ZonedDateTime| Timestamp::from_second(time.timestamp().as_second()).ok();
        let after = |time: &ZonedDateTime| cron.find_next_occurrence(time, false).ok();
        let next = after(&second);
        if let Some((next, following)) = next.as_ref().and_then(|next| Some((next, after(next)?)))
            && following.duration_since(next).unsigned_abs() <= duration
        {
            return Err(invalid(format!("spec.duration {} reaches the next opening; shorten it", spec.duration.0)));
        }
        let opened = cron.find_previous_occurrence(&second, true).ok();
        let closes = opened.and_then(|opened| instant(opened)?.checked_add(duration).ok());
        Ok(Self { closes: closes.filter(|closes| now < *closes), next_opening: next.and_then(instant) })
    }

    pub fn changes_in(&self, now: Timestamp) -> Option<Duration> {
        now.duration_until(self.closes.into_iter().chain(self.next_opening).min()?).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::GoDuration;

    fn window(schedule: &str, duration: &str, location: &str, now: &str) -> Result<Window> {
        let (schedule, duration, location) = (schedule.into(), GoDuration(duration.into()), location.into());
        Window::at(&ScheduleSpec { schedule, duration, location, ..ScheduleSpec::default() }, now.parse().unwrap())
    }

    #[rstest::rstest]
    #[case("0 0 22 * * ?", "UTC", "2026-03-02T22:00:00.5Z", Some("2026-03-03T00:00:00Z"), "2026-03-03T22:00:00Z")]
    #[case("0 0 22 * * *", "UTC", "2026-03-03T00:00:00Z", None, "2026-03-03T22:00:00Z")]
    #[case("0 0 22 * * *", "Asia/Tokyo", "2026-03-02T14:59:59Z", Some("2026-03-02T15:00:00Z"), "2026-03-03T13:00:00Z")]
    #[case("0 0 1 ? * 1", "UTC", "2026-03-02T12:00:00Z", None, "2026-03-08T01:00:00Z")]
    #[case("0 0 0/6 ? * MON-FRI", "UTC", "2026-03-06T21:00:00Z", None, "2026-03-09T00:00:00Z")]
    fn a_window_follows_from_the_clock(
        #[case] schedule: &str,
        #[case] location: &str,
        #[case] now: &str,
        #[case] closes: Option<&str>,
        #[case] opens: &str,
    ) {
        let expected = Window { closes: closes.map(|time| time.parse().unwrap()), next_opening: opens.parse().ok() };
        assert_eq!(window(schedule, "2h", location, now), Ok(expected));
    }

    #[rstest::rstest]
    #[case("0 22 * * *", "1h", "UTC", "spec.schedule")]
    #[case("0 0 * * * *", "1h", "UTC", "spec.duration 1h reaches")]
    #[case("0 0 * * * *", "0", "UTC", "spec.duration is not set")]
    #[case("0 0 * * * *", "1m", "Atlantis", "spec.location")]
    fn a_fault_names_its_field(
        #[case] schedule: &str,
        #[case] duration: &str,
        #[case] location: &str,
        #[case] start: &str,
    ) {
        let failure = window(schedule, duration, location, "2026-03-02T12:00:00Z").unwrap_err();
        assert!(failure.message().starts_with(start), "{failure}");
    }
}
