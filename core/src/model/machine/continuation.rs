//! Finding a machine's ids in the encoder of new rows.

use crate::encode::{Binning, Encoder, Field};
use crate::error::refuse;
use crate::names::quoted;
use crate::{Model, Result};

impl Model {
    /// Gives `encoder`, which was made for new rows, this machine's cuts and categories. Its known
    /// keys are there already.
    pub(crate) fn widen_ids(&self, encoder: &mut Encoder, max_categories: usize) -> Result<()> {
        let own = &self.contents().encoder;
        if let Some((input, _)) = own.inputs.iter().zip(&encoder.inputs).find(|(own, other)| own != other) {
            refuse!(Data, "{} was {} in init_model", quoted(input.name()), input.describe());
        }
        for (earlier, binning) in own.features.iter().zip(&mut encoder.features) {
            match (earlier, binning) {
                (Binning::Categories(known), Binning::Categories(seen)) => {
                    **seen = known.joined(seen, max_categories)
                }
                (_, binning) => *binning = earlier.clone(),
            }
        }
        Ok(())
    }

    /// For each id of this machine's encoder, the same one in a [widened](Self::widen_ids) encoder.
    pub(crate) fn ids_in(&self, encoder: &Encoder) -> Result<Vec<u32>> {
        let (own, mut moved) = (&self.contents().encoder, Vec::new());
        let mut add = |from: Field, to: Field| {
            let place = |place: usize| match from.feature.map(|at| (&own.features[at], &encoder.features[at]))
            {
                Some((Binning::Numbers(from), Binning::Numbers(to))) => {
                    (place > 0 || from.floats() == to.floats()).then_some(place)
                }
                Some((Binning::Categories(from), Binning::Categories(to))) => {
                    place.checked_sub(2).map_or(Some(place), |at| Some(to.find(from.value(at))? + 2))
                }
                Some(_) => None,
                None => {
                    let (from, to) = (&own.keys[&from.input], &encoder.keys[&to.input]);
                    to.find(from.key(place)).filter(|&found| to.scale(found) == from.scale(place))
                }
            };
            (0..from.ids.len()).all(|at| place(at).map(|at| moved.push((to.ids.start + at) as u32)).is_some())
        };
        if own.inputs != encoder.inputs
            || !own.fields().into_iter().zip(encoder.fields()).all(|(a, b)| add(a, b))
        {
            refuse!(Option, "the dataset lacks the ids of init_model: give init_model when it is built");
        }
        Ok(moved)
    }
}
