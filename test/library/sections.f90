! A launch must use the caller's own storage, or reject the array. It must never run on a temporary
! copy, such as Fortran makes of a non-contiguous section, since the results would be lost.

program sections
  use, intrinsic :: iso_c_binding
  use halocline
  implicit none
  type cell
    real(c_double) :: t, q
  end type
  type(cell), target :: cells(4, 3, 2), one(1, 1, 1)
  type(cell), allocatable, target :: heap(:,:,:)
  real(c_double), target :: u(-1:2, 3, 2), wide(8, 3, 2), tall(4, 3, 5)
  real(c_double), allocatable, target :: r(:,:,:)
  real(c_double) :: no_target(4, 3, 2)
  real(c_double), pointer :: p(:,:,:)
  complex(c_double), target :: waves(4, 3, 2)
  type(halocline_stencil) :: next
  integer :: n

  if (halocline_parse(next, "stencil next(in u, out r) { r = u + 1 }") /= 0) error stop 1
  no_target = reshape([(n, n = 1, size(u))], shape(u))
  u = no_target

  call refuse(halocline_array(r), "`r` has 0 points")
  allocate(r(0:3, 3, 2), source=0d0)
  call launch(halocline_array(u), halocline_array(r))
  if (any(abs(r - u - 1) > 0)) error stop "an allocatable"

  tall = 0
  p => r
  call through_dummies(p, tall(:, :, 3:4))
  if (any(abs(tall(:, :, 3:4) - u - 2) > 0)) error stop "a contiguous section"

  allocate(heap(4, 3, 2), source=cell(1, 2))
  call refuse(halocline_array(cells%t), "contiguous")
  call refuse(halocline_array(cells%q), "contiguous")
  call refuse(halocline_array(one%q), "contiguous")
  call refuse(halocline_array(heap%q), "contiguous")
  call refuse(halocline_array(waves%im), "contiguous")
  call refuse(halocline_array(wide(::2, :, :)), "contiguous")
  call refuse(halocline_array(wide(:4, :, :)), "contiguous")
  call refuse(halocline_array(r(3:0:-1, :, :)), "contiguous")
  p => heap%q
  call refuse(halocline_array(p), "contiguous")
  if (any(abs(heap%t - 1) + abs(heap%q - 2) > 0)) error stop "the array of a component"
  ! shared.rs replaces the next line with calls that must not compile.
  ! REFUSED
  call halocline_free(next)

contains

  subroutine through_dummies(from, to)
    real(c_double), intent(in), target :: from(:,:,:)
    real(c_double), intent(inout), target :: to(:,:,:)
    call launch(halocline_array(from), halocline_array(to))
  end subroutine

  subroutine launch(from, to)
    type(halocline_argument), intent(in) :: from, to
    if (halocline_launch(next, [4, 3, 2], [from, to]) /= 0) error stop halocline_error()
  end subroutine

  subroutine refuse(to, phrase)
    type(halocline_argument), intent(in) :: to
    character(*), intent(in) :: phrase
    if (halocline_launch(next, [4, 3, 2], [halocline_array(u), to]) == 0) error stop "it has run"
    if (index(halocline_error(), phrase) == 0) error stop halocline_error()
  end subroutine

end program
