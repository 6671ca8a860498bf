//! The values that a search may give an option.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Value;

/// Stands for an option's value, and has a search find it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Space {
    /// Any number from the first to the second: `hparam_range(a, b)`.
    Range(f64, f64),
    /// The same, with equal attention to each power of ten: `hparam_log_range(a, b)`.
    LogRange(f64, f64),
    /// One of these: `hparam_candidates([...])`.
    Candidates(Vec<Value>),
}

impl Space {
    /// `hparam_candidates` of any values.
    pub fn candidates(values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::Candidates(values.into_iter().map(Into::into).collect())
    }

    pub(crate) fn choices(&self) -> Option<usize> {
        if let Self::Candidates(values) = self { Some(values.len()) } else { None }
    }

    /// The value at `position`, from 0 to 1.
    pub(crate) fn at(&self, position: f64, is_whole: bool) -> Value {
        // Half a step past each end gives the ends as much chance as the other whole numbers.
        let slack = if is_whole { 0.5 } else { 0.0 };
        let between = |from: f64, to: f64| from + position * (to - from);
        let (number, least, most) = match *self {
            Self::Candidates(ref values) => {
                return values[((position * values.len() as f64) as usize).min(values.len() - 1)].clone();
            }
            Self::Range(least, most) => (between(least - slack, most + slack), least, most),
            Self::LogRange(least, most) => {
                (libm::exp(between(libm::log(least - slack), libm::log(most + slack))), least, most)
            }
        };
        if is_whole {
            return Value::Int(number.round().clamp(least, most) as i64);
        }
        Value::Float(format!("{number:.3e}").parse().unwrap_or(number).clamp(least, most))
    }
}

/// Writes the space as SQL.
impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Range(least, most) => write!(f, "hparam_range({least}, {most})"),
            Self::LogRange(least, most) => write!(f, "hparam_log_range({least}, {most})"),
            Self::Candidates(values) => write!(f, "hparam_candidates({})", Value::List(values.clone())),
        }
    }
}
