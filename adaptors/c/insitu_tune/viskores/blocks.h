// Describes data sets as the hook's blocks. An array is copied only if its layout has no strides.
#pragma once

#include "toolkit.h"

#include <string>
#include <vector>

namespace insitu_tune
{
namespace detail
{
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
    const tk::Id3 points = PointCounts(data.GetCellSet());
    tk::Id values = 1, cells = 1;
    for (int axis = 0; axis < 3; ++axis)
    {
      block.points[axis] = points[axis];
      block.strides[axis] = values;
      values *= tk::Max(points[axis] - block.on_cells, tk::Id(1));
      cells *= tk::Max(points[axis] - 1, tk::Id(1));
    }
    if (!this->SetUniform(block, coordinates.GetData()) &&
        !this->SetRectilinear<tk::Float32>(block, coordinates.GetData()) &&
        !this->SetRectilinear<tk::Float64>(block, coordinates.GetData()))
      throw Error("only uniform and rectilinear coordinates can be advected through");
    this->SetVelocity(block, field, values);
    if (data.HasGhostCellField())
      block.ghost_cells = this->Packed<tk::UInt8>(data.GetGhostCellField().GetData(), cells);
    this->List.push_back(block);
    this->Bounds.push_back(coordinates.GetBounds());
  }

private:
  std::vector<tk::cont::UnknownArrayHandle> Kept;

  static tk::Id3 PointCounts(const tk::cont::UnknownCellSet& cells)
  {
    if (cells.IsType<tk::cont::CellSetStructured<3>>())
      return cells.AsCellSet<tk::cont::CellSetStructured<3>>().GetPointDimensions();
    if (!cells.IsType<tk::cont::CellSetStructured<2>>())
      throw Error("only structured cells can be advected through, not " + cells.GetCellSetName());
    const tk::Id2 points = cells.AsCellSet<tk::cont::CellSetStructured<2>>().GetPointDimensions();
    return { points[0], points[1], 1 };
  }

  static void CheckCount(tk::Id found, tk::Id wanted, const std::string& what)
  {
    if (found != wanted)
      throw Error(what + " has " + std::to_string(found) + " values, but its grid needs " +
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
    CheckCount(given.GetNumberOfValues(), count, "an array of coordinates or of ghosts");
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

  void SetVelocity(insitu_tune_block& block, const tk::cont::Field& field, tk::Id values)
  {
    const auto& given = field.GetData();
    CheckCount(given.GetNumberOfValues(), values, "the field " + field.GetName());
    const int components = given.GetNumberOfComponentsFlat();
    if (components != 3 && (components != 2 || block.points[2] > 1))
      throw Error("the field " + field.GetName() + " is not a vector with a component an axis");
    if (this->SetInPlace<tk::Float32>(block, given) || this->SetInPlace<tk::Float64>(block, given))
      return;
    tk::cont::UnknownArrayHandle copy = tk::cont::ArrayHandle<tk::Vec3f_64>();
    if (components == 2)
      copy = tk::cont::ArrayHandle<tk::Vec2f_64>();
    copy.DeepCopyFrom(given);
    this->SetInPlace<tk::Float64>(block, copy);
  }

  // Succeeds if every component is of type T, with one plain stride.
  template <typename T>
  bool SetInPlace(insitu_tune_block& block, const tk::cont::UnknownArrayHandle& given)
  {
    if (!given.IsBaseComponentType<T>())
      return false;
    tk::Id stride = 0;
    for (int n = 0; n < given.GetNumberOfComponentsFlat(); ++n)
    {
      const auto part = given.ExtractComponent<T>(n, tk::CopyFlag::On);
      stride = n ? stride : part.GetStride();
      if (stride < 1 || part.GetStride() != stride || part.GetModulo() || part.GetDivisor() > 1)
        return false;
      this->Kept.emplace_back(part.GetBasicArray());
      block.velocity[n] = part.GetBasicArray().GetReadPointer() + part.GetOffset();
    }
    for (auto& each : block.strides)
      each *= stride;
    block.type = TypeCode<T>();
    return true;
  }
};
}
}
