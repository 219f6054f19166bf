// Times Viskores' own ParticleAdvection filter on one core.
//
//   stock_filter FOLDER POINTS_AN_AXIS PARTICLES STEPS STEP_SIZE [MESH]
//
// FOLDER holds `field` (the unit cube, x fastest) and `seeds`, as float32 triples, and
// receives `ends`. Prints the version and the seconds that the filter took. MESH is curvilinear,
// hexahedra or tetrahedra; then FOLDER also holds `points`, and for the last two `cells`, as int64.

#include <viskores/Version.h>
#include <viskores/cont/CellSetSingleType.h>
#include <viskores/cont/DataSetBuilderUniform.h>
#include <viskores/cont/Initialize.h>
#include <viskores/cont/RuntimeDeviceTracker.h>
#include <viskores/filter/flow/ParticleAdvection.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

using viskores::Id;
using viskores::Vec3f_32;

template <typename T = Vec3f_32>
static std::vector<T> Read(const std::string& path, Id count)
{
  std::vector<T> values(count);
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit);
  file.read(reinterpret_cast<char*>(values.data()), count * sizeof(T));
  return values;
}

int main(int argc, char** argv)
{
  if (argc != 6 && argc != 7)
  {
    std::cerr << "usage: stock_filter FOLDER POINTS_AN_AXIS PARTICLES STEPS STEP_SIZE [MESH]\n";
    return 2;
  }
  viskores::cont::Initialize();
  const std::string folder = argv[1];
  const Id points = std::stol(argv[2]);
  viskores::cont::GetRuntimeDeviceTracker().ForceDevice(viskores::cont::DeviceAdapterTagSerial{});

  auto data = viskores::cont::DataSetBuilderUniform::Create(
    viskores::Id3(points), viskores::Vec3f(0), viskores::Vec3f(1.0f / (points - 1)));
  if (argc == 7)
  {
    const auto at = Read(folder + "/points", points * points * points);
    data.AddCoordinateSystem({ data.GetCoordinateSystemName(),
                               viskores::cont::make_ArrayHandle(at, viskores::CopyFlag::On) });
    if (const std::string mesh = argv[6]; mesh != "curvilinear")
    {
      const bool isTetra = mesh == "tetrahedra";
      const Id count = std::filesystem::file_size(folder + "/cells") / sizeof(Id);
      viskores::cont::CellSetSingleType<> cells;
      cells.Fill(at.size(),
                 isTetra ? viskores::CELL_SHAPE_TETRA : viskores::CELL_SHAPE_HEXAHEDRON,
                 isTetra ? 4 : 8,
                 viskores::cont::make_ArrayHandleMove(Read<Id>(folder + "/cells", count)));
      data.SetCellSet(cells);
    }
  }
  data.AddPointField("velocity", Read(folder + "/field", points * points * points));
  std::vector<viskores::Particle> particles;
  for (const auto& seed : Read(folder + "/seeds", std::stol(argv[3])))
    particles.emplace_back(seed, static_cast<Id>(particles.size()));
  auto seeds = viskores::cont::make_ArrayHandle(particles, viskores::CopyFlag::On);

  viskores::filter::flow::ParticleAdvection filter;
  filter.SetActiveField("velocity");
  filter.SetNumberOfSteps(std::stol(argv[4]));
  filter.SetStepSize(std::stof(argv[5]));
  filter.SetSeeds(seeds);
  const auto started = std::chrono::steady_clock::now();
  const auto result = filter.Execute(data);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - started;

  const auto coordinates = result.GetCoordinateSystem().GetDataAsMultiplexer();
  const auto ends = coordinates.ReadPortal();
  std::ofstream file(folder + "/ends", std::ios::binary);
  for (Id n = 0; n < ends.GetNumberOfValues(); ++n)
  {
    const Vec3f_32 end = ends.Get(n);
    file.write(reinterpret_cast<const char*>(&end), sizeof end);
  }
  std::cout << VISKORES_VERSION_FULL << " " << seconds.count() << "\n";
}
