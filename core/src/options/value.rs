//! Options as users write them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Space;
use crate::Model;

/// The value of an option.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// `true` or `false`.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// Any other number.
    Float(f64),
    /// A string.
    Text(String),
    /// `[a, b]`.
    List(Vec<Value>),
    /// `{name: value}`.
    Map(Vec<(String, Value)>),
    /// To be found by a search.
    Search(Space),
}

impl Value {
    /// The value, if it is a number.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Int(int) => Some(int as f64),
            Self::Float(float) => Some(float),
            _ => None,
        }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// A list's items; anything else is a list of one.
    pub(crate) fn items(&self) -> &[Value] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }
}

/// Writes the value as SQL.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Search(space) => write!(f, "{space}"),
            Self::Int(int) => write!(f, "{int}"),
            Self::Float(float) => write!(f, "{float}"),
            Self::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
            Self::List(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
            Self::Map(entries) => {
                let entries =
                    entries.iter().map(|(name, value)| format!("{}: {value}", crate::names::quoted(name)));
                write!(f, "{{{}}}", Vec::from_iter(entries).join(", "))
            }
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $convert:expr),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                $convert(source)
            }
        }
    )*};
}

value_from! {
    bool => Value::Bool,
    i64 => Value::Int,
    i32 => |int: i32| Value::Int(int.into()),
    u32 => |int: u32| Value::Int(int.into()),
    usize => |int: usize| i64::try_from(int).map_or(Value::Float(int as f64), Value::Int),
    f64 => Value::Float,
    String => Value::Text,
    Space => Value::Search,
    &str => |text: &str| Value::Text(text.to_owned()),
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

/// Named values, not yet checked. [`Params::parse`](crate::Params::parse) checks them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub(super) values: Vec<(String, Value)>,
    pub(super) init: Option<Model>,
}

impl Options {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an option, replacing any earlier value under that name.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        let name = name.into();
        self.values.retain(|(other, _)| *other != name);
        self.values.push((name, value.into()));
    }

    /// [`set`](Self::set), for chaining.
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.set(name, value);
        self
    }

    /// The name that `init_model` gives, for the caller to look up and pass to [`continuing`](Self::continuing).
    pub fn init_model_name(&self) -> Option<&str> {
        self.values.iter().find(|(name, _)| name.eq_ignore_ascii_case("init_model"))?.1.text()
    }

    /// Has training continue `model`, and inherit its options.
    pub fn continuing(self, model: Model) -> Self {
        Self { init: Some(model.on_label_scale()), ..self }
    }

    pub(crate) fn entries(&self) -> &[(String, Value)] {
        &self.values
    }

    /// Appends an option. One that is given twice is refused when the options are checked.
    pub fn push(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        self.values.push((name.into(), value.into()));
    }
}
