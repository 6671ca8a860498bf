//! Training goes on to the same model when workers or the coordinator fail.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bowyer::prelude::*;

use super::*;
use crate::command::Outcome;
use crate::support::{assert_fails, cell, regression_rows, try_rows};

fn estimator() -> Gbdt {
    Gbdt::new().n_estimators(6).max_depth(3).subsample(0.8).validation_fraction(0.1)
}

async fn fit(estimator: Gbdt, ctx: &SessionContext, query: &str) -> bowyer::Result<Vec<u8>> {
    Ok(estimator.fit(ctx.ml_sql(query).await?).await?.to_bytes())
}

/// A point in a fit.
#[derive(Clone, Copy, Debug)]
enum Moment {
    Pass(u8),
    Round(usize),
}

/// An estimator that calls `act` with the number of each moment as it first comes, and what it was told.
fn watching(moments: &[Moment], act: impl Fn(usize) + Send + Sync + 'static) -> (Gbdt, Hints) {
    let (ahead, hints) = (Mutex::new(Vec::from_iter(moments.iter().copied().enumerate())), Hints::default());
    let heard = Arc::clone(&hints);
    let estimator = estimator().progress(move |progress| {
        let has_come = |(_, moment): &mut (usize, Moment)| match (*moment, progress) {
            (Moment::Pass(wanted), Progress::Reading { pass, .. }) => wanted == *pass,
            (Moment::Round(wanted), Progress::Round { round, .. }) => wanted == *round,
            _ => false,
        };
        ahead.lock().unwrap().extract_if(.., has_come).for_each(|(number, _)| act(number));
        if let Progress::Hint(hint) = progress {
            heard.lock().unwrap().push((Instant::now(), hint.clone()));
        }
    });
    (estimator, hints)
}

type Hints = Arc<Mutex<Vec<(Instant, String)>>>;

/// Sends worker `i` the signal at moment `i`.
fn striking(workers: &Arc<Workers>, signal: &'static str, moments: &[Moment]) -> (Gbdt, Hints) {
    let workers = Arc::clone(workers);
    watching(moments, move |worker| workers.signal(worker, signal))
}

fn first_mention(hints: &Hints, url: &str) -> Instant {
    hints.lock().unwrap().iter().find(|(_, hint)| hint.contains(&format!("{url} "))).expect(url).0
}

#[tokio::test]
async fn workers_are_killed_while_loading_and_while_boosting() {
    // The first losses happen beneath a tree of sums.
    let workers = Arc::new(Workers::start(10));
    let (striking, hints) =
        striking(&workers, "KILL", &[Moment::Pass(1), Moment::Pass(2), Moment::Round(2), Moment::Round(4)]);
    let ctx = workers.session();
    assert!(
        fit(striking, &ctx, &diamonds()).await.unwrap()
            == fit(estimator(), &local(), &diamonds()).await.unwrap()
    );
    assert!(workers.urls[..4].iter().map(|url| first_mention(&hints, url)).is_sorted());
    // The session's later statements go without them too.
    assert_eq!(cell(&ctx, &format!("SELECT count(DISTINCT cut) FROM '{DIAMONDS}'")).await, "5");
}

#[tokio::test]
async fn workers_are_killed_between_the_epochs_of_a_factorization_machine() {
    for solver in ["vb", "adagrad"] {
        let (workers, killed) = (Arc::new(Workers::start(3)), Mutex::new(0));
        let (ctx, estimator) =
            (workers.session(), Fm::new().solver(solver).epochs(3).validation_fraction(0.1));
        let striking = estimator.clone().progress(move |progress| {
            let mut killed = killed.lock().unwrap();
            if matches!(progress, Progress::Round { .. }) && *killed < 2 {
                workers.signal(*killed, "KILL");
                *killed += 1;
            }
        });
        let query = format!("{} WHERE price < 800", diamonds());
        let survivor = striking.fit(ctx.ml_sql(&query).await.unwrap()).await.unwrap();
        assert!(survivor == estimator.fit(local().ml_sql(&query).await.unwrap()).await.unwrap(), "{solver}");
    }
}

#[tokio::test]
async fn a_frozen_worker_is_given_up_within_fifteen_seconds() {
    let (workers, frozen_at) = (Arc::new(Workers::start(3)), Arc::new(Mutex::new(Instant::now())));
    let (striking, hints) = watching(&[Moment::Round(2)], {
        let (workers, frozen_at) = (Arc::clone(&workers), Arc::clone(&frozen_at));
        move |worker| {
            *frozen_at.lock().unwrap() = Instant::now();
            workers.signal(worker, "STOP");
        }
    });
    let model = fit(striking, &workers.session(), &diamonds()).await.unwrap();
    assert!(model == fit(estimator(), &local(), &diamonds()).await.unwrap());
    assert!(first_mention(&hints, &workers.urls[0]) - *frozen_at.lock().unwrap() < Duration::from_secs(15));
}

#[tokio::test]
async fn a_listed_worker_that_never_answers_is_named() {
    let workers = Workers::start(3);
    workers.signal(1, "STOP");
    workers.signal(2, "KILL");
    let ctx = session(Cluster::new(&workers.urls, access().timeout(Duration::from_secs(2))).unwrap());
    let message = fit(estimator(), &ctx, &diamonds()).await.unwrap_err().to_string();
    let named = workers.urls.iter().map(|url| message.contains(&format!("{url} does not answer")));
    assert_eq!(Vec::from_iter(named), [false, true, true], "{message}");
}

#[tokio::test]
async fn the_loss_of_all_workers_names_them() {
    let workers = Arc::new(Workers::start(2));
    let (striking, _) = striking(&workers, "KILL", &[Moment::Round(2), Moment::Round(2)]);
    let ctx = workers.session();
    let message = fit(striking, &ctx, &diamonds()).await.unwrap_err().to_string();
    assert!(
        message.contains("no worker is left") && workers.urls.iter().all(|url| message.contains(url)),
        "{message}"
    );
    assert_fails(try_rows(&ctx, &diamonds()).await, "no worker is left");
}

#[tokio::test]
async fn a_survivor_without_the_memory_is_named() {
    let workers = Arc::new(Workers::start_with(2, |worker| worker.args(["--memory-limit", "12M"])));
    let query = "SELECT value % 1000 AS x, value % 777 AS label FROM range(600000)";
    let (striking, _) = striking(&workers, "KILL", &[Moment::Round(1)]);
    let message = fit(striking, &workers.session(), query).await.unwrap_err().to_string();
    let [lost, survivor] = [0, 1].map(|worker| &workers.urls[worker]);
    assert!(message.contains(&format!("{lost} does not answer")), "{message}");
    assert!(message.contains(&format!("{survivor}: not enough memory")), "{message}");
}

#[tokio::test]
async fn rows_that_differ_when_loaded_again_are_refused() {
    let workers = Arc::new(Workers::start(2));
    let (striking, _) = striking(&workers, "KILL", &[Moment::Round(2)]);
    let query = "SELECT random() AS x, value AS label FROM range(1000)";
    assert_fails(fit(striking, &workers.session(), query).await, "gave other rows");
}

#[tokio::test]
async fn a_stream_is_read_again_only_if_its_rows_can_be_checked() {
    let (workers, expected) = (Arc::new(Workers::start(3)), local());
    let ctx = workers.session();
    for ctx in [&ctx, &expected] {
        register_stream(
            ctx,
            "stream",
            (0..8).map(|batch| regression_rows(batch * 100..(batch + 1) * 100)).collect(),
        );
    }
    let (late, _) = striking(&workers, "KILL", &[Moment::Round(2)]);
    let model = fit(late, &ctx, "SELECT * FROM stream").await.unwrap();
    assert!(model == fit(estimator(), &expected, "SELECT * FROM stream").await.unwrap());

    let (early, _) = striking(&workers, "KILL", &[Moment::Round(0), Moment::Pass(1)]);
    assert_fails(fit(early, &ctx, "SELECT * FROM stream").await, "reads a stream");
}

#[test]
fn a_killed_coordinator_resumes_from_its_checkpoint() {
    let (scratch, workers) = (Scratch::new(), Workers::start(2));
    let train = |name: &str, option: &str, filter: &str| {
        let options = format!("n_estimators = 150, max_depth = 2, subsample = 0.7 {option}");
        format!("CREATE MODEL {name} OPTIONS ({options}) AS {} WHERE price % 9 = 0 {filter}", diamonds())
    };
    let resumable = train("resumed", ", checkpoint = 'state/m.checkpoint'", "");
    let mut first = Process(coordinator(&scratch, &workers.urls, &[&resumable]).spawn().unwrap());
    // The first checkpoint has no tree yet.
    let size = || scratch.path("state/m.checkpoint").metadata().map_or(0, |file| file.len());
    let mut sizes = std::collections::BTreeSet::from([0]);
    while sizes.len() < 3 {
        assert!(first.0.try_wait().unwrap().is_none());
        sizes.insert(size());
        std::thread::sleep(Duration::from_millis(2));
    }
    drop(first);

    let changed = train("resumed", ", checkpoint = 'state/m.checkpoint'", "AND carat < 2");
    coordinator(&scratch, &workers.urls, &[&changed]).fails("the data has changed");
    let second = coordinator(&scratch, &workers.urls[..1], &[&resumable]).output().unwrap();
    let progress = String::from_utf8_lossy(&second.stderr);
    assert!(
        second.status.success() && progress.contains("round ") && !progress.contains("round 1 of"),
        "{progress}"
    );
    assert_eq!(scratch.names("state"), [""; 0]);

    bowyer(&scratch, &[&train("whole", "", "")]).succeeds();
    assert!(scratch.read("models/resumed.bowyer") == scratch.read("models/whole.bowyer"));
}
