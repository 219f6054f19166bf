// Runs the toolkit's RK4 advection worklet on one block, for insitu-tune's POD loop.
// Each function returns null, or else the message of the error that it met.

#include "whole_steps.h"

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#define EXPORTED extern "C" __attribute__((visibility("default")))

struct Block
{
  using Stepper = flow::Stepper<flow::RK4Integrator<FiniteEvaluator>, FiniteEvaluator>;

  tk::cont::DeviceAdapterId Device;
  Frame Place;
  Stepper Steps;
  std::shared_ptr<void> Stack;
};

namespace
{

template <typename Action>
const char* Reporting(Action action)
{
  static std::string message;
  try
  {
    action();
    return nullptr;
  }
  catch (const std::exception& error)
  {
    message = error.what();
  }
  catch (...)
  {
    message = "an unknown exception";
  }
  return message.c_str();
}

bool CanRunOn(tk::cont::DeviceAdapterId device)
{
  return device.IsValueValid() && tk::cont::GetRuntimeDeviceTracker().CanRunOn(device);
}

tk::cont::DeviceAdapterId FindDevice(const std::string& name)
{
  // Unasked, no threaded CPU device: the other cores belong to other ranks.
  for (const std::string& each :
       name.empty() ? std::vector<std::string>{ "cuda", "kokkos", "serial" }
                    : std::vector<std::string>{ name })
    if (CanRunOn(tk::cont::make_DeviceAdapterId(each)))
      return tk::cont::make_DeviceAdapterId(each);
  std::string usable;
  for (const char* each : { "serial", "openmp", "tbb", "cuda", "kokkos" })
    if (CanRunOn(tk::cont::make_DeviceAdapterId(each)))
      usable += std::string(usable.empty() ? "" : ", ") + each;
  throw std::runtime_error("it cannot run on the device '" + name + "' here, only on: " + usable);
}

// On CUDA the toolkit runs its worklet with a larger stack, lest it silently give wrong values.
// Changing the size is slow, so all open blocks share one change.
std::shared_ptr<void> EnlargeStack(tk::cont::DeviceAdapterId device)
{
  static std::weak_ptr<void> current;
  std::shared_ptr<void> stack = current.lock();
#ifdef __CUDACC__
  if (!stack && device == tk::cont::DeviceAdapterTagCuda{})
    current = stack = std::make_shared<tk::cont::cuda::internal::ScopedCudaStackSize>(16 * 1024);
#endif
  (void)device;
  return stack;
}

tk::cont::DataSet MakeGrid(const std::int64_t* shape, const double* const* coords, bool even)
{
  std::vector<tk::FloatDefault> lines[3];
  tk::Vec3f spacing;
  for (int axis = 0; axis < 3; ++axis)
  {
    lines[axis].assign(coords[axis], coords[axis] + shape[axis]);
    spacing[axis] = coords[axis][shape[axis] - 1] / (shape[axis] - 1);
  }
  if (even)
    return tk::cont::DataSetBuilderUniform::Create(
      tk::Id3(shape[0], shape[1], shape[2]), tk::Vec3f(0), spacing);
  return tk::cont::DataSetBuilderRectilinear::Create(lines[0], lines[1], lines[2]);
}

} // namespace

// The size of the floats that the toolkit was built with.
EXPORTED int insitu_tune_float_size()
{
  return sizeof(tk::FloatDefault);
}

// Finds the device called `name`, or the best one if that is empty. Ranks share out a
// node's GPUs by `node_rank`.
EXPORTED const char* insitu_tune_select_device(const char* name, int node_rank, int* device)
{
  return Reporting(
    [&]
    {
      tk::cont::SetStderrLogLevel(tk::cont::LogLevel::Error);
      const auto found = FindDevice(name);
      auto& configuration = tk::cont::RuntimeDeviceInformation{}.GetRuntimeConfiguration(found);
      tk::Id gpus = 0;
      if (found == tk::cont::DeviceAdapterTagCuda{})
        configuration.GetMaxDevices(gpus);
      if (gpus > 1)
        configuration.SetDeviceInstance(node_rank % gpus);
      *device = found.GetValue();
    });
}

// `frame` is a Frame's nine numbers. `coords` count from the block's corner. `velocity`
// has x fastest, and must outlive the block.
EXPORTED const char* insitu_tune_open_block(int device,
                                            const double* frame,
                                            const std::int64_t* shape,
                                            const double* const* coords,
                                            bool even,
                                            const tk::Vec3f* velocity,
                                            double step_size,
                                            Block** block)
{
  return Reporting(
    [&]
    {
      const auto id = tk::cont::make_DeviceAdapterId(static_cast<tk::Int8>(device));
      const tk::cont::ScopedRuntimeDeviceTracker only(id);
      const auto values =
        tk::cont::make_ArrayHandle(velocity, shape[0] * shape[1] * shape[2], tk::CopyFlag::Off);
      FiniteEvaluator evaluator;
      evaluator.Stock = { MakeGrid(shape, coords, even), FiniteEvaluator::Field(values) };
      const auto row = [&](int n) { return tk::Vec3f_64(frame[n], frame[n + 1], frame[n + 2]); };
      *block = new Block{
        id, { row(0), row(3), row(6) }, Block::Stepper(evaluator, step_size), EnlargeStack(id)
      };
    });
}

// Moves each particle by whole steps inside the block, and lowers its positive
// `steps_left` by their number.
EXPORTED const char* insitu_tune_advance(const Block* block,
                                         std::int64_t count,
                                         tk::Vec3f_64* positions,
                                         tk::Int64* steps_left)
{
  return Reporting(
    [&]
    {
      WholeSteps curve;
      curve.Block = block->Place;
      curve.Positions = tk::cont::make_ArrayHandle(positions, count, tk::CopyFlag::Off);
      curve.StepsLeft = tk::cont::make_ArrayHandle(steps_left, count, tk::CopyFlag::Off);
      const bool push_out_of_bounds = false;
      tk::cont::Invoker{ block->Device }(flow::ParticleAdvectWorklet(push_out_of_bounds),
                                         tk::cont::ArrayHandleIndex(count),
                                         block->Steps,
                                         curve);
      // Reading brings a GPU's results back into the caller's memory.
      curve.Positions.ReadPortal();
      curve.StepsLeft.ReadPortal();
    });
}

EXPORTED void insitu_tune_close_block(Block* block)
{
  delete block;
}
