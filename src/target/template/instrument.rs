//! Prepares a parsed template: finds its functions, and adds the steps by which a run is counted and placed.

use std::collections::BTreeMap;

use gotmpl::parse::{ActionNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos};

use super::engine::{ESCAPE_HINT, Error};
use super::sprig::{self, Function};
use crate::api::Reason;
use crate::error_handling::Failure;

/// Called with the line before each action. No template can spell this name.
pub const STEP: &str = "next step";
/// Bounds what one action can do between two steps.
const MAX_OPERANDS: usize = 1000;

/// The engine's own functions that build nothing larger than their arguments.
const BUILT_IN: [&str; 12] = ["and", "or", "not", "len", "index", "call", "eq", "ne", "lt", "le", "gt", "ge"];

/// Returns the functions to register. As in Go, an unknown one is an error even where it would not be reached.
pub fn prepare<'a>(bodies: impl Iterator<Item = &'a mut ListNode>) -> Result<BTreeMap<String, Function>, Error> {
    let mut walk = Walk::default();
    for body in bodies {
        walk.list(body)?;
    }
    Ok(walk.functions)
}

#[derive(Default)]
struct Walk {
    functions: BTreeMap<String, Function>,
    /// In the present action.
    operands: usize,
}

impl Walk {
    fn list(&mut self, list: &mut ListNode) -> Result<(), Error> {
        let mut nodes = vec![step(list.pos)];
        for mut node in std::mem::take(&mut list.nodes) {
            self.operands = 0;
            match &mut node {
                Node::Action(action) => {
                    nodes.push(step(action.pos));
                    self.pipe(&mut action.pipe)?;
                    if action.pipe.decl.is_empty() {
                        let mut output = Expr::Identifier(action.pos, sprig::OUTPUT.into());
                        self.operand(&mut output)?;
                        action.pipe.commands.push(CommandNode { pos: action.pos, args: vec![output] });
                    }
                }
                Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                    nodes.push(step(branch.pos));
                    self.pipe(&mut branch.pipe)?;
                    self.list(&mut branch.body)?;
                    branch.else_body.iter_mut().try_for_each(|body| self.list(body))?;
                }
                Node::Template(call) => call.pipe.iter_mut().try_for_each(|pipe| self.pipe(pipe))?,
                Node::List(inner) => self.list(inner)?,
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
            }
            nodes.push(node);
        }
        list.nodes = nodes;
        Ok(())
    }

    fn pipe(&mut self, pipe: &mut PipeNode) -> Result<(), Error> {
        let is_discarded = pipe.decl.iter().any(|name| name == "$_");
        let mut commands = Vec::new();
        for mut command in std::mem::take(&mut pipe.commands) {
            command.args.iter_mut().try_for_each(|operand| self.operand(operand))?;
            let changed = changed_map(&command).cloned();
            commands.push(command);
            match changed {
                // Our values never change in place, so `set $map …` becomes `($map = set $map …)`.
                Some(Expr::Variable(pos, name, fields)) if fields.is_empty() && name != "$" => {
                    let assignment = PipeNode { pos, decl: vec![name], commands, is_assign: true };
                    commands = vec![CommandNode { pos, args: vec![Expr::Pipe(pos, assignment)] }];
                }
                Some(map) if is_discarded => {
                    let message = "only a map in a variable can be changed in place; assign it to one first";
                    return Err(refusal(Reason::Unsupported, message, map.pos()));
                }
                _ => {}
            }
        }
        pipe.commands = commands;
        Ok(())
    }

    fn operand(&mut self, operand: &mut Expr) -> Result<(), Error> {
        self.operands += 1;
        match operand {
            _ if self.operands > MAX_OPERANDS => {
                let message = format!("an action has more than {MAX_OPERANDS} operands; split it");
                Err(refusal(Reason::TemplateFailed, &message, operand.pos()))
            }
            Expr::Identifier(pos, name) if !BUILT_IN.contains(&name.as_str()) => {
                let function = sprig::function(name).ok_or_else(|| unknown_function(name, *pos))?;
                self.functions.insert(name.to_string(), function);
                Ok(())
            }
            Expr::Pipe(_, pipe) => self.pipe(pipe),
            Expr::Chain(_, inner, _) => self.operand(inner),
            _ => Ok(()),
        }
    }
}

/// The operand that a command changes in place under Sprig.
fn changed_map(command: &CommandNode) -> Option<&Expr> {
    match command.args.as_slice() {
        [Expr::Identifier(_, name), map, ..] if sprig::changes_its_map(name) => Some(map),
        _ => None,
    }
}

fn step(pos: Pos) -> Node {
    let args = vec![Expr::Identifier(pos, STEP.into()), Expr::Number(pos, Number::Int(pos.line as i64))];
    let pipe = PipeNode { pos, decl: Vec::new(), commands: vec![CommandNode { pos, args }], is_assign: false };
    Node::Action(ActionNode { pos, pipe })
}

fn unknown_function(name: &str, pos: Pos) -> Error {
    if sprig::is_left_out(name) {
        let message =
            format!("{name} is not offered here, as values must be the same on every pass; call it in the chart");
        return refusal(Reason::Unsupported, &message, pos);
    }
    refusal(Reason::TemplateFailed, &format!("function {name:?} is not defined; {ESCAPE_HINT}"), pos)
}

fn refusal(reason: Reason, message: &str, pos: Pos) -> Error {
    Error { failure: Failure::new(reason, message), line: pos.line }
}
