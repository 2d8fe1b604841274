// RUN: halocline opt %s --domain 30x7x100 | FileCheck %s
// RUN: not halocline opt %s --domain 2x7x100 2>&1 | FileCheck %s --check-prefix=SMALL

!in = !stencil.field<[-2,12]x[-2,12]x[0,21]xf64>
!t = !stencil.temp<?x?x?xf64>
!row = !stencil.temp<?xindex>
!plane = !stencil.field<[0,4]x[0,8]xindex>

// Halos and overhangs keep their width; positions keep their distance from the nearer end.
// CHECK-LABEL: @positions(%arg0: !stencil.field<[-2,32]x[-2,9]x[0,101]xf64>
// CHECK: stencil.load {{.*}} -> !stencil.temp<?x?x?xf64>
// CHECK: stencil.levels forward 1 to 99
// CHECK-DAG: arith.constant 10 : index
// CHECK-DAG: %[[TOP:.*]] = arith.constant 98 : index
// CHECK-DAG: %[[EAST:.*]] = arith.constant 38 : index
// CHECK-DAG: arith.cmpi slt, %{{.*}}, %[[TOP]]
// CHECK-DAG: arith.cmpi slt, %{{.*}}, %[[EAST]]
// CHECK: in <[0, 0, 0]> : <[0, 0, 99]> absolute [2]
// CHECK: stencil.combine 2 at 95
// CHECK: stencil.store {{.*}}(<[2, 0, 0], [30, 7, 100]>)
// CHECK: stencil.store {{.*}}(<[0, 0, 0], [31, 7, 101]>)
// SMALL: error: the domain 2x7x100 leaves nothing of i in 2..10
func.func @positions(%in: !in, %a: !in, %b: !in) {
  %u = stencil.load %in : !in -> !stencil.temp<[0,11]x[0,10]x[0,21]xf64>
  %s = stencil.sweep(%v = %u : !stencil.temp<[0,11]x[0,10]x[0,21]xf64>) state(%w) -> (!t) {
    stencil.levels forward 1 to 19 {
      %i = stencil.index 0 <[0, 0, 0]>
      %j = stencil.index 1 <[0, 0, 0]>
      %k = stencil.index 2 <[0, 0, 0]>
      %middle = arith.constant 10 : index
      %high = arith.constant 18 : index
      %0 = arith.cmpi sgt, %middle, %k : index
      %1 = arith.cmpi slt, %k, %high : index
      %2 = arith.cmpi slt, %i, %high : index
      %x = stencil.dyn_access %v[%i, %j, %k] in <[0, 0, 0]> : <[0, 0, 19]> absolute [2] : !stencil.temp<[0,11]x[0,10]x[0,21]xf64>
      stencil.write %x to %w[0, 0, 0] : !stencil.field<?x?x?xf64>
    }
  }
  %c = stencil.combine 2 at 15 lower = (%s : !t) upper = (%s : !t) : !t
  stencil.store %c to %a(<[2, 0, 0], [10, 10, 20]>) : !t to !in
  stencil.store %c to %b(<[0, 0, 0], [11, 10, 21]>) : !t to !in
  return
}

// A field of fewer dimensions moves along the axis on which it is read, and its array with it.
// CHECK-LABEL: @along_j(%arg0: memref<9xf64>, %arg1: !stencil.field<[0,30]x[0,7]xf64>)
// CHECK: -> !stencil.field<[-1,8]xf64>
// CHECK: } to <[0, 0], [30, 7]>
func.func @along_j(%array: memref<6xf64>, %out: !stencil.field<[0,4]x[0,4]xf64>) {
  %row = stencil.external_load %array : memref<6xf64> -> !stencil.field<[-1,5]xf64>
  stencil.apply(%r = %row : !stencil.field<[-1,5]xf64>) outs (%out : !stencil.field<[0,4]x[0,4]xf64>) {
    %x = stencil.access %r[_, 1] : !stencil.field<[-1,5]xf64>
    stencil.return %x : f64
  } to <[0, 0], [4, 4]>
  return
}

// CHECK-LABEL: @in_place
// CHECK: scf.for {{.*}} -> (!stencil.field<[-2,32]x[-2,9]x[0,101]xf64>)
// CHECK: outs (%{{.*}} : !stencil.field<[-2,32]x[-2,9]x[0,101]xf64>)
// CHECK: stencil.levels backward 0 to 100
// CHECK: } to <[0, 0, 0], [30, 7, 100]>
func.func @in_place(%f: !in, %n: index) {
  %last = scf.for %time = %n to %n step %n iter_args(%g = %f) -> (!in) {
    stencil.sweep() outs (%s = %g : !in) {
      stencil.levels backward 0 to 20 {
        %x = stencil.access %s[0, 0, 1] : !in
        stencil.write %x to %s[0, 0, 0] : !in
      }
    } to <[0, 0, 0], [10, 10, 20]>
    scf.yield %g : !in
  }
  return
}

// The positions of a stage of fewer dimensions move along the axis on which it is read. The other
// users of a compared constant keep its value.
// CHECK-LABEL: @positions_along_j
// CHECK: %[[OLD:.*]] = arith.constant 7 : index
// CHECK: %[[NORTH:.*]] = arith.constant 6 : index
// CHECK: arith.cmpi eq, %{{.*}}, %[[NORTH]]
// CHECK: arith.remui %{{.*}}, %[[OLD]]
// CHECK: stencil.combine 0 at 5
func.func @positions_along_j(%out: !plane) {
  %row = stencil.apply() -> (!row) {
    %j = stencil.index 0 <[0]>
    %seven = arith.constant 7 : index
    %last = arith.cmpi eq, %j, %seven : index
    %rest = arith.remui %j, %seven : index
    %x = arith.select %last, %j, %rest : index
    stencil.return %x : index
  }
  %both = stencil.combine 0 at 6 lower = (%row : !row) upper = (%row : !row) : !row
  %plane = stencil.apply(%r = %both : !row) -> (!stencil.temp<?x?xindex>) {
    %x = stencil.access %r[_, 0] : !row
    stencil.return %x : index
  }
  stencil.store %plane to %out(<[0, 0], [4, 8]>) : !stencil.temp<?x?xindex> to !plane
  return
}
