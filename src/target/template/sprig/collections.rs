//! Lists, maps, defaults and types.

use std::collections::HashSet;
use std::sync::Arc;

use gotmpl::Value;

use super::arguments::Map;
use super::printing::{show, strings};
use super::text::substring;
use super::{Arguments, Function, Outcome, list};

pub fn function(name: &str) -> Option<Function> {
    choice_function(name).or_else(|| list_function(name)).or_else(|| map_function(name))
}

fn choice_function(name: &str) -> Option<Function> {
    Some(match name {
        "default" => |a| Ok(a.rest(1).first().filter(|given| given.is_truthy()).unwrap_or(a.any(0)?).clone()),
        "empty" => |a| Ok(Value::Bool(!a.any(0)?.is_truthy())),
        "coalesce" => |a| Ok(or_nil(a.rest(0).iter().find(|value| value.is_truthy()))),
        "all" => |a| Ok(Value::Bool(a.rest(0).iter().all(Value::is_truthy))),
        "any" => |a| Ok(Value::Bool(a.rest(0).iter().any(Value::is_truthy))),
        "ternary" => |a| a.any(usize::from(!a.flag(2)?)).cloned(),
        "deepCopy" => |a| a.any(0).cloned(),
        "deepEqual" => |a| Ok(Value::Bool(a.any(0)? == a.any(1)?)),
        "kindOf" => |a| Ok(go_type(a.any(0)?).kind.into()),
        "kindIs" => |a| Ok(Value::Bool(a.text(0)? == go_type(a.any(1)?).kind)),
        "typeOf" => |a| Ok(go_type(a.any(0)?).name.into()),
        "typeIs" | "typeIsLike" => |a| Ok(Value::Bool(a.text(0)? == go_type(a.any(1)?).name)),
        _ => return None,
    })
}

fn list_function(name: &str) -> Option<Function> {
    Some(match name {
        "list" | "tuple" => |a| Ok(copied(a.rest(0))),
        "first" => |a| Ok(or_nil(a.list(0)?.first())),
        "last" => |a| Ok(or_nil(a.list(0)?.last())),
        "rest" => |a| Ok(copied(a.list(0)?.iter().skip(1))),
        "initial" => |a| Ok(copied(a.list(0)?.iter().rev().skip(1).rev())),
        "reverse" => |a| Ok(copied(a.list(0)?.iter().rev())),
        "append" | "push" => |a| Ok(copied(a.list(0)?.iter().chain([a.any(1)?]))),
        "prepend" => |a| Ok(copied([a.any(1)?].into_iter().chain(a.list(0)?))),
        "concat" => |a| Ok(copied(a.each(0, Arguments::list)?.into_iter().flatten())),
        "compact" => |a| Ok(copied(a.list(0)?.iter().filter(|item| item.is_truthy()))),
        "without" => |a| {
            let unwanted = a.rest(1);
            Ok(copied(a.list(0)?.iter().filter(|item| !unwanted.contains(item))))
        },
        "has" => |a| Ok(Value::Bool(*a.any(1)? != Value::Nil && a.list(1)?.contains(a.any(0)?))),
        "uniq" => unique,
        "sortAlpha" => sorted,
        "slice" => slice,
        "chunk" => |a| match a.count(0)? {
            0 => Err("the size must be above 0".into()),
            size => Ok(list(a.list(1)?.chunks(size).map(copied))),
        },
        _ => return None,
    })
}

fn map_function(name: &str) -> Option<Function> {
    Some(match name {
        "dict" => |a| Ok(Map::from_iter(a.rest(0).chunks(2).filter_map(entry)).into()),
        "get" => |a| Ok(a.map(0)?.get(a.text(1)?).cloned().unwrap_or_else(|| "".into())),
        "hasKey" => |a| Ok(Value::Bool(a.map(0)?.contains_key(a.text(1)?))),
        "set" => {
            |a| Ok(Map::from_iter(a.map(0)?.clone().into_iter().chain([(a.text(1)?.into(), a.any(2)?.clone())])).into())
        }
        "unset" | "omit" => |a| select(a, false),
        "pick" => |a| select(a, true),
        "keys" => |a| Ok(list(a.each(0, Arguments::map)?.into_iter().flat_map(Map::keys).cloned())),
        "values" => |a| Ok(copied(a.map(0)?.values())),
        "pluck" => pluck,
        "dig" => dig,
        "merge" => |a| merge_all(a, false),
        "mergeOverwrite" => |a| merge_all(a, true),
        _ => return None,
    })
}

fn or_nil(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::Nil)
}

fn copied<'a>(items: impl IntoIterator<Item = &'a Value>) -> Value {
    list(items.into_iter().cloned())
}

struct GoType {
    kind: &'static str,
    name: &'static str,
}

fn go_type(value: &Value) -> GoType {
    let (kind, name) = match value {
        Value::Bool(_) => ("bool", "bool"),
        Value::Int(_) => ("int", "int"),
        Value::Float(_) => ("float64", "float64"),
        Value::String(_) => ("string", "string"),
        Value::List(_) => ("slice", "[]interface {}"),
        Value::Map(_) => ("map", "map[string]interface {}"),
        _ => ("invalid", "<nil>"),
    };
    GoType { kind, name }
}

fn unique(arguments: &Arguments) -> Outcome {
    let mut seen = HashSet::new();
    Ok(copied(arguments.list(0)?.iter().filter(|item| seen.insert(format!("{item:?}")))))
}

fn sorted(arguments: &Arguments) -> Outcome {
    let mut texts = strings(arguments.any(0)?);
    texts.sort_unstable();
    Ok(list(texts))
}

fn slice(arguments: &Arguments) -> Outcome {
    let bounds = arguments.each(1, Arguments::count)?;
    let (start, end) = (bounds.first().copied().unwrap_or(0), bounds.get(1).copied());
    if let Value::String(text) = arguments.any(0)? {
        return substring(text, start, end.unwrap_or(text.len()));
    }
    let items = arguments.list(0)?;
    Ok(copied(items.get(start..end.unwrap_or(items.len())).ok_or("the bounds are outside the list")?))
}

/// A last key without a value gets `""`.
fn entry(pair: &[Value]) -> Option<(Arc<str>, Value)> {
    Some((show(pair.first()?).into(), pair.get(1).cloned().unwrap_or_else(|| "".into())))
}

fn select(arguments: &Arguments, keep_named: bool) -> Outcome {
    let (mut entries, keys) = (arguments.map(0)?.clone(), arguments.each(1, Arguments::text)?);
    entries.retain(|key, _| keys.contains(&&**key) == keep_named);
    Ok(entries.into())
}

fn pluck(arguments: &Arguments) -> Outcome {
    let key = arguments.text(0)?;
    Ok(copied(arguments.each(1, Arguments::map)?.into_iter().filter_map(|entries| entries.get(key))))
}

fn dig(arguments: &Arguments) -> Outcome {
    let [keys @ .., fallback, root] = arguments.rest(0) else { return Err("takes keys, a default and a map".into()) };
    let mut value = root;
    for index in 0..keys.len() {
        let Value::Map(entries) = value else { return Err(format!("key {} is not in a map", index + 1)) };
        let Some(inner) = entries.get(arguments.text(index)?) else { return Ok(fallback.clone()) };
        value = inner;
    }
    Ok(value.clone())
}

fn merge_all(arguments: &Arguments, overwrite: bool) -> Outcome {
    let mut merged = arguments.map(0)?.clone();
    arguments.each(1, Arguments::map)?.into_iter().for_each(|source| merge(&mut merged, source, overwrite));
    Ok(merged.into())
}

/// Without `overwrite`, only what is missing or empty is filled.
fn merge(target: &mut Map, source: &Map, overwrite: bool) {
    for (key, value) in source {
        match (target.get_mut(key), value) {
            (Some(Value::Map(inner)), Value::Map(value)) => merge(Arc::make_mut(inner), value, overwrite),
            (_, Value::Nil) if !overwrite => {}
            (Some(present), _) if !overwrite && present.is_truthy() => {}
            _ => drop(target.insert(Arc::clone(key), value.clone())),
        }
    }
}
