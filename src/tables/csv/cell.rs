//! What one cell's text is.

use std::borrow::Cow;
use std::sync::LazyLock;

use datafusion::arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit};
use regex::Regex;

/// What may surround a value.
pub(super) const PADDING: [char; 3] = [' ', '\t', '\u{a0}'];

/// The usual ways to write a missing number.
pub(super) const MARKERS: [&str; 13] =
    ["NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "Null", "None", "\\N", "?", "-"];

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
    PreciseTimestamp,
    Text,
}

pub(super) const KINDS: usize = Kind::Text as usize + 1;

impl Kind {
    /// `text` is neither empty nor padded.
    pub fn of(text: &str) -> Self {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if is_digits(unsigned) {
            return match text.parse::<i64>() {
                Ok(_) => Self::Integer,
                Err(_) if unsigned.len() <= 38 => Self::LongInteger,
                Err(_) => Self::Float,
            };
        }
        if text.parse::<f64>().is_ok() {
            return if unsigned.starts_with(char::is_alphabetic) { Self::NonFinite } else { Self::Float };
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
        match string_to_datetime(&chrono::Utc, text) {
            Ok(time) if time.timestamp_subsec_nanos() % 1000 != 0 => Some(Self::PreciseTimestamp),
            Ok(_) => Some(Self::Timestamp),
            Err(_) => None,
        }
    }

    pub fn is_number(self) -> bool {
        use Kind::*;
        matches!(self, Integer | LongInteger | Float | DecimalComma | AmbiguousComma | Formatted)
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
            Self::PreciseTimestamp => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::DecimalComma | Self::AmbiguousComma | Self::Formatted | Self::Text => DataType::Utf8,
        }
    }
}

/// The type of a column that holds only `text`.
pub(in crate::tables) fn type_of_text(text: &str) -> DataType {
    Kind::of(text).data_type()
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
            Some(kind @ (Kind::Integer | Kind::LongInteger | Kind::Float)) => kind,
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
