//! Tests of embedded calls on the CPU. The Python package's tests cover more kinds of array, and
//! the GPU.

use std::{
    alloc::{self, GlobalAlloc, System},
    cell::Cell,
    thread,
};

use halocline_core::{element::Scalar, geometry::Bounds};

use super::*;

const SMOOTH: &str =
    "stencil smooth(in u, weight, out v) { v = weight * (u[i-1] + u[i+1]) + u[k+1] }";

/// A stencil that needs a temporary buffer, since it reads a sweep's result in another column.
const SUMS: &str = "stencil sums(in u, weight, out v) {
    forward { at k = 0 { s = u }; at k in 1.. { s = s[k-1] + u } }
    v = weight * s[i+1]
}";

const SHAPE: Point = [7, 3, 5];
const GUARD: f64 = -7.5;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every method forwards to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: alloc::Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: alloc::Layout) {
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Memory that holds arrays of [`SHAPE`]. All other elements are [`GUARD`], to detect stray writes.
struct Memory(Vec<f64>);

/// The position of an array's first element in a [`Memory`], and its strides.
type Array = (i64, Point);

fn value([i, j, k]: Point) -> f64 {
    (i * i + 10 * j + 100 * k) as f64
}

fn position((first, strides): Array, point: Point) -> usize {
    (0..3).fold(first, |at, axis| at + point[axis] * strides[axis]) as usize
}

fn stencil(text: &str) -> Stencil {
    Stencil::new(Source::new("test.stencil", text), Options::default()).unwrap()
}

impl Memory {
    fn with_input(input: Array) -> Self {
        let mut memory = vec![GUARD; 2000];
        for point in Bounds::new([0; 3], SHAPE).points() {
            memory[position(input, point)] = value(point);
        }
        Self(memory)
    }

    fn view(&mut self, (first, strides): Array) -> View {
        let widen = |point: Point| std::array::from_fn(|n| point.get(n).copied().unwrap_or(0));
        View {
            address: self.0.as_mut_ptr().expose_provenance() + 8 * first as usize,
            element: Scalar::F64,
            rank: 3,
            shape: widen(SHAPE),
            strides: widen(strides),
            origin: Some([1, 0, 0]),
            is_writable: true,
        }
    }

    fn run(&mut self, stencil: &Stencil, u: Array, v: Array) -> Result<()> {
        let [u, v] = [u, v].map(|array| Argument::Array(self.view(array)));
        let weight = Argument::Scalar(0.5f64.to_bits());
        // SAFETY: both arrays lie in this memory.
        unsafe { stencil.call(Place::Cpu, None, &[u, weight, v]) }
    }
}

/// Runs [`SMOOTH`], and checks every number in memory.
fn check_smooth(smooth: &Stencil, u: Array, v: Array) {
    let (mut found, mut expected) = (Memory::with_input(u), Memory::with_input(u));
    for [i, j, k] in Bounds::new([1, 0, 0], [6, 3, 4]).points() {
        let at = |point| found.0[position(u, point)];
        let smoothed = 0.5 * (at([i - 1, j, k]) + at([i + 1, j, k])) + at([i, j, k + 1]);
        expected.0[position(v, [i, j, k])] = smoothed;
    }
    found.run(smooth, u, v).unwrap();
    assert_eq!(found.0, expected.0, "{u:?} {v:?}");
}

#[test]
fn any_strides_give_the_same_values_and_leave_all_else_alone() {
    let smooth = stencil(SMOOTH);
    let (fortran, c) = ([1, 7, 21], [15, 5, 1]);
    check_smooth(&smooth, (1, fortran), (1001, fortran));
    check_smooth(&smooth, (3, c), (1000, c));
    check_smooth(&smooth, (500, [-2, 50, -15]), (1500, [40, -1, 3]));
    check_smooth(&smooth, (0, [1, 0, 7]), (1000, c));
}

#[test]
fn an_output_may_overlap_its_input_in_any_way() {
    let (smooth, strides) = (stencil(SMOOTH), [2, 14, 42]);
    check_smooth(&smooth, (0, strides), (0, strides));
    check_smooth(&smooth, (0, strides), (1, strides));
    check_smooth(&smooth, (0, strides), (2, strides));
    check_smooth(&smooth, (0, strides), (3, [15, 5, 1]));
}

#[test]
fn arguments_that_do_not_fit_are_refused() {
    let (smooth, mut memory) = (stencil(SMOOTH), Memory::with_input((0, [1, 7, 21])));
    let (u, v) = (memory.view((0, [1, 7, 21])), memory.view((500, [1, 7, 21])));
    let refusal = |spoil: fn(&mut View)| {
        let mut v = v;
        spoil(&mut v);
        let arguments = [Argument::Array(u), Argument::Scalar(0), Argument::Array(v)];
        let error = smooth.prepare(Place::Cpu, Some([5, 3, 4]), &arguments);
        let error = error.unwrap_err();
        assert_eq!(error.fault, Fault::Arguments);
        error.diagnostic.message
    };
    assert!(refusal(|v| v.element = Scalar::F32).contains("needs an array of f64, not of f32"));
    assert!(refusal(|v| v.element = Scalar::Bool).contains("not of bool"));
    assert!(refusal(|v| v.rank = 2).contains("needs 3 dimensions"));
    assert!(refusal(|v| v.shape[1] = 2).contains("has 2 points along j"));
    assert!(refusal(|v| v.origin = Some([-1, 0, 0])).contains("needs the indices -1..4"));
    assert!(refusal(|v| v.address = 0).contains("null pointer"));
    assert!(refusal(|v| v.address += 4).contains("multiple of 8"));
    assert!(refusal(|v| v.is_writable = false).contains("read-only"));
    assert!(refusal(|v| v.strides[1] = 0).contains("its elements may overlap"));
    assert!(refusal(|v| v.strides[1] = i64::MAX).contains("out of all memory"));
}

#[test]
fn halos_are_what_is_touched() {
    let outline = stencil(SMOOTH).outline(Some([9, 9, 9])).unwrap();
    assert_eq!(outline.halo(0), Some([[1, 1], [0, 0], [0, 1]]));
    assert_eq!(
        (outline.halo(1), outline.halo(2)),
        (None, Some([[0; 2]; 3]))
    );
}

#[test]
fn threads_share_a_stencil_and_allocate_only_at_first() {
    let (sums, u, v) = (stencil(SUMS), (0, [1, 7, 21]), (1000, [15, 5, 1]));
    let work = || {
        let mut memory = Memory::with_input(u);
        memory.run(&sums, u, v).unwrap();
        let before = ALLOCATIONS.get();
        // A second call only: after many slow ones the stencil would move to the thread pool, which
        // allocates.
        memory.run(&sums, u, v).unwrap();
        let column: f64 = (0..5).map(|k| value([3, 1, k])).sum();
        assert_eq!(memory.0[position(v, [2, 1, 4])], 0.5 * column);
        ALLOCATIONS.get() - before
    };
    assert_eq!(work(), 0);
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
}

#[test]
fn vector_accesses_follow_the_alignment() {
    let text = "stencil scale(in u, out v) { v = 2 * u }";
    let source = Source::new("test.stencil", text);
    let scale = Stencil::new(source, Options::default()).unwrap();
    let vector_loads = |address, strides: Point| {
        let view = |address| {
            let mut view = Memory(Vec::new()).view((0, strides));
            view.shape[..3].copy_from_slice(&[512, 512, 80]);
            (view.address, view.origin) = (address, None);
            Argument::Array(view)
        };
        let arguments = [view(address), view(1 << 40)];
        let ptx = scale.text(Form::Ptx, Machine::Cuda, None, Some(&arguments));
        ptx.unwrap().contains("ld.global.nc.v2")
    };
    assert!(vector_loads(4096, [1, 512, 512 * 512]));
    assert!(vector_loads(4096 + 16, [1, 514, 514 * 512]));
    assert!(!vector_loads(4096, [1, 513, 513 * 512]));
    assert!(!vector_loads(4096, [2, 1024, 1024 * 512]));
}
