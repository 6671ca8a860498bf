//! Reads LightGBM's text models.

use std::str::FromStr;

use hashbrown::HashMap;
use rayon::prelude::*;
use serde_json::Value;

use super::import::{
    self, Condition, Feature, Foreign, ForeignNode, ForeignSplit, ForeignTree, Names, damaged,
};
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
        let list: Option<Vec<T>> = self.words(key).map(|word| word.parse().ok()).collect();
        list.filter(|list| list.len() == length).ok_or_else(|| damaged(key))
    }

    fn count(&self, key: &str) -> Result<usize> {
        Ok(self.list::<u32>(key, 1)?[0] as usize)
    }
}

impl Model {
    /// Reads a model that LightGBM saved as text.
    pub fn from_lightgbm(bytes: &[u8]) -> Result<Self> {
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
        let foreign = Foreign {
            objective,
            parameter: parameter
                .and_then(|(ours, theirs)| Some((ours, setting(tail, theirs)?.parse().ok()?))),
            base: vec![0.0; outputs],
            rounds: total / outputs,
            trees,
            width,
            features: features(&header, tail, width)?,
            absent_is_missing: false,
        };
        foreign.into_model()
    }
}

fn setting<'a>(tail: &'a str, name: &str) -> Option<&'a str> {
    tail.split_once(&format!("\n[{name}: "))?.1.lines().next()?.strip_suffix(']')
}

fn features(header: &Section, tail: &str, width: usize) -> Result<Vec<Feature>> {
    let names = header.list::<String>("feature_names", width)?;
    let mut features = Vec::from_iter(names.into_iter().map(|name| Feature { name, categories: None }));
    let lists: Option<Vec<Vec<Value>>> = match tail.rsplit_once("\npandas_categorical:") {
        Some((_, json)) => serde_json::from_str(json).map_err(|_| damaged("pandas_categorical"))?,
        None => None,
    };
    let Some(lists) = lists.filter(|lists| !lists.is_empty()) else {
        let is_unnamed =
            features.iter().enumerate().all(|(at, feature)| feature.name == format!("Column_{at}"));
        return Ok(if is_unnamed { Vec::new() } else { features });
    };

    // The lists stand in the order of their columns, but do not say which those are.
    let ranges = header.list::<String>("feature_infos", width)?;
    let mut categorical =
        Vec::from_iter(ranges.iter().map(|range| !range.starts_with('[') && range != "none"));
    for index in setting(tail, "categorical_feature").unwrap_or("").split(',') {
        if let Some(flag) = index.parse().ok().and_then(|index: usize| categorical.get_mut(index)) {
            *flag = true;
        }
    }
    let columns = Vec::from_iter((0..width).filter(|&column| categorical[column]));
    let has_codes = |(&column, list): (&usize, &Vec<Value>)| {
        ranges[column].split(':').all(|code| code.parse().map_or(true, |code: usize| code < list.len()))
    };
    if columns.len() != lists.len() || !columns.iter().zip(&lists).all(has_codes) {
        refuse!(
            Unsupported,
            "its pandas_categorical lists do not match its categorical features, as happens with ordered categories. \
             Delete that line from the file, and pass the categories' codes"
        );
    }
    for (column, list) in columns.into_iter().zip(lists) {
        let text = |value: &Value| match value {
            Value::String(text) => text.clone(),
            Value::Bool(flag) => u8::from(*flag).to_string(),
            Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
            other => other.to_string(),
        };
        let by_code = list.iter().map(|value| text(value).into_bytes()).collect();
        features[column].categories =
            Some(Names { are_numbers: !list.iter().any(Value::is_string), by_code });
    }
    Ok(features)
}

/// The inner nodes, then the leaves. Cover counts rows, as it does in LightGBM's own SHAP values.
fn nodes(tree: &Section, scale: f64) -> Result<Vec<ForeignNode>> {
    if tree.words("is_linear").any(|flag| flag != "0") {
        refuse!(Unsupported, "trees with linear leaves (linear_tree) cannot be imported");
    }
    let leaves = tree.count("num_leaves")?;
    let values = tree.list::<f64>("leaf_value", leaves)?;
    let leaf =
        |(value, cover): (&f64, f32)| ForeignNode { value: (value * scale) as f32, cover, split: None };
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
            (_, 0) => (Condition::AtLeast(threshold.next_up()), threshold < 0.0),
            (_, 1) => (Condition::AtLeastUnlessZero(threshold.next_up()), default_right),
            _ => (Condition::AtLeast(threshold.next_up()), default_right),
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
