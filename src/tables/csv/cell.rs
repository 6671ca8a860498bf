//! What one cell's text is.

use std::borrow::Cow;
use std::sync::LazyLock;

use datafusion::arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit};
use regex::Regex;

use crate::tables::integers::is_too_long_for_a_float;

/// What may surround a value.
pub(in crate::tables) const PADDING: [char; 3] = [' ', '\t', '\u{a0}'];

/// A number as a spreadsheet shows it: with a currency, grouped digits, brackets, a unit or a percent sign.
static FORMATTED: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"(\d{1,3}([,.'’\s]\d{3})+|\d+)([.,]\d+)?";
    Regex::new(&format!(r"^[-−+(]?(\p{{Sc}}\s?)?-?{digits}(\s?[%\p{{Sc}}]|\s\p{{L}}{{1,3}})?[-)]?$"))
        .expect("the pattern is valid")
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    Integer,
    /// Too large for 64 bits: an id, whose digits a float would lose.
    LongInteger,
    /// Digits that no number would keep: after a leading zero, or too many.
    Code,
    /// Has a decimal point or an exponent.
    Float,
    /// NaN or an infinity.
    NonFinite,
    /// `1,5`
    DecimalComma,
    /// `1,500`, where the comma may also group digits.
    AmbiguousComma,
    /// Any other number that cannot be parsed as it stands.
    Formatted,
    Date,
    Timestamp,
    /// With an offset or a zone.
    Instant,
    Text,
}

pub(super) const KINDS: usize = Kind::Text as usize + 1;

impl Kind {
    /// `text` is neither empty nor padded.
    pub fn of(text: &str) -> Self {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if is_digits(unsigned) {
            return match text.parse::<i64>() {
                _ if unsigned.len() > 1 && unsigned.starts_with('0') => Self::Code,
                Ok(_) => Self::Integer,
                Err(_) if unsigned.len() <= 38 => Self::LongInteger,
                Err(_) if is_too_long_for_a_float(unsigned) => Self::Code,
                Err(_) => Self::Float,
            };
        }
        if let Ok(float) = text.parse::<f64>() {
            return match float.is_finite() {
                true => Self::Float,
                false if unsigned.starts_with(char::is_alphabetic) => Self::NonFinite,
                // Such as the hexadecimal id 12e345.
                false => Self::Code,
            };
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return Self::Boolean;
        }
        if unsigned.starts_with(char::is_alphabetic) {
            return Self::Text;
        }
        if let Some((whole, fraction)) = unsigned.split_once(',')
            && is_digits(whole)
            && text.replace(',', ".").parse::<f64>().is_ok()
        {
            let may_group = fraction.len() == 3 && whole.len() <= 3 && !whole.starts_with('0');
            return if may_group { Self::AmbiguousComma } else { Self::DecimalComma };
        }
        Self::of_date(text).unwrap_or(if FORMATTED.is_match(text) { Self::Formatted } else { Self::Text })
    }

    fn of_date(text: &str) -> Option<Self> {
        if text.as_bytes().get(4) != Some(&b'-') {
            return None;
        }
        if text.len() == "2024-01-31".len() {
            // Arrow's parser overlooks a stray last character.
            return Date32Type::parse(text).filter(|_| text.split('-').all(is_digits)).map(|_| Self::Date);
        }
        string_to_datetime(&chrono::Utc, text).ok()?;
        let has_zone =
            text.bytes().skip("2024-01-31T".len()).any(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.'));
        Some(if has_zone { Self::Instant } else { Self::Timestamp })
    }

    pub fn is_number(self) -> bool {
        use Kind::*;
        matches!(self, Integer | LongInteger | Code | Float | DecimalComma | AmbiguousComma | Formatted)
    }

    /// The type of a column of such cells, read as they stand.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::LongInteger => DataType::Decimal128(38, 0),
            Self::Float | Self::NonFinite => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Instant => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::Code | Self::DecimalComma | Self::AmbiguousComma | Self::Formatted | Self::Text => {
                DataType::Utf8
            }
        }
    }
}

/// The type of a column that holds only `text`.
pub(in crate::tables) fn type_of_text(text: &str) -> DataType {
    let mut range = TimeRange::default();
    let kind = Kind::of(text);
    range.add(kind, text);
    range.fit(kind.data_type())
}

/// What decides the unit of a column of timestamps.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TimeRange {
    has_nanoseconds: bool,
    /// Beyond the years that 64 bits of nanoseconds reach.
    is_far_off: bool,
}

impl TimeRange {
    pub fn add(&mut self, kind: Kind, text: &str) {
        if matches!(kind, Kind::Date | Kind::Timestamp | Kind::Instant) {
            let digits = text
                .split_once('.')
                .map_or("", |(_, fraction)| fraction)
                .bytes()
                .take_while(u8::is_ascii_digit);
            self.has_nanoseconds |= digits.skip(6).any(|digit| digit != b'0');
            self.is_far_off |= !("1678".."2262").contains(&&text[..4]);
        }
    }

    pub fn fit(self, data_type: DataType) -> DataType {
        match data_type {
            DataType::Timestamp(_, zone) if self.has_nanoseconds && !self.is_far_off => {
                DataType::Timestamp(TimeUnit::Nanosecond, zone)
            }
            other => other,
        }
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// How numbers are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Notation {
    pub decimal: char,
    pub thousands: Option<char>,
}

impl Notation {
    pub const DECIMAL_COMMA: Self = Self { decimal: ',', thousands: None };

    /// The kind of a cell in a file of this notation, where any other way to write a number is a fault.
    pub fn kind_of(self, text: &str) -> Kind {
        match self.to_plain(text).map(|plain| Kind::of(&plain)) {
            Some(kind @ (Kind::Integer | Kind::LongInteger | Kind::Code | Kind::Float)) => kind,
            _ => Some(Kind::of(text)).filter(|kind| !kind.is_number()).unwrap_or(Kind::Formatted),
        }
    }

    fn to_plain(self, text: &str) -> Option<Cow<'_, str>> {
        let (whole, fraction) = text.split_once(self.decimal).unwrap_or((text, ""));
        let mut plain = Cow::Borrowed(text);
        if let Some(thousands) = self.thousands.filter(|&separator| text.contains(separator)) {
            let mut groups = whole.trim_start_matches(['-', '+']).split(thousands);
            let first = groups.next()?.len();
            if !(1..=3).contains(&first)
                || groups.any(|group| group.len() != 3)
                || fraction.contains(thousands)
            {
                return None;
            }
            plain = plain.replace(thousands, "").into();
        }
        match self.decimal {
            '.' => Some(plain),
            decimal => (!plain.contains('.')).then(|| plain.replace(decimal, ".").into()),
        }
    }
}
