! Calls examples/diffusion.stencil, compiled for 64x64x16 on the CPU, and writes next.bin.

program fixed
  use, intrinsic :: iso_fortran_env, only: real64
  use diffuse
  implicit none
  integer, parameter :: ni = 64, nj = 64, nk = 16, halo = 2
  real(real64), allocatable :: u(:,:,:), coeff(:,:), next(:,:,:)
  integer :: i, j, k, file

  allocate(u(1-halo:ni+halo, 1-halo:nj+halo, nk), coeff(ni, nj), next(ni, nj, nk))
  do concurrent (i = 1-halo:ni+halo, j = 1-halo:nj+halo, k = 1:nk)
    u(i, j, k) = mod((i + 1)**2 + 3 * (j + 1) + 5 * (k - 1), 23) / 7.0_real64
  end do
  do concurrent (i = 1:ni, j = 1:nj)
    coeff(i, j) = 1.0_real64 / (38 + i + j)
  end do

  if (diffuse_run(u, coeff, next) /= 0) error stop diffuse_error()

  open(newunit=file, file="next.bin", access="stream", status="replace")
  write(file) next
  close(file)
end program
