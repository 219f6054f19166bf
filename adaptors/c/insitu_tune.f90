!> insitu-tune from Fortran. Each procedure is the one of its name in insitu_tune.h or
!> insitu_tune/hook.h. The module is one file of Fortran 2003, so that any build can compile it.
module insitu_tune
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: insitu_tune_create, insitu_tune_choose, insitu_tune_record, insitu_tune_abandon
  public :: insitu_tune_add_idle, insitu_tune_close, insitu_tune_summary, insitu_tune_message
  public :: insitu_tune_hook_create, insitu_tune_hook_execute, insitu_tune_hook_close
  public :: insitu_tune_hook_set_seeds, insitu_tune_hook_set_steps, insitu_tune_hook_result
  public :: insitu_tune_hook_gather, insitu_tune_hook_summary, insitu_tune_hook_checkpoint
  public :: insitu_tune_default_block, insitu_tune_set_velocity
  public :: insitu_tune_set_points, insitu_tune_set_cells, insitu_tune_set_scalar

  integer, parameter, public :: INSITU_TUNE_OK = 0, INSITU_TUNE_ERROR_INPUT = 1, &
    INSITU_TUNE_ERROR_MODEL = 2, INSITU_TUNE_ERROR_LOG = 3, INSITU_TUNE_ERROR_PYTHON = 4, &
    INSITU_TUNE_ERROR_MPI = 5, INSITU_TUNE_ERROR_MEMORY = 6, INSITU_TUNE_ERROR_ADVECTION = 7
  integer, parameter, public :: INSITU_TUNE_WHOLE = 0, INSITU_TUNE_REGION = 1
  integer, parameter, public :: INSITU_TUNE_FLOAT32 = 1, INSITU_TUNE_FLOAT64 = 2, &
    INSITU_TUNE_INT32 = 3, INSITU_TUNE_INT64 = 4, INSITU_TUNE_UINT8 = 5
  integer, parameter, public :: INSITU_TUNE_GRID = 1, INSITU_TUNE_CURVILINEAR = 2, &
    INSITU_TUNE_UNSTRUCTURED = 3
  integer, parameter, public :: INSITU_TUNE_TRIANGLE = 5, INSITU_TUNE_POLYGON = 7, &
    INSITU_TUNE_QUAD = 9, INSITU_TUNE_TETRA = 10, INSITU_TUNE_HEXAHEDRON = 12, &
    INSITU_TUNE_WEDGE = 13, INSITU_TUNE_PYRAMID = 14, INSITU_TUNE_POLYHEDRON = 42, &
    INSITU_TUNE_END_OF_FACE = -1
  integer, parameter, public :: INSITU_TUNE_DONE = 0, INSITU_TUNE_LEFT_DOMAIN = 1, &
    INSITU_TUNE_STALLED = 2, INSITU_TUNE_INVALID = 3, INSITU_TUNE_OUTSIDE = 4, &
    INSITU_TUNE_STOPPED = 5
  integer(c_int64_t), parameter, public :: INSITU_TUNE_DENSE = ibset(0_c_int64_t, 63)

  ! A rank that finds its arrays unfit must not fail alone, or the others would wait for it. So it
  ! passes C one of these impossible values, which the next collective call refuses on every rank.
  integer(c_int64_t), parameter :: REFUSED_COUNT = -1, REFUSED_STRIDE = 0

  real(c_double), parameter :: NO_WORK = -1

  type, public :: insitu_tune_tuner
    private
    type(c_ptr) :: handle = c_null_ptr
  end type

  !> A size of 0 is all. extra holds your own knobs, in the order that you gave them.
  type, public, bind(c) :: insitu_tune_settings
    integer(c_int64_t) :: batch_size = 0, delay_send = 1, launch_size = 0, extra(8) = 0
  end type

  !> As in insitu_tune_knob("threads", [1, 2, 4]), or insitu_tune_knob("batch_size") for any.
  type, public :: insitu_tune_knob
    character(len=64) :: name
    integer(c_int64_t), allocatable :: values(:)
  end type

  type, public :: insitu_tune_hook
    private
    type(c_ptr) :: handle = c_null_ptr
  end type

  type, public, bind(c) :: insitu_tune_scalar
    character(kind=c_char) :: name(64) = c_null_char
    type(c_ptr) :: values = c_null_ptr
    integer(c_int32_t) :: type = 0, on_cells = 0
    integer(c_int64_t) :: strides(3) = 0, shape(3) = 0
  end type

  !> ghosts(1, axis) are the low layers, and ghosts(2, axis) the high ones.
  !> Points are numbered from 1, unless first_index is set to 0.
  type, public, bind(c) :: insitu_tune_block
    integer(c_int64_t) :: size = 1368  ! its c_sizeof, which Fortran 2003 lacks
    integer(c_int32_t) :: kind = INSITU_TUNE_GRID, type = INSITU_TUNE_FLOAT64
    integer(c_int64_t) :: points(3) = 1
    real(c_double) :: origin(3) = 0, spacing(3) = 1
    type(c_ptr) :: coords(3) = c_null_ptr
    integer(c_int32_t) :: coords_type = INSITU_TUNE_FLOAT64, on_cells = 0
    type(c_ptr) :: velocity(3) = c_null_ptr
    integer(c_int64_t) :: strides(3) = INSITU_TUNE_DENSE, ghosts(2, 3) = 0
    type(c_ptr) :: ghost_cells = c_null_ptr
    integer(c_int64_t) :: on_device = 0
    integer(c_int64_t) :: level = 0, coords_strides(3) = INSITU_TUNE_DENSE, cell_count = 0
    integer(c_int32_t) :: cell_type = 0, cell_types_type = INSITU_TUNE_UINT8
    type(c_ptr) :: cell_types = c_null_ptr, connectivity = c_null_ptr
    integer(c_int64_t) :: connectivity_size = 0
    type(c_ptr) :: offsets = c_null_ptr
    integer(c_int32_t) :: index_type = INSITU_TUNE_INT32, first_index = 1
    integer(c_int64_t) :: velocity_shape(3) = 0
    type(insitu_tune_scalar) :: scalars(8) = insitu_tune_scalar()
  end type

  !> The arrays are the hook's. One that was not computed, or that is empty, is not associated.
  !> Path n has the points from path_offsets(n) + 1 to path_offsets(n + 1).
  type, public :: insitu_tune_result
    logical :: ready = .false.
    integer(c_int64_t) :: count = 0, path_count = 0, ftle_first(3) = 0
    integer(c_int64_t), pointer :: ids(:) => null(), steps(:) => null()
    integer(c_int64_t), pointer :: path_ids(:) => null(), path_offsets(:) => null()
    integer(c_int8_t), pointer :: status(:) => null(), path_status(:) => null()
    real(c_double), pointer :: positions(:, :) => null(), path_positions(:, :) => null()
    real(c_double), pointer :: path_times(:) => null(), ftle(:, :, :) => null()
    real(c_double) :: ftle_origin(3) = 0, ftle_spacing(3) = 0
    real(c_double), pointer :: samples(:, :) => null(), path_samples(:, :) => null()  ! (row, name)
  end type

  type, bind(c) :: c_result
    integer(c_int64_t) :: count
    type(c_ptr) :: ids, positions, steps, status
    integer(c_int64_t) :: path_count
    type(c_ptr) :: path_ids, path_offsets, path_positions, path_times, path_status
    integer(c_int64_t) :: ftle_points(3), ftle_first(3)
    real(c_double) :: ftle_origin(3), ftle_spacing(3)
    type(c_ptr) :: ftle
    integer(c_int64_t) :: sample_count
    type(c_ptr) :: samples, path_samples
  end type

  !> An array's shape, and where its first value and the next along each axis are.
  type :: layout
    integer :: bytes = 0  ! of a value; 0 if the array is absent
    integer(c_int64_t) :: shape(3) = 1
    type(c_ptr) :: at(0:3) = c_null_ptr
  end type

  type, bind(c) :: c_knob
    type(c_ptr) :: name, values
    integer(c_int) :: count
  end type

  type, bind(c) :: c_options
    type(c_ptr) :: model, log, kernel, knobs
    integer(c_int) :: knob_count, oracle, learn, strict, seed
  end type

  type, bind(c) :: c_workload
    integer(c_int64_t) :: particles, steps
    integer(c_int) :: seeding
    type(c_ptr) :: flow_field, name
    real(c_double) :: imbalance
  end type

  !> Holds a C string for the length of a call.
  type :: c_text
    character(kind=c_char), allocatable :: letters(:)
  end type

  !> The counts may be 32-bit or 64-bit.
  interface insitu_tune_choose
    module procedure choose_32, choose_64, choose_mixed
  end interface

  !> It takes one block or an array of them, and a 32-bit or 64-bit cycle.
  interface insitu_tune_hook_execute
    module procedure execute_64, execute_32, execute_one_64, execute_one_32
  end interface

  !> Points a block at its components, indexed (i, j, k), or (n) in an unstructured block. It sets
  !> their type and strides, and a grid's points.
  !> They may be sections, as in q(2, :, :, :), of arrays that have the target attribute.
  !> The arguments are pointers so that the compiler cannot pass a copy.
  interface insitu_tune_set_velocity
    module procedure set_velocity_32, set_velocity_64, set_velocity_list_32, set_velocity_list_64
  end interface

  !> Points a block at its points' x, y and z, as insitu_tune_set_velocity does. Arrays indexed
  !> (i, j, k) make the block curvilinear, and arrays indexed (n) make it unstructured.
  interface insitu_tune_set_points
    module procedure set_points_32, set_points_64, set_points_list_32, set_points_list_64
  end interface

  !> Points a block at a scalar, in place of any of that name. A block has room for eight. By
  !> default a scalar lies where the velocity does, so set the velocity first.
  interface insitu_tune_set_scalar
    module procedure set_scalar_32, set_scalar_64, set_scalar_list_32, set_scalar_list_64
  end interface

  !> Points a block at its cells, in contiguous arrays that have the target attribute. Either
  !>   connectivity(corner, cell), and one cell_type; or
  !>   connectivity(:), offsets(cells + 1), and one cell_type or cell_types(cells).
  interface insitu_tune_set_cells
    module procedure set_cell_table_32, set_cell_table_64, set_cell_list_32, set_cell_list_64
  end interface

  interface
    integer(c_int) function c_hook_create(comm, config, options, hook) &
      bind(c, name="insitu_tune_hook_create_f")
      import
      integer(c_int), value :: comm
      type(c_ptr), value :: config, options
      type(c_ptr), intent(out) :: hook
    end function

    integer(c_int) function c_set_seeds(hook, positions, ids, count) &
      bind(c, name="insitu_tune_hook_set_seeds")
      import
      type(c_ptr), value :: hook
      real(c_double), intent(in) :: positions(*)
      type(c_ptr), value :: ids
      integer(c_int64_t), value :: count
    end function

    integer(c_int) function c_set_steps(hook, steps, step_size) &
      bind(c, name="insitu_tune_hook_set_steps")
      import
      type(c_ptr), value :: hook
      integer(c_int64_t), value :: steps
      real(c_double), value :: step_size
    end function

    integer(c_int) function c_execute(hook, blocks, count, cycle, time) &
      bind(c, name="insitu_tune_hook_execute")
      import
      type(c_ptr), value :: hook
      type(insitu_tune_block), intent(in) :: blocks(*)
      integer(c_int), value :: count
      integer(c_int64_t), value :: cycle
      real(c_double), value :: time
    end function

    type(c_ptr) function c_hook_result(hook) bind(c, name="insitu_tune_hook_result")
      import
      type(c_ptr), value :: hook
    end function

    integer(c_int) function c_checkpoint(hook) bind(c, name="insitu_tune_hook_checkpoint")
      import
      type(c_ptr), value :: hook
    end function

    integer(c_int) function c_gather(hook) bind(c, name="insitu_tune_hook_gather")
      import
      type(c_ptr), value :: hook
    end function

    type(c_ptr) function c_hook_summary(hook) bind(c, name="insitu_tune_hook_summary")
      import
      type(c_ptr), value :: hook
    end function

    integer(c_int) function c_hook_close(hook) bind(c, name="insitu_tune_hook_close")
      import
      type(c_ptr), intent(inout) :: hook
    end function

    integer(c_int) function c_create(comm, options, tuner) bind(c, name="insitu_tune_create_f")
      import
      integer(c_int), value :: comm
      type(c_options), intent(in) :: options
      type(c_ptr), intent(out) :: tuner
    end function

    integer(c_int) function c_choose(tuner, workload, settings) bind(c, name="insitu_tune_choose")
      import
      type(c_ptr), value :: tuner
      type(c_workload), intent(in) :: workload
      type(insitu_tune_settings), intent(out) :: settings
    end function

    integer(c_int) function c_add_idle(tuner, seconds) bind(c, name="insitu_tune_add_idle")
      import
      type(c_ptr), value :: tuner
      real(c_double), value :: seconds
    end function

    integer(c_int) function c_record(tuner, seconds, work) bind(c, name="insitu_tune_record")
      import
      type(c_ptr), value :: tuner
      real(c_double), value :: seconds, work
    end function

    integer(c_int) function c_abandon(tuner) bind(c, name="insitu_tune_abandon")
      import
      type(c_ptr), value :: tuner
    end function

    integer(c_int) function c_close(tuner) bind(c, name="insitu_tune_close")
      import
      type(c_ptr), intent(inout) :: tuner
    end function

    type(c_ptr) function c_summary(tuner) bind(c, name="insitu_tune_summary")
      import
      type(c_ptr), value :: tuner
    end function

    type(c_ptr) function c_message() bind(c, name="insitu_tune_message")
      import
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  !> comm is an integer handle: with mpi_f08, pass comm%MPI_VAL. A model of "" is none.
  subroutine insitu_tune_create(comm, tuner, status, model, log, kernel, knobs, oracle, learn, &
                                strict, seed)
    integer, intent(in) :: comm
    type(insitu_tune_tuner), intent(out) :: tuner
    integer, intent(out) :: status
    character(len=*), intent(in), optional :: model, log, kernel
    type(insitu_tune_knob), intent(in), optional, target :: knobs(:)
    integer, intent(in), optional :: oracle, seed
    logical, intent(in), optional :: learn, strict
    type(c_text), target :: texts(3)
    type(c_text), allocatable, target :: names(:)
    type(c_knob), allocatable, target :: listed(:)
    type(c_options) :: options
    integer :: n

    options = c_options(c_null_ptr, c_null_ptr, c_null_ptr, c_null_ptr, 0, 2, 1, 0, 0)
    call to_c(texts(1), options%model, "default")
    if (present(model)) call to_c(texts(1), options%model, model)
    call to_c(texts(2), options%log, log)
    call to_c(texts(3), options%kernel, kernel)
    if (present(oracle)) options%oracle = int(oracle, c_int)
    if (present(seed)) options%seed = int(seed, c_int)
    if (present(learn)) options%learn = merge(1_c_int, 0_c_int, learn)
    if (present(strict)) options%strict = merge(1_c_int, 0_c_int, strict)
    if (present(knobs)) options%knob_count = int(size(knobs), c_int)
    allocate (names(options%knob_count), listed(options%knob_count))
    do n = 1, options%knob_count
      listed(n) = c_knob(c_null_ptr, c_null_ptr, 0)
      call to_c(names(n), listed(n)%name, knobs(n)%name)
      if (allocated(knobs(n)%values)) listed(n)%count = int(size(knobs(n)%values), c_int)
      if (listed(n)%count > 0) listed(n)%values = c_loc(knobs(n)%values)
    end do
    if (options%knob_count > 0) options%knobs = c_loc(listed)
    status = c_create(int(comm, c_int), options, tuner%handle)
  end subroutine

  subroutine choose_64(tuner, particles, steps, settings, status, seeding, flow_field, name, &
                       imbalance)
    type(insitu_tune_tuner), intent(in) :: tuner
    integer(c_int64_t), intent(in) :: particles, steps
    type(insitu_tune_settings), intent(out) :: settings
    integer, intent(out) :: status
    integer, intent(in), optional :: seeding
    character(len=*), intent(in), optional :: flow_field, name
    real(c_double), intent(in), optional :: imbalance
    type(c_text), target :: texts(2)
    type(c_workload) :: workload

    workload = c_workload(particles, steps, INSITU_TUNE_WHOLE, c_null_ptr, c_null_ptr, 0)
    if (present(seeding)) workload%seeding = int(seeding, c_int)
    if (present(imbalance)) workload%imbalance = imbalance
    call to_c(texts(1), workload%flow_field, flow_field)
    call to_c(texts(2), workload%name, name)
    status = c_choose(tuner%handle, workload, settings)
  end subroutine

  subroutine choose_32(tuner, particles, steps, settings, status, seeding, flow_field, name, &
                       imbalance)
    type(insitu_tune_tuner), intent(in) :: tuner
    integer(c_int32_t), intent(in) :: particles, steps
    type(insitu_tune_settings), intent(out) :: settings
    integer, intent(out) :: status
    integer, intent(in), optional :: seeding
    character(len=*), intent(in), optional :: flow_field, name
    real(c_double), intent(in), optional :: imbalance

    call choose_64(tuner, int(particles, c_int64_t), int(steps, c_int64_t), settings, status, &
                   seeding, flow_field, name, imbalance)
  end subroutine

  subroutine choose_mixed(tuner, particles, steps, settings, status, seeding, flow_field, name, &
                          imbalance)
    type(insitu_tune_tuner), intent(in) :: tuner
    integer(c_int64_t), intent(in) :: particles
    integer(c_int32_t), intent(in) :: steps
    type(insitu_tune_settings), intent(out) :: settings
    integer, intent(out) :: status
    integer, intent(in), optional :: seeding
    character(len=*), intent(in), optional :: flow_field, name
    real(c_double), intent(in), optional :: imbalance

    call choose_64(tuner, particles, int(steps, c_int64_t), settings, status, &
                   seeding, flow_field, name, imbalance)
  end subroutine

  subroutine insitu_tune_add_idle(tuner, seconds, status)
    type(insitu_tune_tuner), intent(in) :: tuner
    real(c_double), intent(in) :: seconds
    integer, intent(out) :: status

    status = c_add_idle(tuner%handle, seconds)
  end subroutine

  !> idle is added as by insitu_tune_add_idle.
  subroutine insitu_tune_record(tuner, seconds, status, work, idle)
    type(insitu_tune_tuner), intent(in) :: tuner
    real(c_double), intent(in) :: seconds
    integer, intent(out) :: status
    real(c_double), intent(in), optional :: work, idle

    if (present(idle)) status = c_add_idle(tuner%handle, idle)  ! if this fails, so does record
    if (present(work)) then
      status = c_record(tuner%handle, seconds, work)
    else
      status = c_record(tuner%handle, seconds, NO_WORK)
    end if
  end subroutine

  subroutine insitu_tune_abandon(tuner, status)
    type(insitu_tune_tuner), intent(in) :: tuner
    integer, intent(out) :: status

    status = c_abandon(tuner%handle)
  end subroutine

  subroutine insitu_tune_close(tuner, status)
    type(insitu_tune_tuner), intent(inout) :: tuner
    integer, intent(out) :: status

    status = c_close(tuner%handle)
  end subroutine

  function insitu_tune_summary(tuner) result(text)
    type(insitu_tune_tuner), intent(in) :: tuner
    character(len=:), allocatable :: text

    text = from_c(c_summary(tuner%handle))
  end function

  function insitu_tune_message() result(text)
    character(len=:), allocatable :: text

    text = from_c(c_message())
  end function

  !> comm is as for insitu_tune_create. With options, a config of "" is no file.
  subroutine insitu_tune_hook_create(comm, config, hook, status, options)
    integer, intent(in) :: comm
    character(len=*), intent(in) :: config
    type(insitu_tune_hook), intent(out) :: hook
    integer, intent(out) :: status
    character(len=*), intent(in), optional :: options
    type(c_text), target :: texts(2)
    type(c_ptr) :: addresses(2)

    call to_c(texts(1), addresses(1), config)
    call to_c(texts(2), addresses(2), options)
    status = c_hook_create(int(comm, c_int), addresses(1), addresses(2), hook%handle)
  end subroutine

  !> positions(:, n) is a seed's x, y and z.
  subroutine insitu_tune_hook_set_seeds(hook, positions, status, ids)
    type(insitu_tune_hook), intent(in) :: hook
    real(c_double), intent(in) :: positions(:, :)
    integer, intent(out) :: status
    integer(c_int64_t), intent(in), optional :: ids(:)
    integer(c_int64_t), allocatable, target :: packed(:)
    integer(c_int64_t) :: count
    type(c_ptr) :: given

    given = c_null_ptr
    count = size(positions, 2, c_int64_t)
    if (size(positions, 1) /= 3) count = REFUSED_COUNT
    if (present(ids)) then
      if (size(ids, 1, c_int64_t) /= count) count = REFUSED_COUNT
      allocate (packed(size(ids)))
      packed(:) = ids
      if (count > 0) given = c_loc(packed)
    end if
    status = c_set_seeds(hook%handle, positions, given, count)
  end subroutine

  subroutine insitu_tune_hook_set_steps(hook, steps, step_size, status)
    type(insitu_tune_hook), intent(in) :: hook
    integer, intent(in) :: steps
    real(c_double), intent(in) :: step_size
    integer, intent(out) :: status

    status = c_set_steps(hook%handle, int(steps, c_int64_t), step_size)
  end subroutine

  subroutine execute_64(hook, blocks, cycle, time, status)
    type(insitu_tune_hook), intent(in) :: hook
    type(insitu_tune_block), intent(in) :: blocks(:)
    integer(c_int64_t), intent(in) :: cycle
    real(c_double), intent(in) :: time
    integer, intent(out) :: status

    status = c_execute(hook%handle, blocks, size(blocks, kind=c_int), cycle, time)
  end subroutine

  subroutine execute_32(hook, blocks, cycle, time, status)
    type(insitu_tune_hook), intent(in) :: hook
    type(insitu_tune_block), intent(in) :: blocks(:)
    integer(c_int32_t), intent(in) :: cycle
    real(c_double), intent(in) :: time
    integer, intent(out) :: status

    call execute_64(hook, blocks, int(cycle, c_int64_t), time, status)
  end subroutine

  subroutine execute_one_64(hook, blocks, cycle, time, status)
    type(insitu_tune_hook), intent(in) :: hook
    type(insitu_tune_block), intent(in) :: blocks
    integer(c_int64_t), intent(in) :: cycle
    real(c_double), intent(in) :: time
    integer, intent(out) :: status

    call execute_64(hook, [blocks], cycle, time, status)
  end subroutine

  subroutine execute_one_32(hook, blocks, cycle, time, status)
    type(insitu_tune_hook), intent(in) :: hook
    type(insitu_tune_block), intent(in) :: blocks
    integer(c_int32_t), intent(in) :: cycle
    real(c_double), intent(in) :: time
    integer, intent(out) :: status

    call execute_32(hook, [blocks], cycle, time, status)
  end subroutine

  function insitu_tune_hook_result(hook) result(found)
    type(insitu_tune_hook), intent(in) :: hook
    type(insitu_tune_result) :: found
    type(c_result), pointer :: c
    integer(c_int64_t), parameter :: xyz = 3

    found%ready = c_associated(c_hook_result(hook%handle))
    if (.not. found%ready) return
    call c_f_pointer(c_hook_result(hook%handle), c)
    found%count = c%count
    found%path_count = c%path_count
    found%ftle_first = c%ftle_first
    found%ftle_origin = c%ftle_origin
    found%ftle_spacing = c%ftle_spacing
    if (c%count > 0) then
      call c_f_pointer(c%ids, found%ids, [c%count])
      call c_f_pointer(c%positions, found%positions, [xyz, c%count])
      call c_f_pointer(c%steps, found%steps, [c%count])
      call c_f_pointer(c%status, found%status, [c%count])
      if (c%sample_count > 0) call c_f_pointer(c%samples, found%samples, [c%count, c%sample_count])
    end if
    if (c%path_count > 0) then
      call c_f_pointer(c%path_ids, found%path_ids, [c%path_count])
      call c_f_pointer(c%path_status, found%path_status, [c%path_count])
      call c_f_pointer(c%path_offsets, found%path_offsets, [c%path_count + 1])
      associate (points => found%path_offsets(c%path_count + 1))
        call c_f_pointer(c%path_positions, found%path_positions, [xyz, points])
        call c_f_pointer(c%path_times, found%path_times, [points])
        if (c%sample_count > 0) &
          call c_f_pointer(c%path_samples, found%path_samples, [points, c%sample_count])
      end associate
    end if
    if (c_associated(c%ftle)) call c_f_pointer(c%ftle, found%ftle, c%ftle_points)
  end function

  subroutine insitu_tune_hook_checkpoint(hook, status)
    type(insitu_tune_hook), intent(in) :: hook
    integer, intent(out) :: status

    status = c_checkpoint(hook%handle)
  end subroutine

  subroutine insitu_tune_hook_gather(hook, status)
    type(insitu_tune_hook), intent(in) :: hook
    integer, intent(out) :: status

    status = c_gather(hook%handle)
  end subroutine

  function insitu_tune_hook_summary(hook) result(text)
    type(insitu_tune_hook), intent(in) :: hook
    character(len=:), allocatable :: text

    text = from_c(c_hook_summary(hook%handle))
  end function

  subroutine insitu_tune_hook_close(hook, status)
    type(insitu_tune_hook), intent(inout) :: hook
    integer, intent(out) :: status

    status = c_hook_close(hook%handle)
  end subroutine

  type(insitu_tune_block) function insitu_tune_default_block()
    insitu_tune_default_block = insitu_tune_block()
  end function

  subroutine set_velocity_32(block, u, v, w, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    real(c_float), intent(in), pointer :: u(:, :, :), v(:, :, :)
    real(c_float), intent(in), pointer, optional :: w(:, :, :)
    logical, intent(in), optional :: on_cells

    call set_velocity(block, [grid_32(u), grid_32(v), grid_32(w)], on_cells)
  end subroutine

  subroutine set_velocity_64(block, u, v, w, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    real(c_double), intent(in), pointer :: u(:, :, :), v(:, :, :)
    real(c_double), intent(in), pointer, optional :: w(:, :, :)
    logical, intent(in), optional :: on_cells

    call set_velocity(block, [grid_64(u), grid_64(v), grid_64(w)], on_cells)
  end subroutine

  subroutine set_velocity_list_32(block, u, v, w, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    real(c_float), intent(in), pointer :: u(:), v(:)
    real(c_float), intent(in), pointer, optional :: w(:)
    logical, intent(in), optional :: on_cells

    call set_velocity(block, [list_32(u), list_32(v), list_32(w)], on_cells)
  end subroutine

  subroutine set_velocity_list_64(block, u, v, w, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    real(c_double), intent(in), pointer :: u(:), v(:)
    real(c_double), intent(in), pointer, optional :: w(:)
    logical, intent(in), optional :: on_cells

    call set_velocity(block, [list_64(u), list_64(v), list_64(w)], on_cells)
  end subroutine

  subroutine set_velocity(block, parts, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    type(layout), intent(in) :: parts(3)
    logical, intent(in), optional :: on_cells

    if (present(on_cells)) block%on_cells = merge(1_c_int32_t, 0_c_int32_t, on_cells)
    call describe_components(parts, block%velocity, block%type, block%strides)
    block%velocity_shape = parts(1)%shape
    if (block%kind /= INSITU_TUNE_GRID) return
    block%points = parts(1)%shape
    if (block%on_cells /= 0) block%points = block%points + 1
    if (parts(3)%bytes == 0 .and. parts(1)%shape(3) == 1) block%points(3) = 1
  end subroutine

  subroutine set_scalar_32(block, name, values, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    character(len=*), intent(in) :: name
    real(c_float), intent(in), pointer :: values(:, :, :)
    logical, intent(in), optional :: on_cells

    call set_scalar(block, name, grid_32(values), on_cells)
  end subroutine

  subroutine set_scalar_64(block, name, values, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    character(len=*), intent(in) :: name
    real(c_double), intent(in), pointer :: values(:, :, :)
    logical, intent(in), optional :: on_cells

    call set_scalar(block, name, grid_64(values), on_cells)
  end subroutine

  subroutine set_scalar_list_32(block, name, values, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    character(len=*), intent(in) :: name
    real(c_float), intent(in), pointer :: values(:)
    logical, intent(in), optional :: on_cells

    call set_scalar(block, name, list_32(values), on_cells)
  end subroutine

  subroutine set_scalar_list_64(block, name, values, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    character(len=*), intent(in) :: name
    real(c_double), intent(in), pointer :: values(:)
    logical, intent(in), optional :: on_cells

    call set_scalar(block, name, list_64(values), on_cells)
  end subroutine

  subroutine set_scalar(block, name, array, on_cells)
    type(insitu_tune_block), intent(inout) :: block
    character(len=*), intent(in) :: name
    type(layout), intent(in) :: array
    logical, intent(in), optional :: on_cells
    type(insitu_tune_scalar) :: scalar
    integer :: n

    do n = 1, min(len_trim(name), size(scalar%name) - 1)
      scalar%name(n) = name(n:n)
    end do
    scalar%values = array%at(0)
    scalar%type = merge(INSITU_TUNE_FLOAT32, INSITU_TUNE_FLOAT64, array%bytes == 4)
    scalar%on_cells = block%on_cells
    if (present(on_cells)) scalar%on_cells = merge(1_c_int32_t, 0_c_int32_t, on_cells)
    scalar%strides = strides_of(array)
    scalar%shape = array%shape
    do n = 1, size(block%scalars)
      if (block%scalars(n)%name(1) /= c_null_char .and. any(block%scalars(n)%name /= scalar%name)) cycle
      block%scalars(n) = scalar
      return
    end do
  end subroutine

  subroutine set_points_32(block, x, y, z)
    type(insitu_tune_block), intent(inout) :: block
    real(c_float), intent(in), pointer :: x(:, :, :), y(:, :, :)
    real(c_float), intent(in), pointer, optional :: z(:, :, :)

    call set_points(block, INSITU_TUNE_CURVILINEAR, [grid_32(x), grid_32(y), grid_32(z)])
  end subroutine

  subroutine set_points_64(block, x, y, z)
    type(insitu_tune_block), intent(inout) :: block
    real(c_double), intent(in), pointer :: x(:, :, :), y(:, :, :)
    real(c_double), intent(in), pointer, optional :: z(:, :, :)

    call set_points(block, INSITU_TUNE_CURVILINEAR, [grid_64(x), grid_64(y), grid_64(z)])
  end subroutine

  subroutine set_points_list_32(block, x, y, z)
    type(insitu_tune_block), intent(inout) :: block
    real(c_float), intent(in), pointer :: x(:), y(:)
    real(c_float), intent(in), pointer, optional :: z(:)

    call set_points(block, INSITU_TUNE_UNSTRUCTURED, [list_32(x), list_32(y), list_32(z)])
  end subroutine

  subroutine set_points_list_64(block, x, y, z)
    type(insitu_tune_block), intent(inout) :: block
    real(c_double), intent(in), pointer :: x(:), y(:)
    real(c_double), intent(in), pointer, optional :: z(:)

    call set_points(block, INSITU_TUNE_UNSTRUCTURED, [list_64(x), list_64(y), list_64(z)])
  end subroutine

  subroutine set_points(block, mesh_kind, parts)
    type(insitu_tune_block), intent(inout) :: block
    integer, intent(in) :: mesh_kind
    type(layout), intent(in) :: parts(3)

    block%kind = int(mesh_kind, c_int32_t)
    block%points = parts(1)%shape
    call describe_components(parts, block%coords, block%coords_type, block%coords_strides)
  end subroutine

  !> Components that differ in shape or strides are refused. So are components at one address:
  !> given s%u and s%v directly, gfortran 12 passes the first member for both.
  subroutine describe_components(parts, addresses, real_type, strides)
    type(layout), intent(in) :: parts(3)
    type(c_ptr), intent(out) :: addresses(3)
    integer(c_int32_t), intent(out) :: real_type
    integer(c_int64_t), intent(out) :: strides(3)
    integer :: n

    addresses = parts%at(0)
    real_type = merge(INSITU_TUNE_FLOAT32, INSITU_TUNE_FLOAT64, parts(1)%bytes == 4)
    strides = strides_of(parts(1))
    do n = 2, count(parts%bytes > 0)
      if (any(strides_of(parts(n)) /= strides)) strides = REFUSED_STRIDE
      if (any(parts(n)%shape /= parts(1)%shape)) strides = REFUSED_STRIDE
    end do
    if (c_associated(addresses(1), addresses(2))) strides = REFUSED_STRIDE
  end subroutine

  subroutine set_cell_table_32(block, connectivity, cell_type)
    type(insitu_tune_block), intent(inout) :: block
    integer(c_int32_t), intent(in), pointer :: connectivity(:, :)
    integer, intent(in) :: cell_type
    type(layout) :: table
    integer(c_int64_t) :: m(2), n(2)

    m = lbound(connectivity, kind=c_int64_t)
    n = min(m + 1, ubound(connectivity, kind=c_int64_t))
    table%bytes = 4
    table%shape(:2) = shape(connectivity, c_int64_t)
    if (all(table%shape > 0)) table%at = c_loc(connectivity(m(1), m(2)))
    if (all(table%shape > 0)) table%at(1:2) = [c_loc(connectivity(n(1), m(2))), &
                                               c_loc(connectivity(m(1), n(2)))]
    call set_cells(block, table, layout(), cell_type)
  end subroutine

  subroutine set_cell_table_64(block, connectivity, cell_type)
    type(insitu_tune_block), intent(inout) :: block
    integer(c_int64_t), intent(in), pointer :: connectivity(:, :)
    integer, intent(in) :: cell_type
    type(layout) :: table
    integer(c_int64_t) :: m(2), n(2)

    m = lbound(connectivity, kind=c_int64_t)
    n = min(m + 1, ubound(connectivity, kind=c_int64_t))
    table%bytes = 8
    table%shape(:2) = shape(connectivity, c_int64_t)
    if (all(table%shape > 0)) table%at = c_loc(connectivity(m(1), m(2)))
    if (all(table%shape > 0)) table%at(1:2) = [c_loc(connectivity(n(1), m(2))), &
                                               c_loc(connectivity(m(1), n(2)))]
    call set_cells(block, table, layout(), cell_type)
  end subroutine

  subroutine set_cell_list_32(block, connectivity, offsets, cell_type, cell_types)
    type(insitu_tune_block), intent(inout) :: block
    integer(c_int32_t), intent(in), pointer :: connectivity(:), offsets(:)
    integer, intent(in), optional :: cell_type
    integer(c_int32_t), intent(in), pointer, optional :: cell_types(:)

    call set_cells(block, integers_32(connectivity), integers_32(offsets), cell_type, cell_types)
  end subroutine

  subroutine set_cell_list_64(block, connectivity, offsets, cell_type, cell_types)
    type(insitu_tune_block), intent(inout) :: block
    integer(c_int64_t), intent(in), pointer :: connectivity(:), offsets(:)
    integer, intent(in), optional :: cell_type
    integer(c_int32_t), intent(in), pointer, optional :: cell_types(:)

    call set_cells(block, integers_64(connectivity), integers_64(offsets), cell_type, cell_types)
  end subroutine

  !> Arrays that have gaps, or do not match, are refused.
  subroutine set_cells(block, connectivity, offsets, cell_type, cell_types)
    type(insitu_tune_block), intent(inout) :: block
    type(layout), intent(in) :: connectivity, offsets
    integer, intent(in), optional :: cell_type
    integer(c_int32_t), intent(in), pointer, optional :: cell_types(:)
    type(layout) :: types

    types = integers_32(cell_types)
    block%cell_count = connectivity%shape(2)
    if (offsets%bytes > 0) block%cell_count = max(offsets%shape(1) - 1, 0_c_int64_t)
    block%cell_type = 0
    if (present(cell_type)) block%cell_type = int(cell_type, c_int32_t)
    block%cell_types = types%at(0)
    block%cell_types_type = INSITU_TUNE_INT32
    block%connectivity = connectivity%at(0)
    block%connectivity_size = product(connectivity%shape)
    block%offsets = offsets%at(0)
    block%index_type = merge(INSITU_TUNE_INT32, INSITU_TUNE_INT64, connectivity%bytes == 4)
    if (any(has_gaps([connectivity, offsets, types]))) block%connectivity_size = REFUSED_COUNT
    if (present(cell_types) .and. types%shape(1) /= block%cell_count) &
      block%connectivity_size = REFUSED_COUNT
  end subroutine

  !> In elements; 0 along an axis that has one value.
  pure function strides_of(array) result(strides)
    type(layout), intent(in) :: array
    integer(c_int64_t) :: strides(3)
    integer(c_intptr_t) :: at(0:3)

    at = transfer(array%at, at)
    strides = (at(1:) - at(0))/max(array%bytes, 1)
  end function

  elemental logical function has_gaps(array)
    type(layout), intent(in) :: array

    associate (n => array%shape)
      has_gaps = all(n > 0) .and. &
                 any(n > 1 .and. strides_of(array) /= [1_c_int64_t, n(1), n(1)*n(2)])
    end associate
  end function

  type(layout) function grid_32(a) result(found)
    real(c_float), intent(in), pointer, optional :: a(:, :, :)
    integer :: m(3), n(3)

    if (.not. present(a)) return
    m = lbound(a)
    n = min(m + 1, ubound(a))
    found = layout(4, shape(a))
    if (all(found%shape > 0)) found%at = [c_loc(a(m(1), m(2), m(3))), c_loc(a(n(1), m(2), m(3))), &
                                          c_loc(a(m(1), n(2), m(3))), c_loc(a(m(1), m(2), n(3)))]
  end function

  type(layout) function grid_64(a) result(found)
    real(c_double), intent(in), pointer, optional :: a(:, :, :)
    integer :: m(3), n(3)

    if (.not. present(a)) return
    m = lbound(a)
    n = min(m + 1, ubound(a))
    found = layout(8, shape(a))
    if (all(found%shape > 0)) found%at = [c_loc(a(m(1), m(2), m(3))), c_loc(a(n(1), m(2), m(3))), &
                                          c_loc(a(m(1), n(2), m(3))), c_loc(a(m(1), m(2), n(3)))]
  end function

  type(layout) function list_32(a) result(found)
    real(c_float), intent(in), pointer, optional :: a(:)

    if (.not. present(a)) return
    found%bytes = 4
    found%shape(1) = size(a, kind=c_int64_t)
    if (found%shape(1) > 0) found%at = c_loc(a(lbound(a, 1)))
    if (found%shape(1) > 1) found%at(1) = c_loc(a(lbound(a, 1) + 1))
  end function

  type(layout) function list_64(a) result(found)
    real(c_double), intent(in), pointer, optional :: a(:)

    if (.not. present(a)) return
    found%bytes = 8
    found%shape(1) = size(a, kind=c_int64_t)
    if (found%shape(1) > 0) found%at = c_loc(a(lbound(a, 1)))
    if (found%shape(1) > 1) found%at(1) = c_loc(a(lbound(a, 1) + 1))
  end function

  type(layout) function integers_32(a) result(found)
    integer(c_int32_t), intent(in), pointer, optional :: a(:)

    if (.not. present(a)) return
    found%bytes = 4
    found%shape(1) = size(a, kind=c_int64_t)
    if (found%shape(1) > 0) found%at = c_loc(a(lbound(a, 1)))
    if (found%shape(1) > 1) found%at(1) = c_loc(a(lbound(a, 1) + 1))
  end function

  type(layout) function integers_64(a) result(found)
    integer(c_int64_t), intent(in), pointer, optional :: a(:)

    if (.not. present(a)) return
    found%bytes = 8
    found%shape(1) = size(a, kind=c_int64_t)
    if (found%shape(1) > 0) found%at = c_loc(a(lbound(a, 1)))
    if (found%shape(1) > 1) found%at(1) = c_loc(a(lbound(a, 1) + 1))
  end function

  !> Points address at a copy of text without its padding, or at nothing if it is absent.
  subroutine to_c(holder, address, text)
    type(c_text), intent(inout), target :: holder
    type(c_ptr), intent(out) :: address
    character(len=*), intent(in), optional :: text

    address = c_null_ptr
    if (.not. present(text)) return
    holder%letters = transfer(trim(text)//c_null_char, c_null_char, len_trim(text) + 1)
    address = c_loc(holder%letters)
  end subroutine

  function from_c(address) result(text)
    type(c_ptr), intent(in) :: address
    character(len=:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    integer :: n

    call c_f_pointer(address, letters, [strlen(address)])
    allocate (character(len=size(letters)) :: text)
    do n = 1, size(letters)
      text(n:n) = letters(n)
    end do
  end function

end module
