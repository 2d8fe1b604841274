//! Lays out a directed graph of boxes from top to bottom.

pub use ::layout::core::geometry::Point;
use ::layout::{
    core::{
        base::Orientation,
        format::{ClipHandle, RenderBackend},
        geometry::Position,
        style::StyleAttr,
    },
    std_shapes::shapes::{Arrow, Element, ShapeKind},
    topo::layout::VisualGraph,
};

/// The positions of a graph's boxes and edges, within a rectangle from the origin to `size`.
pub struct GraphLayout {
    pub size: Point,
    /// The top left corner of each box.
    pub corners: Vec<Point>,
    /// For each edge, the points through which it goes.
    pub routes: Vec<Vec<Point>>,
}

/// A rendering backend that only records the routes of the edges.
#[derive(Default)]
struct Routes(Vec<Vec<Point>>);

impl GraphLayout {
    /// Lays out boxes of these `sizes`, at least `gap` apart. Each edge is a pair of indices into
    /// `sizes`, from a lower to a higher one.
    pub fn of(sizes: &[Point], edges: &[(usize, usize)], gap: Point) -> Self {
        let mut graph = VisualGraph::new(Orientation::TopToBottom);
        // Validation would search every path for a cycle each time that an edge is added.
        graph.dag.set_validate(false);
        let add = |&size: &Point| {
            let mut node = Element::create(
                ShapeKind::new_box(""),
                StyleAttr::simple(),
                Orientation::TopToBottom,
                size,
            );
            node.pos = Position::new(Point::zero(), size, Point::zero(), gap);
            graph.add_node(node)
        };
        let nodes: Vec<_> = sizes.iter().map(add).collect();
        for &(from, to) in edges {
            graph.add_edge(Arrow::default(), nodes[from], nodes[to]);
        }
        let mut routes = Routes::default();
        if !nodes.is_empty() {
            graph.do_it(false, false, false, &mut routes);
        }
        let boxes: Vec<_> = nodes
            .iter()
            .map(|&node| graph.pos(node).bbox(false))
            .collect();
        attach(&mut routes.0, edges, &boxes);
        let corners = boxes.iter().flat_map(|&(first, last)| [first, last]);
        let points = corners.chain(routes.0.iter().flatten().copied());
        let extreme = |pick: fn(f64, f64) -> f64| {
            let both = |a: Point, b: Point| Point::new(pick(a.x, b.x), pick(a.y, b.y));
            points.clone().reduce(both).unwrap_or(Point::zero())
        };
        let (origin, end) = (extreme(f64::min), extreme(f64::max));
        let moved = |route: &Vec<Point>| route.iter().map(|point| point.sub(origin)).collect();
        Self {
            size: end.sub(origin),
            corners: boxes.iter().map(|(first, _)| first.sub(origin)).collect(),
            routes: routes.0.iter().map(moved).collect(),
        }
    }
}

/// Spreads the edges that leave a box along its bottom, and those that enter it along its top.
fn attach(routes: &mut [Vec<Point>], edges: &[(usize, usize)], boxes: &[(Point, Point)]) {
    for (node, &(first, last)) in boxes.iter().enumerate() {
        for leaves in [true, false] {
            let is_own = |&(from, to): &(usize, usize)| node == if leaves { from } else { to };
            // The indices, within a route, of the end at this box and of the point next to that
            // end.
            let ends = |route: &[Point]| {
                if leaves {
                    (0, 1)
                } else {
                    (route.len() - 1, route.len() - 2)
                }
            };
            let own = routes
                .iter_mut()
                .zip(edges)
                .filter(|(_, edge)| is_own(edge));
            let mut own: Vec<_> = own.map(|(route, _)| route).collect();
            own.sort_by(|a, b| a[ends(a).1].x.total_cmp(&b[ends(b).1].x));
            let step = (last.x - first.x) / (own.len() + 1) as f64;
            for (place, route) in (1..).zip(own) {
                let end = ends(route).0;
                route[end] = Point::new(
                    first.x + step * f64::from(place),
                    if leaves { last.y } else { first.y },
                );
            }
        }
    }
}

impl RenderBackend for Routes {
    /// Records the points of a Bézier path without its control points. The first pair is
    /// `(point, control)`, and each later one is `(control, point)`.
    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        _: bool,
        _: (bool, bool),
        _: &StyleAttr,
        _: Option<String>,
        _: &str,
    ) {
        let points = path
            .iter()
            .enumerate()
            .map(|(n, pair)| if n == 0 { pair.0 } else { pair.1 });
        self.0.push(points.collect());
    }

    fn draw_rect(
        &mut self,
        _: Point,
        _: Point,
        _: &StyleAttr,
        _: Option<String>,
        _: Option<ClipHandle>,
    ) {
    }

    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_text(&mut self, _: Point, _: &str, _: &StyleAttr) {}

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}
