//! Where 32-bit floats, in which XGBoost compares and adds, stop being enough.

use crate::encode::Cuts;

/// The least `f64` that rounds to `threshold` or more, so that comparing with it is comparing as `f32`.
pub(super) fn least_rounding_to(threshold: f32) -> f64 {
    let halfway = f64::from(threshold.next_down()).midpoint(threshold.into());
    match halfway {
        _ if halfway.is_infinite() => threshold.into(),
        _ if halfway as f32 >= threshold => halfway,
        _ => halfway.next_up(),
    }
}

/// The distance between the `f32`s around `value`, which is infinite past their range.
pub(super) fn step(value: f64) -> f64 {
    let single = (value.abs() as f32).min(f32::MAX);
    f64::from(single.next_up()) - f64::from(single)
}

/// Whether `cut` has at most `bits` significant bits. LightGBM's are nudged by two steps.
fn has_few_bits(cut: f64, bits: u32) -> bool {
    cut.to_bits().wrapping_add(2) % (1 << (f64::MANTISSA_DIGITS - bits)) <= 4
}

/// Whether the `gap` that values have around `cut` is less than so many `steps` of an `f32`.
fn is_crowded(cut: f64, gap: f64, steps: f64) -> bool {
    // A cut halfway between two `f32`s was made for values that lose nothing.
    gap < steps * step(cut) && !has_few_bits(cut, f32::MANTISSA_DIGITS + 1)
}

/// Whether rounding would move a good share of some bin across one of `cuts`, which part the values in `range`.
pub(super) fn crowds(cuts: &[f64], [least, greatest]: [f64; 2]) -> bool {
    let inner = cuts.iter().copied().filter(|&cut| least < cut && cut < greatest);
    let ends = Vec::from_iter([least].into_iter().chain(inner).chain([greatest]));
    ends.windows(3).any(|ends| is_crowded(ends[1], (ends[1] - ends[0]).min(ends[2] - ends[1]), 8.0))
}

/// The `f32` that values in bins above `bin` reach, unless rounding to `f32` loses this border.
pub(super) fn threshold(cuts: &Cuts, bin: u16) -> Option<f32> {
    let Some(position) = usize::from(bin).checked_sub(1) else { return Some(f32::NEG_INFINITY) };
    let cut = cuts.floats()[position];
    // Two cuts may be close by chance, but three show values that `f32` cannot part.
    let around = cuts.floats().get(position.wrapping_sub(1)).zip(cuts.floats().get(position + 1));
    let gap = around.map_or(f64::INFINITY, |(below, above)| above - below);
    let nearest = cut as f32;
    if cuts.needs_doubles || is_crowded(cut, gap, 4.0) || nearest.is_infinite() && cut.abs() < 1e300 {
        return None;
    }
    // All values that round to one `f32` go one way, which is that of the likeliest of them: a cut
    // with few bits lies between `f32`s or round numbers, and any other between short decimals.
    let likeliest =
        if has_few_bits(cut, 37) { nearest.into() } else { nearest.to_string().parse().unwrap_or(cut) };
    Some(if likeliest >= cut { nearest } else { nearest.next_up() })
}
