!> insitu-tune from Fortran. Each procedure is the one of its name in insitu_tune.h.
module insitu_tune
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: insitu_tune_create, insitu_tune_choose, insitu_tune_record, insitu_tune_abandon
  public :: insitu_tune_add_idle, insitu_tune_close, insitu_tune_summary, insitu_tune_message

  integer, parameter, public :: INSITU_TUNE_OK = 0, INSITU_TUNE_ERROR_INPUT = 1, &
    INSITU_TUNE_ERROR_MODEL = 2, INSITU_TUNE_ERROR_LOG = 3, INSITU_TUNE_ERROR_PYTHON = 4, &
    INSITU_TUNE_ERROR_MPI = 5, INSITU_TUNE_ERROR_MEMORY = 6
  integer, parameter, public :: INSITU_TUNE_WHOLE = 0, INSITU_TUNE_REGION = 1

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

  interface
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
      status = c_record(tuner%handle, seconds, -1.0_c_double)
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
