#include "cellArrays.h"

#include "foamVtuCells.H"

namespace Foam
{

static_assert(sizeof(scalar) <= 8, "insitu-tune takes single or double precision");

defineTypeName(cellArrays);

cellArrays::cellArrays(const polyMesh& mesh) : MeshObject(mesh)
{
    // In VTK's legacy list each cell is a count, and then that many numbers. A polyhedron's
    // numbers are a count of faces, and then each face in that same form.
    const vtk::vtuCells cells(mesh, vtk::vtuCells::contentType::LEGACY);
    const label* next = cells.vertLabels().cdata();
    const auto copyPoints = [&] {
        const label count = *next++;
        connectivity_.insert(connectivity_.end(), next, next + count);
        next += count;
    };
    types_ = cells.cellTypes();
    connectivity_.reserve(cells.vertLabels().size() - types_.size());
    offsets_.reserve(types_.size() + 1);
    offsets_.push_back(0);
    for (const uint8_t type : types_) {
        if (type == INSITU_TUNE_POLYHEDRON) {
            const label faces = next[1];
            next += 2;
            for (label face = 0; face < faces; ++face) {
                copyPoints();
                connectivity_.push_back(INSITU_TUNE_END_OF_FACE);
            }
        } else {
            copyPoints();
        }
        offsets_.push_back(connectivity_.size());
    }
}

insitu_tune_block cellArrays::block(const pointField& points, const vectorField& velocity) const
{
    insitu_tune_block block = insitu_tune_default_block();
    block.kind = INSITU_TUNE_UNSTRUCTURED;
    block.type = block.coords_type =
        sizeof(scalar) == 4 ? INSITU_TUNE_FLOAT32 : INSITU_TUNE_FLOAT64;
    block.points[0] = points.size();
    block.strides[0] = block.coords_strides[0] = 3;
    for (int axis = 0; axis < 3 && !points.empty(); ++axis) {
        block.coords[axis] = &points[0][axis];
        block.velocity[axis] = &velocity[0][axis];
    }
    block.cell_count = types_.size();
    block.cell_types = types_.cdata();
    block.index_type = sizeof(label) == 4 ? INSITU_TUNE_INT32 : INSITU_TUNE_INT64;
    block.offsets = offsets_.data();
    block.connectivity = connectivity_.data();
    block.connectivity_size = connectivity_.size();
    return block;
}

} // namespace Foam
