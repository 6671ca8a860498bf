//! However rows reach the learner, the model is the same and nothing is left behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bowyer::arrow::array::{ArrayRef, RecordBatch};
use bowyer::arrow::datatypes::DataType;
use bowyer::datafusion::catalog::MemTable;
use bowyer::datafusion::execution::memory_pool::MemoryConsumer;
use bowyer::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use bowyer::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use bowyer::parquet::arrow::ArrowWriter;
use bowyer::prelude::*;
use tokio::sync::Notify;

use crate::support::{assert_fails, one_batch, regression_rows, run};

/// About 13 MB raw.
const ROWS: usize = 40_000;

/// Enough to train in, while the raw rows are more than its share for kept input.
const TIGHT: usize = 32 << 20;

fn estimator() -> Gbdt {
    Gbdt::new().n_estimators(8).subsample(0.7).validation_fraction(0.2)
}

fn batches(order: &[usize], batch_size: usize) -> Vec<RecordBatch> {
    order.chunks(batch_size).map(|rows| regression_rows(rows.iter().copied())).collect()
}

fn session(runtime: RuntimeEnvBuilder, batches: Vec<RecordBatch>, partitions: usize) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(partitions);
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    let dealt =
        (0..partitions).map(|first| batches.iter().skip(first).step_by(partitions).cloned().collect());
    ctx.register_table("t", Arc::new(MemTable::try_new(batches[0].schema(), dealt.collect()).unwrap()))
        .unwrap();
    ctx
}

fn limited(bytes: usize) -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0)
}

fn large_session(runtime: RuntimeEnvBuilder) -> SessionContext {
    session(runtime, batches(&Vec::from_iter(0..ROWS), 1000), 2)
}

fn predictions(model: &Model) -> ArrayRef {
    model.predict(&regression_rows(ROWS..ROWS + 500)).unwrap()
}

fn holds_nothing(ctx: &SessionContext) -> bool {
    let runtime = ctx.runtime_env();
    runtime.memory_pool.reserved() == 0 && runtime.disk_manager.used_disk_space() == 0
}

struct Observed {
    predictions: ArrayRef,
    scans: usize,
    spooled: bool,
}

/// Fits to `t`, through a function of the given volatility that counts the rows it sees.
async fn observe(ctx: &SessionContext, volatility: Volatility) -> bowyer::Result<Observed> {
    let (seen, spooled) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let counter = Arc::clone(&seen);
    let count = move |args: &[ColumnarValue]| {
        counter.fetch_add(args[0].to_array(1)?.len(), SeqCst);
        Ok(args[0].clone())
    };
    ctx.register_udf(create_udf(
        "counted",
        vec![DataType::Int32],
        DataType::Int32,
        volatility,
        Arc::new(count),
    ));
    let (disk, on_disk) = (Arc::clone(&ctx.runtime_env().disk_manager), Arc::clone(&spooled));
    let estimator = estimator().progress(move |_| _ = on_disk.fetch_or(disk.used_disk_space() > 0, SeqCst));

    let model = estimator.fit(ctx.sql("SELECT x, counted(n) AS n, kind, label FROM t").await?).await;
    assert!(holds_nothing(ctx));
    Ok(Observed {
        predictions: predictions(&model?),
        scans: seen.load(SeqCst) / ROWS,
        spooled: spooled.load(SeqCst),
    })
}

#[tokio::test]
async fn row_order_batch_size_and_partitions_change_no_bit() {
    let forwards: Vec<usize> = (0..3000).collect();
    let scattered: Vec<usize> = forwards.iter().map(|row| row * 1237 % 3000).collect();
    let mut results = Vec::new();
    for (order, batch_size, partitions) in [(&forwards, 3000, 1), (&scattered, 7, 3), (&scattered, 1000, 8)] {
        let ctx = session(RuntimeEnvBuilder::new(), batches(order, batch_size), partitions);
        results.push(predictions(&estimator().fit(ctx.table("t").await.unwrap()).await.unwrap()));
    }
    assert!(results.iter().all(|result| result == &results[0]));
}

#[tokio::test]
async fn kept_reread_and_spooled_rows_give_the_same_bits() {
    let kept = observe(&large_session(RuntimeEnvBuilder::new()), Volatility::Immutable).await.unwrap();
    let reread = observe(&large_session(limited(TIGHT)), Volatility::Immutable).await.unwrap();
    let spooled = observe(&large_session(limited(TIGHT)), Volatility::Volatile).await.unwrap();
    let ways = [&kept, &reread, &spooled].map(|way| (way.scans, way.spooled));
    assert_eq!(ways, [(1, false), (2, false), (1, true)]);
    assert_eq!(&kept.predictions, &reread.predictions);
    assert_eq!(&kept.predictions, &spooled.predictions);
}

#[tokio::test]
async fn kept_rows_make_room_when_the_pool_is_nearly_full() {
    const LIMIT: usize = 256 << 20;
    for query in ["SELECT * FROM t", "SELECT * FROM t WHERE random() < 2"] {
        let ctx = large_session(limited(LIMIT));
        let runtime = ctx.runtime_env();
        // All rows are kept. Once the last is read, another query takes whatever the pool has left.
        let other_query = MemoryConsumer::new("other").register(&runtime.memory_pool);
        let crowd = move |progress: &Progress| match progress {
            Progress::Reading { pass: 1, rows } if *rows == ROWS as u64 => {
                other_query.grow(LIMIT - runtime.memory_pool.reserved());
            }
            Progress::Reading { pass: 2, .. } => _ = other_query.free(),
            _ => {}
        };
        let data = Dataset::from_dataframe(ctx.sql(query).await.unwrap(), &Gbdt::new().progress(crowd)).await;
        assert_eq!(data.unwrap().rows(), ROWS as u64);
        assert!(holds_nothing(&ctx));
    }
}

#[tokio::test]
async fn limits_that_are_too_small_fail_cleanly() {
    assert_fails(observe(&large_session(limited(100 << 10)), Volatility::Immutable).await, "needs");
    let small_disk = limited(TIGHT).with_max_temp_directory_size(10_000);
    assert_fails(observe(&large_session(small_disk), Volatility::Volatile).await, "max_temp_directory_size");
}

#[tokio::test]
async fn a_source_that_changes_between_the_passes_is_refused() {
    let ctx = large_session(limited(TIGHT));
    let calls = AtomicUsize::new(0);
    let drift =
        move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar((calls.fetch_add(1, SeqCst) as i32).into()));
    ctx.register_udf(create_udf(
        "drift",
        vec![DataType::Int32],
        DataType::Int32,
        Volatility::Stable,
        Arc::new(drift),
    ));
    let frame = ctx.sql("SELECT drift(n) AS n, kind, label FROM t").await.unwrap();
    assert_fails(estimator().fit(frame).await, "changed");
    assert!(holds_nothing(&ctx));
}

#[tokio::test]
async fn dropping_a_fit_frees_everything_at_any_stage() {
    let stages: [fn(&Progress) -> bool; 3] = [
        |progress| matches!(progress, Progress::Reading { pass: 1, rows } if *rows > 30_000),
        |progress| matches!(progress, Progress::Reading { pass: 2, .. }),
        |progress| matches!(progress, Progress::Round { .. }),
    ];
    for is_stage in stages {
        let ctx = large_session(limited(TIGHT));
        let reached = Arc::new(Notify::new());
        let signal = Arc::clone(&reached);
        let endless = Gbdt::new().n_estimators(1_000_000).progress(move |progress| {
            if is_stage(progress) {
                signal.notify_one();
            }
        });
        tokio::select! {
            ended = endless.fit(ctx.sql("SELECT * FROM t WHERE random() < 2").await.unwrap()) => panic!("{ended:?}"),
            () = reached.notified() => {}
        }
        let freed = async {
            while !holds_nothing(&ctx) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), freed).await.expect("a cancelled fit ends");
    }
}

#[tokio::test]
async fn a_dataset_is_reserved_until_its_last_clone_is_dropped() {
    let ctx = large_session(RuntimeEnvBuilder::new());
    let data = Dataset::from_dataframe(ctx.table("t").await.unwrap(), &Gbdt::new()).await.unwrap();
    let reserved = ctx.runtime_env().memory_pool.reserved();
    assert!(reserved >= 3 * ROWS);

    let (estimator, copy) = (estimator(), data.clone());
    let (first, second) = tokio::join!(estimator.fit_dataset(&data), estimator.fit_dataset(&copy));
    assert_eq!(&predictions(&first.unwrap()), &predictions(&second.unwrap()));
    drop(data);
    assert_eq!(ctx.runtime_env().memory_pool.reserved(), reserved);
    drop(copy);
    assert!(holds_nothing(&ctx));
}

#[tokio::test]
async fn a_file_added_between_two_trainings_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let add_file = |name: &str, rows| {
        let rows = regression_rows(rows);
        let file = std::fs::File::create(folder.path().join(name)).unwrap();
        let mut writer = ArrowWriter::try_new(file, rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
    };
    add_file("a.parquet", 0..100);
    let ctx = SessionContext::new().with_bowyer();
    ctx.register_parquet("t", folder.path().to_str().unwrap(), Default::default()).await.unwrap();

    let train = "CREATE OR REPLACE MODEL m OPTIONS (n_estimators = 1) AS SELECT * FROM t";
    run(&ctx, train).await;
    add_file("b.parquet", 100..150);
    let summary = one_batch(ctx.ml_sql(train).await.unwrap()).await;
    assert_eq!(bowyer::arrow::util::display::array_value_to_string(&summary["rows"], 0).unwrap(), "150");
}

#[tokio::test]
async fn parquet_files_are_read_again_in_full() {
    let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), limited(TIGHT).build_arc().unwrap());
    let flights = ctx.read_parquet("testdata/flights.parquet", Default::default()).await.unwrap();
    let data = Dataset::from_dataframe(flights, &Gbdt::new().label("origin")).await.unwrap();
    assert_eq!(data.rows(), 336_776);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_fits_and_a_searchs_trials_share_their_rows_and_leave_nothing() {
    let ctx = session(RuntimeEnvBuilder::new(), batches(&Vec::from_iter(0..4000), 1000), 2);
    let ranked = "SELECT x, n, kind, floor(label) AS label, n AS qid FROM t";
    let data = Dataset::from_dataframe(ctx.sql(ranked).await.unwrap(), &Gbdt::new()).await.unwrap();
    let one_copy = ctx.runtime_env().memory_pool.reserved();

    let ranker = Gbdt::new().n_estimators(2);
    let search = ranker.clone().option("eta", Space::Range(0.1, 0.5)).num_trials(4);
    for _ in 0..3 {
        let models = futures::future::try_join_all((0..10).map(|_| ranker.fit_dataset(&data))).await.unwrap();
        assert!(models.iter().all(|model| *model == models[0]));
        assert_eq!(search.fit_dataset(&data).await.unwrap().trials().num_rows(), 4);
        assert_eq!(ctx.runtime_env().memory_pool.reserved(), one_copy);
    }
    drop(data);
    assert!(one_copy > 0 && holds_nothing(&ctx));
}
