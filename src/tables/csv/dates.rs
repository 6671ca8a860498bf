//! Dates as spreadsheets show them, which would otherwise become a category for each day.

use chrono::Datelike;
use chrono::format::{Parsed, StrftimeItems, parse};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::functions::expr_fn::{regexp_replace, to_date, to_time};
use datafusion::prelude::{Expr, cast, lit};

use super::request::Fix;

/// `%B` also reads `Jan`. `%d.%m.%y` is left out: that is how versions look.
const DATES: [&str; 13] = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%B %d, %Y",
];
const TIMES: [&str; 5] = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];
/// Matches each of them.
const TIME_AT_END: &str = r"\s*\b\d+:\d.*$";
const MICROSECONDS_A_DAY: i64 = 86_400_000_000;

/// One way to write dates, in the notation of `strftime`.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct DateFormat {
    date: String,
    time: &'static str,
}

impl DateFormat {
    /// The formats that `text` is in, among the usual ones or those with the `given` date.
    pub fn all_of(text: &str, given: Option<&str>) -> Vec<Self> {
        let dates = given.as_ref().map_or(&DATES[..], std::slice::from_ref);
        let formats = dates.iter().flat_map(|&date| TIMES.map(|time| Self { date: date.into(), time }));
        formats.filter(|format| format.reads(text)).collect()
    }

    pub fn reads(&self, text: &str) -> bool {
        let (mut parsed, items) =
            (Parsed::new(), StrftimeItems::new(&self.date).chain(StrftimeItems::new(self.time)));
        // `%Y` would take 24 for the year 24.
        parse(&mut parsed, text, items).is_ok()
            && parsed.to_naive_date().is_ok_and(|date| date.year() >= 1000)
    }

    /// The option that chooses this format over its twin.
    pub fn fix(&self) -> (&'static str, Fix) {
        let when =
            if self.date.starts_with("%d") { "If the day comes first" } else { "If the month comes first" };
        (when, vec![("date_format", self.date.clone())])
    }

    pub fn data_type(&self) -> DataType {
        if self.time.is_empty() { DataType::Date32 } else { DataType::Timestamp(TimeUnit::Microsecond, None) }
    }

    pub fn convert(&self, text: Expr) -> Expr {
        let format = lit(format!("{}{}", self.date, self.time));
        if self.time.is_empty() {
            return to_date(vec![text, format]);
        }
        // `to_timestamp_micros` goes by way of nanoseconds, which end in the year 2262.
        let integer = |value, from| cast(cast(value, from), DataType::Int64);
        let date = regexp_replace(text.clone(), lit(TIME_AT_END), lit(""), None);
        let days = integer(to_date(vec![date, lit(&self.date)]), DataType::Int32);
        let time = integer(to_time(vec![text, format]), DataType::Time64(TimeUnit::Microsecond));
        cast(days * lit(MICROSECONDS_A_DAY) + time, self.data_type())
    }
}

/// Narrows each column's possible formats to those that some column of the file is certainly in.
pub(super) fn settle<'a>(columns: &[&'a [DateFormat]]) -> Vec<Vec<&'a DateFormat>> {
    let certain =
        Vec::from_iter(columns.iter().filter(|formats| formats.len() == 1).map(|only| &only[0].date));
    let narrow = |formats: &&'a [DateFormat]| {
        let shared = Vec::from_iter(formats.iter().filter(|format| certain.contains(&&format.date)));
        if shared.is_empty() { formats.iter().collect() } else { shared }
    };
    columns.iter().map(narrow).collect()
}
