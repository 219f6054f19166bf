! The flow and the output of hook.c, from sections of one array. With the argument "cells", from
! cell values in a derived type. With "meshes", hook.c's linear flow through other kinds of mesh.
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
  character(len=8) :: layout

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call get_command_argument(1, layout)
  if (layout == "meshes") then
    call run_meshes()
    call MPI_Finalize(status)
    stop
  end if
  cells = layout == "cells"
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
    call insitu_tune_set_scalar(block, "u", q(1, :, :, :))
    call insitu_tune_set_scalar(block, "u  ", q(2, :, :, :))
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
    if (layout == "saves" .and. n == 6) call insitu_tune_hook_checkpoint(hook, status)
    if (status /= INSITU_TUNE_OK) stop 8
    call insitu_tune_hook_gather(hook, status)
    r = insitu_tune_hook_result(hook)
    if (r%count > 0) then
      print "(a, *(1x, i0))", "ids", cycles(n), (r%ids(m), r%steps(m), r%status(m), m=1, int(r%count))
      print "(a, 1x, i0, *(1x, es25.17))", "ends", cycles(n), r%positions
    end if
    if (r%path_count > 0) print "(a, 1x, i0, *(1x, es25.17))", "paths", cycles(n), r%path_positions
    if (associated(r%samples)) print "(a, 1x, i0, *(1x, es25.17))", "samples", cycles(n), r%samples
    if (associated(r%path_samples)) &
      print "(a, 1x, i0, *(1x, es25.17))", "along", cycles(n), r%path_samples
    if (associated(r%ftle)) print "(a, 1x, i0, *(1x, es25.17))", "ftle", cycles(n), r%ftle
  end do
  if (rank == 0) print "(2a)", "summary ", insitu_tune_hook_summary(hook)
  call insitu_tune_hook_close(hook, status)
  call MPI_Finalize(status)
contains
  subroutine run_meshes()
    real(c_double), target :: xyz(0:4, 0:4, 0:4, 3), nodes(6, 125)
    real(c_float), target :: flow(3, 0:4, 0:4, 0:4), plane(125, 2)
    integer(c_int32_t), target :: cubes(8, 64), types(128)
    integer(c_int64_t), target :: wedges(12*64), offsets(129)

    do concurrent(i=0:4, j=0:4, k=0:4)
      x = [4*rank + i + j*k/16d0, j + (4*rank + i)*k/64d0, 1d0*k]/2
      xyz(i, j, k, :) = x
      flow(:, i, j, k) = real([(0.75d0 - x(2))*4, (x(1) - 2)/4, 0.0625d0], c_float)
      nodes(:, 1 + i + 5*j + 25*k) = [x, real(flow(:, i, j, k), c_double)]
    end do
    do concurrent(i=0:3, j=0:3, k=0:3)
      cubes(:, 1 + i + 4*j + 16*k) = i + 5*j + 25*k + [1, 2, 7, 6, 26, 27, 32, 31]
    end do
    wedges = reshape(cubes([1, 2, 3, 5, 6, 7, 1, 3, 4, 5, 7, 8], :), shape(wedges))
    offsets = [(1 + 6*n, n=0, 128)]
    types = INSITU_TUNE_WEDGE

    call insitu_tune_set_points(block, xyz(:, :, :, 1), xyz(:, :, :, 2), xyz(:, :, :, 3))
    call insitu_tune_set_velocity(block, flow(1, :, :, :), flow(2, :, :, :), flow(3, :, :, :))
    call run_alone()
    call insitu_tune_set_velocity(block, nodes(4, :), nodes(5, :), nodes(6, :))
    call insitu_tune_set_points(block, nodes(1, :), nodes(2, :), nodes(3, :))
    call insitu_tune_set_cells(block, cubes, INSITU_TUNE_HEXAHEDRON)
    call run_alone()
    call insitu_tune_set_cells(block, wedges, offsets, cell_types=types)
    call run_alone()

    call insitu_tune_set_cells(block, wedges, offsets, cell_types=types(:128 - rank))
    call run_alone()
    call insitu_tune_set_cells(block, cubes(:4, :), INSITU_TUNE_QUAD)
    call run_alone()
    call insitu_tune_set_cells(block, wedges, offsets, INSITU_TUNE_WEDGE)
    call insitu_tune_set_velocity(block, nodes(4, :64), nodes(5, :64), nodes(6, :64))
    call run_alone()

    block = insitu_tune_default_block()  ! the lowest plane, as triangles
    plane = real(transpose(nodes(:2, :)), c_float)
    types(:96) = reshape(cubes([1, 2, 3, 1, 3, 4], :16), [96])
    call set_triangles(types)
    call insitu_tune_set_points(block, plane(:25, 1), plane(:25, 2))
    call insitu_tune_set_velocity(block, nodes(4, :25), nodes(5, :25))
    call run_alone()
  end subroutine

  subroutine set_triangles(triangles)
    integer(c_int32_t), target :: triangles(3, 32)

    call insitu_tune_set_cells(block, triangles, INSITU_TUNE_TRIANGLE)
  end subroutine

  subroutine run_alone()
    seeds(:, 1) = [1d0, 0.75d0, merge(0d0, 0.5d0, block%points(1) == 25)]
    call insitu_tune_hook_create(MPI_COMM_WORLD, "hook.toml", hook, status)
    call insitu_tune_hook_set_seeds(hook, seeds(:, :rank), status)
    call insitu_tune_hook_execute(hook, block, 0, 0d0, status)
    if (status /= INSITU_TUNE_OK) print "(a, i0, 1x, a)", "error execute ", status, insitu_tune_message()
    call insitu_tune_hook_gather(hook, status)
    r = insitu_tune_hook_result(hook)
    if (r%count > 0) print "(a, *(1x, es25.17))", "ends 0", r%positions
    call insitu_tune_hook_close(hook, status)
  end subroutine
end program
