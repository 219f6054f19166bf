// One spelling for Viskores 1.x and VTK-m 2.x. The build defines TOOLKIT as either name.
#pragma once

// clang-format off
#define TOOLKIT_HEADER(path) <TOOLKIT/path>
#include TOOLKIT_HEADER(cont/DataSetBuilderRectilinear.h)
#include TOOLKIT_HEADER(cont/DataSetBuilderUniform.h)
#include TOOLKIT_HEADER(cont/Invoker.h)
#include TOOLKIT_HEADER(cont/Logging.h)
#include TOOLKIT_HEADER(cont/RuntimeDeviceInformation.h)
#include TOOLKIT_HEADER(cont/RuntimeDeviceTracker.h)
#include TOOLKIT_HEADER(filter/flow/worklet/Field.h)
#include TOOLKIT_HEADER(filter/flow/worklet/GridEvaluators.h)
#include TOOLKIT_HEADER(filter/flow/worklet/ParticleAdvectionWorklets.h)
#include TOOLKIT_HEADER(filter/flow/worklet/RK4Integrator.h)
#include TOOLKIT_HEADER(filter/flow/worklet/Stepper.h)
// clang-format on

#ifdef TOOLKIT_IS_viskores
#define ON_DEVICE VISKORES_EXEC
#else
#define ON_DEVICE VTKM_EXEC
#endif

namespace tk = TOOLKIT;
namespace flow = TOOLKIT::worklet::flow;
