// One spelling for Viskores 1.x and VTK-m 2.x. If both are installed, INSITU_TUNE_VTKM picks VTK-m.
#pragma once

// clang-format off
#if !defined(INSITU_TUNE_VTKM) && __has_include(<viskores/Types.h>)
#define INSITU_TUNE_TOOLKIT viskores
#define INSITU_TUNE_DIY viskoresdiy
#else
#define INSITU_TUNE_TOOLKIT vtkm
#define INSITU_TUNE_DIY vtkmdiy
#endif
#define INSITU_TUNE_HEADER(path) <INSITU_TUNE_TOOLKIT/path>

#include INSITU_TUNE_HEADER(CellClassification.h)
#include INSITU_TUNE_HEADER(cont/ArrayCopy.h)
#include INSITU_TUNE_HEADER(cont/ArrayHandleCartesianProduct.h)
#include INSITU_TUNE_HEADER(cont/ArrayHandleUniformPointCoordinates.h)
#include INSITU_TUNE_HEADER(cont/CellSetExplicit.h)
#include INSITU_TUNE_HEADER(cont/CellSetSingleType.h)
#include INSITU_TUNE_HEADER(cont/CellSetStructured.h)
#include INSITU_TUNE_HEADER(filter/flow/FilterParticleAdvection.h)
#if defined(VISKORES_ENABLE_MPI) || defined(VTKM_ENABLE_MPI)
#define INSITU_TUNE_TOOLKIT_HAS_MPI
#include INSITU_TUNE_HEADER(cont/EnvironmentTracker.h)
#include INSITU_TUNE_HEADER(thirdparty/diy/diy.h)
#include INSITU_TUNE_HEADER(thirdparty/diy/mpi-cast.h)
#endif
// clang-format on

#include <insitu_tune.h>

namespace insitu_tune
{
namespace tk = INSITU_TUNE_TOOLKIT;
using Error = tk::cont::ErrorFilterExecution;
}
