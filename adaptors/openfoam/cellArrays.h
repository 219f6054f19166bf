// The cells of an OpenFOAM mesh, in the arrays that an insitu_tune_block points to.
#ifndef INSITU_TUNE_CELL_ARRAYS_H
#define INSITU_TUNE_CELL_ARRAYS_H

#include <insitu_tune.h>

#include "polyMesh.H"

#include <vector>

class cellArrays
{
public:
    // Collective. Hexahedra, prisms, pyramids and tetrahedra keep their type; the other cells
    // become polyhedra.
    explicit cellArrays(const Foam::polyMesh& mesh);

    // A block that points into these cells, the mesh's points and the velocity at those points.
    insitu_tune_block block(const Foam::pointField& points, const Foam::vectorField& velocity) const;

private:
    Foam::List<uint8_t> types_;
    std::vector<Foam::label> offsets_, connectivity_;
};

#endif
