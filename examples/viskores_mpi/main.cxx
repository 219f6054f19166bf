// A swirling jet that sways in a channel, cut into a slab for each rank. In each cycle, particles
// from the inlet cross the ranks, and the quick ones leave by the outlet. The tuner starts from the
// shipped model, and writes cycles.jsonl. docs/recipes/cpp-vtk-m.md says how to build it.
//
//   mpiexec -n 2 build/tuned_viskores [CYCLES]
//   srun -K --nodes 2 --ntasks 16 --cpus-per-task 7 build/tuned_viskores
//   jsrun --nrs 12 --tasks_per_rs 1 --cpu_per_rs 7 --bind rs build/tuned_viskores
#include <insitu_tune/viskores.h> // in place of the toolkit's filter/flow/ParticleAdvection.h

#ifdef INSITU_TUNE_VTKM
#include <vtkm/cont/DataSetBuilderUniform.h>
#include <vtkm/cont/Initialize.h>
namespace viskores = vtkm; // Viskores is VTK-m's new name
#else
#include <viskores/cont/DataSetBuilderUniform.h>
#include <viskores/cont/Initialize.h>
#endif

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

using viskores::Id;
using viskores::Vec3f;
constexpr Id LONG = 128, WIDE = 32, SEEDS = 100; // cells along and across; seeds across
constexpr float CELL = 1.0f / WIDE;

// This rank's slab. Neighbours share a layer of points.
static viskores::cont::DataSet Simulate(int rank, int ranks, float time)
{
  const Id first = LONG * rank / ranks, last = LONG * (rank + 1) / ranks;
  const viskores::Id3 points(last - first + 1, WIDE + 1, WIDE + 1);
  std::vector<Vec3f> velocity;
  for (Id n = 0; n < points[0] * points[1] * points[2]; ++n)
  {
    const float x = (first + n % points[0]) * CELL;
    const float y = n / points[0] % points[1] * CELL - 0.5f;
    const float z = n / points[0] / points[1] * CELL - 0.5f;
    const float off = y - 0.1f * std::sin(time - x);
    velocity.emplace_back(0.3f + std::exp(-(off * off + z * z) / 0.05f), -z, y);
  }
  auto slab =
    viskores::cont::DataSetBuilderUniform::Create(points, Vec3f(first * CELL, 0, 0), Vec3f(CELL));
  slab.AddPointField("velocity", velocity);
  return slab;
}

int main(int argc, char** argv)
{
  int rank, ranks, threading;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  viskores::cont::Initialize(argc, argv);

  std::vector<viskores::Particle> seeds; // the same list on every rank
  for (Id n = 0; n < SEEDS * SEEDS; ++n)
    seeds.emplace_back(
      Vec3f(0.05f, 0.25f + 0.5f * (n % SEEDS) / SEEDS, 0.25f + 0.5f * (n / SEEDS) / SEEDS), n);

  insitu_tune::ParticleAdvection filter; // in place of the toolkit's filter::flow::ParticleAdvection
  filter.SetActiveField("velocity");
  filter.SetStepSize(0.01f);
  filter.SetNumberOfSteps(400);
  filter.SetSeeds(seeds);

  for (int cycle = 0; cycle < (argc > 1 ? std::atoi(argv[1]) : 40); ++cycle)
  {
    const viskores::cont::DataSet slab = Simulate(rank, ranks, 0.2f * cycle);
    viskores::cont::DataSet ends;
    try
    {
      ends = filter.Execute(slab);
    }
    catch (const viskores::cont::Error& error) // on every rank, so the simulation can go on
    {
      if (rank == 0)
        std::fprintf(stderr, "%s\n", error.GetMessage().c_str());
      continue;
    }
    viskores::cont::ArrayHandle<viskores::UInt8> status;
    ends.GetField("status").GetData().AsArrayHandle(status);
    const auto why = status.ReadPortal();
    long counts[] = { 0, rank ? long(ends.GetNumberOfPoints()) : 0 };
    for (Id n = 0; n < why.GetNumberOfValues(); ++n)
      counts[0] += why.Get(n) == INSITU_TUNE_LEFT_DOMAIN;
    MPI_Allreduce(MPI_IN_PLACE, counts, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
      std::printf("cycle %d: %ld left the channel, %ld ended past rank 0\n", cycle, counts[0], counts[1]);
  }
  if (rank == 0)
    std::puts(filter.GetSummary().c_str());
  MPI_Finalize();
}
