//! Moves work off tokio's threads.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use bowyer_core::{Error as ModelError, Hooks};
use tokio::runtime::{Builder, Runtime};

use crate::Result;

/// Runs a short job on rayon. The job, and all that it holds, is dropped before its result arrives.
pub(crate) fn on_rayon<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    rayon::spawn(move || _ = sender.send(catch_unwind(AssertUnwindSafe(job))));
    async { receiver.await.expect("rayon runs every job").unwrap_or_else(|panic| resume_unwind(panic)) }
}

/// Runs a long job, which enters rayon by itself, on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::task::spawn_blocking(job).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => resume_unwind(panic),
        Err(Err(_runtime_is_shutting_down)) => Err(ModelError::Cancelled.into()),
    }
}

/// A runtime for I/O that must go on whatever the caller's runtime is doing, or where there is none.
pub(crate) fn background() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let threads = rayon::current_num_threads().div_ceil(8);
        let runtime =
            Builder::new_multi_thread().worker_threads(threads).thread_name("bowyer-io").enable_all().build();
        runtime.expect("the system can start threads")
    });
    &RUNTIME
}

/// Locks a mutex whose contents stay valid if a thread panics while it holds them.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Stops the jobs that were given these hooks when the future that started them is dropped.
pub(crate) struct CancelOnDrop(pub Hooks);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel.store(true, std::sync::atomic::Ordering::Relaxed);
    }
}
