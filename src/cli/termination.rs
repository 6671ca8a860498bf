//! SIGTERM stops a statement as Ctrl-C does, and then ends the process.

use std::io;

use tokio::sync::broadcast;

pub const STATUS: u8 = 143;

pub struct Termination(broadcast::Sender<()>);

impl Termination {
    /// Waits for the signal on a thread of its own. If no statement is running, or one does not stop,
    /// as when nobody reads its output, that thread calls `clean_up` and exits.
    #[cfg(unix)]
    pub fn watch(clean_up: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        const TIME_TO_STOP: std::time::Duration = std::time::Duration::from_secs(5);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { signal(SignalKind::terminate()) })?;
        let statements = broadcast::Sender::new(1);
        let termination = Self(statements.clone());
        std::thread::Builder::new().spawn(move || {
            runtime.block_on(signals.recv());
            if statements.send(()).is_ok() {
                std::thread::sleep(TIME_TO_STOP);
            }
            clean_up();
            std::process::exit(STATUS.into());
        })?;
        Ok(termination)
    }

    #[cfg(not(unix))]
    pub fn watch(_: impl FnOnce()) -> io::Result<Self> {
        Ok(Self(broadcast::Sender::new(1)))
    }

    pub async fn requested(&self) {
        _ = self.0.subscribe().recv().await;
    }
}
