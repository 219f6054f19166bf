// Holds the drop-in, on a cut of a flow, against the stock filter on the whole of it.
// It prints a line for each case. With an argument it leaves MPI to the drop-in, on one process.
#define VTKM_NO_ERROR_ON_MIXED_CUDA_CXX_TAG // a CUDA build's CellSetPermutation.h asks for nvcc
#define VISKORES_NO_ERROR_ON_MIXED_CUDA_CXX_TAG
#include <insitu_tune/viskores.h>
// clang-format off
#include INSITU_TUNE_HEADER(cont/ArrayHandleSOA.h)
#include INSITU_TUNE_HEADER(cont/CellSetPermutation.h)
#include INSITU_TUNE_HEADER(cont/DataSetBuilderRectilinear.h)
#include INSITU_TUNE_HEADER(cont/DataSetBuilderUniform.h)
#include INSITU_TUNE_HEADER(filter/flow/ParticleAdvection.h)
#include INSITU_TUNE_HEADER(filter/flow/Streamline.h)
#include INSITU_TUNE_HEADER(filter/multi_block/AmrArrays.h)
// clang-format on

#include <cmath>
#include <functional>

namespace tk = insitu_tune::tk;
using tk::Id;
using tk::Vec3f;
using tk::cont::DataSet;
static int rank = 0, ranks = 1;
constexpr Id CELLS = 24, SEEDS = 300, STEPS = 150;

// From STRAIGHT on the points are explicit, and from CURVED on they are warped.
enum Layout { UNIFORM, STRETCHED_SOA, GHOSTS, PERMUTED, STRAIGHT, CURVED, TETRAS, MIXED };

static double Place(Layout layout, Id n)
{
  const double x = double(n) / CELLS;
  return layout == STRETCHED_SOA ? x + 0.3 * x * (1 - x) : x;
}

// The cells from `first` to `last` along x. With ghosts there is one more layer, of wrong values.
static DataSet Slab(Layout layout, Id first, Id last)
{
  const Id low = first - (layout == GHOSTS && first), high = last + (layout == GHOSTS && last < CELLS);
  const tk::Id3 points(high - low + 1, CELLS + 1, CELLS + 1);
  std::vector<double> lines[3], parts[3];
  std::vector<Vec3f> packed;
  for (int axis = 0; axis < 3; ++axis)
    for (Id n = 0; n < points[axis]; ++n)
      lines[axis].push_back(Place(layout, n + (axis ? 0 : low)));
  for (const double z : lines[2])
    for (const double y : lines[1])
      for (Id i = low; i <= high; ++i)
      {
        const double x = Place(layout, i), wrong = i < first || i > last ? 99 : 0;
        const tk::Vec3f_64 v(0.5 - y + wrong, (x - 0.5) * (1 + z), 0.1 * std::sin(5 * x));
        packed.emplace_back(v);
        for (int axis = 0; axis < 3; ++axis)
          parts[axis].push_back(v[axis]);
      }
  DataSet data;
  if (layout == STRETCHED_SOA)
  {
    data = tk::cont::DataSetBuilderRectilinear::Create(lines[0], lines[1], lines[2]);
    data.AddPointField("v", tk::cont::make_ArrayHandleSOA(tk::CopyFlag::On, parts[0], parts[1], parts[2]));
    return data;
  }
  data = tk::cont::DataSetBuilderUniform::Create(points, Vec3f(lines[0][0], 0, 0), Vec3f(1.0 / CELLS));
  data.AddPointField("v", packed);
  std::vector<tk::UInt8> flags;
  for (Id n = 0; n < data.GetNumberOfCells(); ++n)
    flags.push_back(low + n % (high - low) < first || low + n % (high - low) >= last);
  if (layout == GHOSTS)
    data.SetGhostCellField(tk::cont::make_ArrayHandle(flags, tk::CopyFlag::On));
  return data;
}

template <typename T>
static tk::cont::ArrayHandle<T> Handle(const std::vector<T>& values)
{
  return tk::cont::make_ArrayHandle(values, tk::CopyFlag::On);
}

// Cuts each hexahedron into tetrahedra, or by turns into itself and wedges of either handedness.
static tk::cont::UnknownCellSet Split(const DataSet& grid, Layout layout)
{
  const std::vector<std::string> tetras{ "0126", "0236", "0376", "0746", "0456", "0516" };
  const std::vector<std::string> mixed[] = { { "01234567" }, { "012456", "032476" } };
  std::vector<Id> connectivity, offsets{ 0 };
  std::vector<tk::UInt8> shapes;
  const Id width = grid.GetNumberOfCells() / CELLS / CELLS;
  for (Id n = 0, corners[8]; n < grid.GetNumberOfCells(); ++n)
  {
    grid.GetCellSet().GetCellPointIds(n, corners);
    for (const std::string& cell : layout == TETRAS ? tetras : mixed[n / width % 2])
    {
      for (const char corner : cell)
        connectivity.push_back(corners[corner - '0']);
      offsets.push_back(connectivity.size());
      shapes.push_back(cell.size() == 6 ? tk::CELL_SHAPE_WEDGE : tk::CELL_SHAPE_HEXAHEDRON);
    }
  }
  tk::cont::CellSetSingleType<> single;
  tk::cont::CellSetExplicit<> listed;
  if (layout == TETRAS)
    return single.Fill(grid.GetNumberOfPoints(), tk::CELL_SHAPE_TETRA, 4, Handle(connectivity)), single;
  listed.Fill(grid.GetNumberOfPoints(), Handle(shapes), Handle(connectivity), Handle(offsets));
  return listed;
}

// A slab's values on any kind of mesh. A permutation picks the cells out of the whole grid.
static DataSet Piece(Layout layout, Id first, Id last)
{
  if (layout < PERMUTED)
    return Slab(layout, first, last);
  DataSet data = layout == PERMUTED ? Slab(UNIFORM, 0, CELLS) : Slab(UNIFORM, first, last);
  if (layout == PERMUTED && last - first < CELLS)
  {
    std::vector<Id> picked;
    for (Id n = 0; n < data.GetNumberOfCells(); ++n)
      if (first <= n % CELLS && n % CELLS < last)
        picked.push_back(n);
    using Grid = tk::cont::CellSetStructured<3>;
    data.SetCellSet(tk::cont::make_CellSetPermutation(Handle(picked), data.GetCellSet().AsCellSet<Grid>()));
  }
  if (layout == PERMUTED)
    return data;
  std::vector<Vec3f> points;
  for (Id k = 0; k <= CELLS; ++k)
    for (Id j = 0; j <= CELLS; ++j)
      for (Id i = first; i <= last; ++i)
      {
        const double x = Place(layout, i), y = Place(layout, j), z = Place(layout, k);
        const double warp = layout < CURVED ? 0 : 0.1 * x * (1 - x) * y * (1 - y);
        points.emplace_back(x + warp * z, y - warp, z);
      }
  data.AddCoordinateSystem(tk::cont::CoordinateSystem(data.GetCoordinateSystemName(), Handle(points)));
  if (layout > CURVED)
    data.SetCellSet(Split(data, layout));
  return data;
}

static tk::cont::PartitionedDataSet Cut(Layout layout)
{
  tk::cont::PartitionedDataSet slabs;
  for (Id n = rank; n < 4; n += ranks)
    slabs.AppendPartition(Piece(layout, n * CELLS / 4, (n + 1) * CELLS / 4));
  return slabs;
}

// Seed n has the id 1000 - n. The last is outside.
static std::vector<tk::Particle> Seeds(Id first, Id stride)
{
  std::vector<tk::Particle> seeds;
  for (Id n = first; n <= SEEDS; n += stride)
    seeds.emplace_back(n == SEEDS ? Vec3f(2)
                                  : Vec3f(0.1 + 0.8 * n / SEEDS, 0.05 + n % 7 * 0.15, 0.3 + n % 5 * 0.1),
                       1000 - n);
  return seeds;
}

template <typename Filter>
static Filter Made(const std::vector<tk::Particle>& seeds)
{
  Filter filter;
  filter.SetActiveField("v");
  filter.SetNumberOfSteps(STEPS);
  filter.SetStepSize(0.02f);
  filter.SetSeeds(seeds);
  filter.SetSolverRK4();
  filter.SetUseThreadedAlgorithm(false);
  return filter;
}

template <typename T>
static std::vector<T> Values(const tk::cont::UnknownArrayHandle& given)
{
  tk::cont::ArrayHandleBasic<T> array;
  tk::cont::ArrayCopyShallowIfPossible(given, array);
  return { array.GetReadPointer(), array.GetReadPointer() + array.GetNumberOfValues() };
}

// The points of each cell.
static std::vector<std::vector<Vec3f>> Cells(const DataSet& data)
{
  const auto points = Values<Vec3f>(data.GetCoordinateSystem().GetData());
  std::vector<std::vector<Vec3f>> cells(data.GetNumberOfCells());
  for (Id n = 0; n < data.GetNumberOfCells(); ++n)
  {
    std::vector<Id> rows(data.GetCellSet().GetNumberOfPointsInCell(n));
    data.GetCellSet().GetCellPointIds(n, rows.data());
    for (const Id row : rows)
      cells[n].push_back(points[row]);
  }
  return cells;
}

// Prints how many cells there are, how many stayed inside, their shape and their greatest distance.
static void Compare(const char* name, const DataSet& stock, const DataSet& ours)
{
  double sums[] = { 0, 0 }, most[] = { 0, 0 };
  if (ours.GetNumberOfPoints())
  {
    const auto expected = Cells(stock), found = Cells(ours);
    const auto ids = Values<Id>(ours.GetField("ids").GetData());
    const auto status = Values<tk::UInt8>(ours.GetField("status").GetData());
    sums[0] = found.size();
    most[0] = ours.GetCellSet().GetCellShape(0);
    for (std::size_t n = 0; n < found.size(); ++n)
      for (std::size_t m = 0; status[n] == INSITU_TUNE_DONE && m < found[n].size(); ++m)
      {
        sums[1] += m == 0;
        const auto& theirs = expected.at(1000 - ids[n]);
        const double off = theirs.size() == found[n].size() ? tk::Magnitude(theirs[m] - found[n][m]) : 1;
        most[1] = std::max(most[1], off);
      }
  }
  MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  MPI_Allreduce(MPI_IN_PLACE, most, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  if (rank == 0)
    std::printf("same|%s|%g|%g|%g|%g\n", name, sums[0], sums[1], most[0], most[1]);
}

template <typename Stock, typename Ours>
static void Case(const char* name, Layout layout, bool ownSeeds, const char* kernel = "cpu")
{
  const DataSet stock = Made<Stock>(Seeds(0, 1)).Execute(Piece(layout, 0, CELLS));
  auto filter = Made<Ours>(ownSeeds ? Seeds(rank, ranks) : Seeds(0, 1));
  filter.SetOption("kernel", kernel);
  filter.SetOption("name", name);
  const auto ours = filter.Execute(Cut(layout));
  Compare(name, stock, ours.GetNumberOfPartitions() ? ours.GetPartition(0) : DataSet());
}

using Ours = insitu_tune::ParticleAdvection;

static void Fault(const std::function<void(Ours&, DataSet&)>& spoil, bool everywhere = false)
{
  auto filter = Made<Ours>(Seeds(0, 1));
  DataSet data = Slab(UNIFORM, rank * CELLS / ranks, (rank + 1) * CELLS / ranks);
  if (everywhere || rank == ranks - 1)
    spoil(filter, data);
  try
  {
    filter.Execute(data);
  }
  catch (const tk::cont::ErrorFilterExecution& error)
  {
    std::printf("error|%s\n", error.GetMessage().c_str());
  }
}

// Seeds on the high faces of a square, whose spacing is no exact float. Every rank lists them all,
// in an order of its own.
static void OnFaces(Id cells)
{
  const Id first = rank * cells / ranks, width = (rank + 1) * cells / ranks - first + 1;
  DataSet data = tk::cont::DataSetBuilderUniform::Create(
    tk::Id3(width, cells + 1, 2), Vec3f(first * (1.f / cells), 0, 0), Vec3f(1.f / cells));
  data.AddPointField("v", std::vector<Vec3f>(data.GetNumberOfPoints(), Vec3f(-0.1f, -0.1f, 0)));
  float high[] = { float(data.GetCoordinateSystem().GetBounds().X.Max),
                   float(data.GetCoordinateSystem().GetBounds().Y.Max) };
  MPI_Allreduce(MPI_IN_PLACE, high, 2, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD);
  std::vector<tk::Particle> seeds{ { Vec3f(high[0], 0.5f, 0), 0 }, { Vec3f(0.6f, high[1], 0), 1 } };
  std::swap(seeds[0], seeds[rank % 2]);
  auto filter = Made<Ours>(seeds);
  filter.SetOption("log", "none");
  long count = filter.Execute(data).GetNumberOfPoints();
  MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  std::printf("faces|%ld\n", count);
}

// A flow along x at speed 1, but at speed 2 in a finer patch that covers x from 0.4 to the end.
static void Refined()
{
  tk::cont::PartitionedDataSet levels;
  for (const int level : { 0, 1 })
  {
    const tk::Id3 points = level ? tk::Id3(13, 21, 21) : tk::Id3(11);
    DataSet data = tk::cont::DataSetBuilderUniform::Create(
      points, Vec3f(0.4f * level, 0, 0), Vec3f(0.1f / (1 + level)));
    data.AddCellField("v", std::vector<Vec3f>(data.GetNumberOfCells(), Vec3f(1 + level, 0, 0)));
    levels.AppendPartition(data);
  }
  const DataSet own = tk::filter::multi_block::AmrArrays().Execute(levels).GetPartition(rank);
  auto filter = Made<Ours>({ { Vec3f(0.1f, 0.5f, 0.5f), 0 }, { Vec3f(0.5f), 1 }, { Vec3f(0.5f, 0.5f, 0.1f), 2 } });
  filter.SetNumberOfSteps(5);
  filter.SetOption("log", "none");
  filter.SetOption("name", "refined");
  const DataSet ours = filter.Execute(own);
  for (const Vec3f& end : Values<Vec3f>(ours.GetCoordinateSystem().GetData()))
    std::printf("refined|%.4f\n", end[0]);
}

int main(int argc, char** argv)
{
  using Stock = tk::filter::flow::ParticleAdvection;
  setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc > 1)
  {
    const DataSet whole = Slab(UNIFORM, 0, CELLS);
    Compare("serial", Made<Stock>(Seeds(0, 1)).Execute(whole), Made<Ours>(Seeds(0, 1)).Execute(whole));
    return 0;
  }
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  Fault([](Ours& filter, DataSet&) { filter.SetActiveField("absent"); });
  Fault([](Ours& filter, DataSet&) { filter.SetSolverEuler(); });
  Fault([](Ours&, DataSet& data) { data = DataSet(); }, true);
  Fault([](Ours& filter, DataSet&) { filter.SetOption("kernal", 1); }, true);
  Fault([](Ours& filter, DataSet&) { filter.SetSeeds(std::vector<tk::Particle>()); }, true);
  Fault([](Ours& filter, DataSet&) { filter.SetOption("every", 2); });
  Fault([](Ours& filter, DataSet&) { filter.SetOption("time_limit", 1e-9); }, true);
  Fault([](Ours& filter, DataSet&) {
    auto seeds = Seeds(0, 1);
    seeds[3].SetNumberOfSteps(5);
    filter.SetSeeds(seeds);
  });
  for (const Id cells : { 10, 25, 49, 127 })
    OnFaces(cells);
  Case<Stock, Ours>("uniform \"é\"", UNIFORM, false);
  Case<Stock, Ours>("uniform \"é\"", UNIFORM, true);
  Case<Stock, Ours>("stretched", STRETCHED_SOA, false);
  Case<Stock, Ours>("ghosts", GHOSTS, false, std::getenv("KERNEL"));
  Case<Stock, Ours>("permuted", PERMUTED, false);
  Case<Stock, Ours>("straight", STRAIGHT, false);
  Case<Stock, Ours>("curved", CURVED, true);
  Case<Stock, Ours>("tetras", TETRAS, false);
  Case<Stock, Ours>("mixed", MIXED, false);
  Refined();
  Case<tk::filter::flow::Streamline, insitu_tune::Streamline>("lines", UNIFORM, false);

  MPI_Comm alone; // freeing a communicator closes its hooks
  MPI_Comm_split(MPI_COMM_WORLD, rank, 0, &alone);
  auto filter = Made<Ours>(Seeds(0, 1));
  filter.SetCommunicator(alone);
  filter.SetOption("log", "none");
  const DataSet whole = Slab(UNIFORM, 0, CELLS), ours = filter.Execute(whole);
  Compare("alone", Made<Stock>(Seeds(0, 1)).Execute(whole), rank ? DataSet() : ours);
  MPI_Comm_free(&alone);
  MPI_Finalize();
  std::printf("summary|%s\n", filter.GetSummary().c_str());
}
