// The hook's option `mesh_period`, from the cyclic patches of an OpenFOAM mesh.
#ifndef INSITU_TUNE_PERIODS_H
#define INSITU_TUNE_PERIODS_H

#include "polyMesh.H"
#include "wordRes.H"

#include <string>

namespace Foam
{

// Returns the option as TOML, or "" if no axis wraps. Collective.
//
// A cyclic patch wraps an axis if it shifts the mesh by its whole span along that axis. Any other
// patch that the flow goes through and re-enters by is a FatalError, unless it is `ignored`.
std::string periodOption(const polyMesh& mesh, const wordRes& ignored);

} // namespace Foam

#endif
