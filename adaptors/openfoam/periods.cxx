#include "periods.h"

#include "cyclicPolyPatch.H"
#include "wedgePolyPatch.H"

#include <locale>
#include <sstream>

namespace Foam
{
namespace
{

// Returns the axis along which the patch shifts the mesh by its `span`, or -1. Collective.
label wrappedAxis(const cyclicPolyPatch& patch, const vector& span)
{
    // Only the ranks that have some of the patch's faces know its transformation.
    const vectorField& shifts = patch.separation();
    const bool isShift = returnReduceAnd(patch.parallel() && shifts.size() <= 1);
    const vector shift =
        returnReduce(shifts.empty() ? vector::zero : cmptMag(shifts[0]), maxOp<vector>());
    for (direction axis = 0; axis < 3 && isShift; ++axis) {
        vector whole(Zero);
        whole[axis] = span[axis];
        if (mag(shift - whole) < 1e-4 * span[axis]) // the points may be stored with six digits
            return axis;
    }
    return -1;
}

// Decomposing moves a cyclic patch's faces to processorCyclic ones, but it keeps its transformation.
bool isUsed(const polyPatch& patch)
{
    const auto* cyclic = isA<cyclicPolyPatch>(patch);
    return returnReduceOr(patch.size() || (cyclic && (cyclic->separated() || !cyclic->parallel())));
}

} // namespace

std::string periodOption(const polyMesh& mesh, const wordRes& ignored)
{
    const polyBoundaryMesh& patches = mesh.boundaryMesh();
    const vector span = boundBox(mesh.points(), true).span();
    vector period(Zero);
    std::string refused;
    for (label n = 0; n < patches.nNonProcessor(); ++n) { // these are the same on every rank
        const polyPatch& patch = patches[n];
        const bool rejoins = isA<coupledPolyPatch>(patch) || isA<wedgePolyPatch>(patch);
        if (!rejoins || ignored.match(patch.name()) || !isUsed(patch))
            continue;
        const auto* cyclic = isA<cyclicPolyPatch>(patch);
        if (const label axis = cyclic ? wrappedAxis(*cyclic, span) : -1; axis >= 0)
            period[axis] = span[axis];
        else
            refused += (refused.empty() ? "" : " ") + patch.name();
    }
    if (!refused.empty())
        FatalErrorInFunction << "insitu-tune: particles cannot follow the flow through a wedge, an "
                             << "AMI, or a cyclic patch other than a shift by the mesh's span "
                             << "along x, y or z. To let them end where the mesh does, add the "
                             << "entry: ignorePatches (" << refused.c_str() << ");"
                             << exit(FatalError);
    if (cmptMax(period) == 0)
        return "";
    std::ostringstream text;
    text.imbue(std::locale::classic());
    text.precision(17);
    text << "mesh_period = [" << period.x() << ", " << period.y() << ", " << period.z() << "]";
    return text.str();
}

} // namespace Foam
