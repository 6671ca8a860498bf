//! Predictions that look inside the trees: each feature's contribution, and each tree's leaf.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Float64Array, Int32Array, Int64Array, ListArray, MapArray, StringArray, StructArray,
    UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{Field, Fields};

use super::output::by_class;
use super::shapley::{BLOCK, Explainer, Lanes, Scratch};
use super::{Forest, Model};
use crate::Result;
use crate::encode::{Encoder, KeyKind, Keys, Kind};
use crate::error::refuse;
use crate::kernels::Bins;

/// A forest prepared for SHAP values, over the features that it tests, so that the others cost nothing.
pub(super) struct Inside {
    /// Ascending. A feature's place here is its column.
    used: Vec<u32>,
    explainers: Vec<Explainer>,
}

impl Inside {
    fn new(forest: &Forest, encoder: &Encoder) -> Self {
        let used = forest
            .used_features(encoder)
            .into_iter()
            .zip(0..)
            .filter_map(|(used, feature)| used.then_some(feature));
        let mut inside = Self { used: used.collect(), explainers: Vec::new() };
        let column_of = |feature: u32| inside.column(feature as usize) as u32;
        inside.explainers = forest.trees.iter().map(|tree| Explainer::new(tree, column_of)).collect();
        inside
    }

    /// The column of `feature`, or of the next used one.
    fn column(&self, feature: usize) -> usize {
        self.used.partition_point(|&used| (used as usize) < feature)
    }
}

impl Model {
    /// For each row, the node that it reaches in each tree. With no `arrays` there are no rows.
    pub(super) fn leaves(&self, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        if self.machine().is_some() {
            refuse!(Unsupported, "predict_leaf needs trees, and this model is a factorization machine");
        }
        let (scorer, trees) = (self.scorer(), &self.forest().trees);
        let rows = arrays.first().map_or(0, |array| array.len());
        let offsets = even_offsets(trees.len(), rows)?;
        let (mut nodes, leaf_nodes) = (vec![0; rows * trees.len()], scorer.leaf_nodes(self.forest()));
        if rows > 0 {
            scorer.find_leaves(&self.contents().encoder, arrays, self.unseen(), |tree, rows, found| {
                let (nodes, leaf_nodes) = (&mut nodes[tree..], &leaf_nodes[tree][..]);
                found.for_each(0, &offsets[rows], |leaf, &start| nodes[start as usize] = leaf_nodes[leaf]);
            })?;
        }
        Ok(list(offsets, Arc::new(Int32Array::from(nodes))))
    }

    /// For each row, `{bias, features}`; past two classes, one for each. With no `arrays` there are no rows.
    pub(super) fn contributions(&self, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        if let Some(machine) = self.machine() {
            return self.machine_contributions(machine, arrays);
        } else if arrays.first().is_none_or(|array| array.is_empty()) {
            return self.explain(&[], 0, None);
        }
        let encoder = &self.contents().encoder;
        let margins = encoder.margins(arrays)?;
        self.scorer()
            .with_bins(encoder, arrays, self.unseen(), |bins| self.explain(bins, arrays[0].len(), margins))?
    }

    fn explain(&self, bins: &[&Bins], rows: usize, margins: Option<Vec<f32>>) -> Result<ArrayRef> {
        let (forest, contents) = (self.forest(), self.contents());
        let inside = self.shared.inside.get_or_init(|| Inside::new(forest, &contents.encoder));
        let binned =
            Vec::from_iter(inside.used.iter().filter_map(|&feature| bins.get(feature as usize).copied()));
        let mut by_output = vec![Vec::new(); forest.base.len()];
        forest
            .trees
            .iter()
            .zip(&inside.explainers)
            .for_each(|(tree, explainer)| by_output[tree.output as usize].push(explainer));

        let mut scratch = Scratch::default();
        // A margin is a sum of outputs, each with a sign.
        let mut explain = |terms: &[(usize, f64)]| {
            let trees = || {
                terms
                    .iter()
                    .flat_map(|&(output, sign)| by_output[output].iter().map(move |tree| (tree, sign)))
            };
            let mut values = Values {
                rows,
                columns: binned.len(),
                lanes: vec![[0.0; BLOCK]; rows.div_ceil(BLOCK) * binned.len()],
            };
            for (block, lanes) in values.lanes.chunks_mut(binned.len().max(1)).enumerate() {
                trees().for_each(|(tree, sign)| tree.add(&binned, block * BLOCK, sign, lanes, &mut scratch));
            }
            let bases = terms.iter().map(|&(output, sign)| sign * f64::from(forest.base[output]));
            let bias = contents.target.center
                + bases.chain(trees().map(|(tree, sign)| sign * tree.mean)).sum::<f64>();
            let margin =
                |row: usize, output: usize| margins.as_ref()?.get(row * forest.base.len() + output).copied();
            let bias = (0..rows).map(|row| {
                bias + terms
                    .iter()
                    .map(|&(output, sign)| sign * f64::from(margin(row, output).unwrap_or(0.0)))
                    .sum::<f64>()
            });
            let bias: ArrayRef = Arc::new(Float64Array::from_iter_values(bias));
            Ok(record([("bias", bias), ("features", values.by_input(&contents.encoder, inside)?)]))
        };
        match (&contents.target.classes, forest.base.len()) {
            (Some(classes), outputs @ 3..) => Ok(by_class(
                classes,
                (0..outputs).map(|output| explain(&[(output, 1.0)])).collect::<Result<_>>()?,
            )),
            (_, 2) => explain(&[(0, -1.0), (1, 1.0)]),
            _ => explain(&[(0, 1.0)]),
        }
    }
}

/// Contributions by block of rows, then by column.
struct Values {
    rows: usize,
    columns: usize,
    lanes: Vec<Lanes>,
}

impl Values {
    fn get(&self, row: usize, column: usize) -> f64 {
        self.lanes[row / BLOCK * self.columns + column][row % BLOCK]
    }

    /// A struct with a number for each plain input, a list for each vector, and a map for each sparse one.
    fn by_input(&self, encoder: &Encoder, inside: &Inside) -> Result<ArrayRef> {
        let mut fields = Vec::new();
        for (number, input, features) in encoder.spans().filter(|span| !span.1.kind.is_margin()) {
            let columns = inside.column(features.start)..inside.column(features.end);
            let place = |column: usize| inside.used[column] as usize - features.start;
            let dense = || {
                let mut values = vec![0.0; self.rows * features.len()];
                for column in columns.clone() {
                    (0..self.rows)
                        .for_each(|row| values[row * features.len() + place(column)] = self.get(row, column));
                }
                Arc::new(Float64Array::from(values)) as ArrayRef
            };
            let array = match input.kind {
                Kind::Sparse { keys, .. } => {
                    let keys = key_array(&encoder.keys[&number], keys, columns.clone().map(place));
                    self.map(columns.start, &keys)?
                }
                Kind::Vector { width, .. } => list(even_offsets(width, self.rows)?, dense()),
                _ => dense(),
            };
            fields.push((input.name(), array));
        }
        Ok(record(fields))
    }

    /// Each row's contributions from the columns that start at `first`, one for each key.
    fn map(&self, first: usize, keys: &ArrayRef) -> Result<ArrayRef> {
        let offsets = even_offsets(keys.len(), self.rows)?;
        let places = UInt32Array::from_iter_values(
            (0..self.rows * keys.len()).map(|entry| (entry % keys.len()) as u32),
        );
        let values = (0..places.len()).map(|entry| self.get(entry / keys.len(), first + entry % keys.len()));
        map(offsets, take(keys, &places, None)?, Arc::new(Float64Array::from_iter_values(values)))
    }
}

pub(super) fn map(offsets: OffsetBuffer<i32>, keys: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
    let entries = record([("key", keys), ("value", values)]);
    let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    Ok(Arc::new(MapArray::try_new(field, offsets, entries.as_struct().clone(), None, false)?))
}

pub(super) fn key_array(keys: &Keys, kind: KeyKind, places: impl Iterator<Item = usize>) -> ArrayRef {
    match kind {
        KeyKind::Integers => Arc::new(Int64Array::from_iter_values(places.map(|place| keys.key(place)))),
        KeyKind::Strings | KeyKind::Tags => {
            Arc::new(StringArray::from_iter_values(places.map(|place| keys.text(place))))
        }
    }
}

pub(super) fn even_offsets(length: usize, rows: usize) -> Result<OffsetBuffer<i32>> {
    if length.saturating_mul(rows) > i32::MAX as usize {
        refuse!(Data, "{rows} rows of {length} values each do not fit one array: predict in smaller batches");
    }
    Ok(OffsetBuffer::from_repeated_length(length, rows))
}

pub(super) fn list(offsets: OffsetBuffer<i32>, values: ArrayRef) -> ArrayRef {
    Arc::new(ListArray::new(
        Arc::new(Field::new_list_field(values.data_type().clone(), true)),
        offsets,
        values,
        None,
    ))
}

pub(super) fn record<'a>(fields: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> ArrayRef {
    let field =
        |(name, array): (&str, ArrayRef)| (Field::new(name, array.data_type().clone(), name != "key"), array);
    let (fields, arrays): (Vec<_>, Vec<_>) = fields.into_iter().map(field).unzip();
    Arc::new(StructArray::new(Fields::from(fields), arrays, None))
}
