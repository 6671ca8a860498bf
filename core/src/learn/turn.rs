//! A fit's turn in the thread pool.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rayon::Yield;

/// Leaving the pool after this long lets fits take turns, and other work in.
const TURN: Duration = Duration::from_millis(10);
/// The pauses between a small tree's parallel steps are shorter than this.
const PAUSE: Duration = Duration::from_micros(300);
/// A fit whose steps are that short has work for no more threads.
const MOST_AWAKE: usize = 8;

/// Calls `step` inside the pool until it gives a result, or the turn is over. Some threads stay
/// awake meanwhile, since waking one takes longer than a step of a small tree.
pub(super) fn take_turn<T: Send>(mut step: impl FnMut() -> Option<T> + Send) -> Option<T> {
    let is_over = AtomicBool::new(false);
    rayon::scope(|scope| {
        let (start, owner, is_over) = (Instant::now(), rayon::current_thread_index(), &is_over);
        for _ in 1..rayon::current_num_threads().min(MOST_AWAKE) {
            scope.spawn(move |_| {
                let mut last_work = Instant::now();
                while rayon::current_thread_index() != owner
                    && !is_over.load(Ordering::Relaxed)
                    && last_work.elapsed() < PAUSE
                    && start.elapsed() < 100 * TURN
                {
                    match rayon::yield_now() {
                        Some(Yield::Executed) => last_work = Instant::now(),
                        _ => std::hint::spin_loop(),
                    }
                }
            });
        }
        let mut result = step();
        while result.is_none() && start.elapsed() < TURN {
            result = step();
        }
        is_over.store(true, Ordering::Relaxed);
        result
    })
}
