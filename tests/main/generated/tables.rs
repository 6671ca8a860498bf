//! Small tables whose files have few distinct values each, so that statistics decide much.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use bowyer::arrow::array::*;
use bowyer::arrow::compute::{cast, concat_batches};
use bowyer::arrow::datatypes::{DataType, Field, Int8Type, Int64Type};
use bowyer::arrow::ipc::writer::FileWriter;
use bowyer::parquet::arrow::ArrowWriter;
use bowyer::parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::dice::Dice;

/// Their sums are exact, and so the same in any order.
const FLOATS: [f64; 9] = [f64::NAN, f64::NAN, 1.0, 0.0, -0.0, 2.5, -1.25, 4.0, f64::INFINITY];
const INTEGERS: [i64; 6] = [0, 1, 2, 3, -1, 7];
const WORDS: [&str; 6] = ["a", "b", "ab", "", "é", "B"];
const MICROSECONDS: [i64; 4] = [0, 1_700_000_000_000_000, 1_700_000_000_500_000, -86_400_000_001];

pub struct Table {
    /// Each has one value of `k`, its last column.
    pieces: Vec<RecordBatch>,
}

/// Values from up to three of `choices` and NULL.
fn values<T: Clone>(dice: &mut Dice, rows: usize, choices: &[T]) -> Vec<Option<T>> {
    let few = Vec::from_iter((0..=dice.below(3)).map(|_| (!dice.one_in(5)).then(|| dice.pick(choices))));
    (0..rows).map(|_| dice.pick(&few)).collect()
}

fn piece(dice: &mut Dice, first_id: i64, key: Option<i64>) -> RecordBatch {
    let rows = 1 + dice.below(12);
    let lists = [vec![], vec![Some(1)], vec![Some(2), None, Some(2)], vec![Some(3), Some(0)]];
    let fields = vec![Field::new("a", DataType::Int64, true), Field::new("x", DataType::Float64, true)];
    let inner: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(values(dice, rows, &INTEGERS))),
        Arc::new(Float64Array::from(values(dice, rows, &FLOATS))),
    ];
    let small = Int32Array::from(values(dice, rows, &INTEGERS.map(|integer| integer as i32)));
    let columns: [(_, ArrayRef); 10] = [
        ("id", Arc::new(Int64Array::from_iter_values(first_id..first_id + rows as i64))),
        ("i", Arc::new(small)),
        ("f", Arc::new(Float64Array::from(values(dice, rows, &FLOATS)))),
        ("s", Arc::new(StringArray::from(values(dice, rows, &WORDS)))),
        ("d", Arc::new(DictionaryArray::<Int8Type>::from_iter(values(dice, rows, &WORDS)))),
        ("b", Arc::new(BooleanArray::from(values(dice, rows, &[true, false])))),
        ("ts", Arc::new(TimestampMicrosecondArray::from(values(dice, rows, &MICROSECONDS)))),
        ("l", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(values(dice, rows, &lists)))),
        ("r", Arc::new(StructArray::new(fields.into(), inner, None))),
        ("k", Arc::new(Int64Array::from(vec![key; rows]))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

fn create(path: &Path) -> File {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    File::create(path).unwrap()
}

fn write_parquet(path: &Path, rows: &RecordBatch, properties: Option<WriterProperties>) {
    let mut writer = ArrowWriter::try_new(create(path), rows.schema(), properties).unwrap();
    writer.write(rows).unwrap();
    writer.close().unwrap();
}

impl Table {
    pub fn new(dice: &mut Dice) -> Self {
        let pieces = (0..=dice.below(4) as i64).map(|n| {
            let key = (n == 0 || !dice.one_in(4)).then(|| dice.pick(&INTEGERS));
            piece(dice, n * 20, key)
        });
        Self { pieces: pieces.collect() }
    }

    /// All rows in one batch, without a dictionary.
    pub fn whole(&self) -> RecordBatch {
        let rows = concat_batches(self.pieces[0].schema_ref(), &self.pieces).unwrap();
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, column)| {
            let column =
                if field.name() == "d" { cast(column, &DataType::Utf8).unwrap() } else { column.clone() };
            (field.name(), column, true)
        });
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    }

    pub fn write_whole(&self, path: &Path) {
        write_parquet(path, &self.whole(), None);
    }

    /// A file for each piece. All but the first may have their columns in another order, and lack the empty ones.
    pub fn write_in_pieces(&self, folder: &Path, dice: &mut Dice) {
        let (is_partitioned, is_arrow) = (dice.one_in(2), dice.one_in(6));
        for (n, piece) in self.pieces.iter().enumerate() {
            let mut columns = Vec::from_iter(0..piece.num_columns());
            let mut path = folder.to_owned();
            if is_partitioned {
                let key =
                    piece.column(columns.pop().unwrap()).as_primitive::<Int64Type>().iter().next().unwrap();
                path.push(key.map_or("k=__HIVE_DEFAULT_PARTITION__".into(), |key| format!("k={key}")));
            }
            if n > 0 && dice.one_in(2) {
                columns.retain(|&i| piece.column(i).null_count() < piece.num_rows());
                dice.shuffle(&mut columns);
            }
            let rows = piece.project(&columns).unwrap();
            if is_arrow {
                let file = create(&path.join(format!("{n}.arrow")));
                let mut writer = FileWriter::try_new(file, rows.schema_ref()).unwrap();
                writer.write(&rows).and_then(|()| writer.finish()).unwrap();
                continue;
            }
            use EnabledStatistics::{Chunk, Page};
            let properties = WriterProperties::builder()
                .set_max_row_group_row_count(Some(dice.pick(&[2, 5, 100])))
                .set_data_page_row_count_limit(2)
                .set_write_batch_size(2)
                .set_bloom_filter_enabled(dice.one_in(3))
                .set_statistics_enabled(dice.pick(&[Page, Page, Page, Chunk, EnabledStatistics::None]));
            write_parquet(&path.join(format!("{n}.parquet")), &rows, Some(properties.build()));
        }
    }
}
