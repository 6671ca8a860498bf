//! The parts of XGBoost's model document that prediction needs. Its parameters are all strings.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::import::damaged;
use crate::Result;

/// XGBoost's numbers for integer types. Each is followed by its unsigned twin.
pub(super) const INT16: u8 = 11;
pub(super) const INT32: u8 = 13;
pub(super) const INT64: u8 = 15;

pub(super) type Parameters = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(super) struct Document {
    pub learner: Learner,
    #[serde(default)]
    pub version: [u32; 3],
}

#[derive(Serialize, Deserialize)]
pub(super) struct Learner {
    #[serde(default)]
    pub attributes: Parameters,
    #[serde(default)]
    pub feature_names: Vec<String>,
    #[serde(default)]
    pub feature_types: Vec<String>,
    pub gradient_booster: Booster,
    pub learner_model_param: Parameters,
    /// A `name`, and groups of parameters.
    pub objective: Value,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Booster {
    pub name: String,
    pub model: Trees,
    /// Older versions wrap dart's trees in a booster of their own, and keep the weights here.
    #[serde(skip_serializing)]
    pub gbtree: Option<Box<Booster>>,
    #[serde(skip_serializing)]
    pub weight_drop: Vec<f32>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trees {
    pub cats: Categories,
    pub gbtree_model_param: Parameters,
    /// Where each round's trees start.
    pub iteration_indptr: Vec<usize>,
    /// Each tree's output.
    pub tree_info: Vec<u32>,
    pub trees: Vec<Tree>,
    #[serde(skip_serializing)]
    pub weight_drop: Vec<f32>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Categories {
    /// By feature, unless there are none at all.
    pub enc: Vec<Names>,
    pub feature_segments: Vec<usize>,
    /// Each feature's codes, in the order of their names.
    pub sorted_idx: Vec<usize>,
}

/// The bytes of strings and their `offsets`, or integers of a `type`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Names {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#type: Option<u8>,
    pub values: Vec<i64>,
}

impl Names {
    pub fn len(&self) -> usize {
        self.offsets.as_ref().map_or(self.values.len(), |offsets| offsets.len().saturating_sub(1))
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.values.iter().map(|&byte| byte as u8).collect()
    }
}

/// Arrays by node. A leaf has -1 for children, and its value in `split_conditions`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tree {
    #[serde(skip_deserializing)]
    pub id: usize,
    pub tree_param: Parameters,
    pub left_children: Vec<i32>,
    pub right_children: Vec<i32>,
    #[serde(skip_deserializing)]
    pub parents: Vec<i32>,
    pub split_indices: Vec<u32>,
    #[serde(serialize_with = "with_infinities")]
    pub split_conditions: Vec<Option<f32>>,
    pub default_left: Vec<Flag>,
    #[serde(default)]
    pub split_type: Vec<u8>,
    #[serde(skip_deserializing)]
    pub base_weights: Vec<f32>,
    #[serde(default)]
    pub loss_changes: Vec<Option<f32>>,
    #[serde(default)]
    pub sum_hessian: Vec<f32>,
    /// The codes that go right, for each of `categories_nodes` in turn.
    #[serde(default)]
    pub categories: Vec<u32>,
    #[serde(default)]
    pub categories_nodes: Vec<usize>,
    #[serde(default)]
    pub categories_segments: Vec<usize>,
    #[serde(default)]
    pub categories_sizes: Vec<usize>,
}

impl Tree {
    /// Each categorical split's node and codes, unless the arrays are damaged.
    pub fn category_sets(&self) -> Option<Vec<(usize, &[u32])>> {
        let (sizes, mut rest) =
            (self.categories_nodes.iter().zip(&self.categories_sizes), &self.categories[..]);
        sizes.map(|(&node, &size)| Some((node, rest.split_off(..size)?))).collect()
    }
}

/// JSON has no infinity, so one is written as a number that overflows an `f32`.
fn with_infinities<S: Serializer>(values: &[Option<f32>], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Number {
        Single(Option<f32>),
        Overflowing(f64),
    }
    serializer.collect_seq(values.iter().map(|&value| match value {
        Some(value) if value.is_infinite() => Number::Overflowing(1e39_f64.copysign(value.into())),
        _ => Number::Single(value),
    }))
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Flag {
    Number(u8),
    /// As versions before 1.6 write it.
    Bool(bool),
}

/// For each objective that has one: XGBoost's group of parameters, the one that shapes the loss, and its default.
pub(super) fn objective_parameter(objective: &str) -> Option<(&'static str, &'static str, f64)> {
    Some(match objective {
        "reg:squarederror" | "reg:logistic" | "binary:logistic" | "reg:gamma" | "reg:squaredlogerror" => {
            ("reg_loss_param", "scale_pos_weight", 1.0)
        }
        "reg:quantileerror" => ("quantile_loss_param", "quantile_alpha", 0.5),
        "reg:pseudohubererror" => ("pseudo_huber_param", "huber_slope", 1.0),
        "count:poisson" => ("poisson_regression_param", "max_delta_step", 0.7),
        "reg:tweedie" => ("tweedie_regression_param", "tweedie_variance_power", 1.5),
        _ => return None,
    })
}

/// XGBoost writes `NaN` and `Infinity`, which JSON lacks.
pub(super) fn standard_json(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut mended, mut copied, mut at, mut in_string) = (Vec::new(), 0, 0, false);
    while let Some(&byte) = json.get(at) {
        match byte {
            b'\\' => at += 1,
            b'"' => in_string = !in_string,
            b'N' | b'I' if !in_string => {
                let (word, standard): (&[u8], &[u8]) =
                    if byte == b'N' { (b"NaN", b"null") } else { (b"Infinity", b"1e99") };
                if json[at..].starts_with(word) {
                    mended.extend([&json[copied..at], standard].into_iter().flatten());
                    copied = at + word.len();
                    at = copied - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    if copied == 0 { json.into() } else { [&mended, &json[copied..]].concat().into() }
}

pub(super) fn count(parameters: &Parameters, name: &str) -> Result<Option<usize>> {
    parameters.get(name).map(|text| text.parse().map_err(|_| damaged(name))).transpose()
}
