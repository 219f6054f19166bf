# Gives InsituTune::C, and InsituTune::Fortran to a project that has that language.
# Link with MPI yourself: it must be the one that this library was built with.
include("${CMAKE_CURRENT_LIST_DIR}/InsituTuneTargets.cmake")

# A compiled module suits only the compiler that made it, so the project compiles its own.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET InsituTune::Fortran)
  add_library(insitu_tune_fortran STATIC EXCLUDE_FROM_ALL
    "${CMAKE_CURRENT_LIST_DIR}/../../../include/insitu_tune.f90")
  set_target_properties(insitu_tune_fortran PROPERTIES POSITION_INDEPENDENT_CODE ON
    Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/insitu_tune_modules")
  target_include_directories(insitu_tune_fortran
    PUBLIC "${CMAKE_CURRENT_BINARY_DIR}/insitu_tune_modules")
  target_link_libraries(insitu_tune_fortran PUBLIC InsituTune::C)
  add_library(InsituTune::Fortran ALIAS insitu_tune_fortran)
endif()
