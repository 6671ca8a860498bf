//! Which column of the input plays which part, and the hash of a row's content.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::encode::{Categories, Cells, Input, MISSING, Numbers, Target};
use crate::error::refuse;
use crate::kernels::vectorized;
use crate::names::{quoted, require_column};
use crate::random::{derive, scramble};
use crate::{DataParams, Result};

/// Cuts a batch into pieces whose columns stay in cache while they are worked on.
pub(crate) fn slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    const ROWS: usize = 8192;
    (0..batch.num_rows()).step_by(ROWS).map(|start| batch.slice(start, ROWS.min(batch.num_rows() - start)))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Role {
    pub position: usize,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Roles {
    pub params: DataParams,
    pub inputs: Vec<Input>,
    /// Where each input stands in a batch.
    pub positions: Vec<usize>,
    pub label: Role,
    pub label_type: String,
    pub weight: Option<Role>,
    pub validation: Option<Role>,
    /// For each column of a batch.
    scales: Vec<Scale>,
}

/// How a column writes its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Scale {
    NoNumbers,
    Floats,
    /// Integers over this power of ten.
    Exact(i8),
}

impl Roles {
    pub fn new(schema: &Schema, params: &DataParams) -> Result<Self> {
        let given = params.with_defaults();
        let mut taken = HashSet::new();
        let mut role = |role: &str, fits: fn(&DataType) -> bool, expected: &str| {
            let Some(name) = given.text(role) else { return Ok(None) };
            let position = require_column(schema, name, role)?;
            let field = schema.field(position);
            if !fits(field.data_type()) {
                refuse!(
                    Column,
                    "the {role} column {} must be {expected}, not {}",
                    quoted(name),
                    field.data_type()
                );
            } else if !taken.insert(position) {
                refuse!(Option, "the column {} is given two roles", quoted(name));
            }
            Ok(Some(Role { position, name: field.name().clone() }))
        };
        let label = role("label", Target::can_be_label, "a number, a boolean or a string")?
            .expect("it has a default");
        let weight = role("weight", Target::can_be_weight, "a number")?;
        let validation = role("validation", |data_type| data_type == &DataType::Boolean, "a boolean")?;

        let categorical = given.texts("categorical").map(|name| require_column(schema, name, "categorical"));
        let categorical = categorical.collect::<Result<HashSet<_>>>()?;
        if let Some(&position) = categorical.intersection(&taken).next() {
            refuse!(
                Option,
                "{} is not a feature, so it cannot be categorical",
                quoted(schema.field(position).name())
            );
        }
        let positions =
            Vec::from_iter((0..schema.fields().len()).filter(|position| !taken.contains(position)));
        let inputs = positions
            .iter()
            .map(|position| Input::of(schema.field(*position), categorical.contains(position)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut names = HashSet::new();
        if let Some(input) = inputs.iter().find(|input| !names.insert(input.name())) {
            refuse!(Column, "two features are named {}: rename one with AS", quoted(input.name()));
        } else if inputs.is_empty() {
            refuse!(Column, "the input has no feature columns");
        }
        drop(names);
        let label_type = schema.field(label.position).data_type().to_string();
        let scales = schema.fields().iter().map(|field| scale_of(field.data_type())).collect();
        Ok(Self { params: params.clone(), inputs, positions, label, label_type, weight, validation, scales })
    }

    /// The scale of an input's numbers, unless they are floats.
    pub fn scale(&self, input: usize) -> Option<i8> {
        if let Scale::Exact(scale) = self.scales[self.positions[input]] { Some(scale) } else { None }
    }

    /// A reader may hand over batches that do not match its own schema.
    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        if batch.num_columns() != self.scales.len() {
            refuse!(
                Data,
                "a batch has {} columns, and the schema {}",
                batch.num_columns(),
                self.scales.len()
            );
        }
        let fields = batch.schema_ref().fields();
        let is_flat = |role: &Role| Target::can_be_label(fields[role.position].data_type());
        let mut fits = Vec::from_iter(
            fields.iter().zip(&self.scales).map(|(field, &scale)| scale_of(field.data_type()) == scale),
        );
        for (input, &position) in self.inputs.iter().zip(&self.positions) {
            let categorical = matches!(input.kind, crate::encode::Kind::Category { .. });
            fits[position] &= Input::of(&fields[position], categorical).is_ok_and(|found| {
                std::mem::discriminant(&found.kind) == std::mem::discriminant(&input.kind)
            });
        }
        self.weight.iter().chain([&self.label]).for_each(|role| fits[role.position] &= is_flat(role));
        self.validation
            .iter()
            .for_each(|role| fits[role.position] &= fields[role.position].data_type() == &DataType::Boolean);
        if let Some(position) = fits.iter().position(|fits| !fits) {
            let field = &fields[position];
            refuse!(
                Data,
                "in one batch {} has the type {}, unlike the schema",
                quoted(field.name()),
                field.data_type()
            );
        }
        Ok(())
    }

    pub fn features(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.positions.iter().map(|&position| batch.column(position).clone()).collect()
    }

    pub fn validation_flags(&self, batch: &RecordBatch) -> Result<Option<BooleanArray>> {
        let Some(Role { position, name }) = &self.validation else { return Ok(None) };
        let flags = batch.column(*position).as_boolean();
        if flags.null_count() > 0 {
            let name = quoted(name);
            refuse!(
                Data,
                "the validation column {name} is NULL in some rows; drop them with WHERE {name} IS NOT NULL"
            );
        }
        Ok(Some(flags.clone()))
    }

    /// The cells of each input, and the hash of each row.
    #[expect(clippy::type_complexity)]
    pub fn read(&self, batch: &RecordBatch) -> Result<(Vec<Option<Vec<Cells>>>, Vec<u64>)> {
        let mut hashes = RowHashes::new(batch.num_rows());
        let mut inputs = Vec::with_capacity(self.inputs.len());
        for (number, (input, &position)) in self.inputs.iter().zip(&self.positions).enumerate() {
            let features = input.read(batch.column(position))?;
            features
                .iter()
                .flatten()
                .enumerate()
                .for_each(|(element, cells)| hashes.add(number, element, cells));
            inputs.push(features);
        }
        Ok((inputs, hashes.finish(self, batch)?))
    }
}

fn scale_of(data_type: &DataType) -> Scale {
    Input::number_type(data_type)
        .map_or(Scale::NoNumbers, |number| number.scale.map_or(Scale::Floats, Scale::Exact))
}

/// A row's hash is a sum over its cells. A missing cell adds nothing, so a NULL list can be hashed
/// before the length of the others is known.
pub(crate) struct RowHashes {
    sums: Vec<u64>,
    buffer: Vec<i64>,
}

impl RowHashes {
    pub fn new(rows: usize) -> Self {
        Self { sums: vec![0; rows], buffer: Vec::new() }
    }

    pub fn add(&mut self, input: usize, element: usize, cells: &Cells) {
        let (salt, digests) = (derive(input as u64, element as u64), cells.digests(&mut self.buffer));
        vectorized(
            #[inline(always)]
            || {
                for (sum, &digest) in self.sums.iter_mut().zip(digests) {
                    *sum =
                        sum.wrapping_add(if digest == MISSING { 0 } else { scramble(digest as u64 ^ salt) });
                }
            },
        );
    }

    /// Adds the columns that are not features.
    pub fn finish(mut self, roles: &Roles, batch: &RecordBatch) -> Result<Vec<u64>> {
        for (number, role) in [Some(&roles.label), roles.weight.as_ref()].into_iter().flatten().enumerate() {
            let column = batch.column(role.position);
            let cells = match Categories::is_text(column.data_type()) {
                true => Cells::Categories(Categories::read(column)?),
                false => Cells::Numbers(Numbers::read(column)?),
            };
            self.add(usize::MAX, number, &cells);
        }
        // A training row keeps the hash that it would have without a validation column.
        for row in roles.validation_flags(batch)?.iter().flat_map(|flags| flags.values().set_indices()) {
            self.sums[row] = derive(self.sums[row], 1);
        }
        Ok(self.sums)
    }
}
