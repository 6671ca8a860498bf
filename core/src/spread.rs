//! Sharing one step's work among threads, so that each finds its data where it left it.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use rayon::prelude::*;

use crate::sync::lock;

thread_local! {
    /// Steps take turns in going backwards: what one touched last is still in cache for the next.
    static BACKWARDS: Cell<bool> = const { Cell::new(false) };
}

/// Calls `work` on every item, on at most `threads` threads, and returns the state of each that had any.
///
/// A thread goes through its own share of the items, and then takes what is left of the others' from
/// their far ends. `work` is also told which item is likely to follow.
pub(crate) fn spread_over<T: Send, S: Send>(
    threads: usize,
    items: impl IntoIterator<Item = T>,
    start: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, T, Option<usize>) + Sync,
) -> Vec<S> {
    let items = Vec::from_iter(items.into_iter().map(|item| Mutex::new(Some(item))));
    let (count, backwards) = (items.len(), BACKWARDS.replace(!BACKWARDS.get()));
    let (threads, left) = (threads.min(count), AtomicUsize::new(count));
    let help = |thread: usize| {
        let (first, end, mut state) = (thread * count / threads, (thread + 1) * count / threads, None);
        let place = |step: usize| match (step < end - first, backwards) {
            (true, false) => first + step,
            (true, true) => end - 1 - step,
            (false, false) => (end + count - 1 - step) % count,
            (false, true) => (first + step) % count,
        };
        for step in (0..count).take_while(|_| left.load(Relaxed) > 0) {
            let Some(item) = lock(&items[place(step)]).take() else { continue };
            left.fetch_sub(1, Relaxed);
            work(state.get_or_insert_with(&start), item, (step + 1 < end - first).then(|| place(step + 1)));
        }
        state
    };
    let states: Vec<_> = (0..threads).into_par_iter().with_max_len(1).map(help).collect();
    states.into_iter().flatten().collect()
}

/// [`spread_over`] all threads.
pub(crate) fn spread<T: Send, S: Send>(
    items: impl IntoIterator<Item = T>,
    start: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, T) + Sync,
) -> Vec<S> {
    spread_over(rayon::current_num_threads(), items, start, |state, item, _| work(state, item))
}

/// A value for each thread of the pool, such as buffers that stay in that thread's cache.
pub(crate) struct PerThread<T>(Vec<Padded<T>>);

/// Keeps threads off each other's cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(Mutex<T>);

impl<T: Default> Default for PerThread<T> {
    fn default() -> Self {
        Self((0..rayon::current_num_threads()).map(|_| Padded::default()).collect())
    }
}

impl<T> PerThread<T> {
    /// The calling thread's value. It must be let go before any parallel work starts.
    pub fn own(&self) -> MutexGuard<'_, T> {
        self.of(rayon::current_thread_index())
    }

    pub fn of(&self, thread: Option<usize>) -> MutexGuard<'_, T> {
        lock(&self.0[thread.unwrap_or(0) % self.0.len()].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_worked_on_once_in_either_direction() {
        for (threads, count) in
            [(1, 0), (1, 5), (3, 2), (3, 10), (7, 100)].into_iter().flat_map(|case| [case; 2])
        {
            let mut seen = spread_over(threads, 0..count, Vec::new, |seen, item, _| seen.push(item)).concat();
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..count));
        }
    }
}
