! Calls model.stencil through libhalocline.so.

program shared
  use, intrinsic :: iso_c_binding
  use halocline
  implicit none
  real(c_float), target :: a(12, 4, 2), b(8, 4, 2)
  real(c_float) :: first(8, 4, 2)
  type(halocline_stencil) :: scale
  type(halocline_argument) :: arguments(4)
  character(:), allocatable :: text
  integer :: i

  if (halocline_abi_version() /= halocline_module_abi_version) error stop "another ABI"
  if (halocline_open(scale, "none.stencil") /= 0) print "(a)", halocline_error()
  if (halocline_open(scale, "model.stencil", "--entry scale --precision f32") /= 0) error stop 1
  a = spread(spread([(real(i), i = 1, 12)], 2, 4), 3, 2)
  arguments = [halocline_array(a, origin=[3, 0, 0]), halocline_array(b), &
               halocline_scalar(1 + a(1, 1, 1)), halocline_scalar(.true._c_bool)]
  if (halocline_compile(scale, [8, 4, 2], arguments) /= 0) error stop halocline_error()
  if (halocline_launch(scale, [8, 4, 2], arguments) /= 0) error stop halocline_error()
  print "(8i4)", int(b(:, 4, 2))
  if (halocline_explain(scale, [8, 4, 2], arguments, text) /= 0) error stop halocline_error()
  if (index(text, "scale on 8x4x2") == 0) error stop text
  first = b
  arguments(4) = halocline_scalar(.false.)
  if (halocline_launch(scale, [8, 4, 2], arguments) /= 0) error stop halocline_error()
  if (any(abs(b + first) > 0)) error stop "a default logical is not read as false"
  arguments(4) = halocline_scalar(.true.)
  if (halocline_launch(scale, [8, 4, 2], arguments) /= 0) error stop halocline_error()
  if (any(abs(b - first) > 0)) error stop "a default logical is not read as true"
  if (halocline_launch(scale, [9, 4, 2], arguments) /= 0) print "(a)", halocline_error()
  arguments(3) = halocline_scalar("two")
  if (halocline_launch(scale, [8, 4, 2], arguments) /= 0) print "(a)", halocline_error()
  call halocline_free(scale)
end program
