//! Runs a tenant's Go templates within limits on steps, time and size.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gotmpl::parse::Parser;
use gotmpl::{FuncMap, MissingKey, Template, TemplateError, Value, ValueFunc};
use parking_lot::Mutex;

use super::instrument::{self, STEP};
use super::sprig::{self, Function, Problem};
use super::{CLOSE, OPEN};
use crate::api::Reason;
use crate::error_handling::Failure;

/// For any one value, and for a template's result. The values must fit in a Secret anyway.
pub const MAX_BYTES: usize = 1 << 20;
/// For all the templates of one cluster: actions and loop turns, then bytes passed to and from functions.
const MAX_STEPS: u64 = 100_000;
const MAX_TRAFFIC: usize = 64 << 20;
/// A last resort, for what the counts miss.
const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_DEPTH: usize = 64;
/// The parser limits all nesting but a chain of `else if`.
const MAX_ALTERNATIVES: usize = 2000;
const STACK_BYTES: usize = 32 << 20;
/// What a value counts for besides its text.
pub const VALUE_BYTES: usize = 16;

const MAIN: &str = "main template";

pub struct Error {
    pub failure: Failure,
    /// In the template, counting from 1.
    pub line: usize,
}

pub struct Engine {
    context: Value,
    meter: Arc<Mutex<Meter>>,
    only_parses: bool,
}

impl Engine {
    pub fn new(context: &serde_json::Value) -> Self {
        let meter = Meter { line: 1, steps: 0, traffic: 0, started: Instant::now() };
        Self { context: sprig::from_json(context), meter: Arc::new(Mutex::new(meter)), only_parses: false }
    }

    /// Finds the faults that need no cluster to show, and expands everything to nothing.
    pub fn parser() -> Self {
        Self { only_parses: true, ..Self::new(&serde_json::Value::Null) }
    }

    /// Parsing and running recurse as deeply as the template nests, so they get a stack of their own.
    pub fn expand(&self, source: &str) -> Result<String, Error> {
        let refused = |message: String| self.explain(TemplateError::Exec(message));
        if source.matches("else").count() > MAX_ALTERNATIVES {
            return Err(refused(format!("the templates say else more than {MAX_ALTERNATIVES} times; use a dict")));
        }
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || self.run(source));
            thread.ok().and_then(|thread| thread.join().ok())
        })
        .unwrap_or_else(|| Err(refused("the template engine could not run".into())))
    }

    fn run(&self, source: &str) -> Result<String, Error> {
        let (mut tree, mut defines) =
            Parser::new(source, OPEN, CLOSE).and_then(Parser::parse).map_err(|error| self.explain(error))?;
        let bodies = std::iter::once(&mut tree).chain(defines.iter_mut().map(|define| &mut define.body));
        let functions = instrument::prepare(bodies)?;
        if self.only_parses {
            return Ok(String::new());
        }

        let mut table: FuncMap =
            functions.into_iter().map(|(name, call)| (name.clone(), self.metered(name, call))).collect();
        let meter = Arc::clone(&self.meter);
        table.insert(STEP.into(), Arc::new(move |line| meter.lock().step(line).map_err(TemplateError::Exec)));
        let template = Template::new("").missing_key(MissingKey::Error).funcs(table).add_parse_tree(MAIN, tree);
        let template = defines.into_iter().fold(template, |all, define| all.add_parse_tree(&define.name, define.body));

        let mut output = Output::default();
        template.execute_template_fmt(&mut output, MAIN, &self.context).map_err(|error| self.explain(error))?;
        Ok(output.0)
    }

    fn metered(&self, name: String, function: Function) -> ValueFunc {
        let meter = Arc::clone(&self.meter);
        Arc::new(move |arguments| {
            let call = || {
                meter.lock().charge(arguments)?;
                let result = sprig::call(function, arguments)?;
                meter.lock().charge(std::slice::from_ref(&result)).map(|()| result)
            };
            call().map_err(|problem: Problem| TemplateError::Exec(format!("{name}: {problem}")))
        })
    }

    fn explain(&self, error: TemplateError) -> Error {
        let mut line = self.meter.lock().line;
        let message = match error {
            TemplateError::Parse { line: at, message, .. } | TemplateError::Lex { line: at, message, .. } => {
                line = at;
                format!("{message}; {ESCAPE_HINT}")
            }
            TemplateError::MissingKey { key } => {
                format!("the cluster has no {key:?}; give it one, or read it with `get` and `default`")
            }
            TemplateError::Write => too_large(),
            TemplateError::Exec(message) => message,
            other => other.to_string(),
        };
        Error { failure: Failure::new(Reason::TemplateFailed, message), line }
    }
}

pub const ESCAPE_HINT: &str = "correct the template, or write a literal ${x} as ${`${x}`}";

pub fn too_large() -> Problem {
    format!("the result is larger than {} MiB, or nested too deeply", MAX_BYTES >> 20)
}

struct Meter {
    /// Of the action that is running.
    line: usize,
    steps: u64,
    traffic: usize,
    started: Instant,
}

impl Meter {
    fn step(&mut self, line: &[Value]) -> Result<Value, Problem> {
        self.line = line.first().and_then(Value::as_int).and_then(|line| line.try_into().ok()).unwrap_or(self.line);
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(format!("the templates take more than {MAX_STEPS} steps; look for a runaway loop"));
        }
        self.check_time().map(|()| "".into())
    }

    fn charge(&mut self, values: &[Value]) -> Result<(), Problem> {
        for value in values {
            self.traffic += MAX_BYTES - room_after(value, MAX_BYTES, 0).ok_or_else(too_large)?;
            if self.traffic > MAX_TRAFFIC {
                return Err(format!("the templates handle more than {} MiB; simplify them", MAX_TRAFFIC >> 20));
            }
        }
        self.check_time()
    }

    fn check_time(&self) -> Result<(), Problem> {
        if self.started.elapsed() > MAX_TIME {
            return Err(format!("the templates take more than {} s; simplify them", MAX_TIME.as_secs()));
        }
        Ok(())
    }
}

/// What is left of `room` after `value`, or `None` if it does not fit or nests too deeply. A shared part counts each
/// time it occurs, as it would if printed.
fn room_after(value: &Value, room: usize, depth: usize) -> Option<usize> {
    let room = room.checked_sub(VALUE_BYTES).filter(|_| depth <= MAX_DEPTH)?;
    match value {
        Value::String(text) => room.checked_sub(text.len()),
        Value::List(items) => items.iter().try_fold(room, |room, item| room_after(item, room, depth + 1)),
        Value::Map(entries) => {
            entries.iter().try_fold(room, |room, (key, item)| room_after(item, room.checked_sub(key.len())?, depth + 1))
        }
        _ => Some(room),
    }
}

#[derive(Default)]
struct Output(String);

impl fmt::Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // Indentation makes the text longer than the values that it stands for.
        if self.0.len() + text.len() > 4 * MAX_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
