//! The same rows, options and seed give the same model, however the work is spread.

use arrow::array::{BooleanArray, RecordBatch};
use bowyer_core::{
    Command, DatasetBuilder, Error, Hooks, Memory, Model, Options, Params, Reply, Result, Shard, Shards,
    Space, Survey, Value, VectorPath, train_on,
};

use crate::support::*;

/// Pairs of a class count and options that, between them, use every source of randomness.
pub fn scenarios() -> Vec<(usize, Options)> {
    vec![
        (
            0,
            options![
                n_estimators = 6,
                subsample = 0.6,
                colsample_bytree = 0.8,
                colsample_bynode = 0.7,
                seed = 5
            ],
        ),
        (
            2,
            options![
                n_estimators = 12,
                early_stopping_rounds = 2,
                max_leaves = 40,
                eval_metric = ["logloss", "auc"]
            ],
        ),
        (
            3,
            options![
                objective = "multi:softprob",
                n_estimators = 3,
                max_depth = 9,
                colsample_bylevel = 0.5,
                max_bin = 700
            ],
        ),
    ]
}

pub fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

#[test]
fn order_batches_threads_and_vector_path_change_nothing() {
    for (classes, options) in scenarios() {
        // More rows than the sample that chooses the bins.
        let table = mixed_table(70_000, classes, 1);
        let expected = on_threads(1, || fit(&table, &options));
        for (seed, (path, (threads, rows))) in
            VectorPath::ALL.into_iter().zip([(2, 977), (5, 30_000), (3, 8192)]).enumerate()
        {
            path.set_ceiling();
            let batches = split(&shuffled(&table, seed as u64), rows);
            let model = on_threads(threads, || try_fit(&batches, &options).unwrap());
            assert!(model.to_bytes() == expected.to_bytes(), "{options:?} on {path:?}");
            let one_by_one = (0..20).map(|row| margins(&model, &table.slice(row, 1))[0]);
            assert_eq!(Vec::from_iter(one_by_one), margins(&expected, &table)[..20]);
        }
    }
}

#[test]
fn scores_kept_in_training_equal_predictions() {
    for (classes, name) in [(0, "rmse"), (2, "logloss"), (3, "mlogloss")] {
        let table = mixed_table(20_000, classes, 2);
        let mut options = options![n_estimators = 8, max_depth = 10, subsample = 0.5, eval_metric = name];
        if classes == 3 {
            options.set("objective", "multi:softprob");
        }
        let model = fit(&table, &options);
        // The metric is an exact sum over rows, so it would show any one score that differs.
        assert_eq!(floats(&model.summary()["training"]), [metric(&model, &table, name)]);
    }
}

/// Shards that are reached only through serialized messages, as on a cluster.
struct FarShards {
    shards: Vec<Shard>,
    /// Commands left until the shards' state is lost.
    lose_after: usize,
    fresh: Box<dyn Fn() -> Vec<Shard> + Send>,
}

fn sent<T: serde::Serialize + serde::de::DeserializeOwned>(message: &T) -> T {
    rmp_serde::from_slice(&rmp_serde::to_vec(message).unwrap()).unwrap()
}

impl Shards for FarShards {
    fn ask(&mut self, command: &Command) -> Result<Reply> {
        self.lose_after = self.lose_after.wrapping_sub(1);
        if self.lose_after == 0 {
            self.shards = (self.fresh)();
            return Err(Error::ShardsReloaded);
        }
        let mut replies =
            self.shards.iter_mut().map(|shard| Ok::<_, Error>(sent(&shard.ask(&sent(command))?)));
        let mut merged = replies.next().unwrap()?;
        replies.try_for_each(|reply| merged.merge(&reply?))?;
        Ok(merged)
    }
}

pub fn fit_on_shards(
    table: &RecordBatch,
    options: &Options,
    shard_of: impl Fn(usize, u64) -> usize,
    count: usize,
    lose_after: usize,
) -> Model {
    let (params, memory) = (Params::parse(options).unwrap(), Memory::unlimited());
    let survey = || Survey::new(&table.schema(), &params.data, &memory).unwrap();
    let hashes = survey().row_hashes(table).unwrap();
    let parts = Vec::from_iter(
        (0..count)
            .map(|shard| pick(table, (0..hashes.len()).filter(|&row| shard_of(row, hashes[row]) == shard))),
    );
    let summaries = Vec::from_iter(parts.iter().map(|part| {
        let survey = survey();
        survey.add(part).unwrap();
        sent(&survey.into_summary())
    }));
    let censuses = Vec::from_iter(summaries.iter().map(|summary| summary.census()));
    let mut whole = survey().into_summary();
    summaries.into_iter().for_each(|summary| whole.merge(summary).unwrap());
    let encoding = whole.into_encoding().unwrap();
    let datasets = Vec::from_iter(parts.iter().zip(censuses).map(|(part, census)| {
        let builder = DatasetBuilder::new(sent(&encoding), census, &memory).unwrap();
        builder.add(part).unwrap();
        builder.finish().unwrap()
    }));
    let fresh = Box::new(move || datasets.iter().cloned().map(Shard::new).collect());
    train_on(&mut FarShards { shards: fresh(), lose_after, fresh }, &encoding, &params, &Hooks::default())
        .unwrap()
}

#[test]
fn shards_and_their_loss_change_nothing() {
    for (number, (classes, options)) in scenarios().into_iter().enumerate() {
        let table = mixed_table(60_000, classes, 3);
        // The fourth shard stays empty.
        let model = fit_on_shards(&table, &options, |_, hash| (hash % 3) as usize, 4, [1, 2, 25][number % 3]);
        assert!(model.to_bytes() == fit(&table, &options).to_bytes(), "{options:?}");
    }
}

#[test]
fn shards_that_each_have_one_class_change_nothing() {
    let (table, options) = (mixed_table(3000, 2, 4), options![n_estimators = 5]);
    let labels = floats(&table["label"]);
    let model = fit_on_shards(&table, &options, |row, _| labels[row] as usize, 2, 0);
    assert_eq!(model.to_bytes(), fit(&table, &options).to_bytes());
}

#[test]
fn a_sample_parts_identical_rows() {
    let table = batch!["x" => doubles((0..8000).map(|row| f64::from(row % 2))), "label" => doubles((0..8000).map(|row| f64::from(row % 2)))];
    let trees = fit(&table, &memorize().with("subsample", 0.25)).trees();
    assert_close(&floats(&trees["cover"]), &[2000.0, 1000.0, 1000.0], 0.1);
}

#[test]
fn validation_rows_have_no_say_in_the_model() {
    let table = mixed_table(5000, 0, 5);
    let options = options![n_estimators = 5, subsample = 0.7];
    let marked = with_column(&table, "held", BooleanArray::from_iter((0..5000).map(|row| Some(row >= 3000))));
    let model = fit(&marked, &options.clone().with("validation", "held"));
    assert_eq!(margins(&model, &table), margins(&fit(&table.slice(0, 3000), &options), &table));
    assert_eq!(floats(&model.summary()["validation"]), [metric(&model, &table.slice(3000, 2000), "rmse")]);
}

/// One seeded pick from each family of options.
fn crossed_options(random: &mut Random) -> (usize, Options) {
    let objectives = [
        (0, "reg:squarederror"),
        (0, "reg:absoluteerror"),
        (0, "reg:quantileerror"),
        (0, "reg:pseudohubererror"),
        (4, "reg:squaredlogerror"),
        (4, "count:poisson"),
        (4, "reg:tweedie"),
        (2, "reg:logistic"),
        (2, "binary:logistic"),
        (3, "multi:softprob"),
        (4, "rank:ndcg"),
        (2, "rank:map"),
        (4, "rank:pairwise"),
    ];
    let (classes, objective) = objectives[random.below(objectives.len())];
    let single = objective != "multi:softprob";
    let rising = Value::Map(vec![("gappy".into(), 1.into()), ("bag".into(), (-1).into())]);
    let families: [Vec<(&str, Value)>; 11] = [
        vec![("max_leaves", 12.into()), ("max_depth", 3.into()), ("max_depth", 9.into())],
        vec![("subsample", 0.7.into()), ("split_sample", 0.4.into())],
        vec![("split_sample", 0.5.into()), ("num_parallel_tree", 2.into())],
        vec![
            ("colsample_bytree", 0.5.into()),
            ("colsample_bylevel", 0.5.into()),
            ("colsample_bynode", 0.3.into()),
        ],
        vec![("booster", "dart".into())],
        vec![("early_stopping_rounds", 1.into()), ("folds", 2.into()), ("refit", true.into())],
        vec![
            ("alpha", 1.into()),
            ("gamma", 0.5.into()),
            ("max_delta_step", 0.2.into()),
            ("min_child_weight", 0.into()),
        ],
        vec![("weight", "level".into()), ("max_bin", 400.into()), ("categorical", ["level"].into())],
        vec![("interaction_constraints", vec![["smooth", "shop"], ["gappy", "bag"]].into())],
        if single {
            vec![("monotone_constraints", rising), ("base_margin", "is_first".into())]
        } else {
            vec![]
        },
        vec![("eta", Space::candidates([0.1, 0.6]).into())],
    ];
    let mut options = options![objective = objective, n_estimators = 5, seed = random.below(100)];
    for family in families {
        family
            .get(random.below(2 * family.len() + 1))
            .into_iter()
            .for_each(|(name, value)| options.set(*name, value.clone()));
    }
    (classes, options)
}

#[test]
fn crossed_options_give_the_same_bits_on_threads_and_shards() {
    let mut random = Random(11);
    for case in 0..60 {
        let (classes, options) = crossed_options(&mut random);
        let table = mixed_table(2500, classes, case);
        let shops = texts(&table["shop"]);
        let bags = sparse_column(shops.iter().map(|shop| {
            vec![
                (shop.len() as i64, 1.5),
                (100 + i64::from(shop.as_bytes()[shop.len() - 1]), shop.len() as f64),
            ]
        }));
        let mut table = with_column(&table, "bag", bags);
        if format!("{options:?}").contains("rank:") || case % 4 == 0 {
            table = with_column(&table, "qid", doubles((0..2500).map(|row| f64::from(row % 97))));
        }
        let expected = on_threads(1, || try_fit(std::slice::from_ref(&table), &options));
        let expected = expected.unwrap_or_else(|error| panic!("{options:?}: {error}")).to_bytes();
        let threaded = on_threads(3, || try_fit(&split(&shuffled(&table, case), 333), &options).unwrap());
        assert!(threaded.to_bytes() == expected, "on threads: {options:?}");
        let sharded = fit_on_shards(&table, &options, |_, hash| (hash % 3) as usize, 3, 1 + random.below(30));
        assert!(sharded.to_bytes() == expected, "on shards: {options:?}");
    }
}
