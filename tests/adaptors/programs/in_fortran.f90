program in_fortran
  use mpi_f08
  use insitu_tune
  implicit none
  type(insitu_tune_tuner) :: tuner
  type(insitu_tune_settings) :: settings
  character(len=80) :: log = "cycles.jsonl"
  integer :: status, rank, step

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call insitu_tune_create(MPI_COMM_WORLD%MPI_VAL, tuner, status, model="absent.onnx", strict=.true.)
  if (status /= INSITU_TUNE_ERROR_MODEL .or. index(insitu_tune_message(), "absent") == 0) stop 1

  call insitu_tune_create(MPI_COMM_WORLD%MPI_VAL, tuner, status, log=log, strict=.true., &
                          knobs=[insitu_tune_knob("batch_size"), insitu_tune_knob("threads", [2, 4])])
  do step = 1, 60
    if (status /= INSITU_TUNE_OK) stop 2
    call insitu_tune_choose(tuner, 10000, 1000, settings, status, INSITU_TUNE_REGION, name="lines")
    if (status /= INSITU_TUNE_OK) stop 3
    if (rank == 0) call insitu_tune_add_idle(tuner, 0.5d0/settings%extra(1), status)
    call insitu_tune_record(tuner, (1d0 + rank)/settings%extra(1), status, work=5d0, &
                            idle=0.25d0/settings%extra(1))
  end do
  if (rank == 0) print "(a)", insitu_tune_summary(tuner)
  call insitu_tune_close(tuner, status)
  if (status /= INSITU_TUNE_OK) stop 4
  call MPI_Finalize()
end program
