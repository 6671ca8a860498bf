//! A counting sort.

/// Copies `items` to `out` in order of their buckets, and returns where each bucket ends.
pub(super) fn deal<T: Copy>(
    items: &[T],
    out: &mut [T],
    buckets: usize,
    bucket: impl Fn(&T) -> usize,
) -> Vec<u32> {
    let mut next = vec![0; buckets];
    items.iter().for_each(|item| next[bucket(item)] += 1);
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for item in items {
        out[next[bucket(item)] as usize] = *item;
        next[bucket(item)] += 1;
    }
    next
}
