// The cells of an OpenFOAM mesh, in the arrays that an insitu_tune_block points to.
#ifndef INSITU_TUNE_CELL_ARRAYS_H
#define INSITU_TUNE_CELL_ARRAYS_H

#include <insitu_tune.h>

#include "MeshObject.H"
#include "polyMesh.H"

#include <vector>

namespace Foam
{

// cellArrays::New(mesh) returns the mesh's own, which OpenFOAM deletes when the topology changes. A
// function object cannot do that itself: while it is inactive, it hears of no change.
class cellArrays : public MeshObject<polyMesh, TopologicalMeshObject, cellArrays>
{
public:
    TypeNameNoDebug("insituTuneCells");

    // Collective. Hexahedra, prisms, pyramids and tetrahedra keep their type; the other cells
    // become polyhedra.
    explicit cellArrays(const polyMesh& mesh);

    // A block that points into these cells, the mesh's points and the velocity at those points.
    insitu_tune_block block(const pointField& points, const vectorField& velocity) const;

private:
    List<uint8_t> types_;
    std::vector<label> offsets_, connectivity_;
};

} // namespace Foam

#endif
