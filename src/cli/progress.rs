//! Shows training's progress on stderr: a bar on a terminal, and otherwise a line now and then.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bowyer::Progress;
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

const BETWEEN_LINES: Duration = Duration::from_secs(5);
const BETWEEN_FRAMES: Duration = Duration::from_millis(100);

/// Shows nothing between statements, when a cancelled fit may still report its last round.
#[derive(Default)]
pub struct Reporter(Mutex<Option<Display>>);

/// Clears the bar when dropped.
pub struct Showing<'a>(&'a Reporter);

#[derive(Default)]
struct Display {
    bar: Option<ProgressBar>,
    last_line: Option<Instant>,
    /// The first round that was reported, and when.
    first_round: Option<(usize, Instant)>,
}

impl Reporter {
    pub fn begin(&self) -> Showing<'_> {
        *self.display() = Some(Display::default());
        Showing(self)
    }

    pub fn show(&self, progress: &Progress) {
        if let Some(display) = self.display().as_mut() {
            display.show(progress);
        }
    }

    fn display(&self) -> MutexGuard<'_, Option<Display>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Showing<'_> {
    fn drop(&mut self) {
        if let Some(Display { bar: Some(bar), .. }) = self.0.display().take() {
            bar.finish_and_clear();
        }
    }
}

impl Display {
    fn show(&mut self, progress: &Progress) {
        match progress {
            Progress::Hint(hint) => {
                let print = || print_line(&format!("hint: {hint}"));
                self.bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
            }
            Progress::Reading { pass, rows } => {
                // Reading that is over within seconds is not worth a line.
                self.last_line.get_or_insert_with(Instant::now);
                self.update(format!("reading, pass {pass} of 2: {} rows", HumanCount(*rows)), None);
            }
            Progress::Round { round, of, metric, value } => {
                if self.first_round.is_none_or(|(first, _)| *round <= first) {
                    self.first_round = Some((*round, Instant::now()));
                    self.last_line = None;
                }
                let total = of.map_or(String::new(), |of| format!(" of {of}"));
                let left = of.and_then(|of| self.time_left(*round, of));
                let left = left.map_or(String::new(), |left| format!(", {} left", HumanDuration(left)));
                self.update(
                    format!("round {round}{total}: {metric} {value:.5}{left}"),
                    of.map(|of| (*round, of)),
                );
            }
        }
    }

    fn time_left(&self, round: usize, of: usize) -> Option<Duration> {
        let (first, start) = self.first_round?;
        let seconds =
            start.elapsed().as_secs_f64() / (round - first) as f64 * of.saturating_sub(round) as f64;
        Duration::try_from_secs_f64(seconds).ok()
    }

    fn update(&mut self, message: String, done: Option<(usize, usize)>) {
        if io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(|| {
                let bar = ProgressBar::no_length().with_style(style("{spinner} {elapsed:>3} {wide_msg}"));
                bar.enable_steady_tick(BETWEEN_FRAMES);
                bar
            });
            if let Some((round, of)) = done {
                if bar.length().is_none() {
                    bar.set_style(style("{bar:20} {elapsed:>3} {wide_msg}"));
                }
                bar.set_length(of as u64);
                bar.set_position(round as u64);
            }
            bar.set_message(message);
        } else if self.last_line.is_none_or(|last| last.elapsed() >= BETWEEN_LINES) {
            self.last_line = Some(Instant::now());
            print_line(&message);
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

/// Training goes on if nobody reads stderr.
fn print_line(line: &str) {
    _ = writeln!(io::stderr(), "{line}");
}
