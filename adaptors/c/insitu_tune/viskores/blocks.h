// Describes data sets as the hook's blocks. An array is copied only if its layout has no strides.
#pragma once

#include "toolkit.h"

#include <algorithm>
#include <string>
#include <vector>

namespace insitu_tune
{
namespace detail
{
template <typename T>
tk::cont::ArrayHandle<T> Moved(std::vector<T>& values)
{
  return tk::cont::make_ArrayHandleMove(std::move(values));
}

// The blocks of one Execute. It keeps alive the arrays that they point to.
class Blocks
{
public:
  std::vector<insitu_tune_block> List;
  std::vector<tk::Bounds> Bounds;

  void Add(const tk::cont::DataSet& data, tk::Id coordinateSystem, const tk::cont::Field& field)
  {
    if (!field.IsPointField() && !field.IsCellField())
      throw Error("the field " + field.GetName() + " must be on points or on cells");
    insitu_tune_block block = insitu_tune_default_block();
    block.on_cells = field.IsCellField();
    const auto coordinates = data.GetCoordinateSystem(coordinateSystem);
    if (!SetStructured(block, data.GetCellSet()))
      this->SetUnstructured(block, data.GetCellSet());
    else if (!this->SetUniform(block, coordinates.GetData()) &&
             !this->SetRectilinear<tk::Float32>(block, coordinates.GetData()) &&
             !this->SetRectilinear<tk::Float64>(block, coordinates.GetData()))
      block.kind = INSITU_TUNE_CURVILINEAR;
    if (block.kind != INSITU_TUNE_GRID)
      this->SetPoints(block, coordinates.GetData(), data.GetCellSet().GetNumberOfPoints());
    this->SetVelocity(block, field, data.GetCellSet());
    this->SetLevelAndGhosts(block, data);
    this->List.push_back(block);
    this->Bounds.push_back(coordinates.GetBounds());
  }

private:
  std::vector<tk::cont::UnknownArrayHandle> Kept;

  // Where each component of an array of vectors starts.
  struct Components
  {
    const void* First[3] = {};
    tk::Id Stride = 0;
    int Type = 0;
  };

  static bool SetStructured(insitu_tune_block& block, const tk::cont::UnknownCellSet& cells)
  {
    using Plane = tk::cont::CellSetStructured<2>;
    using Volume = tk::cont::CellSetStructured<3>;
    for (int axis = 0; axis < 2 && cells.IsType<Plane>(); ++axis)
      block.points[axis] = cells.AsCellSet<Plane>().GetPointDimensions()[axis];
    for (int axis = 0; axis < 3 && cells.IsType<Volume>(); ++axis)
      block.points[axis] = cells.AsCellSet<Volume>().GetPointDimensions()[axis];
    return cells.IsType<Plane>() || cells.IsType<Volume>();
  }

  // The toolkit's shapes have VTK's numbers. Its wedge may be the mirror image of VTK's, which the
  // engine takes as it is.
  void SetUnstructured(insitu_tune_block& block, const tk::cont::UnknownCellSet& given)
  {
    using SingleType = tk::cont::CellSetSingleType<>;
    using Explicit = tk::cont::CellSetExplicit<>;
    const tk::TopologyElementTagCell cell;
    const tk::TopologyElementTagPoint point;
    block.kind = INSITU_TUNE_UNSTRUCTURED;
    block.points[0] = given.GetNumberOfPoints();
    block.cell_count = given.GetNumberOfCells();
    block.index_type = sizeof(tk::Id) == 4 ? INSITU_TUNE_INT32 : INSITU_TUNE_INT64;
    tk::cont::ArrayHandle<tk::Id> connectivity;
    if (given.IsType<SingleType>())
    {
      block.cell_type = given.GetCellShape(0);
      connectivity = given.AsCellSet<SingleType>().GetConnectivityArray(cell, point);
    }
    else
    {
      const Explicit cells = given.IsType<Explicit>() ? given.AsCellSet<Explicit>() : Listed(given);
      block.cell_types =
        this->Packed<tk::UInt8>(cells.GetShapesArray(cell, point), block.cell_count);
      block.offsets =
        this->Packed<tk::Id>(cells.GetOffsetsArray(cell, point), block.cell_count + 1);
      connectivity = cells.GetConnectivityArray(cell, point);
    }
    block.connectivity_size = connectivity.GetNumberOfValues();
    block.connectivity = this->Packed<tk::Id>(connectivity, block.connectivity_size);
  }

  // Copies any kind of cell set, such as a permutation.
  static tk::cont::CellSetExplicit<> Listed(const tk::cont::UnknownCellSet& given)
  {
    std::vector<tk::UInt8> shapes;
    std::vector<tk::Id> connectivity, offsets{ 0 };
    for (tk::Id n = 0, count = given.GetNumberOfCells(); n < count; ++n)
    {
      shapes.push_back(given.GetCellShape(n));
      offsets.push_back(offsets[n] + given.GetNumberOfPointsInCell(n));
      connectivity.resize(offsets.back());
      given.GetCellPointIds(n, connectivity.data() + offsets[n]);
    }
    tk::cont::CellSetExplicit<> cells;
    cells.Fill(given.GetNumberOfPoints(), Moved(shapes), Moved(connectivity), Moved(offsets));
    return cells;
  }

  static void CheckCount(tk::Id found, tk::Id wanted, const std::string& what)
  {
    if (found != wanted)
      throw Error(what + " has " + std::to_string(found) + " values, but its mesh needs " +
                  std::to_string(wanted));
  }

  template <typename T>
  static int TypeCode()
  {
    return sizeof(T) == 4 ? INSITU_TUNE_FLOAT32 : INSITU_TUNE_FLOAT64;
  }

  template <typename T>
  const T* Packed(const tk::cont::UnknownArrayHandle& given, tk::Id count)
  {
    CheckCount(given.GetNumberOfValues(), count, "an array of coordinates, cells or ghosts");
    tk::cont::ArrayHandleBasic<T> array;
    tk::cont::ArrayCopyShallowIfPossible(given, array);
    this->Kept.emplace_back(array);
    return array.GetReadPointer();
  }

  bool SetUniform(insitu_tune_block& block, const tk::cont::UnknownArrayHandle& coordinates)
  {
    using Uniform = tk::cont::ArrayHandleUniformPointCoordinates;
    if (!coordinates.IsType<Uniform>())
      return false;
    const auto portal = coordinates.AsArrayHandle<Uniform>().ReadPortal();
    if (block.points[2] == 1 && portal.GetDimensions()[2] > 1)
      throw Error("a grid of two dimensions must lie in x and y");
    for (int axis = 0; axis < 3; ++axis)
    {
      CheckCount(portal.GetDimensions()[axis], block.points[axis], "an axis of the coordinates");
      block.origin[axis] = portal.GetOrigin()[axis];
      block.spacing[axis] = portal.GetSpacing()[axis];
    }
    return true;
  }

  template <typename T>
  bool SetRectilinear(insitu_tune_block& block, const tk::cont::UnknownArrayHandle& coordinates)
  {
    using Line = tk::cont::ArrayHandle<T>;
    using Product = tk::cont::ArrayHandleCartesianProduct<Line, Line, Line>;
    if (!coordinates.IsType<Product>())
      return false;
    const Product product = coordinates.AsArrayHandle<Product>();
    const Line lines[] = { product.GetFirstArray(),
                           product.GetSecondArray(),
                           product.GetThirdArray() };
    for (int axis = 0; axis < 3; ++axis)
      block.coords[axis] = this->Packed<T>(lines[axis], block.points[axis]);
    block.coords_type = TypeCode<T>();
    return true;
  }

  void SetPoints(insitu_tune_block& block, const tk::cont::UnknownArrayHandle& given, tk::Id count)
  {
    CheckCount(given.GetNumberOfValues(), count, "the coordinate system");
    if (given.GetNumberOfComponentsFlat() != 3)
      throw Error("the coordinate system must have three components");
    const Components found = this->ComponentsOf(given);
    block.coords_type = found.Type;
    for (int64_t axis = 0, stride = found.Stride; axis < 3; stride *= block.points[axis++])
    {
      block.coords[axis] = found.First[axis];
      block.coords_strides[axis] = stride;
    }
  }

  void SetVelocity(insitu_tune_block& block,
                   const tk::cont::Field& field,
                   const tk::cont::UnknownCellSet& cells)
  {
    const auto& given = field.GetData();
    const tk::Id count = block.on_cells ? cells.GetNumberOfCells() : cells.GetNumberOfPoints();
    CheckCount(given.GetNumberOfValues(), count, "the field " + field.GetName());
    const int components = given.GetNumberOfComponentsFlat();
    if (components != 3 && (components != 2 || block.points[2] > 1))
      throw Error("the field " + field.GetName() + " is not a vector with a component an axis");
    const Components found = this->ComponentsOf(given);
    block.type = found.Type;
    int64_t stride = found.Stride;
    for (int axis = 0; axis < 3; ++axis)
    {
      block.velocity[axis] = found.First[axis];
      block.strides[axis] = stride;
      stride *= std::max<int64_t>(block.points[axis] - block.on_cells, 1);
    }
  }

  // The toolkit's AmrArrays filter gives the levels, and blanks the cells that a finer level
  // covers. The engine needs those cells, so they are no ghosts.
  void SetLevelAndGhosts(insitu_tune_block& block, const tk::cont::DataSet& data)
  {
    const tk::Id cells = data.GetNumberOfCells();
    const bool isPatch = block.kind == INSITU_TUNE_GRID && data.HasCellField("vtkAmrLevel");
    if (isPatch)
      block.level = *this->Packed<tk::Id>(data.GetCellField("vtkAmrLevel").GetData(), cells);
    if (!data.HasGhostCellField())
      return;
    block.ghost_cells = this->Packed<tk::UInt8>(data.GetGhostCellField().GetData(), cells);
    if (!isPatch)
      return;
    std::vector<tk::UInt8> flags(block.ghost_cells, block.ghost_cells + cells);
    for (auto& flag : flags)
      flag &= ~tk::CellClassification::Blanked;
    block.ghost_cells = this->Packed<tk::UInt8>(Moved(flags), cells);
  }

  Components ComponentsOf(const tk::cont::UnknownArrayHandle& given)
  {
    Components found;
    if (this->FindInPlace<tk::Float32>(given, found) ||
        this->FindInPlace<tk::Float64>(given, found))
      return found;
    tk::cont::UnknownArrayHandle copy = tk::cont::ArrayHandle<tk::Vec3f_64>();
    if (given.GetNumberOfComponentsFlat() == 2)
      copy = tk::cont::ArrayHandle<tk::Vec2f_64>();
    else if (given.IsBaseComponentType<tk::Float32>()) // the engine allows for their rounding
      copy = tk::cont::ArrayHandle<tk::Vec3f_32>();
    copy.DeepCopyFrom(given);
    return this->ComponentsOf(copy);
  }

  // Succeeds if every component is of type T, with one plain stride.
  template <typename T>
  bool FindInPlace(const tk::cont::UnknownArrayHandle& given, Components& found)
  {
    if (!given.IsBaseComponentType<T>())
      return false;
    for (int n = 0; n < given.GetNumberOfComponentsFlat(); ++n)
    {
      const auto part = given.ExtractComponent<T>(n, tk::CopyFlag::On);
      const tk::Id stride = found.Stride = n ? found.Stride : part.GetStride();
      if (stride < 1 || part.GetStride() != stride || part.GetModulo() || part.GetDivisor() > 1)
        return false;
      this->Kept.emplace_back(part.GetBasicArray());
      found.First[n] = part.GetBasicArray().GetReadPointer() + part.GetOffset();
    }
    found.Type = TypeCode<T>();
    return true;
  }
};
}
}
