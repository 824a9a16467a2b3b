//! A call's arguments, read with the types that the function wants.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use gotmpl::Value;

use super::Outcome;

pub type Map = BTreeMap<Arc<str>, Value>;

pub struct Arguments<'a> {
    values: &'a [Value],
    /// How many the function has asked for, so that a surplus is noticed.
    used: Cell<usize>,
}

impl<'a> Arguments<'a> {
    pub fn new(values: &'a [Value]) -> Self {
        Self { values, used: Cell::new(0) }
    }

    pub fn all_used(&self) -> Outcome<()> {
        match (self.used.get(), self.values.len()) {
            (wanted, given) if wanted < given => Err(format!("takes {wanted} arguments, not {given}")),
            _ => Ok(()),
        }
    }

    pub fn any(&self, index: usize) -> Outcome<&'a Value> {
        self.used.set(self.used.get().max(index + 1));
        self.values.get(index).ok_or_else(|| format!("argument {} is missing", index + 1))
    }

    /// All from `index` on.
    pub fn rest(&self, index: usize) -> &'a [Value] {
        self.used.set(usize::MAX);
        self.values.get(index..).unwrap_or_default()
    }

    /// All from `index` on, each read by `read`.
    pub fn each<T>(&self, index: usize, read: fn(&Self, usize) -> Outcome<T>) -> Outcome<Vec<T>> {
        (index..self.values.len()).map(|index| read(self, index)).collect()
    }

    pub fn text(&self, index: usize) -> Outcome<&'a str> {
        self.typed(index, "a string", Value::as_str)
    }

    pub fn int(&self, index: usize) -> Outcome<i64> {
        self.typed(index, "an integer", |value| if let Value::Int(number) = value { Some(*number) } else { None })
    }

    pub fn count(&self, index: usize) -> Outcome<usize> {
        self.int(index)?.try_into().map_err(|_| format!("argument {} is negative", index + 1))
    }

    pub fn flag(&self, index: usize) -> Outcome<bool> {
        self.typed(index, "true or false", |value| if let Value::Bool(flag) = value { Some(*flag) } else { None })
    }

    pub fn list(&self, index: usize) -> Outcome<&'a [Value]> {
        self.typed(index, "a list", |value| if let Value::List(items) = value { Some(&**items) } else { None })
    }

    /// As in Go, nil will do for an empty map.
    pub fn map(&self, index: usize) -> Outcome<&'a Map> {
        static EMPTY: Map = Map::new();
        self.typed(index, "a map", |value| match value {
            Value::Map(entries) => Some(&**entries),
            Value::Nil => Some(&EMPTY),
            _ => None,
        })
    }

    fn typed<T>(&self, index: usize, wanted: &str, read: fn(&'a Value) -> Option<T>) -> Outcome<T> {
        let value = self.any(index)?;
        read(value).ok_or_else(|| format!("argument {} must be {wanted}, not {}", index + 1, value.type_name()))
    }
}
