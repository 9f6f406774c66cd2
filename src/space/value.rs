//! The value of one knob, and a configuration of several.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One setting of a knob.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

/// Knob names with their values.
pub type Config = BTreeMap<String, Value>;

/// A configuration as `name=value` words.
pub fn describe(config: &Config) -> String {
    let words: Vec<String> = config.iter().map(|(k, v)| format!("{k}={v}")).collect();
    words.join(" ")
}

impl Value {
    /// Reads a value from a command line or a table cell.
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        if let Ok(flag) = text.to_ascii_lowercase().parse() {
            return Self::Bool(flag);
        }
        match (text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(whole), _) => Self::Int(whole),
            (_, Ok(number)) if number.is_finite() => Self::Float(number),
            _ => text.into(),
        }
    }

    /// Whether this is one of `words`.
    pub fn is_among(&self, words: &[&str]) -> bool {
        self.as_text().is_some_and(|text| words.contains(&text))
    }

    /// The value as Python writes a flag or a number.
    pub fn to_python(&self) -> String {
        match self {
            Self::Bool(true) => "True".to_owned(),
            Self::Bool(false) => "False".to_owned(),
            other => other.to_string(),
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(*flag),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(whole) => Some(*whole),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<f64> {
        match self {
            Self::Int(whole) => Some(*whole as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// Booleans sort before numbers, and numbers before text. `1` equals `1.0`.
impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Self::Int(a), Self::Int(b)) = (self, other) {
            return a.cmp(b);
        }
        if let (Some(a), Some(b)) = (self.as_number(), other.as_number()) {
            return a.total_cmp(&b);
        }
        let key = |v: &Self| (v.as_text().is_some(), v.as_number().is_some(), v.as_bool());
        key(self).cmp(&key(other)).then_with(|| self.as_text().cmp(&other.as_text()))
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(whole) => whole.fmt(f),
            Self::Float(number) => f.pad(&format!("{number:?}")),
            Self::Text(text) => f.pad(text),
        }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value {
    fn from(whole: i64) -> Self {
        Self::Int(whole)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
