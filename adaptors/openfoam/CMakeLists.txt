cmake_minimum_required(VERSION 3.18)
project(insitu_tune_openfoam C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

foreach(name WM_PROJECT_DIR WM_LABEL_SIZE WM_PRECISION_OPTION FOAM_API FOAM_LIBBIN)
  if(NOT DEFINED ENV{${name}})
    message(FATAL_ERROR "${name} is not set; load the environment of OpenFOAM (openfoam.com).")
  endif()
endforeach()

# conda-forge keeps the headers apart from the rest.
find_path(FOAM_SOURCE finiteVolume/lnInclude/fvMesh.H NO_DEFAULT_PATH PATHS
  "$ENV{WM_PROJECT_DIR}/src" "$ENV{WM_PROJECT_DIR}/include/OpenFOAM-$ENV{FOAM_API}/src")
if(NOT FOAM_SOURCE)
  message(FATAL_ERROR "$ENV{WM_PROJECT_DIR} has no headers; install OpenFOAM's development files.")
endif()

find_package(MPI REQUIRED COMPONENTS C)
add_subdirectory(../c c EXCLUDE_FROM_ALL)

set(target insituTuneFunctionObject)
add_library(${target} MODULE insituTune.cxx cellArrays.cxx periods.cxx)
target_compile_features(${target} PRIVATE cxx_std_17)
target_compile_definitions(${target} PRIVATE OPENFOAM=$ENV{FOAM_API} NoRepository
  WM_$ENV{WM_PRECISION_OPTION} WM_LABEL_SIZE=$ENV{WM_LABEL_SIZE} MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
foreach(part finiteVolume meshTools fileFormats OpenFOAM OSspecific/POSIX)
  target_include_directories(${target} SYSTEM PRIVATE "${FOAM_SOURCE}/${part}/lnInclude")
endforeach()
target_link_directories(${target} PRIVATE "$ENV{FOAM_LIBBIN}")
target_link_libraries(${target} PRIVATE insitu_tune MPI::MPI_C finiteVolume fileFormats OpenFOAM)
# OpenFOAM unloads its libraries before it exits, but Python and MPI cannot be unloaded.
target_link_options(${target} PRIVATE LINKER:-z,nodelete)
set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)

set_target_properties(insitu_tune PROPERTIES PUBLIC_HEADER "")
install(TARGETS ${target} insitu_tune LIBRARY DESTINATION . NAMELINK_SKIP)
