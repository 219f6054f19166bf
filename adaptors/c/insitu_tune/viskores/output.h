// The hook's result as the stock filters' data sets. Seeds outside the mesh are left out, as there.
#pragma once

#include "seeds.h"

namespace insitu_tune
{
namespace detail
{
inline tk::Vec3f PointAt(const double* positions, int64_t row)
{
  const double* at = positions + 3 * row;
  return tk::Vec3f(tk::Vec3f_64(at[0], at[1], at[2]));
}

inline tk::cont::ArrayHandle<tk::Id> Counting(std::size_t count)
{
  std::vector<tk::Id> numbers(count);
  for (std::size_t n = 0; n < count; ++n)
    numbers[n] = static_cast<tk::Id>(n);
  return Moved(numbers);
}

inline tk::cont::DataSet EndPoints(const insitu_tune_result& result, const Seeds& seeds)
{
  std::vector<std::pair<int64_t, int64_t>> order; // a number, and its row
  for (int64_t row = 0; row < result.count; ++row)
    if (result.status[row] != INSITU_TUNE_OUTSIDE)
      order.emplace_back(result.ids[row], row);
  const auto before = [&](const auto& one, const auto& other) {
    const double *first = result.positions + 3 * one.second,
                 *second = result.positions + 3 * other.second;
    return one.first != other.first ? one.first < other.first
                                    : memcmp(first, second, 3 * sizeof *first) < 0;
  };
  std::sort(order.begin(), order.end(), before);
  std::vector<tk::Vec3f> points;
  std::vector<tk::Id> ids, steps;
  std::vector<tk::UInt8> status;
  for (std::size_t n = 0; n < order.size(); ++n)
  {
    // Copies of a seed that several ranks listed end together, and count as one.
    const auto& each = order[n];
    if (n && !before(order[n - 1], each))
      continue;
    points.push_back(PointAt(result.positions, each.second));
    ids.push_back(seeds.IdOf(each.first));
    steps.push_back(static_cast<tk::Id>(result.steps[each.second]));
    status.push_back(result.status[each.second]);
  }
  tk::cont::CellSetSingleType<> cells;
  cells.Fill(static_cast<tk::Id>(ids.size()), tk::CELL_SHAPE_VERTEX, 1, Counting(ids.size()));
  tk::cont::DataSet data;
  data.AddCoordinateSystem(tk::cont::CoordinateSystem("coordinates", Moved(points)));
  data.SetCellSet(cells);
  data.AddPointField("ids", Moved(ids));
  data.AddPointField("steps", Moved(steps));
  data.AddPointField("status", Moved(status));
  return data;
}

inline tk::cont::DataSet Polylines(const insitu_tune_result& result, const Seeds& seeds)
{
  std::vector<tk::Vec3f> points;
  std::vector<tk::Id> ids, offsets{ 0 };
  std::vector<tk::UInt8> status;
  points.reserve(result.path_count ? result.path_offsets[result.path_count] : 0);
  for (int64_t n = 0; n < result.path_count; ++n)
    if (result.path_status[n] != INSITU_TUNE_OUTSIDE)
    {
      for (int64_t row = result.path_offsets[n]; row < result.path_offsets[n + 1]; ++row)
        points.push_back(PointAt(result.path_positions, row));
      offsets.push_back(static_cast<tk::Id>(points.size()));
      ids.push_back(seeds.IdOf(result.path_ids[n]));
      status.push_back(result.path_status[n]);
    }
  std::vector<tk::UInt8> shapes(ids.size(), tk::CELL_SHAPE_POLY_LINE);
  tk::cont::CellSetExplicit<> cells;
  cells.Fill(
    static_cast<tk::Id>(points.size()), Moved(shapes), Counting(points.size()), Moved(offsets));
  tk::cont::DataSet data;
  data.AddCoordinateSystem(tk::cont::CoordinateSystem("coordinates", Moved(points)));
  data.SetCellSet(cells);
  data.AddCellField("ids", Moved(ids));
  data.AddCellField("status", Moved(status));
  return data;
}
}
}
