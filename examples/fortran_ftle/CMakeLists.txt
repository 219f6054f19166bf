cmake_minimum_required(VERSION 3.18)
project(gyre Fortran)

find_package(InsituTune REQUIRED)
find_package(MPI REQUIRED)
add_executable(gyre gyre.f90)
target_link_libraries(gyre PRIVATE InsituTune::Fortran MPI::MPI_Fortran)
