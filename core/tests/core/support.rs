//! Small helpers for building batches, fitting, and reading results.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Float64Builder, Int32Array, Int64Builder, MapArray, MapBuilder,
    RecordBatch, StringArray, UInt32Array,
};
use arrow::compute::{cast, concat_batches, take_record_batch};
use arrow::datatypes::{DataType, Float64Type};
use bowyer_core::{Dataset, Hooks, Memory, Model, Options, Params, Result, Survey, train};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rayon::prelude::*;

/// `options![label = "y", max_depth = 3]`
macro_rules! options {
    ($($name:ident = $value:expr),* $(,)?) => { bowyer_core::Options::new()$(.with(stringify!($name), $value))* };
}
pub(crate) use options;

/// `batch!["x" => array, "label" => array]`
macro_rules! batch {
    ($($name:expr => $array:expr),* $(,)?) => {{
        #[allow(unused_imports)]
        use arrow::array::Array as _;
        arrow::array::RecordBatch::try_from_iter_with_nullable([
            $(($name, arrow::array::make_array($array.to_data()), true)),*
        ]).unwrap()
    }};
}
pub(crate) use batch;

/// A seeded generator (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub fn unit(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn bell(&mut self) -> f64 {
        (0..3).map(|_| 2.0 * self.unit() - 1.0).sum()
    }
}

pub fn doubles(values: impl IntoIterator<Item = f64>) -> Float64Array {
    Float64Array::from_iter_values(values)
}

pub fn load(batches: &[RecordBatch], params: &Params) -> Result<Dataset> {
    let survey = Survey::new(&batches[0].schema(), &params.data, &Memory::unlimited())?;
    batches.par_iter().try_for_each(|batch| survey.add(batch))?;
    let builder = survey.finish()?;
    batches.par_iter().try_for_each(|batch| builder.add(batch))?;
    builder.finish()
}

pub fn try_fit(batches: &[RecordBatch], options: &Options) -> Result<Model> {
    let params = Params::parse(options)?;
    train(&load(batches, &params)?, &params, &Hooks::default())
}

pub fn fit(batch: &RecordBatch, options: &Options) -> Model {
    try_fit(std::slice::from_ref(batch), options).unwrap()
}

pub fn refusal(batch: &RecordBatch, options: &Options) -> String {
    try_fit(std::slice::from_ref(batch), options).unwrap_err().to_string()
}

/// Settings under which one tree reproduces any label that its features can tell apart.
pub fn memorize() -> Options {
    options![
        objective = "reg:squarederror",
        n_estimators = 1,
        eta = 1,
        lambda = 0,
        max_depth = 0,
        cat_smooth = 0
    ]
}

/// A column as floats; a struct's fields one after another.
pub fn floats(array: &dyn Array) -> Vec<f64> {
    match array.as_struct_opt() {
        Some(fields) => fields.columns().iter().flat_map(|field| floats(field)).collect(),
        None => cast(array, &DataType::Float64)
            .unwrap()
            .as_primitive::<Float64Type>()
            .iter()
            .map(|x| x.unwrap_or(f64::NAN))
            .collect(),
    }
}

pub fn texts(array: &dyn Array) -> Vec<String> {
    cast(array, &DataType::Utf8)
        .unwrap()
        .as_string::<i32>()
        .iter()
        .map(|text| text.unwrap_or("NULL").into())
        .collect()
}

pub fn margins(model: &Model, batch: &RecordBatch) -> Vec<f64> {
    floats(&model.predict_margin(batch).unwrap())
}

pub fn metric(model: &Model, batch: &RecordBatch, name: &str) -> f64 {
    let evaluation = model.evaluation(&batch.schema()).unwrap();
    evaluation.add(batch).unwrap();
    let table = evaluation.finish().unwrap();
    floats(&table["value"])[texts(&table["metric"]).iter().position(|metric| metric == name).unwrap()]
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * (1.0 + expected.abs()),
            "row {row}: {found} is not {expected}"
        );
    }
}

#[track_caller]
pub fn assert_mentions(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

pub fn pick(batch: &RecordBatch, rows: impl IntoIterator<Item = usize>) -> RecordBatch {
    take_record_batch(batch, &UInt32Array::from_iter_values(rows.into_iter().map(|row| row as u32))).unwrap()
}

pub fn shuffled(batch: &RecordBatch, seed: u64) -> RecordBatch {
    let (mut rows, mut random) = (Vec::from_iter(0..batch.num_rows()), Random(seed));
    rows.sort_by_cached_key(|_| random.next());
    pick(batch, rows)
}

pub fn split(batch: &RecordBatch, rows: usize) -> Vec<RecordBatch> {
    (0..batch.num_rows())
        .step_by(rows)
        .map(|start| batch.slice(start, rows.min(batch.num_rows() - start)))
        .collect()
}

pub fn with_column(batch: &RecordBatch, name: &str, column: impl Array + 'static) -> RecordBatch {
    let schema = batch.schema();
    let others =
        schema.fields().iter().map(|field| field.name().as_str()).zip(batch.columns().iter().cloned());
    RecordBatch::try_from_iter(
        others.filter(|other| other.0 != name).chain([(name, Arc::new(column) as ArrayRef)]),
    )
    .unwrap()
}

pub fn testdata(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../testdata", name].iter().collect()
}

pub fn read_parquet(name: &str) -> RecordBatch {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(testdata(name)).unwrap()).unwrap();
    let schema = reader.schema().clone();
    concat_batches(&schema, &Vec::from_iter(reader.build().unwrap().map(Result::unwrap))).unwrap()
}

/// Continuous, small, exclusive, missing and category features, with a label of `classes` classes
/// or, for 0, a number. Some rows are identical.
pub fn mixed_table(rows: usize, classes: usize, seed: u64) -> RecordBatch {
    let mut random = Random(seed);
    let mut column =
        |make: &mut dyn FnMut(&mut Random) -> f64| Vec::from_iter((0..rows).map(|_| make(&mut random)));
    let (smooth, noise) = (column(&mut |r| r.bell()), column(&mut |r| r.bell()));
    let gappy = column(&mut |r| if r.below(5) == 0 { f64::NAN } else { r.bell() });
    let (level, shop) =
        (column(&mut |r| r.below(4) as f64), column(&mut |r| (r.unit().powi(2) * 600.0).floor()));
    let signal = (0..rows).map(|row| {
        let gappy = if gappy[row].is_nan() { 0.7 } else { gappy[row] * smooth[row] };
        smooth[row].abs() + gappy + level[row] / 3.0 + (shop[row] * 7.0).sin() + noise[row] / 2.0
    });
    let label = signal.map(|x| {
        if classes == 0 { x } else { (x * classes as f64 / 3.0).floor().clamp(0.0, classes as f64 - 1.0) }
    });
    let table = batch![
        "smooth" => doubles(smooth.iter().copied()),
        "gappy" => doubles(gappy.iter().copied()),
        "level" => Int32Array::from_iter_values(level.iter().map(|&level| level as i32)),
        "is_first" => doubles(level.iter().map(|&level| f64::from(level == 0.0))),
        "colour" => StringArray::from_iter(shop.iter().map(|&shop| (shop % 9.0 > 0.0).then(|| format!("c{}", shop % 9.0)))),
        "shop" => StringArray::from_iter_values(shop.iter().map(|shop| format!("a shop with the number {shop}"))),
        "label" => doubles(label),
    ];
    pick(&table, (0..rows).map(|row| if row % 10 == 9 { row / 100 } else { row }))
}

/// A map from integers to numbers in each row.
pub fn sparse_column(rows: impl IntoIterator<Item = Vec<(i64, f64)>>) -> MapArray {
    let mut maps = MapBuilder::new(None, Int64Builder::new(), Float64Builder::new());
    for row in rows {
        for (key, value) in row {
            maps.keys().append_value(key);
            maps.values().append_value(value);
        }
        maps.append(true).unwrap();
    }
    maps.finish()
}

pub fn predictions(model: &Model, batch: &RecordBatch) -> Vec<f64> {
    floats(&model.predict(batch).unwrap())
}
