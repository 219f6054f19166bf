! The unsteady double gyre, cut into a strip for each rank. The hook writes its FTLE to ftle.pvd.
! docs/recipes/fortran.md says how to build and run it.
program gyre
  use mpi
  use insitu_tune
  implicit none
  integer, parameter :: nx = 128, ny = 64
  double precision, parameter :: pi = acos(-1d0), cell = 1d0/ny, dt = 0.1d0
  double precision, allocatable, target :: u(:, :, :), v(:, :, :)
  double precision :: x, y, sway, f
  type(insitu_tune_hook) :: hook
  type(insitu_tune_block) :: block
  integer :: rank, ranks, first, last, step, i, j, status

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
  first = nx*rank/ranks
  last = nx*(rank + 1)/ranks
  allocate (u(first:last, 0:ny, 1), v(first:last, 0:ny, 1))

  call insitu_tune_hook_create(MPI_COMM_WORLD, "insitu-tune.toml", hook, status)
  if (status /= INSITU_TUNE_OK .and. rank == 0) print *, insitu_tune_message()
  block%origin = [first*cell, 0d0, 0d0]
  block%spacing = cell
  call insitu_tune_set_velocity(block, u, v)

  do step = 0, 200
    sway = 0.25d0*sin(0.2d0*pi*step*dt)
    do j = 0, ny
      do i = first, last
        x = i*cell
        y = j*cell
        f = sway*x*x + (1 - 2*sway)*x
        u(i, j, 1) = -0.1d0*pi*sin(pi*f)*cos(pi*y)
        v(i, j, 1) = 0.1d0*pi*cos(pi*f)*sin(pi*y)*(2*sway*x + 1 - 2*sway)
      end do
    end do
    if (status /= INSITU_TUNE_OK) cycle  ! the simulation goes on without its analysis
    call insitu_tune_hook_execute(hook, block, step, step*dt, status)
    if (status /= INSITU_TUNE_OK .and. rank == 0) print *, insitu_tune_message()
  end do

  call insitu_tune_hook_close(hook, status)
  call MPI_Finalize(status)
end program
