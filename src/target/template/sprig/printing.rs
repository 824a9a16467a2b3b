//! Values as text, the way Go's `fmt` has them.

use gotmpl::Value;

use super::{Arguments, Function, Outcome, check_room, list, map};

/// Every action's result passes through this function. No template can spell its name.
pub const OUTPUT: &str = "action result";
/// The widest padding that the engine's `printf` gives.
const MAX_PADDING: usize = 1 << 16;

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        OUTPUT => |a| Ok(with_floats_as_text(a.any(0)?)),
        "print" => |a| Ok(print(a.rest(0)).into()),
        "println" => |a| Ok((a.rest(0).iter().map(show).collect::<Vec<_>>().join(" ") + "\n").into()),
        "printf" => printf,
        "html" => |a| Ok(gotmpl::html_escape(&print(a.rest(0))).into()),
        "js" => |a| Ok(gotmpl::js_escape(&print(a.rest(0))).into()),
        "urlquery" => |a| Ok(gotmpl::url_encode(&print(a.rest(0))).into()),
        "toString" => |a| Ok(show(a.any(0)?).into()),
        "toStrings" => |a| Ok(list(strings(a.any(0)?))),
        "quote" => |a| spaced(a, |text| engine_printf(vec!["%q".into(), text.into()])),
        "squote" => |a| spaced(a, |text| Ok(format!("'{text}'"))),
        "cat" => |a| spaced(a, Ok),
        _ => return None,
    })
}

pub fn show(value: &Value) -> String {
    with_floats_as_text(value).to_string()
}

/// A list's items, or a lone value, as text. Nil is left out.
pub fn strings(value: &Value) -> Vec<String> {
    let items = if let Value::List(items) = value { items } else { std::slice::from_ref(value) };
    items.iter().filter(|item| **item != Value::Nil).map(show).collect()
}

/// Go writes a million as `1e+06`, and the engine does not.
fn with_floats_as_text(value: &Value) -> Value {
    match value {
        Value::Float(number) => {
            let scientific = format!("{number:e}");
            match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
                Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}").into(),
                _ => number.to_string().into(),
            }
        }
        Value::List(items) => list(items.iter().map(with_floats_as_text)),
        Value::Map(entries) => map(entries.iter().map(|(key, value)| (&**key, with_floats_as_text(value)))),
        other => other.clone(),
    }
}

/// With a space between neighbours of which neither is a string.
fn print(values: &[Value]) -> String {
    let runs = values.chunk_by(|left, right| left.as_str().is_none() && right.as_str().is_none());
    runs.map(|run| run.iter().map(show).collect::<Vec<_>>().join(" ")).collect()
}

fn spaced(arguments: &Arguments, decorate: fn(String) -> Outcome<String>) -> Outcome {
    let texts = strings(&list(arguments.rest(0).iter().cloned()));
    Ok(texts.into_iter().map(decorate).collect::<Outcome<Vec<_>>>()?.join(" ").into())
}

fn printf(arguments: &Arguments) -> Outcome {
    let (format, operands) = (arguments.text(0)?, arguments.rest(1));
    let verbs = || format.split('%').skip(1).filter_map(|rest| rest.split_inclusive(char::is_alphabetic).next());

    // Each verb may repeat the longest operand, or pad every item of it.
    let longest = operands.iter().map(|value| value.to_string().len()).max().unwrap_or(0);
    let is_nested = operands.iter().any(|value| matches!(value, Value::List(_) | Value::Map(_)));
    let paddings = if is_nested { longest } else { 1 };
    let reuses_operands = verbs().any(|verb| verb.contains('['));
    check_room(1, verbs().map(|verb| usize::from(reuses_operands) * longest + paddings * padding(verb)).sum())?;

    let formats_floats = verbs().any(|verb| verb.ends_with(['e', 'E', 'f', 'F', 'g', 'G']));
    let prepare = if formats_floats { Value::clone } else { with_floats_as_text };
    engine_printf(arguments.rest(0).iter().map(prepare).collect()).map(Value::from)
}

/// The most that a verb such as `-8.2f` can add.
fn padding(verb: &str) -> usize {
    let numbers = verb.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let widest = numbers.map(|digits| digits.parse().unwrap_or(MAX_PADDING)).max().unwrap_or(0);
    if verb.contains('*') { MAX_PADDING } else { widest.min(MAX_PADDING) }
}

/// The engine offers its `printf` only to templates.
fn engine_printf(arguments: Vec<Value>) -> Outcome<String> {
    let operands: String = (0..arguments.len()).map(|index| format!(" (index . {index})")).collect();
    gotmpl::execute(&format!("{{{{printf{operands}}}}}"), &list(arguments)).map_err(|error| error.to_string())
}
