// This rank's share of the seeds that the filter was given.
#pragma once

#include "blocks.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace insitu_tune
{
namespace detail
{
// The stock filters let every rank pass the whole list, or each its own seeds. Making one is
// collective.
class Seeds
{
public:
  std::vector<double> Positions;
  std::vector<int64_t> Numbers; // the places in a shared list, or else the particles' ids

  Seeds(MPI_Comm comm, const tk::cont::ArrayHandle<tk::Particle>& given, const Blocks& blocks)
  {
    const auto portal = given.ReadPortal();
    uint64_t hash = 14695981039346656037u; // FNV-1a, by words
    for (tk::Id n = 0; n < portal.GetNumberOfValues(); ++n)
    {
      const tk::Particle seed = portal.Get(n);
      this->Numbers.push_back(seed.GetID());
      uint64_t words[4] = { uint64_t(seed.GetID()) };
      for (int axis = 0; axis < 3; ++axis)
      {
        this->Positions.push_back(seed.GetPosition()[axis]);
        memcpy(&words[1 + axis], &this->Positions.back(), 8);
      }
      for (const uint64_t word : words)
        hash = (hash ^ word ^ word >> 32) * 1099511628211u;
    }
    int64_t most[] = { int64_t(hash), ~int64_t(hash), int64_t(this->Numbers.size()) };
    MPI_Allreduce(MPI_IN_PLACE, most, 3, MPI_INT64_T, MPI_MAX, comm);
    if (!most[2])
      throw Error("No seeds provided.");
    if (most[0] == ~most[1])
      this->KeepOwn(comm, blocks.Bounds);
    this->MoveOntoHighFaces(comm, blocks);
  }

  tk::Id IdOf(int64_t number) const
  {
    return static_cast<tk::Id>(this->SharedIds.empty() ? number : this->SharedIds[number]);
  }

private:
  std::vector<int64_t> SharedIds;

  // The toolkit finds a uniform grid's far end in its own precision, and the engine in doubles. A
  // seed between the two is on that face.
  void MoveOntoHighFaces(MPI_Comm comm, const Blocks& blocks)
  {
    double most[3][3]; // for each axis: minus the low end, the high end, and the spacing
    std::fill(most[0], most[0] + 9, -HUGE_VAL);
    for (std::size_t n = 0; n < blocks.List.size(); ++n)
      for (int axis = 0; axis < 3 && !blocks.List[n].coords[0]; ++axis)
      {
        most[axis][0] = std::max(most[axis][0], -blocks.Bounds[n].MinCorner()[axis]);
        most[axis][1] = std::max(most[axis][1], blocks.Bounds[n].MaxCorner()[axis]);
        most[axis][2] = std::max(most[axis][2], blocks.List[n].spacing[axis]);
      }
    MPI_Allreduce(MPI_IN_PLACE, most, 9, MPI_DOUBLE, MPI_MAX, comm);
    for (int axis = 0; axis < 3; ++axis)
    {
      const double low = -most[axis][0], high = most[axis][1], spacing = most[axis][2];
      if (!(low < high && spacing > 0))
        continue;
      const double rounding = 1e-12 * (std::abs(low) + std::abs(high));
      const double face = low + std::round((high - low) / spacing) * spacing - rounding;
      for (std::size_t n = axis; n < 3 * this->Numbers.size(); n += 3)
        if (face < this->Positions[n] && this->Positions[n] <= high)
          this->Positions[n] = face;
    }
  }

  // A seed goes to the lowest rank whose bounds hold it. The engine passes it on if need be.
  void KeepOwn(MPI_Comm comm, const std::vector<tk::Bounds>& blocks)
  {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    this->SharedIds.swap(this->Numbers);
    const std::size_t count = this->SharedIds.size(), chunk = 1 << 24;
    std::vector<int> takers(count);
    double* at = this->Positions.data();
    for (std::size_t n = 0; n < count; ++n)
    {
      const auto holds = [&](const tk::Bounds& box) {
        return box.Contains(tk::Vec3f_64(at[3 * n], at[3 * n + 1], at[3 * n + 2]));
      };
      takers[n] = std::any_of(blocks.begin(), blocks.end(), holds) ? rank : size;
    }
    for (std::size_t first = 0; first < count; first += chunk)
      MPI_Allreduce(
        MPI_IN_PLACE, &takers[first], int(std::min(chunk, count - first)), MPI_INT, MPI_MIN, comm);
    for (std::size_t n = 0; n < count; ++n)
      if (takers[n] % size == rank)
      {
        memmove(at + 3 * this->Numbers.size(), at + 3 * n, 3 * sizeof *at);
        this->Numbers.push_back(n);
      }
  }
};
}
}
