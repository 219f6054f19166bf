// Each rank advects through its own eddy with Viskores' stock filter. The tuner picks how many
// steps go into one Execute, and whether to use the filter's threaded algorithm.
// An argument moves the line of seeds to that y.
#include <insitu_tune.h>
#include <viskores/cont/DataSetBuilderUniform.h>
#include <viskores/filter/flow/ParticleAdvection.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

using viskores::Vec3f;
constexpr int64_t SEEDS = 200, STEPS = 200;

// Returns the sum of the end points' x.
static double Advect(const viskores::cont::DataSet& mesh, float y,
                     const insitu_tune_settings& settings)
{
  // The filter returns no end point for a seed outside the mesh, so those are set aside.
  const auto bounds = mesh.GetCoordinateSystem().GetBounds();
  std::vector<viskores::Particle> particles;
  double sum = 0;
  const auto keep = [&](const Vec3f& point) {
    if (bounds.Contains(point))
      particles.emplace_back(point, particles.size());
    else
      sum += point[0];
  };
  for (int n = 0; n < SEEDS; ++n)
    keep(Vec3f(0.1f + 0.7f * n / SEEDS, y, 0));
  const int64_t batch = settings.batch_size ? settings.batch_size : STEPS;
  for (int64_t taken = 0; taken < STEPS && !particles.empty(); taken += batch)
  {
    viskores::filter::flow::ParticleAdvection filter;
    filter.SetActiveField("velocity");
    filter.SetStepSize(0.01f);
    filter.SetNumberOfSteps(std::min(batch, STEPS - taken));
    filter.SetUseThreadedAlgorithm(settings.extra[0]);
    filter.SetSeeds(particles);
    const auto ends = filter.Execute(mesh).GetCoordinateSystem().GetDataAsMultiplexer();
    particles.clear();
    for (viskores::Id n = 0; n < ends.GetNumberOfValues(); ++n)
      keep(ends.ReadPortal().Get(n));
  }
  for (const auto& particle : particles)
    sum += particle.GetPosition()[0];
  return sum;
}

int main(int argc, char** argv)
{
  int rank, size, threading;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const float y = argc > 1 ? std::atof(argv[1]) : 0;
  auto mesh = viskores::cont::DataSetBuilderUniform::Create(viskores::Id3(9), Vec3f(-1), Vec3f(0.25));
  std::vector<Vec3f> velocity;
  for (int n = 0; n < 9 * 9 * 9; ++n)
    velocity.emplace_back(1 - 0.25f * (n / 9 % 9), 0.25f * (n % 9) - 1, 0);
  mesh.AddPointField("velocity", velocity);

  const int64_t off_or_on[] = { 0, 1 };
  const insitu_tune_knob knobs[] = { { "batch_size", nullptr, 0 }, { "threaded", off_or_on, 2 } };
  insitu_tune_options options = insitu_tune_default_options();
  options.model = nullptr;
  options.log = "cycles.jsonl";
  options.knobs = knobs;
  options.knob_count = 2;
  insitu_tune_tuner* tuner;
  if (insitu_tune_create(MPI_COMM_WORLD, &options, &tuner))
    std::fprintf(stderr, "%s\n", insitu_tune_message()); // choose will give the default

  const insitu_tune_workload workload = { SEEDS * size, STEPS, INSITU_TUNE_WHOLE, "eddy", "", 1 };
  for (int cycle = 0; cycle < 20; ++cycle)
  {
    insitu_tune_settings settings;
    insitu_tune_choose(tuner, &workload, &settings);
    const double started = MPI_Wtime(), sum = Advect(mesh, y, settings);
    insitu_tune_record(tuner, MPI_Wtime() - started, INSITU_TUNE_NO_WORK);
    if (rank == 0)
      std::printf("batch size %lld, threaded %lld: mean x %.4f\n", (long long)settings.batch_size,
                  (long long)settings.extra[0], sum / SEEDS);
  }
  if (rank == 0)
    std::puts(insitu_tune_summary(tuner));
  insitu_tune_close(&tuner);
  MPI_Finalize();
}
