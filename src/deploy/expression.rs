//! Evaluates a tenant's CEL expression within limits on stack, memory and time.
//!
//! The interpreter has none of its own. So the syntax tree is rewritten to pay, from a budget, for every value that
//! it reads and every turn of a loop; all that it can build or do is then linear in what it has paid for.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, operators};
use cel::extractors::This;
use cel::{Context, Env, ExecutionError, Value};
use serde_json::Value as Json;

pub const MAX_EXPRESSION_BYTES: usize = 2048;
const MAX_NESTING: u16 = 24;
const MAX_TREE_DEPTH: usize = 100;
/// One unit is about one value read, or 32 bytes of text.
const BUDGET: i64 = 500_000;
const TURN_COST: i64 = 10;
const MATCH_COST: i64 = 2000;
const MAX_PATTERN_BYTES: usize = 1 << 20;
const STACK_BYTES: usize = 64 << 20;

const READ: &str = "@read";
const TURN: &str = "@turn";
const MATCHES: &str = "@matches";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    /// The expression is at fault, whatever it is given.
    #[error("{0}")]
    Invalid(String),
    /// It has no value for this input, as when a field is not there.
    #[error("{0}")]
    NoValue(String),
}

/// Evaluates `source` with `subject` as the variable `name`. Blocks. No error quotes the subject.
pub fn holds(source: &str, name: &str, subject: &Json) -> Result<bool, ExpressionError> {
    on_deep_stack(|| {
        let tree = compile(source, name)?;
        let budget = Budget(Arc::new(AtomicI64::new(BUDGET)));
        let mut context = context(&budget).map_err(|error| ExpressionError::Invalid(error.to_string()))?;
        context.add_variable_from_value(name, to_cel(subject));
        let result = context.resolve(&tree);
        if budget.is_spent() {
            return Err(ExpressionError::Invalid("it takes too much work; use fewer nested loops".into()));
        }
        match result {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(other) => Err(ExpressionError::Invalid(format!("it gives a {}, not true or false", other.type_of()))),
            Err(error) => Err(describe(&error, source)),
        }
    })
}

/// Finds what is wrong with an expression before there is anything to evaluate it on.
pub fn check(source: &str) -> Result<(), ExpressionError> {
    on_deep_stack(|| compile(source, "").map(drop))
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T, ExpressionError> + Send) -> Result<T, ExpressionError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| ExpressionError::Invalid(format!("it cannot be run: {error}")))?;
        thread.join().unwrap_or_else(|_| Err(ExpressionError::Invalid("the interpreter cannot handle it".into())))
    })
}

fn compile(source: &str, variable: &str) -> Result<IdedExpr, ExpressionError> {
    if source.len() > MAX_EXPRESSION_BYTES {
        return Err(ExpressionError::Invalid(format!("it is longer than {MAX_EXPRESSION_BYTES} bytes")));
    }
    let parser = Env::stdlib().with_optional_support(true).parser().max_recursion_depth(MAX_NESTING);
    let mut tree = parser.parse(source).map_err(|errors| {
        let first = errors.errors.first().map(|error| format!("column {}: {}", error.pos.1, error.msg));
        ExpressionError::Invalid(first.unwrap_or_else(|| "it is not CEL".into()))
    })?;
    Metering { variables: vec![variable.to_owned()] }.rewrite(&mut tree, 0)?;
    Ok(tree)
}

struct Metering {
    variables: Vec<String>,
}

impl Metering {
    fn rewrite(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), ExpressionError> {
        if self.descend(node, depth)? {
            wrap(node, READ);
        }
        Ok(())
    }

    /// Returns whether the node is a path into a variable, which is paid for once, at its end.
    fn descend(&mut self, node: &mut IdedExpr, depth: usize) -> Result<bool, ExpressionError> {
        if depth > MAX_TREE_DEPTH {
            return Err(ExpressionError::Invalid("it is nested too deeply".into()));
        }
        let children: Vec<&mut IdedExpr> = match &mut node.expr {
            Expr::Ident(name) => return Ok(self.variables.contains(name)),
            Expr::Select(select) => return self.descend(&mut select.operand, depth + 1),
            Expr::Call(call) => {
                if let (operators::INDEX, [operand, index]) = (call.func_name.as_str(), call.args.as_mut_slice()) {
                    self.rewrite(index, depth + 1)?;
                    return self.descend(operand, depth + 1);
                }
                if call.func_name == "matches" {
                    call.func_name = MATCHES.into();
                    call.args.splice(..0, call.target.take().map(|target| *target));
                }
                call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
            }
            Expr::Comprehension(fold) => {
                self.variables.push(fold.iter_var.clone());
                wrap(&mut fold.loop_cond, TURN);
                vec![&mut fold.iter_range, &mut fold.loop_step]
            }
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => map.entries.iter_mut().flat_map(|entry| entry_parts(&mut entry.expr)).collect(),
            Expr::Literal(_) => Vec::new(),
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(ExpressionError::Invalid("it builds a message type, which is not supported".into()));
            }
        };
        children.into_iter().try_for_each(|child| self.rewrite(child, depth + 1))?;
        Ok(false)
    }
}

fn entry_parts(entry: &mut EntryExpr) -> Vec<&mut IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    }
}

fn wrap(node: &mut IdedExpr, function: &str) {
    let inner = std::mem::take(node);
    let id = inner.id;
    *node = IdedExpr { id, expr: Expr::Call(CallExpr { func_name: function.into(), target: None, args: vec![inner] }) };
}

#[derive(Clone)]
struct Budget(Arc<AtomicI64>);

impl Budget {
    fn pay(&self, cost: i64) -> Result<(), ExecutionError> {
        self.0.fetch_sub(cost, Ordering::Relaxed);
        if self.is_spent() { Err(ExecutionError::function_error(READ, "over budget")) } else { Ok(()) }
    }

    fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) < 0
    }
}

fn context(budget: &Budget) -> Result<Context<'static, 'static>, cel::DeclarationError> {
    type Text = Arc<String>;
    let mut context = Context::with_env(Arc::new(Env::stdlib().with_optional_support(true)));
    let (read, turn, matches) = (budget.clone(), budget.clone(), budget.clone());
    context.add_function(READ, move |value: Value| read.pay(size(&value)).map(|()| value))?;
    context.add_function(TURN, move |value: Value| turn.pay(TURN_COST).map(|()| value))?;
    context.add_function(MATCHES, move |text: Text, pattern: Text| {
        // Matching is not linear, so each byte is paid for many times over.
        matches.pay(MATCH_COST + 16 * text.len() as i64)?;
        let pattern = regex::RegexBuilder::new(&pattern).size_limit(MAX_PATTERN_BYTES).build();
        pattern.map(|pattern| pattern.is_match(&text)).map_err(|_| ExecutionError::function_error("matches", ""))
    })?;
    context.add_function("lowerAscii", |This(text): This<Text>| text.to_ascii_lowercase())?;
    context.add_function("upperAscii", |This(text): This<Text>| text.to_ascii_uppercase())?;
    context.add_function("trim", |This(text): This<Text>| text.trim().to_owned())?;
    Ok(context)
}

fn size(value: &Value) -> i64 {
    1 + match value {
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.map.iter().map(|(key, value)| size(&key.into()) + size(value)).sum(),
        Value::String(text) => text.len() as i64 / 32,
        Value::Bytes(bytes) => bytes.len() as i64 / 32,
        Value::Opaque(_) => {
            <&cel::objects::OptionalValue>::try_from(value).ok().and_then(|it| it.value()).map_or(0, size)
        }
        _ => 0,
    }
}

/// Whole numbers are signed, as in Kubernetes' CEL, so that `replicas - 1` works.
fn to_cel(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or(f64::NAN)), Value::Int),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Json::Object(map) => {
            map.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// The interpreter's own words quote values, which may be a Secret's.
fn describe(error: &ExecutionError, source: &str) -> ExpressionError {
    use ExpressionError::{Invalid, NoValue};
    match error {
        ExecutionError::UndeclaredReference(name) => Invalid(format!("{name} is not defined")),
        ExecutionError::NoSuchOverload(overload) => Invalid(overload.to_string()),
        ExecutionError::NoSuchKey(key) if source.contains(key.as_str()) => NoValue(format!("there is no field {key}")),
        ExecutionError::NoSuchKey(_) => NoValue("a key that it looks up is not there".into()),
        ExecutionError::IndexOutOfBounds(_) => NoValue("a list is shorter than it expects".into()),
        ExecutionError::FunctionError { function, .. } => NoValue(format!("{function}() cannot use its argument")),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => NoValue("it divides by zero".into()),
        ExecutionError::Overflow(..) => NoValue("a number overflows".into()),
        _ => Invalid("it uses a value of the wrong type".into()),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn evaluate(source: &str) -> Result<bool, ExpressionError> {
        let object = json!({
            "spec": {"replicas": 3, "image": "Web:1.2"},
            "data": {"password": "hunter2-hunter2"},
            "status": {"conditions": [{"type": "Ready", "status": "True"}], "ten": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]},
        });
        holds(source, "self", &object)
    }

    #[rstest]
    #[case("self.spec.replicas - 1 == 2", true)]
    #[case("self.spec.replicas > 3", false)]
    #[case("self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')", true)]
    #[case("self.status.ten.filter(n, n > 6).map(n, n * 2) == [14, 16, 18]", true)]
    #[case("self.status.conditions[0]['type'] == 'Ready'", true)]
    #[case("has(self.spec.paused) || 'paused' in self.spec", false)]
    #[case("self.spec.?paused.orValue(true)", true)]
    #[case("self.spec.image.lowerAscii().matches('^web:[0-9.]+$')", true)]
    #[case("type(self.spec.replicas) == int && size(self.data) == 1", true)]
    fn expressions_are_true_or_false(#[case] source: &str, #[case] expected: bool) {
        assert_eq!(evaluate(source), Ok(expected));
    }

    #[test]
    fn a_missing_field_is_the_objects_fault() {
        assert_eq!(evaluate("self.spec.paused"), Err(ExpressionError::NoValue("there is no field paused".into())));
    }

    #[rstest]
    #[case::syntax("self.spec.replicas ==".into(), "column")]
    #[case::not_a_verdict("self.spec.replicas".into(), "not true or false")]
    #[case::unknown_name("this.spec == 1".into(), "this is not defined")]
    #[case::too_long("1 == 1 && ".repeat(300), "longer than")]
    #[case::parentheses(format!("{}true{}", "(".repeat(900), ")".repeat(900)), "")]
    #[case::long_chain(format!("{}1>0", "1+".repeat(1000)), "")]
    #[case::long_path(format!("self{}", ".a".repeat(1000)), "")]
    #[case::loops(format!("{}true{}", "self.status.ten.all(n, ".repeat(9), ")".repeat(9)), "too much work")]
    #[case::literal_loops(format!("{}true{}", "[1,2,3,4,5,6,7,8,9].all(n, ".repeat(9), ")".repeat(9)), "too much work")]
    #[case::doubling_text(format!("['ab']{}.size() > 0", ".map(s, s + s + s + s)".repeat(20)), "too much work")]
    #[case::doubling_lists(format!("[1]{}.size() > 0", ".map(l, [l, l, l, l])".repeat(20)), "too much work")]
    fn a_bad_expression_is_refused(#[case] source: String, #[case] expected: &str) {
        let result = evaluate(&source);
        assert!(matches!(&result, Err(ExpressionError::Invalid(text)) if text.contains(expected)), "{result:?}");
    }

    #[rstest]
    #[case("self.data[self.data.password] == ''")]
    #[case("self.data.password + 1 == 2")]
    #[case("int(self.data.password) == 2")]
    #[case("self.data.password > 2")]
    #[case("self.data.password")]
    fn no_error_quotes_the_object(#[case] source: &str) {
        let error = evaluate(source).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
