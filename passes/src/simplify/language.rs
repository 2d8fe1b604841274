//! The e-graph's language for egg: its nodes, its e-class analysis, and rules compiled to patterns.

use egg::{
    Analysis, DidMerge, ENodeOrVar, FromOp, FromOpError, Id, Language, Pattern, PatternAst,
    merge_max, merge_option,
};
use halocline_core::element::Scalar;
use itertools::Itertools;

use super::{operator::Operator, rules::Rule, terms::Term};

pub type Graph = egg::EGraph<Node, Folding>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Node {
    pub kind: Symbol,
    pub operands: Vec<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Symbol {
    /// The bits of an `f64`, so that -0 is not 0.
    Number(u64),
    /// An opaque leaf: an access, or any other term that the rules do not look into, at its offset.
    Input {
        term: Term,
        is_uniform: bool,
    },
    Operator(Operator),
}

impl Node {
    pub fn leaf(kind: Symbol) -> Self {
        let operands = Vec::new();
        Self { kind, operands }
    }
}

impl Language for Node {
    type Discriminant = Symbol;

    fn discriminant(&self) -> Symbol {
        self.kind
    }

    fn matches(&self, other: &Self) -> bool {
        self.kind == other.kind
    }

    fn children(&self) -> &[Id] {
        &self.operands
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.operands
    }
}

impl FromOp for Node {
    type Error = FromOpError;

    fn from_op(symbol: &str, operands: Vec<Id>) -> Result<Self, FromOpError> {
        let number = || Some(Symbol::Number(symbol.parse::<f64>().ok()?.to_bits()));
        match Operator::from_symbol(symbol)
            .map(Symbol::Operator)
            .or_else(number)
        {
            Some(kind) => Ok(Self { kind, operands }),
            None => Err(FromOpError::new(symbol, operands)),
        }
    }
}

/// The e-class analysis that folds constants in one float type.
pub struct Folding(pub Scalar);

/// The analysis data of an e-class: its constant value, and whether it is the same at all points.
#[derive(Debug)]
pub struct Known {
    pub number: Option<f64>,
    pub is_uniform: bool,
}

impl Analysis<Node> for Folding {
    type Data = Known;

    fn make(graph: &mut Graph, node: &Node, _: Id) -> Known {
        let operands = || node.operands.iter().map(|&operand| &graph[operand].data);
        let (number, is_uniform) = match node.kind {
            Symbol::Number(bits) => (Some(f64::from_bits(bits)), true),
            Symbol::Input { is_uniform, .. } => (None, is_uniform),
            Symbol::Operator(operator) => {
                let numbers: Option<Vec<f64>> = operands().map(|known| known.number).collect();
                let number = numbers.map(|numbers| operator.evaluate(graph.analysis.0, &numbers));
                (number, operands().all(|known| known.is_uniform))
            }
        };
        let number = number.filter(|number| !number.is_nan());
        Known { number, is_uniform }
    }

    fn merge(&mut self, known: &mut Known, other: Known) -> DidMerge {
        merge_option(&mut known.number, other.number, |_, _| {
            DidMerge(false, false)
        }) | merge_max(&mut known.is_uniform, other.is_uniform)
    }

    fn modify(graph: &mut Graph, class: Id) {
        if let Some(number) = graph[class].data.number {
            let constant = graph.add(Node::leaf(Symbol::Number(number.to_bits())));
            graph.union(class, constant);
        }
    }
}

/// A rule, ready to be matched.
pub struct Rewrite {
    pub rule: &'static Rule,
    /// The rule's left side, once for each order of the operands of its commutative operators.
    pub from: Vec<Pattern<Node>>,
    pub to: PatternAst<Node>,
}

impl Rewrite {
    pub fn new(rule: &'static Rule) -> Self {
        let (from, to) = rule.line.split_once(" => ").expect("a rule has two sides");
        let [from, to] =
            [from, to].map(|side| side.parse::<PatternAst<Node>>().expect("it is a pattern"));
        let orders = from.iter().map(|node| match node {
            ENodeOrVar::ENode(Node {
                kind: Symbol::Operator(operator),
                ..
            }) if operator.commutes() => {
                let mut swapped = node.clone();
                swapped.children_mut().reverse();
                vec![node.clone(), swapped]
            }
            _ => vec![node.clone()],
        });
        let from = orders
            .multi_cartesian_product()
            .map(|nodes| Pattern::new(nodes.into()))
            .collect();
        Self { rule, from, to }
    }

    /// A quick filter, which rules out most rules: whether the e-graph contains every operator and
    /// constant of this rule's left side.
    pub fn may_match(&self, graph: &Graph) -> bool {
        self.from[0].ast.iter().all(|node| match node {
            ENodeOrVar::ENode(node) => graph
                .classes_for_op(&node.kind)
                .is_some_and(|classes| classes.len() > 0),
            ENodeOrVar::Var(_) => true,
        })
    }
}
