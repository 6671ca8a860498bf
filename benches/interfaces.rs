//! Times the same training and prediction through each Rust and SQL interface, on rows in memory.
//!
//! `cargo bench --bench interfaces -- ROWS.parquet`, where the column to predict is named `label`.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use bowyer::arrow::array::RecordBatchIterator;
use bowyer::datafusion::catalog::MemTable;
use bowyer::prelude::*;
use rayon::prelude::*;

/// Prints the least of three runs' seconds.
async fn time<T>(name: &str, work: impl AsyncFn() -> bowyer::Result<T>) -> bowyer::Result<()> {
    let mut least = f64::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        work().await?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    println!("| {name} | {least:.3} |");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let Some(file) = std::env::args().skip(1).find(|argument| argument != "--bench") else { return Ok(()) };
    let ctx = SessionContext::new().with_bowyer();
    let parts = ctx.read_parquet(file, Default::default()).await?.collect().await?;
    let (schema, threads) = (parts[0].schema(), rayon::current_num_threads());
    let dealt = parts.chunks(parts.len().div_ceil(threads)).map(<[_]>::to_vec).collect();
    ctx.register_table("t", Arc::new(MemTable::try_new(schema.clone(), dealt)?))?;
    let sql = async |text: &str| Ok(ctx.ml_sql(text).await?.collect().await?);

    println!("| Interface | Seconds |\n|---|---|");
    let estimator = Gbdt::new().n_estimators(100);
    let reader = || RecordBatchIterator::new(parts.iter().cloned().map(Ok), schema.clone());
    let create = "CREATE OR REPLACE MODEL m OPTIONS (n_estimators = 100) AS SELECT * FROM t";
    time("`CREATE MODEL`", async || sql(create).await).await?;
    time("`fit`", async || estimator.fit(ctx.table("t").await?).await).await?;
    time("`fit_batches`", async || estimator.fit_batches(reader())).await?;

    let logistic = |margin: f64, label: f64| {
        let probability = 1.0 / (1.0 + (-margin).exp());
        (probability - label, probability * (1.0 - probability))
    };
    let custom = estimator.clone().custom_objective(logistic);
    time("`fit_batches` with a custom objective", async || custom.fit_batches(reader())).await?;

    let model = estimator.fit_batches(reader())?;
    time("`SELECT predict('m')`", async || sql("SELECT predict('m') FROM t").await).await?;
    time("`Model::predict`", async || {
        Ok(parts.par_iter().map(|batch| model.predict(batch)).collect::<Result<Vec<_>, _>>()?)
    })
    .await?;
    Ok(())
}
