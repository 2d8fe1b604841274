//! The semantics of the stencil dialect's operations, against precomputed values, on every target.

use crate::support::{Field, Trial};

/// Wraps `body` in a function of two fields with six points along i. `%u` starts as 1, 2, ..., 6,
/// and `%v` as all -1.
fn on_lines(body: &str) -> Trial {
    let program = format!(
        "!f = !stencil.field<[0,6]xf64>
         !t = !stencil.temp<?xf64>
         !r = !stencil.result<f64>
         func.func @lines(%u: !f, %v: !f) {{ {body}\n return }}"
    );
    Trial::new(&program)
        .input("arg0", &line([1, 2, 3, 4, 5, 6]))
        .input("arg1", &line([-1; 6]))
}

fn line<const N: usize>(values: [i32; N]) -> Field<f64> {
    Field::line(&values.map(f64::from))
}

#[test]
fn a_load_keeps_its_values_past_a_store() {
    let swap = "%a = stencil.load %u : !f -> !t
        %b = stencil.load %v : !f -> !t
        stencil.store %b to %u(<[1], [4]>) : !t to !f
        stencil.store %a to %v(<[2], [6]>) : !t to !f";
    on_lines(swap)
        .run()
        .expect("arg0", &line([1, -1, -1, -1, 5, 6]))
        .expect("arg1", &line([-1, -1, 3, 4, 5, 6]));
}

#[test]
fn an_apply_with_outs_reads_before_it_writes() {
    let shift = "stencil.apply(%a = %u : !f) outs (%u : !f) {
          %x = stencil.access %a[-1] : !f
          stencil.return %x : f64
        } to <[1], [6]>";
    on_lines(shift)
        .run()
        .expect("arg0", &line([1, 1, 2, 3, 4, 5]));
}

#[test]
fn empty_points_are_not_stored_and_read_as_zero() {
    let sparse = "%a = stencil.load %u : !f -> !t
        %large = stencil.apply(%p = %a : !t) -> (!t) {
          %x = stencil.access %p[0] : !t
          %limit = arith.constant 2.5 : f64
          %keep = arith.cmpf ogt, %x, %limit : f64
          %y = scf.if %keep -> !r {
            %some = stencil.store_result %x : !r
            scf.yield %some : !r
          } else {
            %none = stencil.store_result : !r
            scf.yield %none : !r
          }
          stencil.return %y : !r
        }
        %kept = stencil.buffer %large : !t -> !t
        %low = stencil.combine 0 at 5 lower = () upper = () lowerext = %kept : !t : !t
        stencil.store %low to %v(<[0], [6]>) : !t to !f
        %read = stencil.apply(%p = %kept : !t) -> (!t) {
          %x = stencil.access %p[0] : !t
          stencil.return %x : f64
        }
        stencil.store %read to %u(<[0], [6]>) : !t to !f";
    on_lines(sparse)
        .run()
        .expect("arg0", &line([0, 0, 3, 4, 5, 6]))
        .expect("arg1", &line([-1, -1, 3, 4, 5, -1]));
}

#[test]
fn an_unrolled_apply_drops_the_lanes_past_its_bounds() {
    // Five points are unrolled by two, so the last tile's second point lies outside the bounds. If
    // it were computed, it would read outside the field.
    let unrolled = "stencil.apply(%a = %u : !f) outs (%v : !f) {
          %x = stencil.access %a[0] : !f
          %y = stencil.access %a[1] : !f
          %z = arith.mulf %x, %y : f64
          stencil.return %x, %z unroll <[2]> : f64, f64
        } to <[1], [6]>";
    on_lines(unrolled)
        .run()
        .expect("arg1", &line([-1, 2, 6, 4, 20, 6]));
}

#[test]
fn a_tile_lists_its_points_with_k_fastest() {
    let program = "!f = !stencil.field<[0,131]x[0,3]x[0,5]xi32>
        func.func @tiles(%out: !f) {
          stencil.apply() outs (%out : !f) {
            %0 = arith.constant 0 : i32  %1 = arith.constant 1 : i32  %2 = arith.constant 2 : i32
            %3 = arith.constant 3 : i32  %4 = arith.constant 4 : i32  %5 = arith.constant 5 : i32
            %i = stencil.index 0 <[1, 0, 0]>
            %7 = arith.index_cast %i : index to i32
            stencil.return %0, %1, %2, %3, %4, %5, %0, %7 unroll <[2, 2, 2]> : i32, i32, i32, i32, i32, i32, i32, i32
          } to <[0, 0, 0], [131, 3, 5]>
          return
        }";
    let expected = Field::from_fn([131, 3, 5], |[i, j, k]| {
        [0, 1, 2, 3, 4, 5, 0, i as i32][i % 2 * 4 + j % 2 * 2 + k % 2]
    });
    Trial::new(program).run().expect("arg0", &expected);
}

#[test]
fn a_guarded_read_does_not_happen_and_a_computed_one_is_clamped() {
    let reads = "stencil.apply(%a = %u : !f) outs (%v : !f) {
          %i = stencil.index 0 <[0]>
          %four = arith.constant 4 : index
          %inside = arith.cmpi slt, %i, %four : index
          %y = scf.if %inside -> f64 {
            %twice = arith.addi %i, %i : index
            %x = stencil.dyn_access %a[%twice] in <[1]> : <[2]> : !f
            scf.yield %x : f64
          } else {
            %x = stencil.dyn_access %a[%i] in <[0]> : <[0]> absolute [0] : !f
            scf.yield %x : f64
          }
          stencil.return %y : f64
        } to <[0], [6]>";
    on_lines(reads)
        .run()
        .expect("arg1", &line([2, 3, 5, 6, 1, 1]));
}

#[test]
fn a_time_loop_swaps_its_fields() {
    let steps = "%c0 = arith.constant 0 : index
        %c2 = arith.constant 2 : index
        %c5 = arith.constant 5 : index
        %last:2 = scf.for %time = %c0 to %c5 step %c2 iter_args(%old = %u, %new = %v) -> (!f, !f) {
          %n = arith.index_cast %time : index to i32
          %rise = arith.sitofp %n : i32 to f64
          stencil.apply(%a = %old : !f, %d = %rise : f64) outs (%new : !f) {
            %x = stencil.access %a[1] : !f
            %y = arith.addf %x, %d : f64
            stencil.return %y : f64
          } to <[0], [5]>
          scf.yield %new, %old : !f, !f
        }";
    on_lines(steps)
        .run()
        .expect("arg0", &line([5, 6, 7, 8, 1, 6]))
        .expect("arg1", &line([10, 11, 12, 5, 10, -1]));
}

#[test]
fn an_allocation_is_zeros_and_can_be_copied_out() {
    let program = "!f = !stencil.field<[-1,3]xf64>
        func.func @copy(%array: memref<4xf64>, %x: f64) {
          %own = stencil.alloc : !f
          stencil.apply(%y = %x : f64) outs (%own : !f) {
            stencil.return %y : f64
          } to <[0], [2]>
          stencil.external_store %own to %array : !f to memref<4xf64>
          return
        }";
    Trial::new(program)
        .input("arg0", &line([9; 4]))
        .scalar("arg1", 7)
        .run()
        .expect("arg0", &line([0, 7, 7, 0]));
}

#[test]
fn data_indices_are_clamped_and_components_are_views() {
    let program = "!table = !stencil.field<[0,5]xi32, data = [3, 2]>
        !f = !stencil.field<[0,5]xi32>
        func.func @tracers(%q: !table) {
          %part = stencil.component %q[1, 0] : !table -> !f
          stencil.apply(%a = %q : !table) outs (%part : !f) {
            %n = stencil.index 0 <[-1]>
            %m = arith.constant 7 : index
            %x = stencil.access %a[0] data[%n, %m] : !table
            stencil.return %x : i32
          } to <[0], [5]>
          return
        }";
    let initial = |[i, n, m]: [usize; 3]| (i + 10 * n + 100 * m) as i32;
    let expected = Field::from_fn([5, 3, 2], |index| match index {
        [i, 1, 0] => [100, 101, 112, 123, 124][i],
        _ => initial(index),
    });
    Trial::new(program)
        .input("arg0", &Field::from_fn([5, 3, 2], initial))
        .run()
        .expect("arg0", &expected);
}

#[test]
fn a_sweep_runs_its_levels_in_order_from_its_inits() {
    let program = "!f = !stencil.field<[0,70]x[0,2]x[0,4]xf64>
        !t = !stencil.temp<?x?x?xf64>
        !s = !stencil.field<?x?x?xf64>
        !plane = !stencil.field<[0,70]x[0,2]xf64>
        func.func @sums(%u: !f, %total: !plane) {
          %a = stencil.load %u : !f -> !t
          %r:2 = stencil.sweep() state(%s = %a : !t, %sum) -> (!t, !stencil.temp<?x?xf64>) {
            stencil.levels forward 1 to 4 {
              %below = stencil.access %s[0, 0, -1] : !s
              %here = stencil.access %s[0, 0, 0] : !s
              %new = arith.addf %below, %here : f64
              stencil.write %new to %s[0, 0, 0] : !s
            }
            stencil.levels backward 0 to 3 {
              %here = stencil.access %s[0, 0, 0] : !s
              %old = stencil.access %sum[0, 0] : !stencil.field<?x?xf64>
              %new = arith.addf %old, %here : f64
              stencil.write %new to %sum[0, 0] : !stencil.field<?x?xf64>
              stencil.write %new to %s[0, 0, 1] : !s
            }
          }
          stencil.store %r#0 to %u(<[0, 0, 0], [70, 2, 4]>) : !t to !f
          stencil.store %r#1 to %total(<[0, 0], [70, 2]>) : !stencil.temp<?x?xf64> to !plane
          return
        }";
    let scale = |i: usize, j: usize| (i + 100 * j) as f64;
    let column = |[i, j, k]: [usize; 3]| scale(i, j) * [1.0, 6.0, 5.0, 3.0][k];
    Trial::new(program)
        .input("arg0", &Field::from_fn([70, 2, 4], |[i, j, _]| scale(i, j)))
        .run()
        .expect("arg0", &Field::from_fn([70, 2, 4], column))
        .expect("arg1", &Field::from_fn([70, 2], |[i, j]| 6.0 * scale(i, j)));
}

#[test]
fn a_coupled_sweep_sees_its_neighbours_as_the_last_phase_left_them() {
    let program = "!f = !stencil.field<[-1,4]x[0,1]x[0,4]xi64>
        func.func @pascal(%u: !f) {
          stencil.sweep() outs (%s = %u : !f) {
            stencil.levels forward 1 to 4 {
              %left = stencil.access %s[-1, 0, -1] : !f
              %right = stencil.access %s[0, 0, -1] : !f
              %sum = arith.addi %left, %right : i64
              stencil.write %sum to %s[0, 0, 0] : !f
            }
          } to <[0, 0, 0], [4, 1, 4]>
          return
        }";
    let rows: [[i64; 5]; 4] = [
        [0, 1, 0, 0, 0],
        [0, 1, 1, 0, 0],
        [0, 1, 2, 1, 0],
        [0, 1, 3, 3, 1],
    ];
    let apex = Field::from_fn([5, 1, 4], |index| i64::from(index == [1, 0, 0]));
    Trial::new(program)
        .input("arg0", &apex)
        .run()
        .expect("arg0", &Field::from_fn([5, 1, 4], |[i, _, k]| rows[k][i]));
}

#[test]
fn a_sequential_apply_may_run_along_i() {
    let program = "func @count(%out: !stencil.field<5x3x2xf64>) {
          %t = stencil.apply seq(dim = 0, range = 0 to 5, dir = -1) -> !stencil.temp<?x?x?xf64> {
            %one = constant 1.0 : f64
            %before = stencil.depend 0 [2, 0, 0] : f64
            %sum = addf %before, %one : f64
            stencil.return %sum : f64
          }
          stencil.store %t to %out([0, 0, 0] : [5, 3, 2]) : !stencil.temp<?x?x?xf64> to !stencil.field<5x3x2xf64>
          return
        }";
    let expected = Field::from_fn([5, 3, 2], |[i, _, _]| [3.0, 2.0, 2.0, 1.0, 1.0][i]);
    Trial::new(program).run().expect("arg0", &expected);
}
