//! Integers too long for a float, such as ids. They must not share a column with floats.

/// A float holds every integer up to this size.
pub(super) const LARGEST_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;

/// Whether the integer that these `digits` spell, without a sign, would come back from a float as another.
pub(super) fn is_too_long_for_a_float(digits: &str) -> bool {
    // Some programs print a large float in full, and others pad its shortest digits with zeros.
    let survives = |float: f64| format!("{float:.0}") == digits || float.to_string() == digits;
    digits.len() > f64::DIGITS as usize && !digits.parse().is_ok_and(survives)
}
