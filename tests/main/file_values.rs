//! Values survive in files as other programs write them.

use std::fs::File;
use std::sync::Arc;

use bowyer::arrow::array::*;
use bowyer::arrow::buffer::OffsetBuffer;
use bowyer::arrow::datatypes::{DataType, Field, Float64Type, Schema};
use bowyer::arrow::ipc::writer::FileWriter;
use bowyer::parquet::arrow::arrow_writer::ArrowWriterOptions;
use bowyer::parquet::arrow::{ArrowWriter, add_encoded_arrow_schema_to_metadata};
use bowyer::parquet::data_type::{Int96, Int96Type};
use bowyer::parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use bowyer::parquet::file::properties::WriterProperties;
use bowyer::parquet::file::statistics::Statistics;
use bowyer::parquet::file::writer::SerializedFileWriter;
use bowyer::parquet::schema::parser::parse_message_type;
use bowyer::prelude::*;

use crate::scratch::Scratch;
use crate::support::cell;

/// A row group for each of `groups`, in a column named `x`.
fn write(scratch: &Scratch, name: &str, groups: Vec<ArrayRef>) {
    let batches =
        groups.into_iter().map(|x| RecordBatch::try_from_iter_with_nullable([("x", x, true)]).unwrap());
    let batches = Vec::from_iter(batches);
    let properties = WriterProperties::builder().set_offset_index_disabled(true).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(properties)).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).and_then(|()| writer.flush()).unwrap());
    scratch.write(name, writer.into_inner().unwrap());
}

/// Gives the file's last row group other statistics.
fn restate(scratch: &Scratch, name: &str, statistics: Option<Statistics>) {
    let mut footer = ParquetMetaDataReader::new()
        .parse_and_finish(&File::open(scratch.path(name)).unwrap())
        .unwrap()
        .into_builder();
    let mut groups = footer.take_row_groups();
    let chunk = &mut groups.last_mut().unwrap().columns_mut()[0];
    let bare = chunk.clone().into_builder().clear_statistics().set_column_index_offset(None);
    *chunk = statistics
        .into_iter()
        .fold(bare, |chunk, statistics| chunk.set_statistics(statistics))
        .build()
        .unwrap();
    let mut bytes = scratch.read(name);
    ParquetMetaDataWriter::new(&mut bytes, &footer.set_row_groups(groups).build()).finish().unwrap();
    scratch.write(name, bytes);
}

#[tokio::test]
async fn statistics_that_leave_values_out_are_not_used() {
    let scratch = Scratch::new();
    let integers = |values: &[Option<i64>]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    write(&scratch, "partial.parquet", vec![integers(&[Some(1)]), integers(&[Some(9)])]);
    restate(&scratch, "partial.parquet", None);
    assert_eq!(scratch.rows("SELECT max(x) FROM '$dir/partial.parquet'").await, ["9"]);

    write(&scratch, "uncounted.parquet", vec![integers(&[Some(1), None])]);
    restate(&scratch, "uncounted.parquet", Some(Statistics::int64(Some(1), Some(1), None, None, false)));
    assert_eq!(scratch.rows("SELECT count(*) FROM '$dir/uncounted.parquet' WHERE x IS NULL").await, ["1"]);

    write(&scratch, "signed.parquet", vec![Arc::new(StringArray::from(vec!["é", "a", "b"]))]);
    let signed = Statistics::byte_array(Some("é".into()), Some("b".into()), None, Some(0), true);
    restate(&scratch, "signed.parquet", Some(signed));
    assert_eq!(scratch.rows("SELECT x FROM '$dir/signed.parquet' WHERE x = 'a'").await, ["a"]);
}

#[tokio::test]
async fn sparks_timestamps_reach_from_the_year_1_to_9999() {
    let scratch = Scratch::new();
    let schema = parse_message_type("message spark { required int96 t; }").unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let julian_days = [1_721_426, 2_459_375, 5_373_484].map(|day| Int96::from(vec![1000, 0, day]));
    column.typed::<Int96Type>().write_batch(&julian_days, None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    scratch.write("t.parquet", file.into_inner().unwrap());

    let times = ["0001-01-01T00:00:00.000001", "2021-06-09T00:00:00.000001", "9999-12-31T00:00:00.000001"];
    assert_eq!(scratch.rows("FROM '$dir/t.parquet'").await, times);
    let serving = bowyer::udfs::install(SessionContext::new(), Arc::new(bowyer::udfs::ModelRegistry::new()));
    let frame = serving.read_parquet(scratch.expand("$dir/t.parquet"), Default::default()).await.unwrap();
    assert_eq!(crate::support::cells(&frame.collect().await.unwrap()).unwrap().concat(), times);
}

#[tokio::test]
async fn dictionaries_hold_for_a_whole_table() {
    let scratch = Scratch::new();
    let names = |part: usize| -> ArrayRef {
        let values = StringArray::from_iter_values((0..100).map(|k| format!("{part}_{k}")));
        Arc::new(DictionaryArray::new(Int8Array::from_iter_values(0..100), Arc::new(values)))
    };
    write(&scratch, "d/a.parquet", vec![names(0), names(1)]);
    write(&scratch, "d/b.parquet", vec![names(2)]);
    let mut sorted = scratch.rows("SELECT x FROM '$dir/d' ORDER BY x").await;
    sorted.dedup();
    assert_eq!(sorted.len(), 300);

    // pandas stores plain booleans, and notes that they were a category.
    let noted = Field::new_dictionary("x", DataType::Int8, DataType::Boolean, false);
    let mut properties = WriterProperties::default();
    add_encoded_arrow_schema_to_metadata(&Schema::new(vec![noted]), &mut properties);
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let flags =
        RecordBatch::try_from_iter([("x", Arc::new(BooleanArray::from(vec![false, true, true])) as _)])
            .unwrap();
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), flags.schema(), options).unwrap();
    writer.write(&flags).unwrap();
    scratch.write("flags.parquet", writer.into_inner().unwrap());
    assert_eq!(scratch.rows("FROM '$dir/flags.parquet'").await, ["false", "true", "true"]);
}

#[tokio::test]
async fn lists_from_polars_and_pyarrow_share_a_folder() {
    let scratch = Scratch::new();
    let large = LargeListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(0.5), None])]);
    let fixed =
        FixedSizeListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(3.0), Some(4.0)])], 2);
    let item = Arc::new(Field::new("element", DataType::Int32, true));
    let plain =
        ListArray::new(item, OffsetBuffer::from_lengths([2]), Arc::new(Int32Array::from(vec![1, 2])), None);
    write(&scratch, "a.parquet", vec![Arc::new(plain)]);
    write(&scratch, "b.parquet", vec![Arc::new(large)]);
    write(&scratch, "c.parquet", vec![Arc::new(fixed)]);
    assert_eq!(scratch.rows("FROM '$dir'").await, ["[0.5, NULL]", "[1.0, 2.0]", "[3.0, 4.0]"]);
}

#[tokio::test]
async fn a_page_with_a_wrong_checksum_is_refused_by_its_files_name() {
    let scratch = Scratch::new();
    let mut bytes = std::fs::read("testdata/checksums.parquet").unwrap();
    scratch.write("d/whole.parquet", &bytes);
    assert_eq!(scratch.rows("SELECT sum(x) FROM '$dir/d'").await, ["4950"]);
    bytes[400] ^= 1;
    scratch.write("d/damaged.parquet", &bytes);
    scratch.fails("SELECT sum(x) FROM '$dir/d'", &["damaged.parquet", "checksum"]).await;
}

#[tokio::test]
async fn long_integers_keep_their_digits_or_are_refused() {
    let scratch = Scratch::new();
    scratch.write(
        "a.json",
        "{\"id\":18446744073709551615,\"b\":{\"c\":[-123456789012345678901234]}}\n{\"id\":1}\n",
    );
    assert_eq!(
        scratch.rows("FROM '$dir/a.json'").await,
        ["NULL|1", "{c: [-123456789012345678901234]}|18446744073709551615"]
    );
    scratch.write("b.json", "{\"id\":9007199254740993}\n{\"id\":0.5}\n");
    scratch.fails("FROM '$dir/b.json'", &["\"id\"", "too long for a float"]).await;
    scratch.write("c.json", "{\"id\":1}\n{\"id\":2,}\n");
    scratch.fails("FROM '$dir/c.json'", &["c.json", "line 2"]).await;

    for format in ["parquet", "csv", "json"] {
        scratch.rows(&format!("COPY (SELECT 9007199254740993 AS id) TO '$dir/{format}/a.{format}'")).await;
        scratch.rows(&format!("COPY (SELECT 0.5 AS id) TO '$dir/{format}/b.{format}'")).await;
        scratch
            .fails(&format!("FROM '$dir/{format}'"), &["\"id\"", &format!("a.{format}"), "too long"])
            .await;
    }
}

#[tokio::test]
async fn a_data_frames_index_is_no_feature() {
    let scratch = Scratch::new();
    scratch.write("a.csv", ",x,label\n5,1,0.5\n9,2,1.5\n");
    scratch.write("b.csv", "Unnamed: 0,x,label\n5,1,0.5\n9,2,1.5\n");
    scratch
        .rows("COPY (SELECT x, label, x AS __index_level_0__ FROM '$dir/a.csv') TO '$dir/c.parquet'")
        .await;
    scratch.write("d.csv", ",,x,label\n5,7,1,0.5\n9,8,2,1.5\n");
    for file in ["a.csv", "b.csv", "c.parquet", "d.csv"] {
        scratch
            .rows(&format!("CREATE OR REPLACE MODEL m OPTIONS (n_estimators = 1) AS FROM '$dir/{file}'"))
            .await;
        assert_eq!(
            cell(&scratch.ctx, "SELECT string_agg(feature, ',') FROM feature_importance('m')").await,
            "x"
        );
    }
}

#[tokio::test]
async fn an_arrow_file_may_have_metadata() {
    let scratch = Scratch::new();
    let schema = Schema::new(vec![Field::new("x", DataType::Int64, true)])
        .with_metadata([("pandas".into(), "{}".into())].into());
    let mut writer = FileWriter::try_new(Vec::new(), &schema).unwrap();
    writer
        .write(&RecordBatch::try_new(schema.into(), vec![Arc::new(Int64Array::from(vec![1, 2]))]).unwrap())
        .unwrap();
    scratch.write("a.feather", writer.into_inner().unwrap());
    scratch.rows("CREATE TABLE t AS FROM '$dir/a.feather'").await;
    assert_eq!(scratch.rows("SELECT sum(x) FROM '$dir/a.feather'").await, ["3"]);
}

#[tokio::test]
async fn a_declared_integer_loses_no_fraction() {
    let scratch = Scratch::new();
    scratch.write("d/a.json", r#"{"a":2.0,"b":[3]}"#);
    scratch.rows("CREATE EXTERNAL TABLE t (a INT, b INT[]) STORED AS JSON LOCATION '$dir/d/'").await;
    assert_eq!(scratch.rows("FROM t").await, ["2|[3]"]);
    for (row, column) in [(r#"{"a":1.7}"#, "\"a\""), (r#"{"b":[1,0.5]}"#, "\"b\"")] {
        scratch.write("d/b.json", row);
        scratch.fails("FROM t", &["b.json", column, "fractions"]).await;
    }
}
