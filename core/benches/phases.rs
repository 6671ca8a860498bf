//! Times each phase of a fit without DataFusion, which builds in seconds and so suits tuning kernels.
//!
//! `cargo bench -p bowyer-core --bench phases -- TRAIN.parquet TEST.parquet name=value ...`

use std::error::Error;
use std::fs::File;
use std::time::Instant;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type};
use bowyer_core::{Hooks, Memory, Options, Params, Survey, Value, train};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rayon::prelude::*;

fn read(path: &str) -> Result<Vec<RecordBatch>, Box<dyn Error>> {
    let reader =
        ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.with_batch_size(8192).build()?;
    Ok(reader.collect::<Result<_, _>>()?)
}

fn timed<T>(phase: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    print!("{phase} {:.3}s  ", start.elapsed().as_secs_f64());
    result
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    let [training, test, options @ ..] = &arguments[..] else { return Ok(()) };
    let options = options.iter().filter_map(|option| option.split_once('=')).fold(
        Options::new(),
        |options, (name, text)| {
            let value = text.parse().map(Value::Float).or(text.parse().map(Value::Bool));
            options.with(name, value.unwrap_or(text.into()))
        },
    );
    let (params, batches, test) = (Params::parse(&options)?, read(training)?, read(test)?);

    let survey = Survey::new(&batches[0].schema(), &params.data, &Memory::unlimited())?;
    let builder = timed("survey", || {
        batches.par_iter().try_for_each(|batch| survey.add(batch)).and_then(|()| survey.finish())
    })?;
    timed("quantize", || batches.par_iter().try_for_each(|batch| builder.add(batch)))?;
    let data = timed("seal", || builder.finish())?;
    let model = timed("train", || train(&data, &params, &Hooks::default()))?;
    timed("predict", || batches.par_iter().try_for_each(|batch| model.predict_margin(batch).map(drop)))?;

    let evaluation = model.evaluation(&test[0].schema())?;
    test.par_iter().try_for_each(|batch| evaluation.add(batch))?;
    let (metrics, summary) = (evaluation.finish()?, model.summary());
    let (name, value) = (
        metrics["metric"].as_string::<i32>().value(0),
        metrics["value"].as_primitive::<Float64Type>().value(0),
    );
    println!("rounds {}  test {name} {value:.6}", summary["rounds"].as_primitive::<Int64Type>().value(0));
    Ok(())
}
