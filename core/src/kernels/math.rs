//! Elementary functions from plain IEEE operations: they vectorize, and agree on every CPU.

/// Adding this to an `f32` below 2^22 rounds it to an integer, which lands in the low bits.
const ROUND_F32: f32 = 12_582_912.0;
/// The same for an `f64` below 2^51.
const ROUND_F64: f64 = 6_755_399_441_055_744.0;
/// ln 2, split so that the first part times an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;

/// The larger of two numbers, in one instruction since it need not skip NaNs as `f32::max` does.
#[inline(always)]
pub(crate) fn larger<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

#[inline(always)]
pub(crate) fn smaller<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

/// e^x, with x held within ±80 so that the result is a normal number.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    let x = smaller(larger(x, -80.0), 80.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUND_F32;
    let power = shifted - ROUND_F32;
    let r = x - power * LN_2_HIGH - power * LN_2_LOW;
    let tail = ((r * (1.0 / 720.0) + 1.0 / 120.0) * r + 1.0 / 24.0) * r + 1.0 / 6.0;
    let series = ((tail * r + 0.5) * r + 1.0) * r + 1.0;
    f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23))
}

/// ln((1 + s) / (1 - s)), for |s| ≤ 1/3.
#[inline(always)]
fn twice_atanh(s: f32) -> f32 {
    let z = s * s;
    let tail = ((z * (2.0 / 13.0) + 2.0 / 11.0) * z + 2.0 / 9.0) * z + 2.0 / 7.0;
    s * (((tail * z + 2.0 / 5.0) * z + 2.0 / 3.0) * z + 2.0)
}

/// The natural logarithm of a positive, normal number.
#[inline(always)]
pub(crate) fn ln(x: f32) -> f32 {
    let power = (x.to_bits().wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()) as i32) >> 23;
    let mantissa = f32::from_bits(x.to_bits().wrapping_sub((power << 23) as u32));
    twice_atanh((mantissa - 1.0) / (mantissa + 1.0)) + power as f32 * std::f32::consts::LN_2
}

/// ln(1 + e^x).
#[inline(always)]
pub(crate) fn softplus(x: f32) -> f32 {
    let small = exp(-x.abs());
    larger(x, 0.0) + twice_atanh(small / (small + 2.0))
}

/// ln(x!) for x ≥ 0, by Stirling's series four steps further up.
#[inline(always)]
pub(crate) fn ln_factorial(x: f32) -> f32 {
    let far = x + 5.0;
    let series = (1.0 / 12.0 - 1.0 / (360.0 * far * far)) / far;
    let steps = (x + 1.0) / far * ((x + 2.0) / far) * ((x + 3.0) / far) * ((x + 4.0) / far);
    (x + 0.5) * ln(far) - far + 0.918_938_5 + series - ln(steps)
}

/// An integer that sorts as `x` does. Both zeros get the same one.
#[inline(always)]
pub(crate) fn ordinal(x: f32) -> u32 {
    let bits = (x + 0.0).to_bits();
    bits ^ ((bits as i32 >> 31) as u32 | 1 << 31)
}

/// The inverse of [`ordinal`].
pub(crate) fn from_ordinal(ordinal: u32) -> f32 {
    f32::from_bits(ordinal ^ ((!ordinal as i32 >> 31) as u32 | 1 << 31))
}

/// The nearest integer to an `x` below 2^51. Unlike a cast, it vectorizes without AVX-512.
#[inline(always)]
pub(crate) fn to_integer(x: f64) -> i64 {
    (x + ROUND_F64).to_bits().wrapping_sub(ROUND_F64.to_bits()) as i64
}

/// The inverse of [`to_integer`].
#[inline(always)]
pub(crate) fn to_float(x: i64) -> f64 {
    f64::from_bits(ROUND_F64.to_bits().wrapping_add(x as u64)) - ROUND_F64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_match_the_standard_library() {
        let close = |ours: f32, exact: f64| (f64::from(ours) - exact).abs() <= 5e-7 * exact.abs();
        for x in (-7900..7900).map(|i| i as f32 * 0.0101) {
            assert!(close(exp(x), f64::from(x).exp()), "exp({x})");
            assert!(close(softplus(x), f64::from(x).exp().ln_1p()), "softplus({x})");
            assert!(close(ln(x.exp()), f64::from(x.exp()).ln()), "ln(exp({x}))");
            let exact = libm::lgamma(f64::from(x.abs()) + 1.0);
            assert!((f64::from(ln_factorial(x.abs())) - exact).abs() < 3e-6 * (1.0 + exact), "{x}!");
            assert!(from_ordinal(ordinal(x)) == x && ordinal(x) < ordinal(x.next_up()));
        }
    }

    #[test]
    fn integers_survive_the_round_trip() {
        for x in [0, 1, -1, (1 << 51) - 1, 1 - (1 << 51)] {
            assert_eq!((to_float(x), to_integer(x as f64)), (x as f64, x));
        }
    }
}
