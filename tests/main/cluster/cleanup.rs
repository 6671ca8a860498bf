//! Jobs leave nothing behind, however they end.

use std::time::{Duration, Instant};

use bowyer::arrow::datatypes::DataType;
use bowyer::cluster::{RunningWorker, Worker};
use bowyer::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use bowyer::datafusion::logical_expr::{Volatility, create_udf};
use bowyer::prelude::*;

use super::*;
use crate::command::signal;
use crate::support::{assert_fails, try_rows};

/// A worker in this process, whose memory pool and temporary files can be watched.
struct Watched {
    ctx: SessionContext,
    worker: RunningWorker,
}

impl Watched {
    fn start(access: Access) -> Self {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(32 << 20, 1.0).build_arc().unwrap();
        let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), runtime);
        add_panicking_function(&ctx);
        Self { worker: Worker::new(&ctx, access).listen("127.0.0.1:0").unwrap(), ctx }
    }

    /// Waits until the bytes in memory and on disk are as wanted.
    async fn until(&self, wanted: impl Fn(usize, u64) -> bool) {
        let (runtime, start) = (self.ctx.runtime_env(), Instant::now());
        while !wanted(runtime.memory_pool.reserved(), runtime.disk_manager.used_disk_space()) {
            assert!(start.elapsed() < Duration::from_secs(60), "{runtime:?}");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn until_empty(&self) {
        self.until(|memory, disk| memory == 0 && disk == 0).await;
    }
}

fn add_panicking_function(ctx: &SessionContext) {
    let body = Arc::new(|_: &[_]| panic!("as it must"));
    ctx.register_udf(create_udf(
        "panics",
        vec![DataType::Float64],
        DataType::Float64,
        Volatility::Volatile,
        body,
    ));
}

/// Rows that take for ever to load, and soon overflow to disk.
const ENDLESS: &str = "SELECT value AS x, repeat('a', 1000) AS s, value AS label FROM range(1000000000000)";

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_frees_a_job_that_ends_fails_or_is_cancelled() {
    let workers = [Watched::start(access()), Watched::start(access())];
    let ctx = session(cluster(&workers.each_ref().map(|watched| watched.worker.url())));
    let all_empty = || futures::future::join_all(workers.iter().map(Watched::until_empty));

    let data = Dataset::from_dataframe(ctx.ml_sql(&diamonds()).await.unwrap(), &Gbdt::new()).await.unwrap();
    Gbdt::new().n_estimators(1).fit_dataset(&data).await.unwrap();
    workers[0].until(|memory, _| memory > 0).await;
    drop(data);
    all_empty().await;

    // Were the panic lost on the way, the rows would only seem to end early.
    add_panicking_function(&ctx);
    let broken = format!("SELECT panics(carat) AS x, price AS label FROM '{DIAMONDS}'");
    assert_fails(try_rows(&ctx, &broken).await, "as it must");
    assert_fails(try_rows(&ctx, &format!("CREATE MODEL m AS {broken}")).await, "as it must");
    all_empty().await;

    let endless = format!("CREATE MODEL m AS {ENDLESS}");
    tokio::select! {
        ended = ctx.ml_sql(&endless) => panic!("{ended:?}"),
        () = workers[0].until(|_, disk| disk > 0) => {}
    }
    all_empty().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_frees_a_job_whose_coordinator_is_killed_or_frozen() {
    let (scratch, watched) = (Scratch::new(), Watched::start(access().timeout(Duration::from_secs(2))));
    for name in ["KILL", "STOP"] {
        let train = format!("CREATE MODEL m OPTIONS (n_estimators = 100000) AS {}", diamonds());
        let mut process =
            Process(coordinator(&scratch, &[watched.worker.url().into()], &[&train]).spawn().unwrap());
        let mut progress = BufReader::new(process.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        assert!(progress.any(|line| line.starts_with("round 1 of")));
        watched.until(|memory, _| memory > 0).await;
        signal(&process.0, name);
        watched.until_empty().await;
    }
}

/// A process's open files and sockets, and its private memory in KiB.
fn holdings(process: &Process) -> (usize, u64) {
    let folder = format!("/proc/{}", process.0.id());
    let status = std::fs::read_to_string(format!("{folder}/status")).unwrap();
    let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
    (std::fs::read_dir(format!("{folder}/fd")).unwrap().count(), memory.unwrap().parse().unwrap())
}

#[test]
fn two_hundred_jobs_leave_memory_and_sockets_flat() {
    let (scratch, workers) = (Scratch::new(), Workers::start(2));
    let rows = (0..200).map(|row| format!("{},{row}\n", row % 7));
    scratch.write("rows.csv", format!("x,label\n{}", String::from_iter(rows)));
    let pair =
        "CREATE OR REPLACE MODEL m OPTIONS (n_estimators = 1, max_depth = 1) AS SELECT * FROM 'rows.csv';
                SELECT count(DISTINCT predict('m')) AS done FROM 'rows.csv';";
    // The last statement keeps the coordinator alive until its output is read.
    let script = pair.repeat(100) + "SELECT * FROM range(100000)";
    let mut command = coordinator(&scratch, &workers.urls, &[&script]);
    let mut process = Process(command.args(["--quiet", "--bytes-per-task", "1"]).spawn().unwrap());
    let output = BufReader::new(process.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut ends = output.filter(|line| line == "done");
    let mut after = |pairs: usize| {
        ends.nth(pairs - 1).expect("every job succeeds");
        Vec::from_iter(workers.processes.iter().chain([&process]).map(holdings))
    };
    let (early, late) = (after(25), after(75));
    for ((files, memory), (later_files, later_memory)) in early.iter().zip(&late) {
        assert!(*later_files <= files + 2 && *later_memory < memory + 3000, "{early:?} {late:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_makes_its_temporary_folder_again() {
    let watched = Watched::start(access());
    let (ctx, endless) = (session(cluster(&[watched.worker.url()])), format!("CREATE MODEL m AS {ENDLESS}"));
    for _ in 0..2 {
        tokio::select! {
            ended = ctx.ml_sql(&endless) => panic!("{ended:?}"),
            () = watched.until(|_, disk| disk > 0) => {}
        }
        watched.until_empty().await;
        std::fs::remove_dir_all(&watched.ctx.runtime_env().disk_manager.temp_dir_paths()[0]).unwrap();
    }
}
