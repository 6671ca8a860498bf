//! What travels with a task: its plan, the models in that, and the session's settings.

use std::sync::Arc;

use bowyer_core::{Model, Output};
use bowyer_udfs::BoundPredict;
use datafusion::common::config::{ConfigEntry, ConfigOptions};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion_distributed::DistributedCodec;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter,
};
use datafusion_proto::physical_plan::{
    DeduplicatingProtoConverter, PhysicalExtensionCodec, PhysicalProtoConverterExtension,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tonic::codegen::http::HeaderMap;

use super::Plan;
use super::messages::{decode, encode};
use super::scans::{TextOptions, Versions};
use super::stages::map_task_output;
use super::step::Step;
use crate::Error;

const SETTINGS_HEADER: &str = "bowyer-settings";

/// A plan as one leaf that decodes to it. The engine's own encoding would never ask for a function's model.
pub(super) fn parcel(plan: Plan) -> Result<Plan> {
    Ok(Step::Parcel(pack(plan)?.into()).over([]))
}

/// Whether a plan can be encoded and decoded again.
pub(super) fn round_trips(plan: &Plan, task: &TaskContext) -> bool {
    pack(Arc::clone(plan)).and_then(|bytes| unpack(&bytes, task)).is_ok()
}

fn pack(plan: Plan) -> Result<Vec<u8>> {
    let with_options = |node: Plan| {
        let versions = Versions::of(&node);
        let node = match TextOptions::take(&node)? {
            Some((options, scan)) => Transformed::yes(Step::TextScan(options).over([scan])),
            None => Transformed::no(node),
        };
        Ok(match versions {
            Some(versions) => Transformed::yes(Step::CheckedScan(versions).over([node.data])),
            None => node,
        })
    };
    let (plan, converter) = (plan.transform_up(with_options).data()?, DeduplicatingProtoConverter::default());
    Ok(physical_plan_to_bytes_with_proto_converter(plan, &Codec, &converter)?.into())
}

fn unpack(bytes: &[u8], task: &TaskContext) -> Result<Plan> {
    let converter = DeduplicatingProtoConverter::default();
    let plan = physical_plan_from_bytes_with_proto_converter(bytes, task, &Codec, &converter)?;
    map_task_output(plan, |rows| Ok(Step::Guard.over([rows])))
}

#[derive(Debug)]
pub(super) struct Codec;

#[derive(Serialize, Deserialize)]
enum Node {
    Own(Step),
    Engine(ByteBuf),
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = match Step::of(&node) {
            Some(step) => Node::Own(step.clone()),
            None => {
                let mut bytes = ByteBuf::new();
                DistributedCodec.try_encode(node, &mut bytes, converter)?;
                Node::Engine(bytes)
            }
        };
        bytes.extend(encode(&node)?);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        match (decode(bytes)?, inputs) {
            (Node::Own(Step::Parcel(plan)), _) => unpack(&plan, task),
            (Node::Own(Step::TextScan(options)), [scan]) => options.restore(scan),
            (Node::Own(Step::CheckedScan(versions)), [scan]) => versions.restore(scan, &task.runtime_env()),
            (Node::Own(step), _) => Ok(step.over(inputs)),
            (Node::Engine(bytes), _) => DistributedCodec.try_decode(&bytes, inputs, task, converter),
        }
    }

    /// Any other function travels by name.
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        if let Some(predict) = function.inner().downcast_ref::<BoundPredict>() {
            bytes.extend(predict.model().to_bytes());
        }
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, model: &[u8]) -> Result<Arc<ScalarUDF>> {
        let Some(output) = Output::ALL.into_iter().find(|output| output.function_name() == name) else {
            return unknown_function(name);
        };
        Ok(Arc::new(BoundPredict::new(Model::from_bytes(model).map_err(Error::from)?, output).into()))
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> Result<Arc<AggregateUDF>> {
        unknown_function(name)
    }

    fn try_decode_udwf(&self, name: &str, _: &[u8]) -> Result<Arc<WindowUDF>> {
        unknown_function(name)
    }
}

fn unknown_function<T>(name: &str) -> Result<T> {
    exec_err!("the function {name} is unknown here: register it in the session that Worker::new is given")
}

/// Sends those of DataFusion's settings that differ from the defaults, which workers start from.
pub(super) fn write_settings(options: &ConfigOptions, headers: &mut HeaderMap) -> Result<()> {
    let changed = |(own, default): (ConfigEntry, ConfigEntry)| {
        Some((own.key, own.value.filter(|value| Some(value) != default.value.as_ref())?))
    };
    // Extensions, which may hold secrets, come last and so have no partner.
    let pairs = options.entries().into_iter().zip(ConfigOptions::default().entries());
    let bytes = encode(&Vec::from_iter(pairs.filter_map(changed)))?;
    let value = percent_encode(&bytes, NON_ALPHANUMERIC).to_string().parse();
    headers.insert(SETTINGS_HEADER, value.map_err(|error| exec_datafusion_err!("{error}"))?);
    Ok(())
}

pub(super) fn read_settings(headers: &HeaderMap, options: &mut ConfigOptions) -> Result<()> {
    let Some(header) = headers.get(SETTINGS_HEADER) else { return exec_err!("the task has no settings") };
    let settings: Vec<(String, String)> = decode(&Vec::from_iter(percent_decode(header.as_bytes())))?;
    settings.iter().try_for_each(|(key, value)| options.set(key, value))
}
