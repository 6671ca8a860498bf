//! SHAP values, leaves and the report, against the model's table of trees.

use arrow::array::{
    Array, AsArray, Float64Builder, ListArray, MapBuilder, RecordBatch, StringArray, StringBuilder,
};
use arrow::datatypes::Float64Type;
use bowyer_core::Model;

use crate::support::*;

/// Columns `x0`, `x1`, ... and a label in which they interact.
fn table(rows: usize, width: usize) -> (Vec<Vec<f64>>, RecordBatch) {
    let mut random = Random(7);
    let mut cell = || if random.below(9) == 0 { f64::NAN } else { random.below(6) as f64 };
    let columns = Vec::from_iter((0..width).map(|_| Vec::from_iter((0..rows).map(|_| cell()))));
    let label =
        (0..rows).map(|row| columns.iter().fold(1.0, |sum, column| (sum + column[row].max(0.5)).sin() + sum));
    let batch = (0..width).fold(batch!["label" => doubles(label)], |batch, at| {
        with_column(&batch, &format!("x{at}"), doubles(columns[at].clone()))
    });
    (columns, batch)
}

struct Trees {
    features: Vec<Option<usize>>,
    missing: Vec<String>,
    numbers: [Vec<f64>; 5],
}

impl Trees {
    fn of(model: &Model) -> Self {
        let table = model.trees();
        Self {
            features: texts(&table["feature"]).iter().map(|name| name[1..].parse().ok()).collect(),
            missing: texts(&table["missing"]),
            numbers: ["node", "right_node", "threshold", "cover", "value"].map(|name| floats(&table[name])),
        }
    }

    fn roots(&self) -> impl Iterator<Item = usize> {
        (0..self.features.len()).filter(|&at| self.numbers[0][at] == 0.0)
    }

    /// The expected value under the node `at`, knowing the features in the set `known`.
    fn expected(&self, at: usize, row: &[f64], known: usize) -> f64 {
        let [node, right, threshold, cover, value] = &self.numbers;
        let Some(feature) = self.features[at] else { return value[at] };
        let (left, right) = (at + 1, at + (right[at] - node[at]) as usize);
        if known >> feature & 1 == 0 {
            let part = |child: usize| cover[child] * self.expected(child, row, known);
            return (part(left) + part(right)) / (cover[left] + cover[right]);
        }
        let goes_left = row[feature] < threshold[at] || row[feature].is_nan() && self.missing[at] == "left";
        self.expected(if goes_left { left } else { right }, row, known)
    }
}

#[test]
fn contributions_are_shapley_sums() {
    const WIDTH: usize = 7;
    let (columns, batch) = table(400, WIDTH);
    let factorial = |n: usize| (1..=n).product::<usize>() as f64;
    for depth in [1, 2, 5, 14] {
        let model = fit(&batch, &options![n_estimators = 3, max_depth = depth, min_child_weight = 0]);
        let (trees, found) = (Trees::of(&model), floats(&model.predict_contrib(&batch).unwrap()));
        for row in (0..400).step_by(21) {
            let cells = Vec::from_iter(columns.iter().map(|column| column[row]));
            let worth = |known| trees.roots().map(|root| trees.expected(root, &cells, known)).sum::<f64>();
            let worth = Vec::from_iter((0..1 << WIDTH).map(worth));
            for feature in 0..WIDTH {
                let shares = (0..1usize << WIDTH).filter(|known| known >> feature & 1 == 0).map(|known| {
                    let size = known.count_ones() as usize;
                    factorial(size)
                        * factorial(WIDTH - 1 - size)
                        * (worth[known | 1 << feature] - worth[known])
                });
                assert_close(
                    &[found[(1 + feature) * 400 + row]],
                    &[shares.sum::<f64>() / factorial(WIDTH)],
                    1e-12,
                );
            }
        }
    }
}

/// Every number under `array` in one row.
fn total(array: &dyn Array, row: usize) -> f64 {
    match (array.as_struct_opt(), array.as_list_opt::<i32>(), array.as_map_opt()) {
        (Some(fields), ..) => fields.columns().iter().map(|field| total(field, row)).sum(),
        (_, Some(lists), _) => floats(&lists.value(row)).iter().sum(),
        (.., Some(maps)) => floats(maps.value(row).column(1)).iter().sum(),
        _ => array.as_primitive::<Float64Type>().value(row),
    }
}

#[test]
fn contributions_of_every_kind_of_input_sum_to_the_margin() {
    let (rows, mut random) = (1100, Random(3));
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Float64Builder::new());
    for _ in 0..rows {
        maps.keys().append_value(format!("k{}", random.below(20)));
        maps.values().append_value(random.unit());
        maps.append(true).unwrap();
    }
    let lists = (0..rows).map(|_| Some([Some(random.bell()), Some(1.0), Some(random.bell())]));
    let (lists, maps) = (ListArray::from_iter_primitive::<Float64Type, _, _>(lists), maps.finish());
    for (classes, options) in [
        (0, options![base_margin = "smooth"]),
        (2, options![objective = "multi:softprob"]),
        (3, options![objective = "multi:softprob"]),
    ] {
        let batch =
            with_column(&with_column(&mixed_table(rows, classes, 1), "v", lists.clone()), "m", maps.clone());
        let model = fit(&batch, &options.with("n_estimators", 4).with("max_depth", 9));
        let found = model.predict_contrib(&batch).unwrap();
        let parts = if classes == 3 { found.as_struct().columns().to_vec() } else { vec![found] };
        let totals = Vec::from_iter(parts.iter().flat_map(|part| (0..rows).map(move |row| total(part, row))));
        assert_close(&totals, &margins(&model, &batch), 1e-5);
    }
}

#[test]
fn a_path_of_a_thousand_features_is_explained() {
    // One chain, whose last leaf is 1 and all others 0. The features are alike, so they share equally.
    const DEPTH: i32 = 1000;
    let list = |item: &dyn Fn(i32) -> f64, count| {
        Vec::from_iter((0..count).map(|at| item(at).to_string())).join(" ")
    };
    let text = format!(
        "tree\nnum_tree_per_iteration=1\nmax_feature_idx={}\nobjective=regression\nfeature_names={}\nTree=0\n\
         num_leaves={}\nnum_cat=0\nsplit_feature={1}\nsplit_gain={zeros}\nthreshold={zeros}\ndecision_type={zeros}\n\
         left_child={}\nright_child={}\nleaf_value={zeros} 1\nleaf_count={} {}\ninternal_count={}\nend of trees",
        DEPTH - 1,
        list(&f64::from, DEPTH),
        DEPTH + 1,
        list(&|at| f64::from(!at), DEPTH),
        list(&|at| f64::from(if at + 1 == DEPTH { !DEPTH } else { at + 1 }), DEPTH),
        list(&|at| 0.01 * 0.99f64.powi(at), DEPTH),
        0.99f64.powi(DEPTH),
        list(&|at| 0.99f64.powi(at), DEPTH),
        zeros = list(&|_| 0.0, DEPTH),
    );
    let row = (0..DEPTH).map(|at| (at.to_string(), std::sync::Arc::new(doubles([1.0])) as _));
    let model = Model::from_lightgbm(text.as_bytes()).unwrap();
    let found = floats(&model.predict_contrib(&RecordBatch::try_from_iter(row).unwrap()).unwrap());
    assert_close(&found[1..], &[(1.0 - 0.99f64.powi(DEPTH)) / f64::from(DEPTH); DEPTH as usize], 1e-8);
    assert_close(&[found.iter().sum()], &[1.0], 1e-12);
}

#[test]
fn leaves_are_the_nodes_whose_values_make_the_margin() {
    let (_, batch) = table(2500, 4);
    let model = fit(&batch, &options![n_estimators = 5]);
    let (trees, base) = (Trees::of(&model), floats(&model.trees()["base"])[0]);
    let leaves = model.predict_leaf(&batch).unwrap();
    let sums = leaves.as_list::<i32>().iter().map(|nodes| {
        let values = trees
            .roots()
            .zip(floats(&nodes.unwrap()))
            .map(|(root, node)| trees.numbers[4][root + node as usize]);
        base + values.sum::<f64>()
    });
    assert_close(&Vec::from_iter(sums), &margins(&model, &batch), 1e-6);
}

#[test]
fn the_report_shows_effects_and_keeps_names_as_text() {
    let names = StringArray::from(vec!["<img src=x>", "</svg>&", "\"><b"]);
    let batch = batch!["<script>" => names, "</title>" => doubles([0.0, 3.0, 12.0])];
    let page = fit(&batch, &memorize().with("label", "</title>")).to_html("<i>").unwrap();
    assert_mentions(
        &page,
        &[
            "&lt;script&gt;",
            "&lt;img src=x&gt;",
            "&lt;/svg&gt;&amp;",
            "&lt;i&gt;",
            "Learning curve",
            "max_depth",
        ],
    );
    assert!(["<script", "<img", "<i>", "\"><b<", "NaN"].iter().all(|markup| !page.contains(markup)));
    // The effects are 7, -2 and -5, from the top down.
    let xs = Vec::from_iter(
        page.split("cx=\"").skip(1).map(|rest| rest.split('"').next().unwrap().parse::<f64>().unwrap()),
    );
    let (high, low) = (xs[0], xs[xs.len() - 1]);
    assert!(xs.iter().any(|x| ((x - low) / (high - low) - 0.25).abs() < 0.01), "{xs:?}");
}

#[test]
fn the_report_on_factors_ranks_each_features_values() {
    let shops = StringArray::from_iter_values((0..300).map(|row| ["<low>", "mid", "high"][row % 3]));
    let batch = batch!["shop" => shops, "label" => doubles((0..300).map(|row| f64::from(row % 3) + 0.5))];
    let page = fit(&batch, &options![model_type = "fm", epochs = 10]).to_html("m").unwrap();
    let places =
        ["high", "mid", "&lt;low&gt;"].map(|value| page.find(&format!("<title>{value}</title>")).unwrap());
    assert!(places.is_sorted(), "{places:?}");
}
