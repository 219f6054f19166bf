cmake_minimum_required(VERSION 3.18)
project(insitu_tune_viskores CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Viskores 1.x is VTK-m 2.x under a new name.
find_package(Viskores QUIET)
if(Viskores_FOUND)
  set(toolkit viskores)
else()
  find_package(VTKm QUIET)
  if(NOT VTKm_FOUND)
    message(FATAL_ERROR "Neither Viskores 1.x nor VTK-m 2.x was found; give its folder as --prefix.")
  elseif(VTKm_VERSION VERSION_LESS 2.1) # whose advection worklet takes other arguments
    message(FATAL_ERROR "VTK-m ${VTKm_VERSION} is too old; use 2.1 or newer, or Viskores.")
  endif()
  set(toolkit vtkm)
endif()

add_library(insitu_tune_viskores MODULE advect_block.cxx)
target_compile_definitions(insitu_tune_viskores PRIVATE TOOLKIT=${toolkit} TOOLKIT_IS_${toolkit})
target_link_libraries(insitu_tune_viskores PRIVATE ${toolkit}::cont ${toolkit}::worklet)
# A conda prefix brings a newer libstdc++ than the system's, and its libraries need it.
target_link_directories(insitu_tune_viskores PRIVATE "$<TARGET_FILE_DIR:${toolkit}::cont>")
set_target_properties(insitu_tune_viskores PROPERTIES SUFFIX .so)

if(TARGET ${toolkit}::cuda AND NOT CMAKE_CUDA_ARCHITECTURES)
  get_target_property(architectures ${toolkit}::cuda CUDA_ARCHITECTURES)
  set_target_properties(insitu_tune_viskores PROPERTIES CUDA_ARCHITECTURES "${architectures}")
endif()

# With a CUDA or Kokkos build of the toolkit, this compiles the worklet for the GPU too.
cmake_language(CALL ${toolkit}_add_target_information
  insitu_tune_viskores DEVICE_SOURCES advect_block.cxx)
