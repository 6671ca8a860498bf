//! The ranges that some losses need their labels in.

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Domain {
    AboveMinusOne,
    AtLeastZero,
    AboveZero,
    ZeroToOne,
    /// Grades whose gain, 2^label - 1, stays moderate.
    Relevance,
}

impl Domain {
    pub const ALL: [Self; 5] =
        [Self::AboveMinusOne, Self::AtLeastZero, Self::AboveZero, Self::ZeroToOne, Self::Relevance];

    /// NaN passes, since it is reported as missing.
    #[inline(always)]
    pub fn excludes(self, label: f64) -> bool {
        match self {
            Self::AboveMinusOne => label <= -1.0,
            Self::AtLeastZero => label < 0.0,
            Self::AboveZero => label <= 0.0,
            Self::ZeroToOne => Self::AtLeastZero.excludes(label) | (label > 1.0),
            Self::Relevance => Self::AtLeastZero.excludes(label) | (label > 31.0),
        }
    }

    /// The error for `rows` rows of the quoted column `label` that `user` cannot take.
    pub fn refusal(self, label: &str, user: &str, rows: u64) -> Error {
        let condition = match self {
            Self::AboveMinusOne => "> -1",
            Self::AtLeastZero => ">= 0",
            Self::AboveZero => "> 0",
            Self::ZeroToOne => "BETWEEN 0 AND 1",
            Self::Relevance => "BETWEEN 0 AND 31",
        };
        Error::bad_rows(
            "label",
            label,
            &format!("out of range for '{user}'"),
            rows,
            &format!("{label} {condition}"),
        )
    }
}
