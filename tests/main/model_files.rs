//! Other trainers' files, explanations and the report, through SQL.

use crate::scratch::Scratch;

const ROWS: &str = "'testdata/peers/rows.parquet'";

#[tokio::test]
async fn a_model_without_names_takes_columns_a_vector_or_a_libsvm_map() {
    let scratch = Scratch::new();
    scratch.rows("CREATE MODEL m FROM 'testdata/peers/xgb_sparse.json'").await;
    scratch.write("a.svm", "1 0:0.5 2:-1.5 3:2\n");
    let by_map = scratch.rows("SELECT predict_proba('m') FROM '$dir/a.svm'").await;
    assert_eq!(scratch.rows("SELECT predict_proba('m', 0.5, NULL, -1.5, 2)").await, by_map);
    assert_eq!(scratch.rows("SELECT predict_proba('m', [0.5, NULL, -1.5, 2])").await, by_map);
    assert_ne!(scratch.rows("SELECT predict_proba('m', 0.5, NULL, NULL, 2)").await, by_map);
    let listed = |arguments: &str| format!("SELECT predict_margin('m', {arguments}) FROM {ROWS}");
    assert_eq!(
        scratch.rows(&listed("tenths, gappy, zeros, code")).await,
        scratch.rows(&listed("[tenths, gappy, zeros, code]")).await
    );
    scratch.fails("SELECT predict('m', 1, 2)", &["4 features by position, not 2"]).await;
    scratch.fails("SELECT predict('m', [1, 2])", &["4 and 2"]).await;
}

#[tokio::test]
async fn formats_follow_extension_and_content() {
    let scratch = Scratch::new();
    scratch.rows("CREATE MODEL m FROM 'testdata/peers/lgb_classes.txt'").await;
    let classes = |model: &str| format!("SELECT predict('{model}') FROM {ROWS}");
    for (target, start) in [
        ("a.json'", "{\"learner\""),
        ("a.UBJ'", "{L"),
        ("a.model'", "BOWYER"),
        ("a.v2'", "BOWYER"),
        ("a.old' OPTIONS (format = 'bowyer')", "BOWYER"),
        ("a.bin' OPTIONS (format = 'xgboost')", "{\"learner\""),
    ] {
        let file = target.split('\'').next().unwrap();
        scratch
            .rows(&format!("EXPORT MODEL m TO '$dir/{target}; CREATE OR REPLACE MODEL n FROM '$dir/{file}'"))
            .await;
        assert!(scratch.read(file).starts_with(start.as_bytes()), "{file}");
        assert_eq!(scratch.rows(&classes("n")).await, scratch.rows(&classes("m")).await);
    }
    scratch.rows("EXPORT MODEL m TO '$dir/a.html'").await;
    assert!(String::from_utf8(scratch.read("a.html")).unwrap().contains("<h1>m</h1>"));
    scratch.fails("CREATE MODEL o FROM '$dir/a.html'", &["a.html", "does not start as a model"]).await;
    scratch.fails("CREATE MODEL o FROM '$dir/a.json' OPTIONS (format = 'lightgbm')", &["LightGBM"]).await;
    scratch.fails("EXPORT MODEL m TO '$dir/b/'", &["is a folder"]).await;
    scratch.fails("EXPORT MODEL m TO '$dir/b' OPTIONS (format = 'lightgbm')", &["read, not written"]).await;
    for file in ["m.onnx", "m.txt", "m.json.gz"] {
        scratch.fails(&format!("EXPORT MODEL m TO '$dir/{file}'"), &[".bowyer", ".ubj", ".html"]).await;
        scratch.fails(&format!("CREATE MODEL o FROM '$dir/{file}'"), &["Cannot access"]).await;
    }
}

#[tokio::test]
async fn an_import_takes_what_its_file_does_not_record() {
    let scratch = Scratch::new();
    for (file, options) in [
        ("xgb_missing", "missing = -999"),
        ("xgb_3_0_codes", "categories = {town: ['Oslo', 'Bern', 'Rome']}"),
        ("xgb_margin", "format = 'xgboost', base_margin = 'margin'"),
    ] {
        let path = format!("testdata/peers/edges/{file}");
        scratch.rows(&format!("CREATE OR REPLACE MODEL m FROM '{path}.json' OPTIONS ({options})")).await;
        let query = format!("SELECT max(abs(predict('m') - expected)) < 1e-5 FROM '{path}.parquet'");
        assert_eq!(scratch.rows(&query).await, ["true"], "{file}");
    }
    scratch
        .fails("CREATE MODEL n FROM 'testdata/peers/edges/xgb_3_0_codes.json'", &["town", "'codes'"])
        .await;
}

#[tokio::test]
async fn explanations_are_reached_by_name() {
    let scratch = Scratch::new();
    scratch.rows("CREATE MODEL m FROM 'testdata/peers/xgb_binary.json'").await;
    let terms =
        ["tenths", "gappy", "zeros", "code", "town", "size"].map(|name| format!("c['features']['{name}']"));
    let query = format!(
        "SELECT max(abs(c['bias'] + {} - margin)) < 1e-6, min(cardinality(leaves)) FROM \
         (SELECT predict_contrib('m') AS c, predict_margin('m') AS margin, predict_leaf('m') AS leaves FROM {ROWS})",
        terms.join(" + ")
    );
    assert_eq!(scratch.rows(&query).await, ["true|3"]);
}
