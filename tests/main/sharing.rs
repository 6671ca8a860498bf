//! A process that fits and predicts for a long time keeps no memory, and goes on answering.

use std::alloc::System;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bowyer::prelude::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::sync::Notify;

use crate::support::{assert_fails, cell, regression_rows, run, try_rows};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Threads that start late, and their queues, take a little. One fit's rows take far more.
const SLACK: usize = 64 << 10;

fn allocated() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

fn session() -> SessionContext {
    let ctx = SessionContext::new().with_bowyer();
    ctx.register_batch("t", regression_rows(0..20_000)).unwrap();
    ctx
}

/// Runs `work` while a fit goes on, and then cancels the fit.
async fn during_a_fit(ctx: &SessionContext, work: impl Future<Output = ()>) {
    let started = Arc::new(Notify::new());
    let signal = Arc::clone(&started);
    let endless = Gbdt::new().n_estimators(1_000_000).progress(move |progress| {
        if matches!(progress, Progress::Round { .. }) {
            signal.notify_one();
        }
    });
    tokio::select! {
        ended = endless.fit(ctx.table("t").await.unwrap()) => panic!("{ended:?}"),
        () = async { started.notified().await; work.await } => {}
    }
}

/// On tokio's one thread, so a fit that held it or rayon's threads would never let these end.
#[tokio::test]
async fn queries_and_other_fits_answer_while_a_fit_runs() {
    let ctx = session();
    let others = async {
        assert_eq!(cell(&ctx, "SELECT count(*) FROM t").await, "20000");
        run(&ctx, "CREATE MODEL m OPTIONS (n_estimators = 3) AS SELECT * FROM t").await;
        assert_eq!(cell(&ctx, "SELECT count(*) FROM t WHERE predict('m') > 0").await, "20000");
    };
    during_a_fit(&ctx, others).await;
}

async fn succeed_fail_and_cancel(ctx: &SessionContext, predictions: usize) {
    let create = |options: &str| format!("CREATE OR REPLACE MODEL m OPTIONS ({options}) AS SELECT * FROM t");
    run(ctx, &create("n_estimators = 3, num_trials = 3, folds = 2, eta = hparam_range(0.1, 0.5)")).await;
    assert_fails(try_rows(ctx, &create("eta = 1e9, n_estimators = 50")).await, "diverged");
    assert_fails(try_rows(ctx, &create("label = 'x'")).await, "NULL");
    during_a_fit(ctx, async {}).await;
    run(ctx, "SELECT sum(predict('m')) FROM t; DROP MODEL m").await;

    let model =
        Gbdt::new().n_estimators(3).fit(ctx.sql("SELECT n, label FROM t").await.unwrap()).await.unwrap();
    let row = regression_rows(0..1).project(&[1]).unwrap();
    (0..predictions).for_each(|_| assert_eq!(model.predict(&row).unwrap().len(), 1));
}

#[tokio::test]
#[ignore = "the next test runs it, in a process of its own"]
async fn alone_in_the_process() {
    let ctx = session();
    succeed_fail_and_cancel(&ctx, 1).await;
    // A cancelled fit ends on its own thread, a little later.
    let settle = async |most: usize| {
        let start = Instant::now();
        while ctx.runtime_env().memory_pool.reserved() > 0 || allocated() > most {
            assert!(start.elapsed() < Duration::from_secs(30), "{} bytes, not {most}", allocated());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    settle(usize::MAX).await;
    let before = allocated();
    for predictions in [1, 1, 100_000] {
        succeed_fail_and_cancel(&ctx, predictions).await;
    }
    settle(before + SLACK).await;
}

#[test]
fn the_pool_and_the_allocator_return_to_where_they_began() {
    let mut alone = Command::new(std::env::current_exe().unwrap());
    let output = alone.args(["--ignored", "--exact", "sharing::alone_in_the_process"]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
}
