cmake_minimum_required(VERSION 3.18)
project(drop_in CXX)

set(TOOLKIT Viskores CACHE STRING "or VTKm")
string(TOLOWER ${TOOLKIT} toolkit)
find_package(InsituTune REQUIRED)
find_package(MPI REQUIRED)
find_package(${TOOLKIT} REQUIRED)
add_executable(drop_in drop_in.cxx)
target_compile_options(drop_in PRIVATE -Wall -Wextra)
target_link_libraries(drop_in PRIVATE InsituTune::C MPI::MPI_CXX ${toolkit}::filter_flow
  ${toolkit}::filter_multi_block)
target_link_directories(drop_in PRIVATE "$<TARGET_FILE_DIR:${toolkit}::cont>")
