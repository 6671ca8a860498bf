//! The parts of XGBoost's model document that prediction needs. Its parameters are all strings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) type Parameters = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(super) struct Document {
    pub learner: Learner,
    #[serde(skip_deserializing)]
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
