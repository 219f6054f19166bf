cmake_minimum_required(VERSION 3.18)
project(InsituTune C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(MPI REQUIRED COMPONENTS C)
message(STATUS "The MPI: ${MPI_C_LIBRARIES}")
find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# The library is not linked with Python. It loads this file when a tuner or a hook is created.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "if True:
    import os, sys, sysconfig
    name = f'libpython{sysconfig.get_config_var(\"LDVERSION\")}'
    folders = sysconfig.get_config_var('LIBDIR'), sys.base_prefix + '/lib'
    paths = [f'{f}/{name}{end}' for f in folders for end in ('.so.1.0', '.so', '.dylib')]
    print(next(filter(os.path.exists, paths), ''), end='')"
  OUTPUT_VARIABLE found)
set(INSITU_TUNE_LIBPYTHON "${found}" CACHE FILEPATH "Python's shared library")
if(NOT INSITU_TUNE_LIBPYTHON)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no shared library; use a Python built with "
    "--enable-shared, or set INSITU_TUNE_LIBPYTHON.")
endif()

add_library(insitu_tune SHARED tuner.c channel.c knobs.c decider.c hook.c embedding.c)
set_target_properties(insitu_tune PROPERTIES
  C_STANDARD 11 EXPORT_NAME C PUBLIC_HEADER insitu_tune.h SOVERSION 1
  INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_definitions(insitu_tune PRIVATE
  PYTHON_EXECUTABLE="${Python_EXECUTABLE}" PYTHON_LIBRARY="${INSITU_TUNE_LIBPYTHON}")
target_include_directories(insitu_tune PRIVATE ${Python_INCLUDE_DIRS} INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include>)
target_link_libraries(insitu_tune PRIVATE MPI::MPI_C Threads::Threads ${CMAKE_DL_LIBS} m)

install(TARGETS insitu_tune EXPORT InsituTune
  LIBRARY DESTINATION lib PUBLIC_HEADER DESTINATION include)
install(EXPORT InsituTune NAMESPACE InsituTune:: FILE InsituTuneTargets.cmake
  DESTINATION lib/cmake/InsituTune)
install(FILES InsituTuneConfig.cmake DESTINATION lib/cmake/InsituTune)
install(FILES insitu_tune.f90 DESTINATION include)
install(DIRECTORY insitu_tune DESTINATION include)
