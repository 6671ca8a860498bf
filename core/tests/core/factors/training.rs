//! What machines learn, and what they refuse.

use arrow::array::{Array, AsArray, BooleanArray};
use bowyer_core::{Model, Params, XgboostSyntax};

use super::*;

const SOLVERS: [(&str, &str); 3] = [("fm", "vb"), ("fm", "adagrad"), ("mvm", "adagrad")];

fn setting(model: &Model, name: &str) -> String {
    let table = model.describe();
    texts(&table["value"]).swap_remove(texts(&table["name"]).iter().position(|own| own == name).unwrap())
}

#[test]
fn with_nothing_tuned_a_machine_finds_planted_factors() {
    for (model_type, solver) in SOLVERS {
        let options = machine(model_type).with("solver", solver);
        let error = metric(&fit(&ratings(20_000, false, 1), &options), &ratings(3000, false, 2), "rmse");
        assert!(error < if solver == "vb" { 1.03 } else { 1.15 } * NOISE, "{model_type} {solver}: {error}");
        // A linear model stays above 0.6.
        let loss = metric(&fit(&ratings(20_000, true, 1), &options), &ratings(3000, true, 2), "logloss");
        assert!(loss < if solver == "vb" { 0.25 } else { 0.35 }, "{model_type} {solver}: {loss}");
    }
}

#[test]
fn the_solver_follows_from_the_data_and_the_options() {
    let (table, options) = (ratings(200, false, 1), machine("fm").with("epochs", 1));
    assert_eq!(setting(&fit(&table, &options), "solver"), "'vb'");
    assert_eq!(setting(&fit(&table, &options.clone().with("reg_factors", 3)), "solver"), "'adagrad'");
    assert_eq!(setting(&fit(&with_sparse(&table, 1.0, 1), &options), "solver"), "'adagrad'");
}

#[test]
fn ids_without_training_rows_add_nothing() {
    let table = ratings(2000, false, 1);
    let users = texts(&table["user"]);
    // The weight takes u0 out of training, and the mark u1.
    let table = with_column(&table, "w", doubles(users.iter().map(|user| f64::from(user != "u0"))));
    let table =
        with_column(&table, "held", BooleanArray::from_iter(users.iter().map(|user| Some(user == "u1"))));
    let rows = batch![
        "user" => StringArray::from(vec![Some("u0"), Some("u1"), Some("nobody"), None, Some("nobody")]),
        "item" => Int32Array::from(vec![3, 3, 3, 3, -1]),
    ];
    for (model_type, solver) in SOLVERS {
        let options =
            machine(model_type).with("solver", solver).with("weight", "w").with("validation", "held");
        let model = fit(&table, &options.with("epochs", 5));
        let scores = margins(&model, &rows);
        assert!(scores[..4] == [scores[0]; 4] && scores[4].abs() < 1.0, "{solver}: {scores:?}");
        assert_eq!(setting(&model, "ids"), "98");
    }
}

#[test]
fn weights_margins_and_units_are_honoured() {
    let rows = 0..4000;
    let table = batch![
        "a" => StringArray::from_iter_values(rows.clone().map(|row| ["x", "y"][row % 2])),
        "b" => StringArray::from_iter_values(rows.clone().map(|_| "z")),
        "w" => doubles(rows.clone().map(|row| [3e9, 1e9][row / 2 % 2])),
        "start" => doubles(rows.clone().map(|row| (row % 7) as f64 * 1e12)),
        "label" => doubles(rows.map(|row| (row % 7 + row % 2 + row / 2 % 2 * 4) as f64 * 1e12)),
    ];
    for (model_type, solver) in SOLVERS {
        let options = options![
            model_type = model_type,
            solver = solver,
            weight = "w",
            base_margin = "start",
            epochs = 30
        ];
        let scores = margins(&fit(&table, &options), &table.slice(0, 2));
        assert_close(&[scores[0] / 1e12, scores[1] / 1e12], &[1.0, 3.0], 0.05);
    }
}

#[test]
fn numbers_and_vectors_are_cut_into_bins() {
    let mut random = Random(1);
    let points = Vec::from_iter((0..6000).map(|_| [random.bell(), random.bell()]));
    let vectors = points.iter().map(|point| Some([Some(point[0] * 1e30), Some(point[1])]));
    let table = batch![
        "v" => arrow::array::ListArray::from_iter_primitive::<arrow::datatypes::Float64Type, _, _>(vectors),
        "idle" => doubles((0..6000).map(|_| random.unit())),
        "label" => doubles(points.iter().map(|point| point[0] * point[1].abs())),
    ];
    let model = fit(&table.slice(0, 5000), &options![model_type = "fm"]);
    assert!(metric(&model, &table.slice(5000, 1000), "rmse") < 0.2);
    let importance = model.feature_importance();
    assert_eq!(texts(&importance["feature"]), ["v[1]", "v[2]", "idle"]);
    // The label has the variance 1, of which E|b|² is the first's alone, and the rest is shared.
    assert_close(&floats(&importance["gain"]), &[0.83, 0.17, 0.0], 0.05);
    assert_mentions(&model.to_html("m").unwrap(), &["<h3>v[1]</h3>", "variance"]);
}

#[test]
fn a_feature_may_have_more_ids_than_trees_allow() {
    let rows = 0..70_000;
    let table = batch![
        "user_id" => Int32Array::from_iter_values(rows.clone()),
        "label" => doubles(rows.map(|row| f64::from(row % 3))),
    ];
    let options = options![model_type = "fm", epochs = 2, rank = 0, learning_rate = 5, reg_linear = 0];
    let model = fit(&table, &options.clone().with("categorical", ["user_id"]));
    assert!(metric(&Model::from_bytes(&model.to_bytes()).unwrap(), &table, "rmse") < 0.4);
    assert_mentions(&model.to_html("m").unwrap(), &["<h3>user_id</h3>"]);
    assert_mentions(&texts(&fit(&table, &options).describe()["value"]).concat(), &["name it in categorical"]);
}

#[test]
fn extreme_sparse_values_give_finite_scores() {
    let values = [1e300, f64::INFINITY, f64::NAN, -1e30, 1e-300, 0.0, 2.0];
    let bags = (0..700).map(|row| vec![(row % 5, values[row as usize % 7]), (i64::MIN + row % 2, 1.0)]);
    let table =
        batch!["bag" => sparse_column(bags), "label" => doubles((0..700).map(|row| f64::from(row % 2)))];
    let model = fit(&table, &options![model_type = "fm", epochs = 20]);
    assert!(metric(&model, &table, "auc") > 0.99);
    let unseen = batch!["bag" => sparse_column([vec![], vec![(9, 1.0)], vec![(0, 3e38), (i64::MIN, -3e38)]])];
    let scores = margins(&model, &unseen);
    assert!(scores[0] == scores[1] && scores[2].is_finite());
}

#[test]
fn training_that_diverges_recovers_or_fails() {
    let table = ratings(5000, false, 1);
    for model_type in ["fm", "mvm"] {
        let options = machine(model_type).with("epochs", 10).with("reg_factors", 0).with("reg_linear", 0);
        let model = fit(&table, &options.clone().with("learning_rate", 1000));
        let error = metric(&model, &table, "rmse");
        assert!(error < 2.0 * NOISE, "{model_type}: {error}");
        assert_mentions(&setting(&model, ""), &["diverged", "learning_rate divided by"]);
        assert_mentions(
            &refusal(&table, &options.with("learning_rate", 1e30)),
            &["diverged", "lower learning_rate"],
        );
    }
}

#[test]
fn a_continued_machine_keeps_known_ids_and_learns_new_ones() {
    let (table, test) = (ratings(20_000, false, 1), ratings(3000, false, 2));
    let part = |table: &RecordBatch, is_new: bool| {
        let users = texts(&table["user"]);
        pick(table, (0..users.len()).filter(|&row| users[row].ends_with('7') == is_new))
    };
    for (model_type, solver) in SOLVERS {
        let first = fit(&part(&table, false), &machine(model_type).with("solver", solver).with("epochs", 20));
        let second = fit(&part(&table, true), &options![epochs = 20].continuing(first.clone()));
        let error = |model: &Model, is_new| metric(model, &part(&test, is_new), "rmse");
        assert!(
            error(&second, true) < 0.5 * error(&first, true),
            "{model_type} {solver}: {}",
            error(&second, true)
        );
        assert!(
            error(&second, false) < 1.1 * error(&first, false),
            "{model_type} {solver}: {}",
            error(&second, false)
        );
        assert_eq!((setting(&second, "rounds"), second.model_type()), ("40".into(), model_type));
        for (options, cause) in [
            (options![rank = 3], "rank = 3"),
            (options![views = [["item"]]], "views"),
            (options![max_bin = 5], "max_bin"),
            (options![model_type = "gbdt"], "model_type"),
        ] {
            assert_mentions(&refusal(&table, &options.continuing(first.clone())), &[cause, "init_model's"]);
        }
    }
}

#[test]
fn one_new_user_does_not_change_what_items_mean() {
    let rows = |users: std::ops::Range<usize>| {
        let pairs =
            Vec::from_iter(users.flat_map(|user| (0..400).map(move |row| (user, row % 4, row / 4 % 2))));
        let label = |&(user, item, noise): &(usize, usize, usize)| {
            [13.0, 7.0][(user + item) % 2] + 0.1 * noise as f64
        };
        batch![
            "user" => StringArray::from_iter_values(pairs.iter().map(|pair| pair.0.to_string())),
            "item" => Int32Array::from_iter_values(pairs.iter().map(|pair| pair.1 as i32)),
            "label" => doubles(pairs.iter().map(label)),
        ]
    };
    let first = fit(&rows(0..6), &machine("fm").with("rank", 2));
    let second = fit(&rows(7..8), &options![epochs = 10].continuing(first));
    let errors = [0..6, 7..8].map(|users| metric(&second, &rows(users), "rmse"));
    assert!(errors[0] < 0.2 && errors[1] < 0.2, "{errors:?}");
}

#[test]
fn continuing_starts_from_the_same_scores() {
    let table = |seed, size| with_sparse(&mixed_table(800, 0, seed), size, seed);
    let first = fit(&table(1, 2.0), &options![model_type = "fm", epochs = 5]);
    let second = fit(&table(2, 7.0), &options![epochs = 1].continuing(first.clone()));
    assert_eq!(floats(&second.summary()["constant"]), [metric(&first, &table(2, 7.0), "rmse")]);
}

#[test]
fn mistakes_are_named() {
    let table = ratings(200, false, 1);
    for (options, parts) in [
        (machine("fm").with("n_estimators", 3), ["n_estimators", "give epochs"]),
        (machine("fm").with("subsample", 0.5), ["subsample", "'gbdt'"]),
        (options![epochs = 3], ["epochs", "'fm' or 'mvm'"]),
        (options![max_categories = 70_000], ["max_categories", "65000"]),
        (machine("fm").with("objective", "reg:absoluteerror"), ["'reg:absoluteerror'", "'reg:squarederror'"]),
        (machine("fm").with("solver", "vb").with("eta", 0.1), ["'vb'", "learning_rate"]),
        (machine("mvm").with("solver", "vb"), ["'vb'", "'mvm'"]),
        (machine("fm").with("views", [["usr"]]), ["usr", "did you mean user"]),
        (machine("fm").with("views", [["user"], ["user"]]), ["user", "twice"]),
        (machine("mvm").with("views", [["user", "item"]]), ["'mvm'", "two views"]),
    ] {
        assert_mentions(&refusal(&table, &options), &parts);
    }
    let for_trees = load(std::slice::from_ref(&table), &Params::parse(&options![]).unwrap()).unwrap();
    assert_mentions(
        &for_trees.params_for(&options![model_type = "fm"]).unwrap_err().to_string(),
        &["not built for"],
    );
    let model = fit(&table, &machine("fm"));
    assert_mentions(&model.to_xgboost(XgboostSyntax::Json).unwrap_err().to_string(), &["only trees"]);
    assert_mentions(&model.predict_leaf(&table).unwrap_err().to_string(), &["needs trees"]);
    assert!(model.factors()["vector"].as_list::<i32>().is_null(0) && model.trees().num_rows() == 0);
}

#[test]
fn a_machine_survives_its_file_and_damage_never_panics() {
    let table = with_sparse(&mixed_table(200, 2, 1), 3.0, 1);
    let model =
        fit(&table, &options![model_type = "mvm", epochs = 1, rank = 1, max_bin = 2, max_categories = 1]);
    let loaded = Model::from_bytes(&model.to_bytes()).unwrap();
    assert_eq!((margins(&loaded, &table), loaded.factors()), (margins(&model, &table), model.factors()));
    crate::model_file::damage(&model, &table.slice(0, 5), 4000);
}
