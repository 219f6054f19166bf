! The flow and the output of hook.c, from sections of one array. With an argument, from cell
! values in a derived type.
program hook_in_fortran
  use, intrinsic :: iso_c_binding
  use insitu_tune
  implicit none
  include "mpif.h"
  integer, parameter :: cycles(10) = [0, 1, 2, 3, 4, 5, 6, 4, 5, 9]
  real(c_double), target :: q(4, -1:17, -1:13, -1:9) = 0
  type :: cell
    real(c_float) :: u, density, v, w
  end type
  type(cell), target :: s(0:15, 0:11, 0:7)
  real(c_float), pointer :: u(:, :, :), v(:, :, :), w(:, :, :)
  type(insitu_tune_hook) :: hook
  type(insitu_tune_block) :: block
  type(insitu_tune_result) :: r
  real(c_double) :: x(3), seeds(3, 3)
  integer :: rank, status, n, m, i, j, k
  logical :: cells

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  cells = command_argument_count() > 0
  if (c_sizeof(block) /= block%size) stop 2
  call insitu_tune_hook_create(MPI_COMM_WORLD, "hook.toml   ", hook, status, options="every = 4")
  if (status /= INSITU_TUNE_OK) stop 3
  block = insitu_tune_default_block()
  block%spacing = 0.125d0
  if (cells) then
    block%origin = [2*rank, 0, 0]
    u => s%u
    v => s%v
    w => s%w
    call insitu_tune_set_velocity(block, u, u, w, .true.)
    if (any(block%strides /= 0)) stop 7
    call insitu_tune_set_velocity(block, u, v, w(2:, :, :), .true.)
    call insitu_tune_hook_execute(hook, [block], 0_c_int64_t, 0d0, status)
    if (status /= INSITU_TUNE_ERROR_INPUT .or. index(insitu_tune_message(), "strides") == 0) stop 4
    call insitu_tune_hook_close(hook, status)
    call insitu_tune_hook_create(MPI_COMM_WORLD, "hook.toml", hook, status)
    call insitu_tune_set_velocity(block, u, v, w)
  else
    block%origin = [2*rank, 0, 0] - 0.125d0
    block%ghosts = 1
    call insitu_tune_set_velocity(block, q(2, :, :, :), q(3, :, :, :), q(4, :, :, :))
    seeds = reshape([2.5d0 - rank, .75d0, .5d0, .25d0 + rank/8d0, .5d0, .75d0, 99d0, 0d0, 0d0], [3, 3])
    call insitu_tune_hook_set_seeds(hook, seeds(:2, :), status)
    if (status /= INSITU_TUNE_ERROR_INPUT) stop 5
    call insitu_tune_hook_set_seeds(hook, seeds, status, ids=int([30, 20, 10] - rank, c_int64_t))
    call insitu_tune_hook_set_steps(hook, 7, -0.0625d0, status)
  end if

  do n = 1, size(cycles)
    do concurrent(i=0:16, j=0:12, k=0:8)
      x = ([16*rank + i, j, k] + merge(0.5d0, 0d0, cells))/8
      q(2:, i, j, k) = [(0.75d0 - x(2))*4, (x(1) - 2)*x(3), (cycles(n) - 4)/64d0]
    end do
    s%u = real(q(2, 0:15, 0:11, 0:7), c_float)
    s%v = real(q(3, 0:15, 0:11, 0:7), c_float)
    s%w = real(q(4, 0:15, 0:11, 0:7), c_float)
    call insitu_tune_hook_execute(hook, block, cycles(n), cycles(n)/8d0, status)
    if (status /= INSITU_TUNE_OK) stop 6
    call insitu_tune_hook_gather(hook, status)
    r = insitu_tune_hook_result(hook)
    if (r%count > 0) then
      print "(a, *(1x, i0))", "ids", cycles(n), (r%ids(m), r%steps(m), r%status(m), m=1, int(r%count))
      print "(a, 1x, i0, *(1x, es25.17))", "ends", cycles(n), r%positions
    end if
    if (r%path_count > 0) print "(a, 1x, i0, *(1x, es25.17))", "paths", cycles(n), r%path_positions
    if (associated(r%ftle)) print "(a, 1x, i0, *(1x, es25.17))", "ftle", cycles(n), r%ftle
  end do
  if (rank == 0) print "(2a)", "summary ", insitu_tune_hook_summary(hook)
  call insitu_tune_hook_close(hook, status)
  call MPI_Finalize(status)
end program
