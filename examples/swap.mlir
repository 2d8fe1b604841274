// A time loop as xDSL writes it: each step smooths one field into the other, and then they change places.
!field = !stencil.field<[-1,65]xf64>
!temp = !stencil.temp<?xf64>

func.func @smooth(%a: !field, %b: !field) {
  %first = arith.constant 0 : index
  %one = arith.constant 1 : index
  %steps = arith.constant 100 : index
  %last:2 = scf.for %step = %first to %steps step %one iter_args(%from = %a, %to = %b) -> (!field, !field) {
    %old = stencil.load %from : !field -> !temp
    %new = stencil.apply(%u = %old : !temp) -> (!temp) {
      %left = stencil.access %u[-1] : !temp
      %right = stencil.access %u[1] : !temp
      %half = arith.constant 0.5 : f64
      %sum = arith.addf %left, %right : f64
      %mean = arith.mulf %sum, %half : f64
      stencil.return %mean : f64
    }
    stencil.store %new to %to(<[0], [64]>) : !temp to !field
    scf.yield %to, %from : !field, !field
  }
  return
}
