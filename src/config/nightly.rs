//! Reads the `[nightly]` table, which schedules a repository's nightly runs.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nightly {
    pub cron: CronPattern,
    #[serde(default)]
    pub timezone: Zone,
}

impl Nightly {
    /// Returns the latest scheduled time that is after `after` and not later than `now`. Earlier
    /// times that were missed are not made up for.
    pub fn due(&self, after: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let now = Timestamp::from_second(now.as_second())
            .ok()?
            .to_zoned_datetime(self.timezone.0.clone());
        let previous = self.cron.parsed.find_previous_occurrence(&now, true).ok()?;
        let slot = previous.timestamp();
        (slot > after).then_some(slot)
    }

    pub fn next(&self, now: Timestamp) -> Option<Timestamp> {
        let now = now.to_zoned_datetime(self.timezone.0.clone());
        let next = self.cron.parsed.find_next_occurrence(&now, false).ok()?;
        Some(next.timestamp())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CronPattern {
    text: String,
    parsed: Box<Cron>,
}

impl PartialEq for CronPattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl TryFrom<String> for CronPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");

        // When the clocks change, `0 1,13 * * *` runs once at a 01:00 that comes twice, and just
        // after a 01:00 that is left out.
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let parsed = parser.parse(&text).map_err(|error| {
            format!(
                "{text:?} is not minute, hour, day, month and weekday, \
                        such as \"0 7 * * 1-6\": {error}"
            )
        })?;

        let first =
            parsed.find_next_occurrence(&jiff::civil::date(2000, 1, 1).at(0, 0, 0, 0), true);
        first.map_err(|_| format!("{text:?} names a day that never comes"))?;
        Ok(Self {
            text,
            parsed: Box::new(parsed),
        })
    }
}

impl From<CronPattern> for String {
    fn from(pattern: CronPattern) -> Self {
        pattern.text
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let zone = TimeZone::get(&name.trim().replace(' ', "_"))
            .ok()
            .filter(|zone| zone.iana_name().is_some());
        zone.map(Self).ok_or_else(|| {
            format!("{name:?} is not a time zone's name, such as \"America/Chicago\"")
        })
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.0.iana_name().unwrap_or("UTC").to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the scheduled times that a server starts, if it reads the clock every
    /// `every_minutes`.
    fn slots(cron: &str, from: &str, hours: i64, every_minutes: usize) -> Vec<String> {
        let nightly: Nightly =
            toml::from_str(&format!("cron = '{cron}'\ntimezone = 'america/chicago'")).unwrap();
        let start: Timestamp = from.parse().unwrap();
        let mut done = start;
        let mut slots = Vec::new();
        for minute in (0..=hours * 60).step_by(every_minutes) {
            if let Some(slot) = nightly.due(
                done,
                start + jiff::SignedDuration::from_secs(minute * 60 + 7),
            ) {
                slots.push(
                    slot.to_zoned_datetime(nightly.timezone.0.clone())
                        .strftime("%d %H:%M %Z")
                        .to_string(),
                );
                done = slot;
            }
        }

        slots
    }

    #[test]
    fn a_slot_runs_once_where_the_clocks_go_forward_or_back() {
        assert_eq!(
            slots("30 2 * * *", "2026-03-07T00:00Z", 66, 5),
            ["07 02:30 CST", "08 03:00 CDT", "09 02:30 CDT"]
        );
        assert_eq!(
            slots("30 1 * * *", "2026-10-31T00:00Z", 66, 5),
            ["31 01:30 CDT", "01 01:30 CDT", "02 01:30 CST"]
        );

        assert_eq!(
            slots("30 1,13 * * *", "2026-11-01T00:00Z", 22, 5),
            ["01 01:30 CDT", "01 13:30 CST"]
        );
    }

    #[test]
    fn a_week_of_downtime_is_made_up_for_once() {
        assert_eq!(
            slots("0 7 * * mon-sat", "2026-06-01T00:00Z", 168, 168 * 60),
            ["06 07:00 CDT"]
        );
    }

    #[test]
    fn a_pattern_with_seconds_or_for_no_day_is_refused() {
        for cron in ["0 0 7 * * *", "0 7 * *", "0 7 30 2 *", "61 * * * *"] {
            assert!(CronPattern::try_from(cron.to_owned()).is_err(), "{cron}");
        }
        assert!(
            Zone::try_from("Chicago".to_owned())
                .unwrap_err()
                .contains("America/Chicago")
        );
    }
}
