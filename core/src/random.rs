//! Randomness as a function of content and seed, never of position or history.

/// A bijection in which every input bit affects every output bit.
#[inline(always)]
pub(crate) fn scramble(mut x: u64) -> u64 {
    x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    x ^ (x >> 32)
}

/// A new seed for the part of `seed`'s work that `branch` names.
#[inline(always)]
pub(crate) fn derive(seed: u64, branch: u64) -> u64 {
    scramble(scramble(seed ^ 0x9e37_79b9_7f4a_7c15).wrapping_add(branch))
}

/// A row's uniform draw in the lottery `salt`. It uses 32-bit multiplies, which every vector unit has.
#[inline(always)]
pub(crate) fn draw(key: u32, salt: u64) -> u32 {
    let mut x = (key ^ salt as u32).wrapping_mul(0x7feb_352d);
    x = ((x ^ (x >> 15)).wrapping_add((salt >> 32) as u32)).wrapping_mul(0x846c_a68b);
    x ^ (x >> 16)
}

/// A seed as a number from 0 up to 1.
pub(crate) fn uniform(seed: u64) -> f64 {
    (seed >> 11) as f64 / (1u64 << 53) as f64
}

/// The bound below which `fraction` of all draws fall.
pub(crate) fn share_of_draws(fraction: f64) -> u32 {
    (fraction * 2f64.powi(32)) as u32
}

/// `fraction` of `items`, but at least one, in their order.
pub(crate) fn choose(items: &[u32], fraction: f64, seed: u64) -> Vec<u32> {
    let count = ((items.len() as f64 * fraction) as usize).max(1);
    if count >= items.len() {
        return items.to_vec();
    }
    let ticket = |item: u32| derive(seed, item.into());
    let mut tickets: Vec<u64> = items.iter().map(|&item| ticket(item)).collect();
    let bound = *tickets.select_nth_unstable(count).1;
    items.iter().copied().filter(|&item| ticket(item) < bound).collect()
}
