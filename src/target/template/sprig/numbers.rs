//! Arithmetic. As in Sprig, what is not a number counts as 0, and integers wrap.

use gotmpl::Value;

use super::{Arguments, Function, Outcome, check_room, list};
use crate::target::template::engine::VALUE_BYTES;

/// The decimal places of a quotient in Sprig.
const QUOTIENT_PLACES: usize = 16;

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "int" | "int64" => |a| Ok(Value::Int(integer(a.any(0)?))),
        "float64" => |a| Ok(Value::Float(float(a.any(0)?))),
        "atoi" => |a| Ok(Value::Int(a.text(0)?.parse().unwrap_or(0))),
        "toDecimal" => |a| Ok(Value::Int(i64::from_str_radix(&a.any(0)?.to_string(), 8).unwrap_or(0))),

        "add" => |a| Ok(Value::Int(a.rest(0).iter().map(integer).fold(0, i64::wrapping_add))),
        "add1" => |a| Ok(Value::Int(integer(a.any(0)?).wrapping_add(1))),
        "sub" => |a| Ok(Value::Int(integer(a.any(0)?).wrapping_sub(integer(a.any(1)?)))),
        "mul" => |a| fold_integers(a, i64::wrapping_mul),
        "div" => |a| divide(a, i64::checked_div),
        "mod" => |a| divide(a, i64::checked_rem),
        "max" | "biggest" => |a| fold_integers(a, i64::max),
        "min" => |a| fold_integers(a, i64::min),

        "addf" => |a| fold_floats(a, |x, y| rounded(x + y, places(x).max(places(y)))),
        "add1f" => |a| a.any(0).map(float).map(|x| Value::Float(rounded(x + 1.0, places(x)))),
        "subf" => |a| fold_floats(a, |x, y| rounded(x - y, places(x).max(places(y)))),
        "mulf" => |a| fold_floats(a, |x, y| rounded(x * y, places(x) + places(y))),
        "divf" => |a| fold_floats(a, |x, y| rounded(x / y, QUOTIENT_PLACES)),
        "maxf" => |a| fold_floats(a, f64::max),
        "minf" => |a| fold_floats(a, f64::min),
        "floor" => |a| Ok(Value::Float(float(a.any(0)?).floor())),
        "ceil" => |a| Ok(Value::Float(float(a.any(0)?).ceil())),
        "round" => round,

        "until" => |a| Ok(list(steps(0, a.int(0)?, a.int(0)?.signum())?)),
        "untilStep" => |a| Ok(list(steps(a.int(0)?, a.int(1)?, a.int(2)?)?)),
        "seq" => sequence,
        _ => return None,
    })
}

fn integer(value: &Value) -> i64 {
    match value {
        Value::Int(number) => *number,
        Value::String(text) => parse_integer(text).unwrap_or(0),
        other => float(other) as i64,
    }
}

/// As a Go literal, so `010` is 8. A fraction must be all zeros.
fn parse_integer(text: &str) -> Option<i64> {
    let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    let text = whole.map_or(text, |(whole, _)| whole).to_lowercase().replace('_', "");
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.as_str()), |digits| (-1, digits));
    let prefixes = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let (digits, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)))?;
    i64::from_str_radix(digits, radix).ok()?.checked_mul(sign)
}

fn float(value: &Value) -> f64 {
    match value {
        Value::Bool(flag) => f64::from(*flag),
        Value::String(text) => text.parse().unwrap_or(0.0),
        other => other.as_float().unwrap_or(0.0),
    }
}

fn fold_integers(arguments: &Arguments, combine: fn(i64, i64) -> i64) -> Outcome {
    Ok(Value::Int(arguments.rest(1).iter().map(integer).fold(integer(arguments.any(0)?), combine)))
}

fn fold_floats(arguments: &Arguments, combine: fn(f64, f64) -> f64) -> Outcome {
    let result = arguments.rest(1).iter().map(float).fold(float(arguments.any(0)?), combine);
    if result.is_finite() { Ok(Value::Float(result)) } else { Err("the result is not a number".into()) }
}

fn divide(arguments: &Arguments, operation: fn(i64, i64) -> Option<i64>) -> Outcome {
    Ok(Value::Int(operation(integer(arguments.any(0)?), integer(arguments.any(1)?)).ok_or("division by zero")?))
}

fn places(number: f64) -> usize {
    number.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

/// Sprig computes in decimal, where 0.1 + 0.2 is 0.3.
fn rounded(number: f64, places: usize) -> f64 {
    format!("{number:.places$}").parse().unwrap_or(number)
}

fn round(arguments: &Arguments) -> Outcome {
    let scale = 10_f64.powf(arguments.int(1)? as f64);
    let scaled = float(arguments.any(0)?) * scale;
    let threshold = arguments.rest(2).first().map_or(0.5, float);
    Ok(Value::Float(if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() } / scale))
}

/// From `start` towards `stop`, without it.
fn steps(start: i64, stop: i64, step: i64) -> Outcome<Vec<Value>> {
    if step.signum() != stop.saturating_sub(start).signum() || step == 0 {
        return Ok(Vec::new());
    }
    let count = usize::try_from(stop.abs_diff(start).div_ceil(step.unsigned_abs())).unwrap_or(usize::MAX);
    check_room(count, VALUE_BYTES)?;
    Ok(std::iter::successors(Some(start), |last| last.checked_add(step)).take(count).map(Value::Int).collect())
}

fn sequence(arguments: &Arguments) -> Outcome {
    let (start, step, end) = match *arguments.each(0, Arguments::int)? {
        [end] => (1, None, end),
        [start, end] => (start, None, end),
        [start, step, end] => (start, Some(step), end),
        _ => return Ok("".into()),
    };
    let direction = if end < start { -1 } else { 1 };
    let numbers = steps(start, end.saturating_add(direction), step.unwrap_or(direction))?;
    Ok(numbers.iter().map(Value::to_string).collect::<Vec<_>>().join(" ").into())
}
