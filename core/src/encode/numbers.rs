//! Every Arrow number type, brought to one of three forms without rounding.

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, TimeUnit, i256,
};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::refuse;
use crate::kernels::vectorized;
use crate::random::derive;

/// The digest of NULL and NaN.
pub(crate) const MISSING: i64 = i64::MIN;

/// Types whose values can be compared with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Family {
    Number,
    Instant,
    TimeOfDay,
    Duration,
}

impl Family {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Instant => "a date or timestamp",
            Self::TimeOfDay => "a time of day",
            Self::Duration => "a duration",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NumberType {
    pub family: Family,
    /// A value is an integer over ten to this power; times are in seconds. Floats have none.
    pub scale: Option<i8>,
}

/// The type of the values behind a dictionary or run-end encoding.
pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        plain => plain,
    }
}

impl NumberType {
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let digits = |unit: &TimeUnit| match unit {
            TimeUnit::Second => Some(0),
            TimeUnit::Millisecond => Some(3),
            TimeUnit::Microsecond => Some(6),
            TimeUnit::Nanosecond => Some(9),
        };
        let (family, scale) = match value_type(data_type) {
            Null | Float16 | Float32 | Float64 => (Family::Number, None),
            Boolean | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64 => {
                (Family::Number, Some(0))
            }
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                (Family::Number, Some(*scale))
            }
            Date32 => (Family::Instant, Some(0)),
            Date64 => (Family::Instant, Some(3)),
            Timestamp(unit, _) => (Family::Instant, digits(unit)),
            Time32(unit) | Time64(unit) => (Family::TimeOfDay, digits(unit)),
            Duration(unit) => (Family::Duration, digits(unit)),
            _ => return None,
        };
        Some(Self { family, scale })
    }
}

/// A column of numbers. Each has a 64-bit digest, which is equal for equal values.
#[derive(Clone)]
pub(crate) enum Numbers {
    /// NaN stands for NULL too.
    F32(ScalarBuffer<f32>),
    F64(ScalarBuffer<f64>),
    /// Integers over ten to the `scale`. Each is its own digest unless it is too large for that, in
    /// which case the digest is a hash and `large` holds the whole column.
    Exact {
        digests: Vec<i64>,
        large: Option<Vec<i256>>,
        scale: i8,
    },
}

/// The number behind a digest of floats, or of integers at `scale`, unless a float could not tell it from its neighbours.
pub(crate) fn digest_value(digest: i64, scale: Option<i8>) -> Option<f64> {
    match scale {
        _ if digest == MISSING => Some(f64::NAN),
        Some(scale) => (digest.abs() < 1 << 50).then(|| digest as f64 / power_of_ten(scale)),
        None => Some(digest_to_float(digest)),
    }
}

impl Numbers {
    pub fn read(array: &ArrayRef) -> Result<Self> {
        use DataType::*;
        let Some(NumberType { scale, .. }) = NumberType::of(array.data_type()) else {
            refuse!(Column, "{} is not a type of number", array.data_type());
        };
        let scale = scale.unwrap_or(0);
        Ok(match array.data_type() {
            Dictionary(..) | RunEndEncoded(..) => Self::read(&cast(array, value_type(array.data_type()))?)?,
            Float32 => Self::F32(filled(array.as_primitive::<Float32Type>(), f32::NAN)),
            Float64 => Self::F64(filled(array.as_primitive::<Float64Type>(), f64::NAN)),
            Null | Float16 => Self::read(&cast(array, &Float32)?)?,
            Boolean => Self::exact(array, array.as_boolean().values().iter().map(i64::from), scale),
            Int8 => Self::small::<i8>(array, 1, scale),
            Int16 => Self::small::<i16>(array, 1, scale),
            UInt8 => Self::small::<u8>(array, 1, scale),
            UInt16 => Self::small::<u16>(array, 1, scale),
            UInt32 => Self::small::<u32>(array, 1, scale),
            Int32 | Decimal32(..) | Time32(_) => Self::small::<i32>(array, 1, scale),
            Date32 => Self::small::<i32>(array, 86_400, scale),
            UInt64 => Self::maybe_large(
                array,
                native::<u64>(array).iter().map(|&x| i256::from_i128(x.into())),
                scale,
            ),
            Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                Self::maybe_large(array, values.iter().map(|&x| i256::from_i128(x)), scale)
            }
            Decimal256(..) => Self::maybe_large(
                array,
                array.as_primitive::<Decimal256Type>().values().iter().copied(),
                scale,
            ),
            _ => match native::<i64>(array) {
                values if values.iter().fold(false, |seen, &x| seen | (x == MISSING)) => {
                    Self::maybe_large(array, values.iter().map(|&x| x.into()), scale)
                }
                values => Self::exact(array, values.iter().copied(), scale),
            },
        })
    }

    fn small<T: arrow::datatypes::ArrowNativeType + Into<i64>>(
        array: &ArrayRef,
        unit: i64,
        scale: i8,
    ) -> Self {
        Self::exact(array, native::<T>(array).iter().map(|&x| x.into() * unit), scale)
    }

    fn exact(array: &ArrayRef, digests: impl Iterator<Item = i64>, scale: i8) -> Self {
        let mut digests: Vec<i64> = digests.collect();
        overwrite_nulls(array, &mut digests, MISSING);
        Self::Exact { digests, large: None, scale }
    }

    fn maybe_large(array: &ArrayRef, values: impl Iterator<Item = i256> + Clone, scale: i8) -> Self {
        let digest = |x: i256| {
            let (low, high) = x.to_parts();
            let limbs = [low, low >> 64, high as u128, high as u128 >> 64];
            own_digest(x).unwrap_or_else(|| {
                limbs.into_iter().fold(0, |hash, limb| derive(hash, limb as u64)) as i64 | 1
            })
        };
        let mut numbers = Self::exact(array, values.clone().map(digest), scale);
        if let Self::Exact { large, .. } = &mut numbers
            && values.clone().any(|x| own_digest(x).is_none())
        {
            *large = Some(values.collect());
        }
        numbers
    }

    pub fn len(&self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
            Self::Exact { digests, .. } => digests.len(),
        }
    }

    /// The values at `rows`; `None` picks a missing one.
    pub fn pick(&self, rows: impl Iterator<Item = Option<usize>> + Clone) -> Self {
        fn pick<T: Copy, C: FromIterator<T>>(
            values: &[T],
            rows: impl Iterator<Item = Option<usize>>,
            missing: T,
        ) -> C {
            rows.map(|row| row.map_or(missing, |row| values[row])).collect()
        }
        match self {
            Self::F32(values) => Self::F32(pick(values, rows, f32::NAN)),
            Self::F64(values) => Self::F64(pick(values, rows, f64::NAN)),
            Self::Exact { digests, large, scale } => Self::Exact {
                large: large.as_ref().map(|large| pick(large, rows.clone(), i256::ZERO)),
                digests: pick(digests, rows, MISSING),
                scale: *scale,
            },
        }
    }

    /// Every row's digest. Those of floats sort as the floats do.
    pub fn digests<'a>(&'a self, buffer: &'a mut Vec<i64>) -> &'a [i64] {
        #[inline(always)]
        fn fill<T: Copy + Into<f64>>(values: &[T], buffer: &mut [i64]) {
            for (digest, &x) in buffer.iter_mut().zip(values) {
                *digest = float_digest(x.into());
            }
        }
        if let Self::Exact { digests, .. } = self {
            return digests;
        }
        buffer.resize(self.len(), 0);
        vectorized(
            #[inline(always)]
            || match self {
                Self::F32(values) => fill(values, buffer),
                Self::F64(values) => fill(values, buffer),
                Self::Exact { .. } => {}
            },
        );
        buffer
    }

    /// Appends the digests of `rows` to `out`.
    pub fn digests_of(&self, rows: &[usize], out: &mut Vec<i64>) {
        match self {
            Self::F32(values) => out.extend(rows.iter().map(|&row| float_digest(values[row].into()))),
            _ => out.extend(rows.iter().map(|&row| self.digest(row))),
        }
    }

    #[inline]
    pub fn digest(&self, row: usize) -> i64 {
        match self {
            Self::F32(values) => float_digest(values[row].into()),
            Self::F64(values) => float_digest(values[row]),
            Self::Exact { digests, .. } => digests[row],
        }
    }

    /// The row's integer, if its digest is only a hash of it.
    pub fn large(&self, row: usize) -> Option<i256> {
        let Self::Exact { large: Some(large), digests, .. } = self else { return None };
        Some(large[row]).filter(|&x| digests[row] != MISSING && own_digest(x).is_none())
    }

    /// The nearest floats; NaN where missing.
    pub fn to_floats(&self) -> Vec<f64> {
        match self {
            Self::F32(values) => values.iter().map(|&x| x.into()).collect(),
            Self::F64(values) => values.to_vec(),
            Self::Exact { digests, scale, .. } => {
                let unit = power_of_ten(*scale);
                let float = |(row, &digest)| match self.large(row) {
                    Some(large) => large_to_float(large) / unit,
                    None if digest == MISSING => f64::NAN,
                    None => digest as f64 / unit,
                };
                digests.iter().enumerate().map(float).collect()
            }
        }
    }

    /// The row's value in plain decimal digits, the same for equal values of any type.
    pub fn text(&self, row: usize) -> String {
        match self {
            Self::F32(values) => (values[row] + 0.0).to_string(),
            Self::F64(values) => (values[row] + 0.0).to_string(),
            Self::Exact { digests, scale, .. } => {
                decimal_text(self.large(row).unwrap_or(digests[row].into()), *scale)
            }
        }
    }
}

fn own_digest(x: i256) -> Option<i64> {
    i64::try_from(x.to_i128()?).ok().filter(|&x| x != MISSING)
}

#[inline(always)]
pub(crate) fn float_digest(x: f64) -> i64 {
    // Adding zero turns -0 into 0.
    if x.is_nan() { MISSING } else { flip_negatives((x + 0.0).to_bits() as i64) }
}

pub(super) fn digest_to_float(digest: i64) -> f64 {
    f64::from_bits(flip_negatives(digest) as u64)
}

#[inline(always)]
fn flip_negatives(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

pub(super) fn power_of_ten(exponent: i8) -> f64 {
    libm::pow(10.0, exponent.into())
}

pub(super) fn large_to_float(x: i256) -> f64 {
    let (low, high) = x.to_parts();
    x.to_i128().map_or(high as f64 * u128::MAX as f64 + low as f64, |x| x as f64)
}

fn decimal_text(integer: i256, scale: i8) -> String {
    let places = usize::from(scale.unsigned_abs());
    if integer == i256::ZERO {
        return "0".into();
    } else if scale <= 0 {
        return format!("{integer}{}", "0".repeat(places));
    }
    let text = integer.to_string();
    let (sign, digits) = text.split_at(usize::from(integer.is_negative()));
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{sign}{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
}

/// The values of a primitive array whose logical type is stored as `T`.
fn native<T: arrow::datatypes::ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn filled<T: ArrowPrimitiveType>(array: &PrimitiveArray<T>, missing: T::Native) -> ScalarBuffer<T::Native> {
    if array.null_count() == 0 {
        return array.values().clone();
    }
    let mut values = array.values().to_vec();
    overwrite_nulls(array, &mut values, missing);
    values.into()
}

fn overwrite_nulls<T: Copy>(array: &dyn Array, values: &mut [T], missing: T) {
    if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| values[row] = missing);
    }
}
