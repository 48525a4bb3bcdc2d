//! Reads dates as programs, git and spreadsheets write them. A date without a zone is in UTC.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;

const WITH_ZONE: [&str; 4] = ["%a %b %e %T %Y %z", "%F %T %z", "%F %T %:z", "%F %H:%M %:z"];
const DAYS: [&str; 6] = [
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%Y-%m-%d",
];
const TIMES: [&str; 5] = ["", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p"];

/// Returns whether the month comes first in a file's dates with slashes, or `None` if those dates
/// do not settle it.
pub fn month_first(dates: impl Iterator<Item = String>) -> Option<bool> {
    let order = |date: String| {
        let mut parts = date.split('/').map(|part| part.trim().parse::<u8>().ok());
        let first = parts.next()??;
        let second = parts.next()??;
        match (first > 12, second > 12) {
            (false, true) => Some(true),
            (true, false) => Some(false),
            _ => None,
        }
    };
    let mut orders = dates.filter_map(order);
    let first = orders.next()?;
    if orders.any(|other| other != first) {
        return None;
    }

    Some(first)
}

pub fn read(text: &str) -> Result<Timestamp, String> {
    read_with(text, None)
}

/// Parses a date in any known form. `month_first` settles a date such as `1/2/2026`, which is
/// refused without it.
pub fn read_with(text: &str, month_first: Option<bool>) -> Result<Timestamp, String> {
    let text = text.trim();
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    let in_utc = |time: DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let civil = |day: &str| {
        TIMES
            .iter()
            .find_map(|time| in_utc(DateTime::strptime(format!("{day}{time}"), text).ok()?))
    };

    let unix_time = || {
        let count = text.parse().ok()?;
        match text.len() {
            10 => Timestamp::from_second(count).ok(),
            13 => Timestamp::from_millisecond(count).ok(),
            _ => None,
        }
    };
    let unambiguous = (text.parse().ok())
        .or_else(unix_time)
        .or_else(|| in_utc(text.parse().ok()?))
        .or_else(|| {
            WITH_ZONE
                .iter()
                .find_map(|form| strtime::parse(form, text).ok()?.to_timestamp().ok())
        })
        .or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
        .or_else(|| DAYS.into_iter().find_map(civil));

    // A two-digit year parses as a year of the first century, which is not what was meant.
    let recent = |time: &Timestamp| *time >= Timestamp::UNIX_EPOCH;
    if let Some(time) = unambiguous.filter(recent) {
        return Ok(time);
    }

    match (
        civil("%m/%d/%Y").filter(recent),
        civil("%d/%m/%Y").filter(recent),
    ) {
        (Some(one), Some(other)) if one != other => match month_first {
            Some(true) => Ok(one),
            Some(false) => Ok(other),
            None => Err(format!(
                "{text:?} could be {} or {}; write it in that form",
                one.strftime("%F"),
                other.strftime("%F")
            )),
        },
        (Some(time), _) | (_, Some(time)) => Ok(time),
        (None, None) => Err(format!("{text:?} is not a date such as 2026-01-31 14:00")),
    }
}
