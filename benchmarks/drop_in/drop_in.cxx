// Times the hook from C and the drop-in filter, with one thread a rank. Build it with Viskores, as
// in docs/recipes/cpp-vtk-m.md. On one rank it times the stock filter and the drop-in, in turns, on
// one data set. On more it times the default settings and the tuner, in turns.
#include <insitu_tune/viskores.h>
#include <viskores/cont/DataSetBuilderUniform.h>
#include <viskores/cont/Initialize.h>
#include <viskores/cont/RuntimeDeviceTracker.h>
#include <viskores/filter/flow/ParticleAdvection.h>
#include <viskores/filter/flow/Streamline.h>

#include <cmath>
#include <fstream>
#include <random>

using viskores::Id;
using viskores::Vec3f;
using viskores::cont::DataSet;
constexpr Id CELLS = 96;
constexpr float SLOW = 4e-3f; // the stock filter stops where the speed squared is under 1e-5
constexpr float CELL = 1.0f / CELLS, PI = 3.14159265f;
static int rank, ranks;

template <typename Work>
static double Seconds(Work work)
{
  MPI_Barrier(MPI_COMM_WORLD);
  const double started = MPI_Wtime();
  work();
  double seconds = MPI_Wtime() - started;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

static double Median(std::vector<double> values)
{
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// The resident memory in MB: all of it, and what is not shared with the node's other processes.
static void PrintMemory(const char* when)
{
  double pages[3];
  std::ifstream("/proc/self/statm") >> pages[0] >> pages[1] >> pages[2];
  double own[] = { pages[1] * 4096e-6, (pages[1] - pages[2]) * 4096e-6 };
  std::vector<double> all(2 * ranks);
  MPI_Gather(own, 2, MPI_DOUBLE, all.data(), 2, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  if (rank == 0)
    std::printf("%s: rank 0 has %.0f MB (%.0f private), the last rank %.0f MB (%.0f)\n",
                when, all[0], all[1], all[2 * ranks - 2], all[2 * ranks - 1]);
}

static void TimeTheHook()
{
  PrintMemory("before the hook");
  insitu_tune_hook* hook;
  const char* options = "particles = 100\nsteps = 10\nstep_size = 0.1\nevery = 1_000_000\nlog = 'cycles.jsonl'";
  const double start = Seconds([&] {
    insitu_tune::detail::Check(insitu_tune_hook_create_with(MPI_COMM_WORLD, nullptr, options, &hook));
  });
  const std::vector<double> values(8, 0.1);
  insitu_tune_block block = insitu_tune_default_block();
  block.origin[0] = rank;
  for (int axis = 0; axis < 3; ++axis)
    block.points[axis] = 2, block.velocity[axis] = values.data();
  const auto execute = [&](int cycle) {
    insitu_tune::detail::Check(insitu_tune_hook_execute(hook, &block, 1, cycle, cycle));
  };
  const double first = Seconds([&] { execute(0); });
  const double passing = Seconds([&] {
    for (int cycle = 1; cycle <= 100000; ++cycle)
      execute(cycle);
  });
  if (rank == 0)
    std::printf("create %.2f s, the first due cycle %.2f s, a cycle that is not due %.2f us\n",
                start, first, passing * 10);
  PrintMemory("after its first cycle");
  insitu_tune_hook_close(&hook);
}

// A closed cellular flow in the unit cube, whose top speed is about 1.
static Vec3f Flow(const Vec3f& point)
{
  const Vec3f at = 2 * PI * point;
  const Vec3f s(std::sin(at[0]), std::sin(at[1]), std::sin(at[2]));
  const Vec3f c(std::cos(at[0]), std::cos(at[1]), std::cos(at[2]));
  return Vec3f(s[0] * (c[1] - c[2]), s[1] * (c[2] - c[0]), s[2] * (c[0] - c[1])) / 2;
}

static DataSet Slab()
{
  const Id first = CELLS * rank / ranks, width = CELLS * (rank + 1) / ranks - first + 1;
  std::vector<Vec3f> velocity;
  for (Id n = 0; n < width * (CELLS + 1) * (CELLS + 1); ++n)
    velocity.push_back(
      Flow(CELL * Vec3f(first + n % width, n / width % (CELLS + 1), n / width / (CELLS + 1))));
  DataSet slab = viskores::cont::DataSetBuilderUniform::Create(
    viskores::Id3(width, CELLS + 1, CELLS + 1), Vec3f(first * CELL, 0, 0), Vec3f(CELL));
  slab.AddPointField("velocity", velocity);
  return slab;
}

template <typename Filter>
static Filter Made(Id particles, Id steps, float low = 0.01f, float high = 0.99f)
{
  std::mt19937 random;
  std::uniform_real_distribution<float> draw(low, high);
  std::vector<viskores::Particle> seeds;
  for (Id n = 0; n < particles; ++n)
    seeds.emplace_back(Vec3f{ draw(random), draw(random), draw(random) }, n);
  Filter filter;
  filter.SetActiveField("velocity");
  filter.SetNumberOfSteps(steps);
  filter.SetStepSize(CELL / 2);
  filter.SetSeeds(seeds);
  return filter;
}

static std::vector<Vec3f> LastPoints(const DataSet& data)
{
  const auto points = data.GetCoordinateSystem().GetDataAsMultiplexer();
  const auto portal = points.ReadPortal();
  std::vector<Vec3f> last;
  for (Id n = 0, end = 0; n < data.GetNumberOfCells(); ++n)
    last.push_back(portal.Get((end += data.GetCellSet().GetNumberOfPointsInCell(n)) - 1));
  return last;
}

template <typename Stock, typename Ours>
static void AgainstStock(const char* name, const DataSet& data, Id particles, Id steps)
{
  auto stock = Made<Stock>(particles, steps);
  auto ours = Made<Ours>(particles, steps);
  ours.SetOption("threads", 1);
  DataSet expected, found = ours.Execute(data);
  std::vector<double> theirs, own, ratios;
  for (int n = 0; n < 5; ++n)
  {
    theirs.push_back(Seconds([&] { expected = stock.Execute(data); }));
    own.push_back(Seconds([&] { found = ours.Execute(data); }));
    ratios.push_back(theirs.back() / own.back());
  }
  // The stock filter stops a particle that is slow for a moment, so those are counted apart.
  const auto first = LastPoints(expected), second = LastPoints(found);
  double far = 0, stopped = 0;
  for (std::size_t n = 0; n < first.size(); ++n)
    if (viskores::Magnitude(Flow(first[n])) < SLOW)
      ++stopped;
    else
      far = std::max<double>(far, viskores::Magnitude(first[n] - second.at(n)));
  const auto [least, most] = std::minmax_element(ratios.begin(), ratios.end());
  std::printf("| %s, %lld x %lld | %.1f | %.1f | %.1f (%.1f to %.1f) | %.1e | %g |\n", name,
              (long long)particles, (long long)steps, 1e3 * Median(theirs), 1e3 * Median(own),
              Median(ratios), *least, *most, far, stopped);
}

static void AgainstDefault(const char* name, const DataSet& data, float low, float high)
{
  auto tuned = Made<insitu_tune::ParticleAdvection>(20000, 500, low, high);
  tuned.SetOption("threads", 1);
  tuned.SetOption("log", "none");
  tuned.SetOption("name", name);
  auto fixed = tuned;
  fixed.SetOption("balance", false);
  double sums[2] = {};
  for (int cycle = -1; cycle < 100; ++cycle) // the first makes the hooks
    for (int which : { cycle & 1, ~cycle & 1 })
      sums[which] += Seconds([&] { (which ? tuned : fixed).Execute(data); }) * (cycle >= 0);
  if (rank == 0)
    std::printf("| %s | %.1f | %.1f | %.2f |\n", name, sums[0] * 10, sums[1] * 10, sums[0] / sums[1]);
}

int main(int argc, char** argv)
{
  namespace flow = viskores::filter::flow;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  viskores::cont::Initialize(argc, argv);
  viskores::cont::GetRuntimeDeviceTracker().ForceDevice(viskores::cont::DeviceAdapterTagSerial{});
  TimeTheHook();
  const DataSet data = Slab();
  if (ranks == 1)
  {
    std::puts("\n| particles x steps | stock, ms | drop-in, ms | speedup | greatest distance | stopped |");
    for (const auto size : { viskores::Id2(10000, 1000), { 100000, 100 }, { 1000, 1000 }, { 1000, 100 } })
      AgainstStock<flow::ParticleAdvection, insitu_tune::ParticleAdvection>("ends", data, size[0], size[1]);
    AgainstStock<flow::Streamline, insitu_tune::Streamline>("streamlines", data, 2000, 1000);
  }
  else
  {
    if (rank == 0)
      std::puts("\n| 100 cycles of 20,000 x 500 | default, ms | tuned, ms | speedup |");
    AgainstDefault("whole", data, 0.01f, 0.99f);
    AgainstDefault("region", data, 0.15f, 0.35f);
  }
  MPI_Finalize();
}
