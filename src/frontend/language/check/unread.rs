//! Refuses a local that is never read, since it is usually a misspelt assignment target.
//!
//! The check is syntactic, so a read counts even in a branch or a loop that is dropped for this
//! domain.

use halocline_core::diagnostic::{Diagnostic, Result, suggest};
use indexmap::IndexSet;

use crate::frontend::language::syntax::{
    Expr, ExprKind, File, Function, Name, Reference, Statement, StatementKind, Stencil, UNUSED,
};

struct Uses<'s> {
    file: &'s File<'s>,
    /// The names that are assigned or declared.
    targets: Vec<Name<'s>>,
    /// The names that are read, and those that need not be: parameters, aliases and temporaries.
    live: IndexSet<&'s str>,
}

pub fn in_stencil(file: &File, stencil: &Stencil) -> Result<()> {
    let mut uses = Uses::new(file);
    uses.live
        .extend(stencil.parameters.iter().map(|(_, each)| each.name.text));
    uses.live
        .extend(stencil.aliases.iter().map(|alias| alias.name.text));
    uses.statements(&stencil.body);
    uses.refuse_unread()
}

pub fn in_function(file: &File, function: &Function) -> Result<()> {
    let mut uses = Uses::new(file);
    uses.statements(&function.body);
    uses.expression(&function.result);
    uses.refuse_unread()
}

impl<'s> Uses<'s> {
    fn new(file: &'s File) -> Self {
        Self {
            file,
            targets: Vec::new(),
            live: IndexSet::new(),
        }
    }

    fn refuse_unread(self) -> Result<()> {
        let Some(dead) = self.targets.iter().find(|t| !self.live.contains(t.text)) else {
            return Ok(());
        };
        let message = format!("the local `{}` is never read", dead.text);
        Err(suggest(
            Diagnostic::at(dead.place, message),
            dead.text,
            self.live,
        ))
    }

    fn statements(&mut self, body: &[Statement<'s>]) {
        for statement in body {
            match &statement.kind {
                StatementKind::Assign(target, _, value) => {
                    self.targets.push(target.name);
                    self.subscripts(target);
                    self.expression(value);
                }
                StatementKind::Var(declaration, value) => {
                    self.targets.push(declaration.name);
                    value.iter().for_each(|value| self.expression(value));
                }
                StatementKind::Temporary(declaration) => self.live.extend([declaration.name.text]),
                StatementKind::Const(_, value) => self.expression(value),
                StatementKind::Rotate(names) => self.live.extend(names.iter().map(|n| n.text)),
                StatementKind::Call(call) => {
                    for (value, target) in self.file.arguments(call) {
                        match target {
                            Some(target) if target.name.text == UNUSED => {}
                            Some(target) => {
                                self.targets.push(target.name);
                                self.subscripts(target);
                            }
                            None => self.expression(value),
                        }
                    }
                }
                StatementKind::If(condition, branches) => {
                    self.expression(condition);
                    branches.iter().for_each(|branch| self.statements(branch));
                }
                StatementKind::While(condition, body) => {
                    self.expression(condition);
                    self.statements(body);
                }
                StatementKind::For(_, _, body) | StatementKind::Region(_, _, body) => {
                    self.statements(body);
                }
            }
        }
    }

    fn subscripts(&mut self, reference: &Reference<'s>) {
        for subscript in &reference.subscripts {
            self.expression(&subscript.index);
        }
    }

    fn expression(&mut self, expr: &Expr<'s>) {
        match &*expr.kind {
            ExprKind::Number(_) | ExprKind::Truth(_) => {}
            ExprKind::Reference(reference) => {
                self.live.insert(reference.name.text);
                self.subscripts(reference);
            }
            ExprKind::Call(_, arguments) => arguments.iter().for_each(|each| self.expression(each)),
            ExprKind::Negate(operand) | ExprKind::Not(operand) => self.expression(operand),
            ExprKind::Binary(_, left, right) => {
                self.expression(left);
                self.expression(right);
            }
            ExprKind::Choice(parts) => parts.iter().for_each(|part| self.expression(part)),
        }
    }
}
