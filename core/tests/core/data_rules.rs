//! What each Arrow type means as a feature, a label or a weight.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int8Type, Int32Type, TimeUnit, i256};
use bowyer_core::{Memory, Model, Params, Survey};

use crate::support::*;

/// Trains on one feature whose rows have the labels 0, 1, 2, ... and checks that all are told apart.
#[track_caller]
fn memorized(feature: &dyn Array) -> Model {
    let labels = Vec::from_iter((0..feature.len()).map(|row| row as f64));
    let table = batch!["x" => feature, "label" => doubles(labels.clone())];
    let model = Model::from_bytes(&fit(&table, &memorize()).to_bytes()).unwrap();
    assert_close(&margins(&model, &table), &labels, 1e-3);
    // Enough rows for the vector search.
    let many = pick(&table, (0..100).map(|row| row % feature.len()));
    assert_close(&margins(&model, &many), &floats(&many["label"]), 1e-3);
    model
}

fn rounded(model: &Model, feature: &dyn Array) -> Vec<f64> {
    margins(model, &batch!["x" => feature]).into_iter().map(f64::round).collect()
}

#[test]
fn neighbouring_numbers_of_every_type_are_told_apart() {
    use DataType::*;
    let small = Int32Array::from(vec![Some(0), Some(1), Some(2), None]);
    for data_type in [
        Int8,
        Int16,
        Int64,
        UInt8,
        UInt16,
        UInt32,
        UInt64,
        Float16,
        Float32,
        Float64,
        Date32,
        Time32(TimeUnit::Second),
    ] {
        memorized(&cast(&small, &data_type).unwrap());
    }
    for data_type in [
        Decimal32(5, 2),
        Decimal64(12, 3),
        Decimal128(38, 30),
        Decimal256(70, 60),
        Dictionary(Int8.into(), Int64.into()),
    ] {
        memorized(&cast(&small, &data_type).unwrap());
    }
    let large =
        Int64Array::from(vec![i64::MIN, i64::MIN + 1, 1 << 60, (1 << 60) + 1, i64::MAX - 1, i64::MAX]);
    for data_type in [
        Int64,
        Timestamp(TimeUnit::Nanosecond, None),
        Duration(TimeUnit::Microsecond),
        Time64(TimeUnit::Nanosecond),
        Date64,
    ] {
        memorized(&cast(&large, &data_type).unwrap());
    }
    memorized(&BooleanArray::from(vec![Some(true), None, Some(false)]));
    memorized(&UInt64Array::from(vec![0, u64::MAX - 1, u64::MAX]));
    let huge = i256::from(10).pow_wrapping(75);
    memorized(
        &Decimal256Array::from(vec![huge, huge + i256::ONE, -huge]).with_precision_and_scale(76, 0).unwrap(),
    );
    memorized(&doubles([
        f64::NEG_INFINITY,
        f64::MIN,
        0.0,
        5e-324,
        1.0,
        1.0f64.next_up(),
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ]));
    memorized(&Float32Array::from(vec![f32::NEG_INFINITY, 1.0, 1.0f32.next_up(), f32::MAX, f32::INFINITY]));
    memorized(&doubles((0..255).map(|step| 51.5 + f64::from(step) * 1e-9)));
}

#[test]
fn trees_shows_a_threshold_between_integers_that_f32_merges() {
    let trees = memorized(&Int32Array::from(vec![16_777_216, 16_777_217])).trees();
    assert_eq!(floats(&trees["threshold"])[0], 16_777_216.5);
    assert_close(
        &[1, 2].map(|node| floats(&trees["base"])[node] + floats(&trees["value"])[node]),
        &[0.0, 1.0],
        1e-6,
    );
}

#[test]
fn prediction_converts_within_a_family() {
    let decimals =
        |values: Vec<i128>, scale| Decimal128Array::from(values).with_precision_and_scale(38, scale).unwrap();
    let model = memorized(&decimals(vec![10, 11, 200], 2));
    assert_eq!(rounded(&model, &decimals(vec![1000, 1049, 1050, 20_000], 4)), [0.0, 0.0, 1.0, 2.0]);
    assert_eq!(rounded(&model, &Float32Array::from(vec![0.1, 0.11, 2.0])), [0.0, 1.0, 2.0]);
    assert_eq!(rounded(&model, &Int8Array::from(vec![0, 1, 2])), [0.0, 1.0, 2.0]);
    assert_eq!(
        rounded(&memorized(&doubles([0.1, 0.11, 2.0])), &decimals(vec![10, 11, 200], 2)),
        [0.0, 1.0, 2.0]
    );

    let model = memorized(&Date32Array::from(vec![19_000, 19_001]));
    let nanos = |day: i64| day * 86_400_000_000_000;
    assert_eq!(
        rounded(&model, &TimestampNanosecondArray::from(vec![nanos(19_000), nanos(19_001)])),
        [0.0, 1.0]
    );
    let message = model.predict(&batch!["x" => doubles([1.0])]).unwrap_err().to_string();
    assert_mentions(&message, &["x", "a date", "Float64"]);
}

#[test]
fn categories_are_compared_by_value_in_every_layout() {
    use DataType::*;
    let values =
        [Some("café"), Some("東京"), Some(""), None, Some("a value too long to stand inside a view")];
    let model = memorized(&StringArray::from(values.to_vec()));
    let reversed = StringArray::from_iter(values.into_iter().rev());
    let runs =
        RunEndEncoded(Field::new("run_ends", Int32, false).into(), Field::new("values", Utf8, true).into());
    for data_type in
        [LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView, Dictionary(UInt16.into(), Utf8.into()), runs]
    {
        assert_eq!(
            rounded(&model, &cast(&reversed, &data_type).unwrap()),
            [4.0, 3.0, 2.0, 1.0, 0.0],
            "{data_type}"
        );
    }
    memorized(&FixedSizeBinaryArray::try_from_iter([[0xff, 0], [0xff, 1]].into_iter()).unwrap());
}

#[test]
fn dictionaries_slices_and_null_slots_give_the_model_of_a_compact_copy() {
    let (table, options) = (mixed_table(3000, 0, 1), options![n_estimators = 4, subsample = 0.8]);
    let disguise = |part: &RecordBatch| {
        let padded = pick(part, [0, 0, 0].into_iter().chain(0..part.num_rows())).slice(3, part.num_rows());
        let shops: DictionaryArray<Int32Type> = padded["shop"].as_string::<i32>().iter().collect();
        let gappy = floats(&padded["gappy"]);
        let nulls = NullBuffer::from_iter(gappy.iter().map(|x| !x.is_nan()));
        let gappy = Float64Array::new(
            gappy.iter().map(|&x| if x.is_nan() { 999.0 } else { x }).collect(),
            Some(nulls),
        );
        batch![
            "smooth" => padded["smooth"], "gappy" => gappy, "level" => padded["level"], "is_first" => padded["is_first"],
            "colour" => padded["colour"], "shop" => shops, "label" => padded["label"],
        ]
    };
    let mut batches = Vec::from_iter(split(&table, 700).iter().map(disguise));
    batches.insert(0, batches[0].slice(0, 0));
    assert_eq!(try_fit(&batches, &options).unwrap().to_bytes(), fit(&table, &options).to_bytes());
}

#[test]
fn rare_and_unseen_categories_share_a_trained_bucket_apart_from_null() {
    let value = |row: usize| [Some("common".to_owned()), Some(format!("rare {row}")), None][row % 3].clone();
    let table = batch!["x" => StringArray::from_iter((0..90).map(value)), "label" => doubles((0..90).map(|row| f64::from(row % 3)))];
    let model = fit(&table, &memorize().with("max_categories", 1));
    assert_eq!(
        rounded(&model, &StringArray::from(vec![Some("common"), Some("unseen"), None])),
        [0.0, 1.0, 2.0]
    );
}

#[test]
fn numeric_categories_match_across_types() {
    let table = batch!["x" => Int32Array::from(vec![10, 20, 30]), "label" => doubles([5.0, 0.0, 5.0])];
    let model = fit(&table, &memorize().with("categorical", ["x"]).with("max_depth", 1));
    let decimals = Decimal128Array::from(vec![1000, 2000]).with_precision_and_scale(9, 2).unwrap();
    assert_eq!(rounded(&model, &decimals), [5.0, 0.0]);
    assert_eq!(rounded(&model, &doubles([30.0, 20.0])), [5.0, 0.0]);
}

#[test]
fn a_vector_is_its_elements() {
    let (table, options) = (mixed_table(20_000, 0, 2), options![n_estimators = 4]);
    let absent = |row: usize| row < 9000 || row.is_multiple_of(7);
    let [a, b] = ["smooth", "gappy"].map(|name| floats(&table[name]));
    let lists = (0..20_000).map(|row| (!absent(row)).then(|| [Some(a[row]), Some(b[row])]));
    let lists = ListArray::from_iter_primitive::<Float64Type, _, _>(lists);
    let flat = |values: &[f64]| {
        Float64Array::from_iter((0..20_000).map(|row| (!absent(row)).then_some(values[row])))
    };
    let flat = batch!["a" => flat(&a), "b" => flat(&b), "label" => table["label"]];
    let expected = margins(&fit(&flat, &options), &flat);
    let item = Arc::new(Field::new("item", DataType::Float64, true));
    for data_type in
        [lists.data_type().clone(), DataType::FixedSizeList(item.clone(), 2), DataType::ListView(item)]
    {
        let nested = batch!["v" => cast(&lists, &data_type).unwrap(), "label" => table["label"]];
        let model = fit(&nested, &options);
        assert_eq!(margins(&model, &nested), expected);
        assert!(texts(&model.feature_importance()["feature"]).contains(&"v[2]".to_owned()));
    }
    let ragged =
        ListArray::from_iter_primitive::<Int8Type, _, _>([Some(vec![Some(1)]), Some(vec![Some(1), Some(2)])]);
    assert_mentions(
        &refusal(&batch!["v" => ragged, "label" => doubles([0.0, 1.0])], &options),
        &["v", "one length"],
    );
}

#[test]
fn null_that_training_never_saw_takes_the_heavier_side_as_trees_shows() {
    for (heavy, side) in [(0.0, "left"), (1.0, "right")] {
        let x = [0.0, 1.0, heavy, heavy];
        let model = fit(&batch!["x" => doubles(x), "label" => doubles(x)], &memorize());
        assert_eq!(texts(&model.trees()["missing"])[0], side);
        assert_eq!(rounded(&model, &NullArray::new(1)), [heavy]);
    }
}

#[test]
fn columns_are_found_by_name() {
    let (a, b) = (doubles([0.0, 1.0, 2.0]), doubles([7.0, 7.0, 7.0]));
    let model = fit(&batch!["a" => a, "b" => b, "label" => a], &memorize());
    assert_close(&margins(&model, &batch!["B" => b, "extra" => b, "a" => a]), &[0.0, 1.0, 2.0], 1e-4);
    assert_mentions(&model.predict(&batch!["a" => a]).unwrap_err().to_string(), &["feature column b"]);
}

#[test]
fn classes_come_back_in_the_labels_own_type() {
    let x = doubles((0..60).map(|row| f64::from(row % 3)));
    let labels: [ArrayRef; 6] = [
        Arc::new(StringArray::from_iter_values((0..60).map(|row| ["b", "a", "c"][row % 3]))),
        Arc::new(BinaryArray::from_iter_values((0..60).map(|row| [0xfd + row as u8 % 3]))),
        Arc::new(Int16Array::from_iter_values((0..60).map(|row| [10, -1, 2][row % 3]))),
        Arc::new(Float32Array::from_iter_values((0..60).map(|row| [0.1, 1e20, -2.5][row % 3]))),
        Arc::new(
            Decimal128Array::from_iter_values((0..60).map(|row| [150, -5, 0][row % 3]))
                .with_precision_and_scale(5, 2)
                .unwrap(),
        ),
        Arc::new(BooleanArray::from_iter((0..60).map(|row| Some(row % 3 == 0)))),
    ];
    for label in labels {
        let table = batch!["x" => x, "label" => label];
        let model = fit(&table, &options![objective = "multi:softprob", n_estimators = 20]);
        assert_eq!(&Model::from_bytes(&model.to_bytes()).unwrap().predict(&table).unwrap(), &label);
    }
}

#[test]
fn the_positive_class_is_never_guessed_between_strings() {
    let table = batch![
        "x" => doubles((0..80).map(|row| f64::from(row % 2))),
        "label" => StringArray::from_iter_values((0..80).map(|row| ["ham", "spam"][row % 2])),
    ];
    let both = fit(&table, &options![n_estimators = 20]).predict_proba(&table).unwrap();
    assert_eq!(both.as_struct().column_names(), ["ham", "spam"]);
    let ham =
        fit(&table, &options![n_estimators = 20, positive_class = "ham"]).predict_proba(&table).unwrap();
    assert_close(&floats(&ham), &floats(both.as_struct().column(0)), 1e-5);
    assert!(floats(&ham)[0] > 0.8);
    assert_mentions(&refusal(&table, &options![positive_class = "eggs"]), &["'eggs'", "'ham' or 'spam'"]);
}

#[test]
fn large_labels_keep_their_small_differences() {
    let labels = [1.7e12, 1.7e12 + 1.0, 1.7e12 + 2.0];
    let table = batch!["x" => doubles([0.0, 1.0, 2.0]), "label" => doubles(labels)];
    assert_close(&margins(&fit(&table, &memorize()), &table), &labels, 1e-15);
}

#[test]
fn bad_labels_weights_and_columns_are_named() {
    let (x, none) = (doubles([1.0, 2.0, 3.0]), options![]);
    let with_label =
        |label: &dyn Array| refusal(&batch!["x" => x, "Price" => label], &options![label = "price"]);
    assert_mentions(
        &with_label(&Int32Array::from(vec![Some(10), None, Some(10)])),
        &["1 row", "WHERE \"Price\" IS NOT NULL"],
    );
    assert_mentions(
        &with_label(&doubles([f64::NAN, f64::NAN, 1.0])),
        &["2 rows", "WHERE NOT isnan(\"Price\")"],
    );
    assert_mentions(&with_label(&doubles([f64::INFINITY, 0.0, 1.0])), &["infinite", "WHERE abs(\"Price\")"]);
    assert_mentions(&with_label(&Int32Array::from(vec![1, 2, 3])), &["multi:softprob", "reg:squarederror"]);
    assert_mentions(&with_label(&BooleanArray::from(vec![true; 3])), &["true in every row"]);
    let weighted =
        batch!["x" => x, "label" => x, "w" => Float64Array::from(vec![Some(-1.0), None, Some(1.0)])];
    assert_mentions(&refusal(&weighted, &options![weight = "w"]), &["2 rows", "WHERE w BETWEEN 0"]);
    assert_mentions(&refusal(&weighted.slice(0, 0), &none), &["no rows"]);
    assert_mentions(&refusal(&batch!["x" => x], &none), &["label column label", "has x"]);
    assert_mentions(&refusal(&batch!["label" => x], &none), &["no feature"]);
    assert_mentions(
        &refusal(&batch!["x" => x, "x" => x, "label" => x], &none),
        &["two features are named x"],
    );
    let intervals = IntervalYearMonthArray::from(vec![1, 2, 3]);
    assert_mentions(&refusal(&batch!["gap" => intervals, "label" => x], &none), &["gap", "Interval"]);
    let batches =
        [batch!["x" => x, "label" => x], batch!["x" => StringArray::from(vec!["a"; 3]), "label" => x]];
    assert_mentions(&try_fit(&batches, &none).unwrap_err().to_string(), &["x has the type Utf8"]);
}

#[test]
fn rows_that_change_between_the_passes_are_refused() {
    let (table, params) = (mixed_table(100, 0, 3), Params::parse(&options![]).unwrap());
    for second in [table.slice(0, 99), pick(&table, (0..101).map(|row| row % 100)), mixed_table(100, 0, 4)] {
        let survey = Survey::new(&table.schema(), &params.data, &Memory::unlimited()).unwrap();
        survey.add(&table).unwrap();
        let builder = survey.finish().unwrap();
        assert_mentions(
            &builder.add(&second).and_then(|()| builder.finish()).unwrap_err().to_string(),
            &["input changed"],
        );
    }
}

#[test]
fn a_narrow_cluster_in_a_wide_spread_gets_its_share_of_bins() {
    let mut random = Random(5);
    let x = Vec::from_iter(
        (0..50_000).map(|row| if row % 10 == 0 { random.bell() * 30.0 } else { 40.7 + random.unit() * 1e-4 }),
    );
    let table = batch!["x" => doubles(x.clone()), "label" => doubles(x.iter().map(|x| ((x - 40.7) * 1e4).clamp(0.0, 1.0)))];
    let thresholds = floats(&fit(&table, &memorize()).trees()["threshold"]);
    assert!(thresholds.iter().filter(|cut| (40.7..40.7001).contains(*cut)).count() > 220);
}
