//! What a text file's cell says, when its column is not text.

use std::sync::LazyLock;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use arrow::datatypes::DataType;

use super::numbers::value_type;
use super::{Family, NumberType};

/// The usual ways to write a missing number in a text file.
pub const MARKERS: [&str; 13] =
    ["NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "Null", "None", "\\N", "?", "-"];

/// Equal for two ways to write one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Literal {
    Missing,
    Boolean(bool),
    Integer(i128),
    /// The bits of any other number.
    Float(u64),
    /// Since 1970, in UTC if the text has a zone, and otherwise by its own clock.
    Instant {
        nanoseconds: i128,
        has_zone: bool,
    },
    TimeOfDay {
        nanoseconds: i64,
    },
}

/// The literals that one column can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LiteralType {
    Boolean,
    Of(Family),
}

impl LiteralType {
    pub fn of(data_type: &DataType) -> Option<Self> {
        match value_type(data_type) {
            DataType::Null => None,
            DataType::Boolean => Some(Self::Boolean),
            other => Some(Self::Of(NumberType::of(other)?.family)),
        }
    }
}

impl Literal {
    /// `None` for plain text.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.trim();
        if text.is_empty() || MARKERS.contains(&text) {
            Some(Self::Missing)
        } else if let Ok(integer) = text.parse() {
            Some(Self::Integer(integer))
        } else if let Ok(float) = text.parse::<f64>() {
            let is_whole = float.fract() == 0.0 && float.abs() <= (1u64 << f64::MANTISSA_DIGITS) as f64;
            Some(if is_whole { Self::Integer(float as i128) } else { Self::Float(float.to_bits()) })
        } else if text.starts_with(|first: char| first.is_ascii_digit()) {
            let time_of_day = || string_to_time_nanoseconds(text).ok();
            Self::instant(text).or_else(|| Some(Self::TimeOfDay { nanoseconds: time_of_day()? }))
        } else {
            let is = |flag: &bool| text.eq_ignore_ascii_case(if *flag { "true" } else { "false" });
            [false, true].into_iter().find(is).map(Self::Boolean)
        }
    }

    fn instant(text: &str) -> Option<Self> {
        static ZONES: LazyLock<[Tz; 2]> =
            LazyLock::new(|| ["+00:00", "+01:00"].map(|offset| offset.parse().expect("it is an offset")));
        let time = string_to_datetime(&ZONES[0], text).ok()?;
        // Only a text with a zone of its own is the same instant wherever it is read.
        let has_zone = string_to_datetime(&ZONES[1], text).ok()? == time;
        let nanoseconds =
            i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos());
        Some(Self::Instant { nanoseconds, has_zone })
    }

    pub fn literal_type(self) -> Option<LiteralType> {
        Some(match self {
            Self::Missing => return None,
            Self::Boolean(_) => LiteralType::Boolean,
            Self::Integer(_) | Self::Float(_) => LiteralType::Of(Family::Number),
            Self::Instant { .. } => LiteralType::Of(Family::Instant),
            Self::TimeOfDay { .. } => LiteralType::Of(Family::TimeOfDay),
        })
    }

    /// Of a time, its nanoseconds.
    pub fn integer(self) -> Option<i128> {
        match self {
            Self::Missing | Self::Float(_) => None,
            Self::Boolean(flag) => Some(flag.into()),
            Self::Integer(integer) | Self::Instant { nanoseconds: integer, .. } => Some(integer),
            Self::TimeOfDay { nanoseconds } => Some(nanoseconds.into()),
        }
    }

    pub fn float(self) -> Option<f64> {
        if let Self::Float(bits) = self { Some(f64::from_bits(bits)) } else { Some(self.integer()? as f64) }
    }
}
