//! Times prediction from Arrow batches in memory, and prints the least of three runs' seconds as JSON.
//!
//! `cargo bench -p bowyer-core --bench predict -- MODEL.bowyer ROWS.parquet [SHAP_ROWS]`

use std::error::Error;
use std::fs::File;
use std::hint::black_box;
use std::time::Instant;

use arrow::compute::concat_batches;
use bowyer_core::Model;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rayon::prelude::*;

const SINGLE_ROWS: usize = 2000;

fn seconds(work: impl Fn() -> bowyer_core::Result<()>) -> bowyer_core::Result<f64> {
    (0..3).try_fold(f64::MAX, |least, _| {
        let start = Instant::now();
        work().map(|()| least.min(start.elapsed().as_secs_f64()))
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    let [model, rows, rest @ ..] = &arguments[..] else { return Ok(()) };
    let model = Model::from_bytes(&std::fs::read(model)?)?;
    let reader =
        ParquetRecordBatchReaderBuilder::try_new(File::open(rows)?)?.with_batch_size(8192).build()?;
    let batches = reader.collect::<Result<Vec<_>, _>>()?;
    let rows = concat_batches(batches[0].schema_ref(), &batches)?;
    let singles = Vec::from_iter((0..SINGLE_ROWS).map(|row| rows.slice(row, 1)));
    let explained = rows.slice(0, rest.first().map_or(Ok(0), |rows| rows.parse())?);

    let predict = |batch| model.predict_margin(batch).map(|scores| drop(black_box(scores)));
    let times = serde_json::json!({
        "batches": seconds(|| batches.par_iter().try_for_each(predict))?,
        "row": seconds(|| singles.iter().try_for_each(predict))? / SINGLE_ROWS as f64,
        "shap": seconds(|| model.predict_contrib(&explained).map(drop))?,
    });
    println!("{times}");
    Ok(())
}
