// An OpenFOAM function object that runs the hook on the solver's own mesh.
#include "cellArrays.h"
#include "periods.h"

#include "addToRunTimeSelectionTable.H"
#include "fvMeshFunctionObject.H"
#include "openfoam_mpi.H"
#include "pointFields.H"
#include "volFields.H"
#include "volPointInterpolation.H"

#include <cfenv>
#include <cstdlib>
#include <list>
#include <set>
#include <string_view>

namespace Foam::functionObjects
{
namespace
{

// Masks the solver's floating-point traps. The hook's own calls do so too; this is for starting
// MPI, and for interpolating a field that has diverged.
class trapsMasked
{
public:
    trapsMasked() { std::feholdexcept(&saved_); }
    ~trapsMasked() { std::fesetenv(&saved_); }

private:
    std::fenv_t saved_;
};

bool mpiHasStarted()
{
    int started;
    MPI_Initialized(&started);
    return started;
}

// The mesh's ranks. A serial run has not started MPI, which the hook needs.
MPI_Comm communicator(const fvMesh& mesh)
{
    if (UPstream::parRun())
        return PstreamUtils::Cast::to_mpi(UPstream::Communicator::lookup(mesh.comm()));
    // OpenFOAM also finalizes it, unless its Pstream library is the dummy one.
    if (!mpiHasStarted() && !UPstream::initNull()) {
        MPI_Init(nullptr, nullptr);
        std::atexit([] { MPI_Finalize(); });
    }
    return MPI_COMM_SELF;
}

fileName configPath(const dictionary& dict, const Time& time)
{
    fileName path = dict.getOrDefault<fileName>("config", "insitu-tune.toml");
    path.expand();
    return path.isAbsolute() ? path : time.globalPath() / path;
}

} // namespace

// The function object. Like streamLine it works in write(), so writeControl says when it advects.
// Its methods are collective.
class insituTune : public fvMeshFunctionObject
{
public:
    TypeName("insituTune");

    // OpenFOAM makes a warning of this constructor's error, unless the entry has `errors strict`.
    insituTune(const word& name, const Time& time, const dictionary& dict)
        : fvMeshFunctionObject(name, time, dict), config_(configPath(dict, time))
    {
        read(dict);
        if (mesh_.boundaryMesh().types().contains("overset"))
            FatalErrorInFunction << "insitu-tune: overset meshes are not supported, since their "
                                 << "cells overlap" << exit(FatalError);
        const std::string period =
            periodOption(mesh_, dict.getOrDefault<wordRes>("ignorePatches", wordRes()));
        const trapsMasked masked;
        const MPI_Comm comm = communicator(mesh_);
        if (insitu_tune_hook_create_with(comm, config_.c_str(), period.c_str(), &hook_))
            FatalErrorInFunction << "insitu-tune: " << insitu_tune_message() << exit(FatalError);
    }

    ~insituTune() override
    {
        if (const char* summary = insitu_tune_hook_summary(hook_); *summary)
            Log << type() << ' ' << name() << ": " << summary << endl;
        if (insitu_tune_hook_close(&hook_))
            warnOnce("closing failed", insitu_tune_message());
    }

    bool read(const dictionary& dict) override
    {
        fieldName_ = dict.getOrDefault<word>("U", "U");
        scalarNames_ = dict.getOrDefault<wordList>("scalars", wordList());
        if (configPath(dict, time_) != config_)
            warnOnce("the new config is not read", "that needs a restart, or a new name");
        return fvMeshFunctionObject::read(dict);
    }

    bool execute() override { return true; }

    bool write() override
    {
        const auto* velocity = findObject<volVectorField>(fieldName_);
        if (!returnReduceAnd(velocity != nullptr))
            return skip("there is no volVectorField named " + fieldName_);
        const trapsMasked masked;
        // Points on the boundary take the boundary's values, and the ranks agree at shared points.
        const tmp<pointVectorField> atPoints =
            volPointInterpolation::New(mesh_).interpolate(*velocity);
        insitu_tune_block block =
            cellArrays::New(mesh_).block(mesh_.points(), atPoints().primitiveField());
        std::list<tmp<pointScalarField>> scalars;
        for (const word& name : scalarNames_) {
            const auto* field = findObject<volScalarField>(name);
            if (!returnReduceAnd(field != nullptr))
                return skip("there is no volScalarField named " + name);
            scalars.push_back(volPointInterpolation::New(mesh_).interpolate(*field));
            const scalar* values = scalars.back()().primitiveField().cdata();
            if (!insitu_tune_set_scalar(&block, name.c_str(), values))
                return skip("there may be eight scalars, with names of up to 63 letters");
        }
        const int blocks = mesh_.nCells() > 0;
        if (insitu_tune_hook_execute(hook_, &block, blocks, time_.timeIndex(), time_.value()))
            return skip(insitu_tune_message());
        return true;
    }

private:
    bool skip(const std::string& cause)
    {
        warnOnce("time " + time_.timeName() + " is skipped, as is any other with this fault", cause);
        return false;
    }

    // Causes that differ only in their numbers share one warning.
    void warnOnce(const std::string& effect, const std::string& cause)
    {
        std::string words;
        for (const char letter : cause)
            if (std::string_view("0123456789+-.e").find(letter) == std::string_view::npos)
                words += letter;
        if (warned_.insert(words).second)
            Info<< "--> FOAM Warning : " << type() << ' ' << name() << ": " << effect.c_str()
                << ": " << cause.c_str() << endl;
    }

    const fileName config_;
    word fieldName_;
    wordList scalarNames_;
    insitu_tune_hook* hook_ = nullptr;
    std::set<std::string> warned_;
};

defineTypeNameAndDebug(insituTune, 0);
addToRunTimeSelectionTable(functionObject, insituTune, dictionary);

} // namespace Foam::functionObjects
