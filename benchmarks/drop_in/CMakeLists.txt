cmake_minimum_required(VERSION 3.18)
project(drop_in CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(InsituTune REQUIRED)
find_package(MPI REQUIRED)
find_package(Viskores REQUIRED)
add_executable(drop_in drop_in.cxx)
target_link_libraries(drop_in PRIVATE InsituTune::C MPI::MPI_CXX viskores::filter_flow)
# A conda prefix brings a newer libstdc++ than the system's, and its libraries need it.
target_link_directories(drop_in PRIVATE "$<TARGET_FILE_DIR:viskores::cont>")
