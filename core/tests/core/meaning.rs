//! Training and scoring agree on what a value means.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use bowyer_core::{Model, Options};

use crate::support::*;

fn strings(values: &[&str]) -> StringArray {
    StringArray::from(values.to_vec())
}

/// A tree that gives each of the feature's rows its number, after a trip through its file.
fn numbering(feature: &dyn Array) -> Model {
    trained(feature, &memorize())
}

fn trained(feature: &dyn Array, options: &Options) -> Model {
    let table = batch!["x" => feature, "label" => doubles((0..feature.len()).map(|row| row as f64))];
    let table = pick(&table, (0..40 * feature.len()).map(|row| row % feature.len()));
    Model::from_bytes(&fit(&table, options).to_bytes()).unwrap()
}

fn both_kinds(feature: &dyn Array) -> [Model; 2] {
    [numbering(feature), trained(feature, &options![model_type = "fm", objective = "reg:squarederror"])]
}

fn scores(model: &Model, feature: &dyn Array) -> Vec<f64> {
    margins(model, &batch!["x" => feature])
}

#[track_caller]
fn assert_rows(model: &Model, feature: &dyn Array, rows: &[u8]) {
    assert_close(&scores(model, feature), &Vec::from_iter(rows.iter().map(|&row| row.into())), 1e-3);
}

#[track_caller]
fn assert_refused(model: &Model, feature: &dyn Array, parts: &[&str]) {
    assert_mentions(&model.predict(&batch!["x" => feature]).unwrap_err().to_string(), parts);
}

fn tags(rows: &[&[&str]]) -> ListArray {
    let mut lists = ListBuilder::new(StringBuilder::new());
    rows.iter().for_each(|row| lists.append_value(row.iter().map(Some)));
    lists.finish()
}

fn maps(rows: &[&[(&str, f64)]]) -> MapArray {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Float64Builder::new());
    for row in rows {
        maps.keys().extend(row.iter().map(|entry| Some(entry.0)));
        maps.values().extend(row.iter().map(|entry| Some(entry.1)));
        maps.append(true).unwrap();
    }
    maps.finish()
}

#[test]
fn a_category_in_another_case_spacing_or_unicode_form_is_the_known_one() {
    let known = ["Paris", "lyon", "NICE", "Orl\u{e9}ans", "Straße", " 12", "34", "ab"];
    let typed = ["paris", "LYON", "nice ", "ORLE\u{301}ANS", "STRASSE", "12", "\u{a0}34\t", "\u{ff21}b"];
    for model in both_kinds(&strings(&known)) {
        assert_eq!(scores(&model, &strings(&typed)), scores(&model, &strings(&known)));
        let explained = |values| model.predict_contrib(&batch!["x" => strings(values)]).unwrap();
        assert_eq!(&explained(&typed), &explained(&known));
    }
    // Vocabularies in one case have no index.
    assert_rows(&numbering(&strings(&["a1", "b2", "c3"])), &strings(&["A1", "B2", " c3"]), &[0, 1, 2]);
    assert_rows(&numbering(&strings(&["A1", "B2", "C3"])), &strings(&["a1", "b2", "C3 "]), &[0, 1, 2]);
}

#[test]
fn a_spelling_of_several_known_categories_is_unseen() {
    for known in [["us", "US", "fr"], ["Us", "US ", "fr"], ["us", "Us", "fr"]] {
        assert_rows(&numbering(&strings(&known)), &strings(&known), &[0, 1, 2]);
        let [_, machine] = both_kinds(&strings(&known));
        assert_eq!(scores(&machine, &strings(&["uS"])), scores(&machine, &strings(&["other"])));
    }
    // Bytes have no case.
    let bytes = |values: &[&str]| cast(&strings(values), &DataType::Binary).unwrap();
    let [_, machine] = both_kinds(&bytes(&["a", "b", "c"]));
    assert_eq!(scores(&machine, &bytes(&["A"])), scores(&machine, &bytes(&["other"])));
}

#[test]
fn training_reads_rare_and_held_out_spellings_as_prediction_does() {
    let city = ["Paris", "Lyon", "Paris", "Lyon", "paris", "Nice", "LYON", "Lille"];
    let table = batch![
        "x" => StringArray::from_iter_values((0..80).map(|row| city[row % 8])),
        "tags" => tags(&Vec::from_iter((0..80).map(|row| [&["red"][..], &[], &[], &["RED"]][row % 2 + row / 60 * 2]))),
        "held" => BooleanArray::from_iter((0..80).map(|row| Some(row >= 60))),
        "label" => doubles((0..80).map(|row| f64::from(row % 8))),
    ];
    let model = fit(&table, &memorize().with("max_categories", 2).with("validation", "held"));
    let logged = ["training", "validation"].map(|part| floats(&model.summary()[part])[0]);
    let measured = [table.slice(0, 60), table.slice(60, 20)].map(|rows| metric(&model, &rows, "rmse"));
    assert_close(&logged, &measured, 1e-6);
}

#[test]
fn tags_and_keys_in_another_spelling_are_the_known_ones() {
    let known = tags(&[&[], &["red"], &["Blue"], &["red", "Blue"]]);
    for model in both_kinds(&known) {
        let typed = tags(&[&["green"], &["RED", "Red ", "red"], &["blue"], &["BLUE", "Red"]]);
        assert_eq!(scores(&model, &typed), scores(&model, &known));
    }
    let known = maps(&[&[("size", 1.0)], &[("size", 2.0)], &[("size", 3.0)]]);
    for model in both_kinds(&known) {
        let typed =
            maps(&[&[("Size", 1.0)], &[("SIZE", 3.0), ("size", 2.0)], &[("Size", 1.0), ("SIZE", 3.0)]]);
        assert_eq!(scores(&model, &typed), scores(&model, &known));
    }
}

#[test]
fn a_tag_that_no_tree_tests_is_not_taken_for_one_that_is() {
    let table = batch!["x" => tags(&[&["A"], &["a"], &[], &["b"]]), "label" => doubles([1.0, 0.0, 0.0, 0.0])];
    assert_rows(&fit(&table, &memorize()), &table["x"], &[1, 0, 0, 0]);
}

#[test]
fn files_that_do_not_ask_for_it_match_categories_exactly() {
    let file = std::fs::read(testdata("models/penguins-fm.v1.bowyer")).unwrap();
    let model = Model::from_bytes(&file).unwrap();
    assert!(model.to_bytes() == file);
    let row = read_parquet("penguins.parquet").slice(0, 1);
    let on = |species| margins(&model, &with_column(&row, "species", strings(&[species])));
    assert_eq!(on("gentoo"), on("Emperor"));
    assert_ne!(on("Gentoo"), on("Emperor"));
}

#[test]
fn many_unseen_values_are_worth_a_hint() {
    for model in both_kinds(&strings(&["a", "b", "c"])).map(Model::counting_unseen) {
        let rows = batch![
            "x" => StringArray::from(vec![Some("a"), Some("B"), Some("c"), Some("new"), None]),
            "label" => doubles([0.0; 5]),
        ];
        margins(&model, &rows);
        assert_mentions(&model.take_unseen_hints().concat(), &["25% of the values of x"]);
        margins(&model, &pick(&rows, (0..100).map(|row| if row < 9 { 3 } else { 0 })));
        assert_eq!(model.take_unseen_hints(), [""; 0]);

        // As on a worker, whose model comes from a file.
        let part = Model::from_bytes(&model.to_bytes()).unwrap().evaluation(&rows.schema()).unwrap();
        part.add(&rows).unwrap();
        model.evaluation(&rows.schema()).unwrap().merge(&part.into_sums());
        assert_mentions(&model.take_unseen_hints().concat(), &["25% of the values of x"]);
    }
    let [_, machine] = both_kinds(&tags(&[&["a"], &["b"], &[]])).map(Model::counting_unseen);
    scores(&machine, &tags(&[&["a", "new"]]));
    assert_mentions(&machine.take_unseen_hints().concat(), &["50% of the values of x"]);
}

const HOUR: i64 = 3600;

fn clock(hours: &[i64]) -> TimestampSecondArray {
    hours.iter().map(|hour| Some(hour * HOUR)).collect()
}

#[test]
fn times_with_and_without_a_zone_do_not_mix() {
    let (naive, zoned) = (clock(&[1, 2, 3]), clock(&[1, 2, 3]).with_timezone("+02:00"));
    let dates = Date32Array::from(vec![0, 1, 2]);
    let model = numbering(&zoned);
    assert_rows(&model, &zoned.clone().with_timezone("-05:00"), &[0, 1, 2]);
    assert_refused(&model, &naive, &["x was a timestamp with a time zone", "x AT TIME ZONE"]);
    assert_refused(&model, &dates, &["with a time zone"]);
    assert_refused(&numbering(&naive), &zoned, &["without a time zone", "to_local_time(x"]);
    assert_refused(&numbering(&dates), &zoned, &["a date without a time zone"]);
    assert_refused(&trained(&zoned, &memorize().with("categorical", ["x"])), &naive, &["with a time zone"]);

    let lists = |times: &TimestampSecondArray| {
        let element = Arc::new(Field::new_list_field(times.data_type().clone(), true));
        ListArray::new(element, OffsetBuffer::from_lengths([1; 3]), Arc::new(times.clone()), None)
    };
    assert_refused(&numbering(&lists(&zoned)), &lists(&naive), &["with a time zone"]);

    let more = batch!["x" => naive, "label" => doubles([0.0, 1.0, 2.0])];
    assert_mentions(&refusal(&more, &options![].continuing(model)), &["with a time zone"]);
}

#[test]
fn a_file_that_records_no_zone_takes_any_time() {
    let mut bytes = numbering(&clock(&[1, 2, 3]).with_timezone("+02:00")).to_bytes();
    // Under another name the field is skipped.
    let field = bytes.windows(10).position(|window| window == b"time\xa5Zoned").unwrap();
    bytes[field] = b'l';
    let checksum = crc32fast::hash(&bytes[24..]);
    bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
    assert_rows(&Model::from_bytes(&bytes).unwrap(), &clock(&[1, 2, 3]), &[0, 1, 2]);
}

#[test]
fn a_timestamp_given_for_a_date_is_its_day() {
    let dates = Date32Array::from(vec![-1, 0, 1]);
    for model in [numbering(&dates), trained(&dates, &memorize().with("categorical", ["x"]))] {
        assert_rows(&model, &clock(&[-1, 23, 25]), &[0, 1, 2]);
        assert_rows(&model, &strings(&["1969-12-31", "1970-01-01 18:00:00"]), &[0, 1]);
    }
}

#[test]
fn numbers_booleans_and_dates_are_the_strings_that_read_as_they_do() {
    let model = numbering(&strings(&["A1", "101", "1.50", "TRUE", "2024-01-31", "007", "7", "1e3"]));
    assert_rows(&model, &Int64Array::from(vec![101, 7, 1000]), &[1, 6, 7]);
    assert_rows(&model, &doubles([1.5, 101.0]), &[2, 1]);
    assert_rows(&model, &BooleanArray::from(vec![true]), &[3]);
    assert_rows(&model, &cast(&strings(&["2024-01-31"]), &DataType::Date32).unwrap(), &[4]);
    assert_eq!(scores(&model, &Int64Array::from(vec![5])), scores(&model, &strings(&["other"])));

    let versions = numbering(&strings(&["1.1", "1.10", "beta"]));
    assert_refused(&versions, &doubles([1.1]), &["x", "several of its categories read as 1.1"]);
    for unlike in [DataType::Boolean, DataType::Date32] {
        assert_mentions(&versions.check_types([&unlike]).unwrap_err().to_string(), &["x was a string"]);
    }
    assert!(numbering(&strings(&["a", "b", "NA"])).check_types([&DataType::Int64]).is_err());
}

#[test]
fn a_null_among_numbers_is_the_word_that_it_can_only_have_been() {
    let codes = Int64Array::from(vec![Some(101), None]);
    let of = |known: &[Option<&str>]| numbering(&StringArray::from(known.to_vec()));
    assert_rows(&of(&[Some("A1"), Some("101"), Some("NA")]), &codes, &[1, 2]);
    assert_rows(&of(&[Some("A1"), Some("101"), None]), &codes, &[1, 2]);
    assert_refused(&of(&[None, Some("101"), Some("NA")]), &codes, &["x", "as text"]);
    assert_refused(&of(&[Some("-"), Some("101"), Some("NA")]), &codes, &["x", "as text"]);
}

#[test]
fn text_is_parsed_for_a_feature_that_was_a_number_a_boolean_or_a_time() {
    let large = 1 << 60;
    let numbers = Int64Array::from(vec![Some(7), Some(large), Some(large + 1), None]);
    for model in [numbering(&numbers), trained(&numbers, &memorize().with("categorical", ["x"]))] {
        let cells = ["007", &large.to_string(), &format!(" {}", large + 1), "N/A", ""];
        assert_rows(&model, &strings(&cells), &[0, 1, 2, 3, 3]);
        assert_rows(&model, &StringArray::from(vec![Some("7.0"), Some("NaN"), None]), &[0, 3, 3]);
        assert_refused(&model, &strings(&["7", "seven"]), &["feature x was a number", "'seven'"]);
        assert_refused(&model, &strings(&["2024-01-31"]), &["'2024-01-31'"]);
    }
    let flags = BooleanArray::from(vec![Some(false), Some(true), None]);
    assert_rows(&numbering(&flags), &strings(&["False", "TRUE", "?"]), &[0, 1, 2]);
    let times = Time32SecondArray::from(vec![60, 120]);
    assert_rows(&numbering(&times), &strings(&["00:01:00", "00:02"]), &[0, 1]);

    let model = numbering(&clock(&[1, 2, 3]).with_timezone("+00:00"));
    let cells = ["1970-01-01T01:00:00Z", "1970-01-01 04:00:00+02:00", "9999-12-31T00:00:00Z"];
    assert_rows(&model, &strings(&cells), &[0, 1, 2]);
    assert_refused(
        &model,
        &strings(&["1970-01-01 01:00:00"]),
        &["with a time zone", "'1970-01-01 01:00:00'"],
    );
    assert_refused(&numbering(&clock(&[1, 2])), &strings(&cells), &["without a time zone"]);
}

#[test]
fn labels_are_read_as_they_were_in_training() {
    let x = doubles([0.0, 1.0, 2.0]);
    let rows = |label: &dyn Array| batch!["x" => x, "label" => label];
    let alike = |trained: &dyn Array, options: &Options, name, given: &dyn Array| {
        let model = fit(&rows(trained), options);
        assert_eq!(metric(&model, &rows(given), name), metric(&model, &rows(trained), name));
        model
    };
    let (classes, amounts) = (options![objective = "multi:softprob", n_estimators = 3], memorize());
    alike(&strings(&["yes", "no", "Maybe"]), &classes, "mlogloss", &strings(&["Yes", "NO ", "maybe"]));
    alike(&strings(&["1.0", "2.50", "3"]), &classes, "mlogloss", &doubles([1.0, 2.5, 3.0]));
    let flags = BooleanArray::from(vec![true, false, true]);
    alike(&strings(&["TRUE", "FALSE", "TRUE"]), &options![], "logloss", &flags);
    alike(&flags, &options![], "logloss", &strings(&["true", "FALSE", "True"]));
    alike(&Int32Array::from(vec![7, 8, 10]), &classes, "mlogloss", &strings(&["007", "08", "10"]));
    let model = alike(&x, &amounts, "rmse", &strings(&["00", "1", "2.0"]));

    let bad = rows(&strings(&["0", "1", "two"]));
    let message = model.evaluation(&bad.schema()).unwrap().add(&bad).unwrap_err().to_string();
    assert_mentions(&message, &["the label label was a number", "'two'"]);
}

#[test]
fn an_evaluation_needs_the_weights_groups_and_margins_of_training() {
    let column = doubles([0.0, 1.0, 2.0, 3.0]);
    let table = batch!["x" => column, "label" => column, "extra" => doubles([1.0, 1.0, 9.0, 9.0])];
    let lacking = table.project(&[0, 1]).unwrap();
    for role in ["weight", "group", "base_margin"] {
        let model = fit(&table, &options![n_estimators = 2].with(role, "extra"));
        assert_mentions(&model.evaluation(&lacking.schema()).err().unwrap().to_string(), &[role, "extra"]);

        let name = if role == "group" { "ndcg" } else { "rmse" };
        let as_text = with_column(&table, "extra", strings(&["01", "01", "09", "09"]));
        assert_eq!(metric(&model, &as_text, name), metric(&model, &table, name));
    }
}
