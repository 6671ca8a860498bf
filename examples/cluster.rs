//! Starts three workers and trains on them. Run from the repository's root.
//!
//! Here they share a process, to keep the example short. In practice each has a machine, and is either
//! `bowyer worker` or, to know functions and object stores of your own, a program like `start_worker`.

use std::sync::Arc;

use bowyer::arrow::array::AsArray;
use bowyer::arrow::datatypes::{DataType, Float64Type};
use bowyer::cluster::{Access, Cluster, RunningWorker, Worker};
use bowyer::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use bowyer::prelude::*;

/// A session with a function of our own, which the coordinator and the workers all need.
fn session() -> SessionContext {
    let grams = |args: &[ColumnarValue]| {
        let carats = ColumnarValue::values_to_arrays(args)?.swap_remove(0);
        let grams = carats.as_primitive::<Float64Type>().unary::<_, Float64Type>(|carats| carats / 5.0);
        Ok(ColumnarValue::Array(Arc::new(grams)))
    };
    let (ctx, number) = (SessionContext::new(), DataType::Float64);
    ctx.register_udf(create_udf(
        "grams",
        vec![number.clone()],
        number,
        Volatility::Immutable,
        Arc::new(grams),
    ));
    ctx
}

fn start_worker(access: &Access) -> bowyer::Result<RunningWorker> {
    Worker::new(&session(), access.clone()).listen("127.0.0.1:0")
}

/// Predicts the prices of diamonds.
#[tokio::main]
pub async fn main() -> bowyer::Result<()> {
    // A real cluster takes its token from `Access::from_env`.
    let access = Access::new("only for this example")?;
    let workers = [start_worker(&access)?, start_worker(&access)?, start_worker(&access)?];

    let cluster = Cluster::new(workers.iter().map(RunningWorker::url), access)?;
    let ctx = session().with_bowyer_config(Config::new().cluster(cluster))?;
    let script = "
        CREATE VIEW stones AS SELECT grams(carat) AS grams, cut, color, price FROM 'testdata/diamonds.parquet';
        CREATE MODEL price OPTIONS (label = 'price', n_estimators = 20, max_depth = 4) AS SELECT * FROM stones;
        EVALUATE MODEL price ON SELECT * FROM stones";
    ctx.ml_sql(script).await?.show().await?;
    Ok(())
}
