//! The learner against a plain `f64` one that tries every split on the rows themselves.

use arrow::array::{RecordBatch, StringArray};
use bowyer_core::Options;

use crate::support::*;

#[derive(Clone, Copy)]
struct Naive {
    classes: usize,
    rounds: usize,
    eta: f64,
    lambda: f64,
    alpha: f64,
    gamma: f64,
    min_child_weight: f64,
    max_depth: usize,
    max_leaves: usize,
}

const PLAIN: Naive = Naive {
    classes: 0,
    rounds: 5,
    eta: 0.3,
    lambda: 1.0,
    alpha: 0.0,
    gamma: 0.0,
    min_child_weight: 3.0,
    max_depth: 3,
    max_leaves: 0,
};

struct Table {
    features: Vec<Vec<f64>>,
    labels: Vec<f64>,
    weights: Vec<f64>,
}

type Derivatives = [(f64, f64)];

impl Naive {
    fn options(&self) -> Options {
        let objective = ["reg:squarederror", "", "binary:logistic", "multi:softprob"][self.classes];
        options![
            objective = objective,
            weight = "w",
            n_estimators = self.rounds,
            eta = self.eta,
            lambda = self.lambda,
            alpha = self.alpha,
            gamma = self.gamma,
            min_child_weight = self.min_child_weight,
            max_depth = self.max_depth,
            max_leaves = self.max_leaves,
        ]
    }

    /// A leaf's value, gain and weight.
    fn leaf(&self, rows: &[usize], derivatives: &Derivatives) -> (f64, f64, f64) {
        let (g, h) =
            rows.iter().fold((0.0, 0.0), |(g, h), &row| (g + derivatives[row].0, h + derivatives[row].1));
        let g = f64::signum(g) * (f64::abs(g) - self.alpha).max(0.0);
        (-g / (h + self.lambda), g * g / (h + self.lambda), h)
    }

    fn best_split(
        &self,
        table: &Table,
        rows: &[usize],
        derivatives: &Derivatives,
    ) -> Option<(f64, [Vec<usize>; 2])> {
        let mut best: Option<(f64, [Vec<usize>; 2])> = None;
        for feature in &table.features {
            let mut cuts = Vec::from_iter(rows.iter().map(|&row| feature[row]).filter(|x| !x.is_nan()));
            cuts.sort_by(f64::total_cmp);
            cuts.dedup();
            for (&cut, missing_left) in cuts.iter().flat_map(|cut| [(cut, true), (cut, false)]) {
                let goes_left =
                    |row: &&usize| if feature[**row].is_nan() { missing_left } else { feature[**row] < cut };
                let sides: [Vec<usize>; 2] = rows.iter().partition::<Vec<usize>, _>(goes_left).into();
                let [left, right] = sides.each_ref().map(|rows| self.leaf(rows, derivatives));
                let gain = left.1 + right.1 - self.leaf(rows, derivatives).1;
                let heavy_enough = left.2.min(right.2) >= self.min_child_weight;
                if heavy_enough && gain > best.as_ref().map_or(self.gamma + 1e-9, |best| best.0) {
                    best = Some((gain, sides));
                }
            }
        }
        best
    }

    fn add_tree(&self, table: &Table, derivatives: &Derivatives, scores: &mut [f64]) {
        let leaf = |rows: Vec<usize>, depth: usize| {
            let split = self
                .best_split(table, &rows, derivatives)
                .filter(|_| self.max_depth == 0 || depth < self.max_depth);
            (rows, depth, split)
        };
        let mut leaves = vec![leaf((0..scores.len()).collect(), 0)];
        while leaves.len() != self.max_leaves {
            let gain = |at: &usize| leaves[*at].2.as_ref().map_or(0.0, |split| split.0);
            let best = (0..leaves.len()).max_by(|a, b| gain(a).total_cmp(&gain(b))).unwrap();
            if gain(&best) == 0.0 {
                break;
            }
            let (_, depth, split) = leaves.swap_remove(best);
            leaves.extend(split.unwrap().1.map(|rows| leaf(rows, depth + 1)));
        }
        for (rows, ..) in leaves {
            let value = self.eta * self.leaf(&rows, derivatives).0;
            rows.iter().for_each(|&row| scores[row] += value);
        }
    }

    fn margins(&self, table: &Table) -> Vec<f64> {
        let Table { labels, weights, .. } = table;
        let rows = 0..labels.len();
        let mean = |of: &dyn Fn(f64) -> f64| {
            rows.clone().map(|row| weights[row] * of(labels[row])).sum::<f64>() / weights.iter().sum::<f64>()
        };
        let bases = match self.classes {
            0 => vec![mean(&|y| y)],
            2 => vec![(mean(&|y| y) / mean(&|y| 1.0 - y)).ln()],
            classes => (0..classes).map(|class| mean(&|y| f64::from(y == class as f64)).ln()).collect(),
        };
        let mut scores = Vec::from_iter(bases.iter().map(|&base| vec![base; labels.len()]));
        for _ in 0..self.rounds {
            let before = scores.clone();
            for (output, scores) in scores.iter_mut().enumerate() {
                let derivatives = Vec::from_iter(rows.clone().map(|row| {
                    let (score, label) = (before[output][row], labels[row]);
                    let (g, h) = match self.classes {
                        0 => (score - label, 1.0),
                        2 => (1.0 / (1.0 + (-score).exp()) - label, 1.0 / (2.0 + 2.0 * score.cosh())),
                        classes => {
                            let p = score.exp() / before.iter().map(|scores| scores[row].exp()).sum::<f64>();
                            (
                                p - f64::from(label == output as f64),
                                p * (1.0 - p) * classes as f64 / (classes - 1) as f64,
                            )
                        }
                    };
                    (g * weights[row], h * weights[row])
                }));
                self.add_tree(table, &derivatives, scores);
            }
        }
        scores.concat()
    }

    fn trained_margins(&self, table: &Table) -> Vec<f64> {
        margins(&fit(&table.batch(), &self.options()), &table.batch())
    }
}

impl Table {
    fn new(rows: usize, classes: usize, seed: u64) -> Self {
        let mut random = Random(seed);
        let mut feature = |values: usize, missing: f64| {
            Vec::from_iter(
                (0..rows)
                    .map(|_| if random.unit() < missing { f64::NAN } else { random.below(values) as f64 }),
            )
        };
        let features = vec![feature(2, 0.0), feature(12, 0.0), feature(30, 0.2), feature(5, 0.5)];
        let label = |row: usize| {
            let x =
                |feature: usize| if features[feature][row].is_nan() { 9.0 } else { features[feature][row] };
            let signal = x(0) + (x(1) / 2.0).sin() + x(2) * x(3) / 100.0 + random.bell();
            if classes == 0 { signal } else { signal.floor().clamp(0.0, classes as f64 - 1.0) }
        };
        let labels = Vec::from_iter((0..rows).map(label));
        Self { features, labels, weights: (0..rows).map(|_| 0.5 + random.unit()).collect() }
    }

    fn batch(&self) -> RecordBatch {
        let column = |values: &Vec<f64>| doubles(values.iter().copied());
        let features = self.features.iter().enumerate();
        let start = batch!["label" => column(&self.labels), "w" => column(&self.weights)];
        features.fold(start, |batch, (number, feature)| {
            with_column(&batch, &format!("x{number}"), column(feature))
        })
    }
}

#[test]
fn trees_match_the_naive_learner() {
    let variants = [
        PLAIN,
        Naive { lambda: 20.0, alpha: 2.0, ..PLAIN },
        Naive { gamma: 4.0, max_depth: 5, ..PLAIN },
        Naive { min_child_weight: 25.0, lambda: 0.0, ..PLAIN },
        Naive { max_depth: 0, max_leaves: 14, rounds: 3, ..PLAIN },
        Naive { max_depth: 4, max_leaves: 9, rounds: 3, ..PLAIN },
    ];
    for (seed, variant) in variants.into_iter().enumerate() {
        for classes in [0, 2, 3] {
            let (naive, table) = (Naive { classes, ..variant }, Table::new(500, classes, seed as u64));
            assert_close(&naive.trained_margins(&table), &naive.margins(&table), 1e-4);
        }
    }
}

#[test]
fn one_huge_label_does_not_round_the_others_away() {
    let mut table = Table::new(500, 0, 7);
    // The two cancel, and no split can part them, so the gradients span nine digits in every round.
    (table.labels[0], table.labels[1], table.weights[0], table.weights[1]) = (1e9, -1e9, 1.0, 1.0);
    table.features.iter_mut().for_each(|feature| feature[1] = feature[0]);
    let naive = Naive { lambda: 0.0, ..PLAIN };
    assert_close(&naive.trained_margins(&table), &naive.margins(&table), 0.05);
}

#[test]
fn light_rows_still_count_beside_heavy_ones() {
    for classes in [0, 2] {
        let mut table = Table::new(600, classes, 8);
        table
            .weights
            .iter_mut()
            .zip(&table.features[0])
            .for_each(|(weight, group)| *weight *= 1.0 + 1e7 * group);
        // With the label set apart by weight too, the first split separates the light rows.
        table
            .labels
            .iter_mut()
            .zip(&table.features[0])
            .filter(|row| *row.1 == 1.0)
            .for_each(|row| *row.0 = 1.0);
        let naive = Naive { classes, rounds: 2, ..PLAIN };
        assert_close(&naive.trained_margins(&table), &naive.margins(&table), 1e-3);
    }
}

#[test]
fn a_class_of_one_in_ten_thousand_matches_the_naive_learner() {
    let mut table = Table::new(40_000, 2, 9);
    table.features.truncate(2);
    table.labels.iter_mut().enumerate().for_each(|(row, label)| *label = f64::from(row % 10_000 == 0));
    let naive = Naive { classes: 2, min_child_weight: 0.01, max_depth: 2, rounds: 3, ..PLAIN };
    assert_close(&naive.trained_margins(&table), &naive.margins(&table), 1e-4);
}

#[test]
fn a_category_split_is_the_best_of_all_subsets() {
    let mut random = Random(3);
    let effects = Vec::from_iter((0..8).map(|_| random.bell()));
    let codes = Vec::from_iter((0..900).map(|_| random.below(8)));
    let labels = Vec::from_iter(codes.iter().map(|&code| effects[code] + random.bell()));
    let names = StringArray::from_iter(codes.iter().map(|&code| (code > 0).then(|| code.to_string())));
    let table = batch!["c" => names, "label" => doubles(labels.iter().copied())];
    let squared_error = |subset: usize| {
        let side = |inside: bool| {
            Vec::from_iter(
                (0..900).filter(|&row| (subset >> codes[row] & 1 == 1) == inside).map(|row| labels[row]),
            )
        };
        let spread = |side: Vec<f64>| {
            side.iter().map(|y| y * y).sum::<f64>() - side.iter().sum::<f64>().powi(2) / side.len() as f64
        };
        spread(side(true)) + spread(side(false))
    };
    let best = (1..255).map(squared_error).fold(f64::MAX, f64::min);
    let model = fit(&table, &memorize().with("max_depth", 1));
    assert_close(&[metric(&model, &table, "rmse")], &[(best / 900.0).sqrt()], 1e-5);
}

#[test]
fn metrics_match_their_definitions() {
    let table = with_column(&mixed_table(700, 2, 1), "w", doubles((0..700).map(|row| f64::from(row % 4))));
    let model = fit(&table, &options![weight = "w", n_estimators = 2, max_depth = 2]);
    let (p, y, w) =
        (floats(&model.predict_proba(&table).unwrap()), floats(&table["label"]), floats(&table["w"]));
    let mean =
        |of: &dyn Fn(usize) -> f64| (0..700).map(|row| w[row] * of(row)).sum::<f64>() / w.iter().sum::<f64>();
    let log_loss = mean(&|row| -if y[row] == 1.0 { p[row].ln() } else { (1.0 - p[row]).ln() });
    let wins =
        |a: usize, b: usize| y[a] * (1.0 - y[b]) * (f64::from(p[a] > p[b]) + f64::from(p[a] == p[b]) / 2.0);
    let auc = mean(&|a| mean(&|b| wins(a, b))) / (mean(&|row| y[row]) * mean(&|row| 1.0 - y[row]));
    let precision = |a: usize| mean(&|b| y[b] * f64::from(p[b] >= p[a])) / mean(&|b| f64::from(p[b] >= p[a]));
    let average_precision = mean(&|a| y[a] * precision(a)) / mean(&|row| y[row]);
    let error = mean(&|row| f64::from((p[row] > 0.5) != (y[row] == 1.0)));
    let found = ["logloss", "auc", "aucpr", "error"].map(|name| metric(&model, &table, name));
    assert_close(&found, &[log_loss, auc, average_precision, error], 1e-6);

    let table = mixed_table(700, 4, 2);
    let model = fit(&table, &options![objective = "multi:softprob", n_estimators = 3]);
    let (p, y, guess) = (
        floats(&model.predict_proba(&table).unwrap()),
        floats(&table["label"]),
        floats(&model.predict(&table).unwrap()),
    );
    let log_loss = (0..700).map(|row| -p[y[row] as usize * 700 + row].ln()).sum::<f64>() / 700.0;
    let error = (0..700).filter(|&row| guess[row] != y[row]).count() as f64 / 700.0;
    assert_close(&["mlogloss", "merror"].map(|name| metric(&model, &table, name)), &[log_loss, error], 1e-6);
}
