//! Trains and predicts on Arrow batches, with no session and no async. Run from the repository's root.

use std::fs::File;

use bowyer::arrow::util::pretty::pretty_format_columns;
use bowyer::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use bowyer::{Gbdt, Model};

/// Tells penguin species apart.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let penguins = || ParquetRecordBatchReaderBuilder::try_new(File::open("testdata/penguins.parquet")?);

    let model = Gbdt::new().label("species").n_estimators(30).fit_batches(penguins()?.build()?)?;

    // These bytes are a `.bowyer` file.
    let model = Model::from_bytes(&model.to_bytes())?;
    for batch in penguins()?.with_limit(5).build()? {
        println!("{}", pretty_format_columns("species", &[model.predict(&batch?)?])?);
    }
    Ok(())
}
