//! What a count of seconds since 1970 stands for.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::numbers::value_type;
use super::{Numbers, vectors};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TimeKind {
    Date,
    /// What a clock showed, in a zone that is not known.
    WallClock,
    /// A moment, which is the same number in any zone.
    Zoned,
}

impl TimeKind {
    /// That of a column's values, or of its lists' elements.
    pub fn of(data_type: &DataType) -> Option<Self> {
        match value_type(vectors::element_field(data_type).map_or(data_type, |field| field.data_type())) {
            DataType::Date32 | DataType::Date64 => Some(Self::Date),
            DataType::Timestamp(_, None) => Some(Self::WallClock),
            DataType::Timestamp(_, Some(_)) => Some(Self::Zoned),
            _ => None,
        }
    }

    pub fn has_zone(self) -> bool {
        self == Self::Zoned
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Date => "a date without a time zone",
            Self::WallClock => "a timestamp without a time zone",
            Self::Zoned => "a timestamp with a time zone",
        }
    }

    /// How to make one of these from the quoted column `name`, which differs in having a zone.
    pub fn remedy(self, name: &str) -> String {
        match self {
            Self::Zoned => format!("say where its clock was, as in {name} AT TIME ZONE 'Europe/Paris'"),
            _ => format!("say which clock to read, as in to_local_time({name} AT TIME ZONE 'Europe/Paris')"),
        }
    }
}

/// Moves timestamps to the start of their days. The cut between two dates lies at noon.
pub(super) fn drop_time_of_day(timestamps: &mut Numbers) {
    let Numbers::Exact { digests, scale, large: None } = timestamps else { return };
    let day = 86_400 * 10i64.pow(scale.unsigned_abs().into());
    for time in digests.iter_mut().filter(|time| **time != super::MISSING) {
        *time = time.checked_sub(time.rem_euclid(day)).unwrap_or(*time);
    }
}
