cmake_minimum_required(VERSION 3.18)
project(tuned_viskores CXX)

find_package(InsituTune REQUIRED)
find_package(MPI REQUIRED)
find_package(Viskores REQUIRED)
add_executable(tuned_viskores main.cxx)
target_link_libraries(tuned_viskores PRIVATE InsituTune::C MPI::MPI_CXX viskores::filter_flow)
# A conda prefix brings a newer libstdc++ than the system's, and its libraries need it.
target_link_directories(tuned_viskores PRIVATE "$<TARGET_FILE_DIR:viskores::cont>")
