//! Infers, along one axis, the size of the domain and the index at which it starts in each input
//! array.
//!
//! The array sizes have two possible interpretations. *With halos*, each array covers the domain
//! plus exactly the halo that the program reads. *By index*, point n of one array corresponds to
//! point n of another, as faces and cells do on a staggered grid, and the domain is the largest for
//! which every access is in bounds. The files' dimensions usually show which is meant. If they do
//! not, and the two would give different results, the user must give `--origin`.

use std::{cmp::Reverse, ops::Range};

use halocline_core::{
    diagnostic::{Diagnostic, Place, Result},
    geometry::AXIS_NAMES,
};
use itertools::{Itertools, izip};

use super::staggering::{GridDimension, Offset, Relation};

/// One input array along the axis: its size, and how far beyond the domain the program accesses it.
#[derive(Clone)]
pub struct Span<'s> {
    pub field: &'s str,
    pub place: Place,
    pub size: i64,
    pub dimension: Option<&'s GridDimension>,
    /// How many points below and above the domain the program accesses. Negative if the accesses
    /// stop short of the domain's edge.
    pub reach: [i64; 2],
    /// The array index of the domain's first point, if the user or a restart file gives it.
    pub origin: Option<i64>,
    pub beyond: Beyond,
}

/// Where a field's values outside the domain come from: its boundary condition along the axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Beyond {
    /// From the halo stored in the field's array.
    Array,
    /// From the opposite side of the domain: a periodic boundary.
    Period,
    /// From the points next to the edge: a zero-gradient or nearest-point boundary.
    Wall,
}

/// The input arrays along one axis, from which the domain's size and position are inferred.
pub struct Alignment<'s> {
    axis: usize,
    spans: Vec<Span<'s>>,
    stated_domain: Option<i64>,
}

/// One candidate placement of the arrays: a domain size, and where the domain starts in each array.
struct Interpretation {
    domain: i64,
    /// For each span, the array index of the domain's first point.
    origins: Vec<i64>,
}

impl<'s> Alignment<'s> {
    /// Collects the arrays along `axis`. Fields that share a file dimension lie on the same points,
    /// so each inherits any origin given for the others, and the widest reach among those with that
    /// origin.
    pub fn new(axis: usize, spans: &[Span<'s>], stated_domain: Option<i64>) -> Self {
        let merged = |own: &Span<'s>| {
            let mates = spans.iter().filter(|other| own.shares_dimension(other));
            let origin = own.origin.or(mates.clone().find_map(|mate| mate.origin));
            let mates = mates.filter(|mate| mate.origin.is_none() || mate.origin == origin);
            let widest = |side: usize| mates.clone().map(|mate| mate.reach[side]).max();
            let reach = [0, 1].map(|side| widest(side).unwrap_or(own.reach[side]));
            Span {
                reach,
                origin,
                ..*own
            }
        };
        Self {
            axis,
            spans: spans.iter().map(merged).collect(),
            stated_domain,
        }
    }

    /// The size of the domain along this axis, or `None` if there are no arrays. If the arrays
    /// cannot be placed consistently, this is the largest size for which none is too small.
    pub fn domain(&self) -> Option<i64> {
        let smallest = self.spans.iter().map(Span::size_without_halo).min()?;
        Some(self.reading().map_or(smallest.max(1), |found| found.domain))
    }

    /// The range of grid points that each array covers, where the domain starts at 0. A halo of 2
    /// around 10 points gives `-2..12`.
    pub fn ranges(&self) -> Result<Vec<Range<i64>>> {
        if self.spans.is_empty() {
            return Ok(Vec::new());
        }
        let placed = self.spans.iter().zip(self.reading()?.origins);
        Ok(placed
            .map(|(span, origin)| -origin..span.size - origin)
            .collect())
    }

    fn reading(&self) -> Result<Interpretation> {
        if self.spans.iter().any(|span| span.origin.is_some()) {
            return self.as_stated();
        }
        let (halos, Some(offsets)) = (self.with_halos(), self.offsets()?) else {
            return self.without_evidence();
        };
        let by_model = self.by_index(offsets.iter().map(|offset| offset.first));
        let by_file = self.by_index(offsets.iter().map(|_| 0));
        let is_staggered = offsets.iter().any(|offset| offset.shift != 0);
        match halos {
            Ok(halos) if halos.agrees(&by_model) => Ok(halos),
            // Arrays of equal size would get different origins, as with equally many faces and
            // cells. That they also fit with halos is a coincidence.
            Ok(halos) if self.shifted_pair(&halos).is_some() => self.verified(by_model),
            Ok(halos) if is_staggered && halos.agrees(&by_file) => Ok(halos),
            Ok(halos) => {
                Err(self.ambiguity(("with halos", &halos), ("by their dimensions", &by_model)))
            }
            Err(misfit) if by_model.domain < 1 || self.is_one_dimension() => Err(misfit),
            Err(_)
                if is_staggered
                    && !by_file.agrees(&by_model)
                    && self.is_centred_by_file(&offsets) =>
            {
                Err(self.ambiguity(
                    ("by the file's indices", &by_file),
                    ("by the model's", &by_model),
                ))
            }
            Err(_) => self.verified(by_model),
        }
    }

    /// Chooses an interpretation when the files do not say how all the arrays' dimensions are
    /// related. Halos are preferred. Arrays that do not fit with halos are paired by index if they
    /// look staggered: all have named dimensions, and their sizes differ by at most 1.
    fn without_evidence(&self) -> Result<Interpretation> {
        let by_index = self.by_index(self.spans.iter().map(|_| 0));
        let sizes = self.spans.iter().map(|span| span.size);
        let may_be_staggered = self.spans.iter().all(|span| span.dimension.is_some())
            && sizes
                .minmax()
                .into_option()
                .is_some_and(|(least, most)| most - least <= 1);
        match self.with_halos() {
            Ok(halos) if self.shifted_pair(&halos).is_some() => {
                Err(self.ambiguity(("with halos", &halos), ("index by index", &by_index)))
            }
            Err(_) if may_be_staggered && by_index.domain > 0 => self.verified(by_index),
            halos => halos,
        }
    }

    /// The interpretation when some origins are given. An array without one derives it from an
    /// array on a related dimension, or else is assumed to cover the domain plus its halo.
    fn as_stated(&self) -> Result<Interpretation> {
        let follow = |span: &Span, other: &Span| match other.dimension?.relation(span.dimension?) {
            Relation::Known(offset) => Some(other.origin? - offset.first),
            _ => None,
        };
        let known = |span: &Span| {
            span.origin
                .or_else(|| self.spans.iter().find_map(|other| follow(span, other)))
        };
        let known = self.spans.iter().map(known).collect_vec();
        let room = |(span, origin): (&Span, &Option<i64>)| {
            origin.map_or(span.size_without_halo(), |origin| {
                span.size - origin - span.reach[1]
            })
        };
        let largest = self.spans.iter().zip(&known).map(room).min().unwrap_or(1);
        let domain = self.stated_domain.unwrap_or(largest.max(1));
        let origin = |(span, origin): (&Span, &Option<i64>)| {
            origin.map_or_else(|| self.halo_origin(span, domain), Ok)
        };
        let origins = self.spans.iter().zip(&known).map(origin).try_collect()?;
        let reading = self.covering(Interpretation { domain, origins })?;
        for (a, b) in (0..known.len()).tuple_combinations() {
            let (open, other) = if known[a].is_none() { (a, b) } else { (b, a) };
            if known[open].is_none() && self.is_shifted_pair(&reading, (a, b)) {
                let mut origins = reading.origins.clone();
                origins[open] = origins[other];
                let aligned = Interpretation { domain, origins };
                return Err(self.ambiguity(("with halos", &reading), ("index by index", &aligned)));
            }
        }
        Ok(reading)
    }

    /// The interpretation in which each array is the domain plus its halo. Unless the domain is
    /// given, the size that most arrays imply is taken, so that the error names the odd one out.
    fn with_halos(&self) -> Result<Interpretation> {
        let sizes = self.spans.iter().map(Span::size_without_halo).counts();
        let usual = sizes
            .into_iter()
            .max_by_key(|&(size, count)| (size != 1, count, Reverse(size)));
        let domain = self
            .stated_domain
            .unwrap_or(usual.map_or(1, |(size, _)| size.max(1)));
        let origins = self.spans.iter().map(|span| self.halo_origin(span, domain));
        Ok(Interpretation {
            domain,
            origins: origins.try_collect()?,
        })
    }

    /// The origin of an array that covers the domain plus exactly its halo. If `--domain` is given,
    /// a wider halo is also accepted, provided that it is equal on both sides.
    fn halo_origin(&self, span: &Span, domain: i64) -> Result<i64> {
        let ([below, above], extra) = (span.halo(), span.size - domain);
        if extra == below + above {
            Ok(below)
        } else if self.stated_domain.is_some() && extra % 2 == 0 && extra / 2 >= below.max(above) {
            Ok(extra / 2)
        } else {
            Err(self.misfit(span, domain))
        }
    }

    /// The interpretation that pairs the arrays by index, with the largest domain that keeps every
    /// access in bounds. `firsts` gives the index of each array's first point in a common
    /// numbering.
    fn by_index(&self, firsts: impl Iterator<Item = i64>) -> Interpretation {
        let covered = firsts
            .zip(&self.spans)
            .map(|(first, span)| first..first + span.size);
        let covered = covered.collect_vec();
        let hull = covered
            .iter()
            .cloned()
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let inside =
            izip!(&covered, &self.spans).fold(hull.unwrap_or_default(), |inside, (own, span)| {
                inside.start.max(own.start + span.reach[0])..inside.end.min(own.end - span.reach[1])
            });
        Interpretation {
            domain: inside.end - inside.start,
            origins: covered.iter().map(|own| inside.start - own.start).collect(),
        }
    }

    /// The offset of each array's dimension from that of the first array, or `None` if any is
    /// unknown. Fails if coordinates show that two arrays are on different grids.
    fn offsets(&self) -> Result<Option<Vec<Offset>>> {
        let (first, mut offsets) = (&self.spans[0], Vec::new());
        for span in &self.spans {
            offsets.push(
                match first
                    .dimension
                    .zip(span.dimension)
                    .map(|(a, b)| a.relation(b))
                {
                    Some(Relation::Known(offset)) => Some(offset),
                    Some(Relation::Apart) => return Err(self.apart(first, span)),
                    _ => None,
                },
            );
        }
        Ok(offsets.into_iter().collect())
    }

    /// Whether the accesses to all arrays are centred on one physical position when every array is
    /// indexed from 0, as in the file. If so, the program was probably written for the file's
    /// indices and not for the model's Fortran indices.
    fn is_centred_by_file(&self, offsets: &[Offset]) -> bool {
        let centre = |(span, offset): (&Span, &Offset)| {
            2 * offset.first + offset.shift + span.reach[1] - span.reach[0]
        };
        self.spans.iter().zip(offsets).map(centre).all_equal()
    }

    fn is_one_dimension(&self) -> bool {
        self.spans
            .iter()
            .all(|span| span.shares_dimension(&self.spans[0]))
    }

    /// Finds two arrays of equal size to which `reading` gives different origins. Pairing them by
    /// index would be just as plausible.
    fn shifted_pair(&self, reading: &Interpretation) -> Option<(usize, usize)> {
        let mut pairs = (0..self.spans.len()).tuple_combinations();
        pairs.find(|&pair| self.is_shifted_pair(reading, pair))
    }

    fn is_shifted_pair(&self, reading: &Interpretation, (a, b): (usize, usize)) -> bool {
        self.spans[a].size == self.spans[b].size && reading.origins[a] != reading.origins[b]
    }

    /// Validates an interpretation by index against `--domain`, the array bounds and the boundary
    /// conditions. A `--domain` smaller than the inferred one is an error, as its position would be
    /// ambiguous.
    fn verified(&self, reading: Interpretation) -> Result<Interpretation> {
        let domain = self.stated_domain.unwrap_or(reading.domain.max(1));
        if domain >= reading.domain {
            return self.bounded(self.covering(Interpretation { domain, ..reading })?);
        }
        let (axis, fields) = (
            AXIS_NAMES[self.axis],
            self.spans.iter().map(|span| span.field),
        );
        let message = format!(
            "the arrays of `{}` have room for {} points along {axis}, but `--domain` has {domain}",
            fields.format("`, `"),
            reading.domain
        );
        let advice = format!(
            "leave it out, or say where it starts, as in `{}`",
            self.flags(&reading)
        );
        Err(Diagnostic::new(message).note(advice))
    }

    /// Rejects `reading` if a periodic boundary or a wall would lie inside a field's array, where
    /// the model that wrote the array has none.
    fn bounded(&self, reading: Interpretation) -> Result<Interpretation> {
        let is_cut = |(span, _): &(&Span, &i64)| match span.beyond {
            Beyond::Array => false,
            // On a periodic axis the last face duplicates the first, so one extra is allowed.
            Beyond::Period if span.dimension.is_some_and(GridDimension::is_face) => {
                span.size > reading.domain + 1
            }
            Beyond::Period | Beyond::Wall => span.size > reading.domain,
        };
        let Some((span, &origin)) = self.spans.iter().zip(&reading.origins).find(is_cut) else {
            return Ok(reading);
        };
        let message = format!(
            "the boundary of `{}` along {} would lie inside its array: the domain covers {:?} of 0..{}",
            span.field,
            AXIS_NAMES[self.axis],
            origin..origin + reading.domain,
            span.size
        );
        Err(Diagnostic::at(span.place, message)
            .note("the other arrays have no room for a larger domain, unless they have the boundary too")
            .note(format!("`{}` puts it there all the same", self.flags(&reading))))
    }

    /// Rejects `reading` if any access would fall outside its array.
    fn covering(&self, reading: Interpretation) -> Result<Interpretation> {
        for (span, &origin) in self.spans.iter().zip(&reading.origins) {
            let used = origin - span.reach[0]..origin + reading.domain + span.reach[1];
            if used.start < 0 || used.end > span.size {
                let message = format!(
                    "the array of `{}` has the indices 0..{} along {}, but {used:?} are needed",
                    span.field, span.size, AXIS_NAMES[self.axis]
                );
                let cause = format!(
                    "the domain has {} points, and starts at its index {origin}",
                    reading.domain
                );
                return Err(Diagnostic::at(span.place, message).note(cause));
            }
        }
        Ok(reading)
    }

    fn misfit(&self, span: &Span, domain: i64) -> Diagnostic {
        let ([below, above], axis, field) = (span.halo(), AXIS_NAMES[self.axis], span.field);
        let mut error = Diagnostic::at(
            span.place,
            format!(
                "the array of `{field}` has {} points along {axis}, but needs {}: {domain} for the domain, \
             with a halo of {below} below and {above} above",
                span.size,
                domain + below + above,
            ),
        );
        let witness = self
            .spans
            .iter()
            .find(|other| other.size_without_halo() == domain);
        if let Some(witness) = witness.filter(|_| self.stated_domain.is_none()) {
            error = error.note(format!("the domain is that of `{}`", witness.field));
        }
        error.note(match self.stated_domain {
            _ if span.size == 1 && domain > 1 => {
                format!("a field that does not vary along {axis} is declared without it")
            }
            Some(_) => format!("a wider halo must be equal on both sides, or have `--origin {field}={axis}:INDEX`"),
            None => format!(
                "a wider array needs `--origin {field}={axis}:INDEX`, or `--domain` if its halo is equal on both sides"
            ),
        })
    }

    fn apart(&self, a: &Span, b: &Span) -> Diagnostic {
        let shown = |span: &Span| {
            let dimension = span.dimension.expect("only dimensions have coordinates");
            let all = dimension.coordinates.iter().flatten();
            let (first, last) = (all.clone().next(), all.last());
            let ends = first.into_iter().chain(last).format(" to ");
            format!("`{}` on `{}`, from {ends}", span.field, dimension.name)
        };
        let message = format!(
            "the arrays are on different grids along {}: {}, and {}",
            AXIS_NAMES[self.axis],
            shown(a),
            shown(b)
        );
        let flags = self.flags(&self.by_index(self.spans.iter().map(|_| 0)));
        Diagnostic::at(b.place, message)
            .note(format!("`{flags}` pairs them index by index all the same"))
    }

    fn ambiguity(&self, a: (&str, &Interpretation), b: (&str, &Interpretation)) -> Diagnostic {
        let moved = |n: usize| a.1.origins[n] - b.1.origins[n];
        let odd = (0..self.spans.len()).find(|&n| moved(n) != moved(0));
        let (first, odd) = (&self.spans[0], &self.spans[odd.unwrap_or(0)]);
        let message = format!(
            "`{}` and `{}` can lie in two ways along {}, which give different numbers",
            first.field, odd.field, AXIS_NAMES[self.axis]
        );
        let advice =
            |(way, reading): (&str, &Interpretation)| format!("{way}: `{}`", self.flags(reading));
        Diagnostic::at(odd.place, message)
            .note(advice(a))
            .note(advice(b))
            .note("an origin is the index at which the domain starts in an array")
    }

    /// The `--origin` options that would select `reading`, for use in error messages.
    fn flags(&self, reading: &Interpretation) -> String {
        let flag = |(span, origin): (&Span, &i64)| match span.dimension {
            Some(dimension) => format!("--origin {}={origin}", dimension.name),
            None => format!("--origin {}={}:{origin}", span.field, AXIS_NAMES[self.axis]),
        };
        self.spans
            .iter()
            .zip(&reading.origins)
            .map(flag)
            .unique()
            .join(" ")
    }
}

impl Span<'_> {
    /// The halo widths that the array needs below and above the domain, in points.
    fn halo(&self) -> [i64; 2] {
        self.reach.map(|reach| reach.max(0))
    }

    fn size_without_halo(&self) -> i64 {
        self.size - self.halo().iter().sum::<i64>()
    }

    fn shares_dimension(&self, other: &Self) -> bool {
        let both = self.dimension.zip(other.dimension);
        both.is_some_and(|(own, theirs)| own.name == theirs.name)
    }
}

impl Interpretation {
    /// Whether both interpretations align the arrays with each other in the same way, even if their
    /// domains differ.
    fn agrees(&self, other: &Self) -> bool {
        izip!(&self.origins, &other.origins)
            .map(|(a, b)| a - b)
            .all_equal()
    }
}
