// The mean of two neighbours, in the stencil dialect.

!field = !stencil.field<[-1,65]x[0,64]x[0,16]xf64>
!temp = !stencil.temp<?x?x?xf64>

func.func @average(%in: !field, %out: !field) {
  %u = stencil.load %in : !field -> !temp
  %mean = stencil.apply(%a = %u : !temp) -> (!temp) {
    %left = stencil.access %a[-1, 0, 0] : !temp
    %right = stencil.access %a[1, 0, 0] : !temp
    %sum = arith.addf %left, %right : f64
    %two = arith.constant 2.0 : f64
    %half = arith.divf %sum, %two : f64
    stencil.return %half : f64
  }
  stencil.store %mean to %out(<[0, 0, 0], [64, 64, 16]>) : !temp to !field
  return
}
