//! Reads LightGBM's text models.

use std::str::FromStr;

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;

use super::features::Feature;
use super::import::{self, Foreign, ForeignNode, ForeignTree, damaged};
use super::options::ImportOptions;
use super::pandas::{self, Seen};
use super::split::{Condition, ForeignSplit, ZERO};
use super::text_start;
use crate::error::refuse;
use crate::objective::Objective;
use crate::{Model, Result};

const OBJECTIVES: [(&str, Objective); 10] = [
    ("regression", Objective::SquaredError),
    ("regression_l1", Objective::AbsoluteError),
    ("quantile", Objective::Quantile),
    ("poisson", Objective::Poisson),
    ("gamma", Objective::Gamma),
    ("tweedie", Objective::Tweedie),
    ("cross_entropy", Objective::Proportion),
    ("binary", Objective::Logistic),
    ("multiclass", Objective::Softmax),
    ("lambdarank", Objective::RankNdcg),
];

/// The `key=value` lines of the header or of one tree.
struct Section<'a>(HashMap<&'a str, &'a str>);

impl<'a> Section<'a> {
    fn new(text: &'a str) -> Self {
        Self(text.lines().map(|line| line.split_once('=').unwrap_or((line.trim(), ""))).collect())
    }

    fn words(&self, key: &str) -> std::str::SplitAsciiWhitespace<'a> {
        self.0.get(key).copied().unwrap_or("").split_ascii_whitespace()
    }

    fn list<T: FromStr>(&self, key: &str, length: usize) -> Result<Vec<T>> {
        let text = self.0.get(key).copied().unwrap_or("");
        // A damaged length must not decide how much is reserved.
        let mut list = Vec::with_capacity(length.min(text.len()));
        for word in text.split_ascii_whitespace() {
            list.push(word.parse().map_err(|_| damaged(key))?);
        }
        if list.len() == length { Ok(list) } else { Err(damaged(key)) }
    }

    fn count(&self, key: &str) -> Result<usize> {
        Ok(self.list::<u32>(key, 1)?[0] as usize)
    }
}

pub(super) fn read(bytes: &[u8], options: &ImportOptions) -> Result<Model> {
    let text = str::from_utf8(text_start(bytes)).ok().filter(|text| text.starts_with("tree"));
    let Some((body, tail)) = text.and_then(|text| text.rsplit_once("\nend of trees")) else {
        refuse!(ModelFile, "it is not a whole LightGBM text model, from 'tree' to 'end of trees'");
    };
    // What comes last names the categories.
    if !tail.contains("\nend of parameters") && body.contains("\ncat_threshold=") {
        refuse!(ModelFile, "it is truncated after its trees");
    }
    let sections = Vec::from_iter(body.split("\nTree="));
    let (header, total) = (Section::new(sections[0]), sections.len() - 1);

    let mut words = header.words("objective");
    let name = words.next().unwrap_or("custom");
    let objective =
        OBJECTIVES.iter().find(|known| known.0 == name).ok_or_else(|| import::unknown_objective(name))?.1;
    let mut scale = 1.0;
    for word in words {
        match word.split_once(':') {
            Some(("sigmoid", slope)) => scale = slope.parse().map_err(|_| damaged("sigmoid"))?,
            Some(("num_class", _)) => {}
            _ => return Err(import::unknown_objective(&format!("{name} {word}"))),
        }
    }
    if scale != 1.0 && options.base_margin.is_some() {
        refuse!(Option, "base_margin cannot be given for a model whose sigmoid is not 1");
    }
    let outputs = import::outputs(objective, header.count("num_tree_per_iteration")?)?;

    if total % outputs != 0 || ![0, total].contains(&header.words("tree_sizes").count()) {
        return Err(damaged("tree_sizes"));
    }
    if header.0.contains_key("average_output") {
        scale /= (total / outputs) as f64;
    }
    let tree = |(number, text): (usize, &&str)| {
        Ok(ForeignTree { output: (number % outputs) as u32, nodes: nodes(&Section::new(text), scale)? })
    };
    let trees: Vec<_> = sections[1..].par_iter().enumerate().map(tree).collect();
    let trees = trees.into_iter().collect::<Result<_>>()?;

    let parameter = match objective {
        Objective::Quantile => Some(("quantile_alpha", "alpha")),
        Objective::Tweedie => Some(("tweedie_variance_power", "tweedie_variance_power")),
        _ => None,
    };
    let width = header.count("max_feature_idx")? + 1;
    let names = header.list::<String>("feature_names", width)?;
    let infos = match header.0.contains_key("feature_infos") {
        true => header.list::<String>("feature_infos", width)?,
        false => vec!["none".into(); width],
    };
    let range = |info: &String| {
        let (least, greatest) = info.strip_prefix('[')?.strip_suffix(']')?.split_once(':')?;
        Some([least.parse().ok()?, greatest.parse().ok()?])
    };
    let mut foreign = Foreign {
        objective,
        parameter: parameter.and_then(|(ours, theirs)| Some((ours, setting(tail, theirs)?.parse().ok()?))),
        base: vec![0.0; outputs],
        rounds: total / outputs,
        trees,
        width,
        features: features(names, tail, &infos, options)?,
        ranges: infos.iter().map(range).collect(),
        missing: None,
        classes: options.classes.clone(),
        margin: options.base_margin.clone(),
        center: 0.0,
        absent_is_missing: false,
        any_spelling: false,
    };
    foreign.center_scores();
    foreign.into_model()
}

fn setting<'a>(tail: &'a str, name: &str) -> Option<&'a str> {
    tail.split_once(&format!("\n[{name}: "))?.1.lines().next()?.strip_suffix(']')
}

/// Empty if the features have no names of their own.
fn features(
    names: Vec<String>,
    tail: &str,
    infos: &[String],
    options: &ImportOptions,
) -> Result<Vec<Feature>> {
    let mut features = Vec::from_iter(names.into_iter().map(|name| Feature { name, categories: None }));
    let declared = setting(tail, "categorical_feature").unwrap_or("").split(',');
    let declared: HashSet<usize> = declared.filter_map(|index| index.parse().ok()).collect();
    let seen = infos.iter().enumerate().map(|(at, info)| Seen::parse(info, declared.contains(&at)));
    pandas::name_categories(&mut features, &Vec::from_iter(seen), pandas::lists(tail)?, &options.categories)?;
    let is_plain = |(at, feature): (usize, &Feature)| {
        feature.categories.is_none() && feature.name == format!("Column_{at}")
    };
    Ok(if features.iter().enumerate().all(is_plain) { Vec::new() } else { features })
}

/// The least value that goes right of `threshold`, if any does.
fn cut(threshold: f64) -> Option<f64> {
    match threshold {
        f64::INFINITY => None,
        _ if (-ZERO..0.0).contains(&threshold) => Some(-ZERO),
        _ if (0.0..ZERO).contains(&threshold) => Some(ZERO.next_up()),
        _ => Some(threshold.next_up()),
    }
}

/// The inner nodes, then the leaves. Cover counts rows, as it does in LightGBM's own SHAP values.
fn nodes(tree: &Section, scale: f64) -> Result<Vec<ForeignNode>> {
    if tree.words("is_linear").any(|flag| flag != "0") {
        refuse!(Unsupported, "trees with linear leaves (linear_tree) cannot be imported");
    }
    let leaves = tree.count("num_leaves")?;
    let values = tree.list::<f64>("leaf_value", leaves)?;
    let leaf = |(value, cover): (&f64, f32)| ForeignNode { value: value * scale, cover, split: None };
    if leaves <= 1 {
        return Ok(values.iter().zip([1.0]).map(leaf).collect());
    }
    let inner = leaves - 1;
    let (features, gains) =
        (tree.list::<u32>("split_feature", inner)?, tree.list::<f64>("split_gain", inner)?);
    let (thresholds, kinds) =
        (tree.list::<f64>("threshold", inner)?, tree.list::<u8>("decision_type", inner)?);
    let children = [tree.list::<i32>("left_child", inner)?, tree.list::<i32>("right_child", inner)?];
    let covers = tree.list::<f32>("internal_count", inner)?;
    let sets = tree.count("num_cat")?;
    let ends = if sets == 0 { vec![0] } else { tree.list::<usize>("cat_boundaries", sets + 1)? };
    let words = tree.list::<u32>("cat_threshold", ends[sets])?;
    let mut sets = Vec::from_iter(ends.windows(2).map(|ends| words.get(ends[0]..ends[1])));
    if !ends.is_sorted() || children.iter().flatten().any(|&child| child >= inner as i32) {
        return Err(damaged("trees"));
    }

    let node = |at: usize| {
        let (threshold, default_right) = (thresholds[at], kinds[at] & 2 == 0);
        let position = |child: i32| if child < 0 { inner + !child as usize } else { child as usize };
        let mut children = children.each_ref().map(|side| position(side[at]));
        let (condition, missing_right) = match (kinds[at] & 1, kinds[at] >> 2) {
            (1, _) => {
                // LightGBM sends the listed codes left.
                children.reverse();
                let words = sets.get_mut(threshold as usize)?.take()?;
                let codes = (0..words.len() * 32).filter(|code| words[code / 32] >> (code % 32) & 1 == 1);
                (Condition::Codes(codes.map(|code| code as u32).collect()), false)
            }
            // Without missing values in training, one counts as zero.
            (_, 0) => (Condition::AtLeast(cut(threshold)), threshold < 0.0),
            (_, 1) => (Condition::AtLeastUnlessZero(cut(threshold)), default_right),
            _ => (Condition::AtLeast(cut(threshold)), default_right),
        };
        let split =
            ForeignSplit { feature: features[at], condition, missing_right, gain: gains[at], children };
        Some(ForeignNode { value: 0.0, cover: covers[at], split: Some(split) })
    };
    let mut nodes: Vec<_> =
        (0..inner).map(node).collect::<Option<_>>().ok_or_else(|| damaged("cat_boundaries"))?;
    nodes.extend(values.iter().zip(tree.list("leaf_count", leaves)?).map(leaf));
    Ok(nodes)
}
