//! One decision tree over bins.

use serde::{Deserialize, Serialize};

use crate::Result;

use crate::encode::{Binning, Encoder};
use crate::error::refuse;
use crate::kernels::{Test, Walk};

/// Which bins of a feature go which way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Rule {
    /// Values in bins up to `bin` go left, and the rest right.
    UpTo { bin: u16, missing_left: bool },
    /// These bins, which are ascending, go right, and the rest left. Only imported models have it on numbers.
    Among(Vec<u16>),
}

#[derive(Clone, Debug)]
pub(crate) struct Split {
    pub feature: u32,
    pub rule: Rule,
    pub gain: f64,
    /// The position of the right child. The left one is the next node.
    pub right: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredNode", into = "StoredNode")]
pub(crate) struct Node {
    /// What a leaf adds to the score, or what an inner node would add as a leaf.
    pub value: f32,
    /// The sum of its training rows' hessians.
    pub cover: f32,
    pub split: Option<Split>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// The score that it adds to.
    pub output: u32,
    /// In pre-order.
    pub nodes: Vec<Node>,
}

impl Rule {
    pub fn test(&self) -> Test {
        match *self {
            Self::UpTo { bin, missing_left: true } => Test::Above { shift: 0, limit: bin },
            Self::UpTo { bin, missing_left: false } => Test::Above { shift: 1, limit: bin - 1 },
            Self::Among(ref bins) => Test::among(bins.iter().map(|&bin| bin.into())),
        }
    }

    pub fn missing_goes_left(&self) -> bool {
        match self {
            Self::UpTo { missing_left, .. } => *missing_left,
            Self::Among(bins) => bins.first() != Some(&0),
        }
    }

    fn suits(&self, binning: &Binning) -> bool {
        let exists = |bin: &u16| usize::from(*bin) < binning.bins();
        match (self, binning) {
            (Self::UpTo { bin, missing_left }, Binning::Numbers(_)) => {
                exists(bin) && (*bin > 0 || *missing_left)
            }
            (Self::Among(bins), _) => bins.is_sorted() && bins.iter().all(exists),
            _ => false,
        }
    }
}

impl Tree {
    pub fn splits(&self) -> impl Iterator<Item = (&Node, &Split)> {
        self.nodes.iter().filter_map(|node| Some((node, node.split.as_ref()?)))
    }

    /// The share of the cover that goes left at the `split` of the node at `position`.
    pub fn left_share(&self, position: usize, split: &Split) -> f64 {
        let [left, right] =
            [position + 1, split.right as usize].map(|child| f64::from(self.nodes[child].cover));
        Some(left / (left + right)).filter(|share| !share.is_nan()).unwrap_or(0.5)
    }

    /// The same tree with every value multiplied by `weight`.
    pub fn scaled(&self, weight: f32) -> Self {
        let mut tree = self.clone();
        tree.nodes.iter_mut().for_each(|node| node.value *= weight);
        tree
    }

    /// Prepares the tree for stored columns. `locate` turns a feature and a test on its bins into
    /// a column, the number of codes in it, and a test on those.
    pub fn walk(&self, mut locate: impl FnMut(usize, Test) -> (usize, usize, Test)) -> Walk {
        let mut walk = Walk::default();
        for node in &self.nodes {
            let Some(split) = &node.split else {
                walk.push_leaf(node.value);
                continue;
            };
            let (column, codes, test) = locate(split.feature as usize, split.rule.test());
            walk.push_split(column, codes, test);
        }
        walk
    }

    /// Checks that the nodes form one tree in pre-order, over features that exist.
    pub fn validate(&self, encoder: &Encoder) -> Result<()> {
        let (mut awaited, mut complete) = (Vec::new(), false);
        for (position, node) in self.nodes.iter().enumerate() {
            let mut valid = !complete && node.value.is_finite() && node.cover >= 0.0;
            match &node.split {
                Some(split) => {
                    valid &= encoder
                        .features
                        .get(split.feature as usize)
                        .is_some_and(|binning| split.rule.suits(binning));
                    awaited.push(split.right as usize);
                }
                None => match awaited.pop() {
                    Some(right) => valid &= right == position + 1,
                    None => complete = true,
                },
            }
            if !valid {
                refuse!(ModelFile, "node {position} of a tree is not valid");
            }
        }
        if !complete {
            refuse!(ModelFile, "a tree lacks some of its nodes");
        }
        Ok(())
    }
}

/// Tuples, so that a file does not repeat field names for each node.
#[derive(Serialize, Deserialize)]
struct StoredNode(f32, f32, Option<StoredSplit>);

/// Feature, gain, right child, then the rule: its bin and the missing values' side, or its bins.
#[derive(Serialize, Deserialize)]
struct StoredSplit(u32, f64, u32, Option<(u16, bool)>, Vec<u16>);

impl From<Node> for StoredNode {
    fn from(node: Node) -> Self {
        let split = node.split.map(|Split { feature, rule, gain, right }| match rule {
            Rule::UpTo { bin, missing_left } => {
                StoredSplit(feature, gain, right, Some((bin, missing_left)), Vec::new())
            }
            Rule::Among(bins) => StoredSplit(feature, gain, right, None, bins),
        });
        Self(node.value, node.cover, split)
    }
}

impl From<StoredNode> for Node {
    fn from(StoredNode(value, cover, split): StoredNode) -> Self {
        let split = split.map(|StoredSplit(feature, gain, right, up_to, bins)| {
            let rule =
                up_to.map_or(Rule::Among(bins), |(bin, missing_left)| Rule::UpTo { bin, missing_left });
            Split { feature, rule, gain, right }
        });
        Self { value, cover, split }
    }
}
