//! Which column of the input plays which part.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use arrow::row::{RowConverter, SortField};
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::RowHashes;
use crate::encode::{Cells, Entries, Input, Kind, Target, margin_kind};
use crate::error::refuse;
use crate::names::{find_column, quoted, require_column};
use crate::objective::Objective;
use crate::{DataParams, Model, Result};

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
    pub group: Option<Role>,
    /// It is among the inputs too, since prediction needs it.
    pub margin: Option<Role>,
    /// For each column of a batch.
    scales: Vec<Scale>,
}

/// What a survey reads from one batch.
pub(super) struct Read {
    /// By input.
    pub cells: Vec<Option<Vec<Cells>>>,
    /// For each sparse input.
    pub sparse: Vec<Entries>,
    pub hashes: Vec<u64>,
    pub entries: u64,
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
        let mut given = params.with_defaults();
        let has_role = |column: &str| {
            given.0.values().any(|value| value.items().iter().any(|item| item.text() == Some(column)))
        };
        if let Some(position) =
            find_column(schema, "qid")?.filter(|&position| !has_role(schema.field(position).name()))
        {
            given.default_to("group", schema.field(position).name().as_str());
        }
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
        let margin =
            role("base_margin", |data_type| margin_kind(data_type).is_some(), "a number, or a list of them")?;
        let is_key =
            |data_type: &DataType| RowConverter::supports_fields(&[SortField::new(data_type.clone())]);
        let group = role("group", is_key, "of a type that can be compared")?;
        if let Some(objective) =
            params.given.objective().filter(|objective| objective.ranks() && group.is_none())
        {
            refuse!(
                Option,
                "'{}' needs groups: give group = 'column', or name that column qid",
                objective.name()
            );
        }

        let categorical = given.texts("categorical").map(|name| require_column(schema, name, "categorical"));
        let categorical = categorical.collect::<Result<HashSet<_>>>()?;
        if let Some(&position) = categorical.intersection(&taken).next() {
            refuse!(
                Option,
                "{} is not a feature, so it cannot be categorical",
                quoted(schema.field(position).name())
            );
        }
        let is_margin = |position: usize| margin.as_ref().is_some_and(|margin| margin.position == position);
        let mut positions =
            Vec::from_iter((0..schema.fields().len()).filter(|&at| !taken.contains(&at) || is_margin(at)));
        let input = |&position: &usize| {
            let field = schema.field(position);
            match margin_kind(field.data_type()).filter(|_| is_margin(position)) {
                Some(kind) => Ok(Input::new(field.name().clone(), kind)),
                None => Input::of(field, categorical.contains(&position)),
            }
        };
        let inputs = match &params.init {
            None => positions.iter().map(input).collect::<Result<Vec<_>>>()?,
            Some(model) => {
                positions = positions_for(model, schema, &positions, is_margin)?;
                model.inputs().to_vec()
            }
        };
        let mut names = HashSet::new();
        if let Some(input) = inputs.iter().find(|input| !names.insert(input.name())) {
            refuse!(Column, "two features are named {}: rename one with AS", quoted(input.name()));
        } else if inputs.iter().all(|input| input.kind.is_margin()) {
            refuse!(Column, "the input has no feature columns");
        }
        drop(names);
        let label_type = schema.field(label.position).data_type().to_string();
        let scales = schema.fields().iter().map(|field| scale_of(field.data_type())).collect();
        Ok(Self {
            params: params.clone(),
            inputs,
            positions,
            label,
            label_type,
            weight,
            validation,
            group,
            margin,
            scales,
        })
    }

    /// The objective, unless the label's values decide it.
    pub fn objective(&self) -> Option<Objective> {
        self.params.given.objective().or(self.group.as_ref().map(|_| Objective::RankNdcg))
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
            let data_type = fields[position].data_type();
            fits[position] &= match input.kind {
                // The width may not be known yet.
                Kind::Vector { .. } => Input::of(&fields[position], false)
                    .is_ok_and(|found| matches!(found.kind, Kind::Vector { .. })),
                _ => input.check(data_type).is_ok(),
            };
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

    pub(super) fn read(&self, batch: &RecordBatch) -> Result<Read> {
        let mut hashes = RowHashes::new(batch.num_rows());
        let (mut cells, mut sparse) = (Vec::with_capacity(self.inputs.len()), Vec::new());
        for (number, (input, &position)) in self.inputs.iter().zip(&self.positions).enumerate() {
            let features = input.read(batch.column(position))?;
            features
                .iter()
                .flatten()
                .enumerate()
                .for_each(|(element, cells)| hashes.add(number, element, cells));
            cells.push(features);
            if let Kind::Sparse { .. } = input.kind {
                sparse.push(Entries::read(input.name(), batch.column(position))?);
                hashes.add_entries(number, &sparse[sparse.len() - 1]);
            }
        }
        Ok(Read { cells, sparse, entries: hashes.entries, hashes: hashes.finish(self, batch)? })
    }
}

/// Where the inputs of a model that is being continued stand. They must be exactly the `offered` columns.
fn positions_for(
    model: &Model,
    schema: &Schema,
    offered: &[usize],
    is_margin: impl Fn(usize) -> bool,
) -> Result<Vec<usize>> {
    let positions = model.find_inputs(schema)?;
    let (offered_set, wanted): (HashSet<_>, HashSet<_>) =
        (offered.iter().copied().collect(), positions.iter().copied().collect());
    for (input, &position) in model.inputs().iter().zip(&positions) {
        input.check(schema.field(position).data_type())?;
        if !offered_set.contains(&position) || is_margin(position) != input.kind.is_margin() {
            refuse!(Column, "{} has another role than it had in init_model", quoted(input.name()));
        }
    }
    if let Some(&extra) = offered.iter().find(|position| !wanted.contains(*position)) {
        refuse!(
            Column,
            "{} is not a feature of init_model: leave it out",
            quoted(schema.field(extra).name())
        );
    }
    Ok(positions)
}

fn scale_of(data_type: &DataType) -> Scale {
    Input::number_type(data_type)
        .map_or(Scale::NoNumbers, |number| number.scale.map_or(Scale::Floats, Scale::Exact))
}
