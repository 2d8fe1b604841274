! any_size FILE NI NJ NK: compiles examples/diffusion.stencil for that domain, runs it in two parts,
! and writes next.bin.

program any_size
  use, intrinsic :: iso_fortran_env, only: real64
  use halocline
  implicit none
  real(real64), allocatable, target :: u(:,:,:), coeff(:,:), next(:,:,:)
  type(halocline_stencil) :: diffuse
  type(halocline_argument) :: arguments(3)
  character(4096) :: text
  integer :: domain(3), below(3), above(3), sizes(3), i, j, k, axis, file

  do axis = 1, 3
    call get_command_argument(1 + axis, text)
    read(text, *) domain(axis)
  end do
  call get_command_argument(1, text)
  call check(halocline_open(diffuse, text, "--target cpu"))
  call check(halocline_halo(diffuse, domain, "u", below, above))
  sizes = below + domain + above

  allocate(u(sizes(1), sizes(2), sizes(3)), coeff(domain(1), domain(2)))
  allocate(next(domain(1), domain(2), domain(3)))
  do concurrent (i = 1:sizes(1), j = 1:sizes(2), k = 1:sizes(3))
    u(i, j, k) = mod((i - 1)**2 + 3 * (j - 1) + 5 * (k - 1), 23) / 7.0_real64
  end do
  do concurrent (i = 1:domain(1), j = 1:domain(2))
    coeff(i, j) = 1.0_real64 / (38 + i + j)
  end do

  ! A model would wait for the halo of its southern neighbour between these two.
  arguments = [halocline_array(u), halocline_array(coeff), halocline_array(next)]
  call check(halocline_launch(diffuse, domain, arguments, begin=[0, below(2), 0]))
  call check(halocline_launch(diffuse, domain, arguments, end=[domain(1), below(2), domain(3)]))
  call halocline_free(diffuse)

  open(newunit=file, file="next.bin", access="stream", status="replace")
  write(file) next
  close(file)

contains

  subroutine check(status)
    integer, intent(in) :: status
    if (status /= 0) error stop halocline_error()
  end subroutine

end program
