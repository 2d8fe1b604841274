//! Equality saturation of a formula.
//!
//! This has its own loop instead of egg's `Runner`, so that no time limit affects the result, and
//! so that it can record which rule created each node.

use std::collections::{HashMap, HashSet};

use egg::{Id, Searcher, Subst, Var};
use itertools::Itertools;

use super::{
    extract::Selection,
    formula::Formula,
    language::{Folding, Graph, Node, Rewrite, Symbol},
    rules::{Condition, FOLD, Rule},
    terms::Term,
};

const MAX_ROUNDS: usize = 5;

/// The e-graph may grow to this many times its initial number of nodes.
const MAX_GROWTH: usize = 8;

/// The node limit for the smallest e-graphs. Rewriting a single power as square roots needs this
/// many.
const MIN_LIMIT: usize = 128;

/// One application of a rule that changed the e-graph.
struct Firing {
    rule: &'static Rule,
    class: Id,
    /// The node that the rule added to `class`, or `None` if it merged two existing classes.
    made: Option<Id>,
}

/// Rewrites the formula with `rewrites`, if that makes it cheaper.
pub fn saturate(formula: &mut Formula, rewrites: &[&Rewrite]) {
    let mut graph = Graph::new(Folding(formula.ty));
    let (roots, operations) = insert(formula, &mut graph);
    let folded = operations
        .into_iter()
        .filter(|&class| graph[class].data.number.is_some());
    let mut firings = folded
        .map(|class| Firing {
            rule: &FOLD,
            class,
            made: None,
        })
        .collect_vec();
    let limit = MIN_LIMIT.max(MAX_GROWTH * graph.nodes().len());
    graph.rebuild();
    for _ in 0..MAX_ROUNDS {
        let fresh = round(&mut graph, rewrites, limit);
        if fresh.is_empty() {
            break;
        }
        firings.extend(fresh);
    }
    if firings.is_empty() {
        return;
    }
    let selection = Selection::cheapest(&graph, &roots);
    let shaped = firings.into_iter().filter(|firing| {
        selection.is_used(firing.class)
            && firing
                .made
                .is_none_or(|node| selection.choice(firing.class) == node)
    });
    let rules = shaped.map(|firing| firing.rule).collect();
    let mut terms = HashMap::new();
    let roots = roots
        .iter()
        .map(|&root| {
            term(
                formula,
                &graph,
                selection.choice(root),
                &selection,
                &mut terms,
            )
        })
        .collect();
    formula.offer(roots, rules);
}

/// Adds the formula to the graph. Returns the classes of its roots, and of all its operations.
fn insert(formula: &Formula, graph: &mut Graph) -> (Vec<Id>, Vec<Id>) {
    let leaf = |term: Term| {
        let is_uniform = formula.terms.facts(term).is_uniform;
        Node::leaf(match formula.terms.as_number(term) {
            Some(number) => Symbol::Number(number.to_bits()),
            None => Symbol::Input { term, is_uniform },
        })
    };
    let (mut classes, mut operations) = (HashMap::new(), Vec::new());
    for (term, operator, operands) in formula.steps(&formula.roots, &HashSet::new()) {
        let operands = operands
            .into_iter()
            .map(|each| *classes.entry(each).or_insert_with(|| graph.add(leaf(each))))
            .collect();
        let kind = Symbol::Operator(operator);
        let class = graph.add(Node { kind, operands });
        classes.insert(term, class);
        operations.push(class);
    }
    let roots = formula
        .roots
        .iter()
        .map(|&root| *classes.entry(root).or_insert_with(|| graph.add(leaf(root))));
    (roots.collect(), operations)
}

/// One round of saturation: applies every match, until the e-graph has `limit` nodes.
fn round(graph: &mut Graph, rewrites: &[&Rewrite], limit: usize) -> Vec<Firing> {
    let mut matches = Vec::new();
    for &rewrite in rewrites.iter().filter(|rewrite| rewrite.may_match(graph)) {
        for found in rewrite
            .from
            .iter()
            .flat_map(|from| from.search_with_limit(graph, limit))
        {
            let allowed = found
                .substs
                .into_iter()
                .filter(|bound| holds(graph, rewrite.rule.condition, bound));
            matches.extend(allowed.map(|bound| (rewrite, found.eclass, bound)));
        }
    }
    let mut firings = Vec::new();
    for (rewrite, class, bound) in matches {
        let size = graph.nodes().len();
        // Skip classes that are constants: they cannot get simpler, and a fast rule might give one
        // a second, differently rounded value.
        if size >= limit || graph[class].data.number.is_some() {
            continue;
        }
        let result = graph.add_instantiation(&rewrite.to, &bound);
        let made = (usize::from(result) >= size).then_some(result);
        if graph.union(class, result) {
            let rule = rewrite.rule;
            firings.push(Firing { rule, class, made });
        }
    }
    graph.rebuild();
    firings
}

fn holds(graph: &Graph, condition: Condition, bound: &Subst) -> bool {
    let number = |name: &str| graph[*bound.get(name.parse::<Var>().ok()?)?].data.number;
    condition == Condition::Always || condition.holds(graph.analysis.0, number("?c"), number("?d"))
}

/// Converts the chosen node `id`, and the nodes chosen for its operands, back to a term.
fn term(
    formula: &mut Formula,
    graph: &Graph,
    id: Id,
    selection: &Selection,
    known: &mut HashMap<Id, Term>,
) -> Term {
    if let Some(&term) = known.get(&id) {
        return term;
    }
    let node = graph.id_to_node(id);
    let found = match node.kind {
        Symbol::Number(bits) => formula.terms.number(f64::from_bits(bits), formula.ty),
        Symbol::Input { term, .. } => term,
        Symbol::Operator(operator) => {
            let operands = node
                .operands
                .iter()
                .map(|&class| term(formula, graph, selection.choice(class), selection, known));
            let operands = operands.collect_vec();
            formula.terms.operation(operator, &operands)
        }
    };
    known.insert(id, found);
    found
}
