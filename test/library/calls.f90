! Calls the CPU library generated from model.stencil for the domain 8x4x2.

program calls
  use, intrinsic :: iso_c_binding
  use model
  implicit none
  real(c_double) :: a(0:8, 4, 2), b(8, 4, 2), wide(16, 4, 2)

  a = 3
  if (model_scale(a, b, 2d0, .true._c_bool) /= 0) error stop 1
  if (any(abs(b + 6) > 0)) error stop 1
  if (model_scale(flipped=.false._c_bool, factor=1d0, b=b, a=a) /= 0) error stop 2
  if (any(abs(b - 3) > 0)) error stop 3
  if (model_scale(b, a, 2d0, .true._c_bool) /= 0) print "(a)", model_error()
  if (model_scale(a, wide(::2, :, :), 2d0, .true._c_bool) /= 0) print "(a)", model_error()
  if (model_release() /= 0) error stop 4
end program
