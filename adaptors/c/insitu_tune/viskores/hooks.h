// The hooks behind the filters. They outlive a filter, which is often made anew in each cycle, so
// that the tuner keeps what it has learnt.
#pragma once

#include "toolkit.h"

#include <cstdlib>
#include <map>
#include <memory>
#include <string>

namespace insitu_tune
{
namespace detail
{
inline void Check(int status)
{
  if (status)
    throw Error(std::string("insitu-tune: ") + insitu_tune_message());
}

// If any rank has a message, throws the lowest such rank's on all. Collective.
inline void ThrowTogether(MPI_Comm comm, std::string message)
{
  int rank, size;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  int first = message.empty() ? size : rank;
  MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, comm);
  if (first == size)
    return;
  message.resize(1024);
  MPI_Bcast(&message[0], 1024, MPI_CHAR, first, comm);
  throw Error("insitu-tune: rank " + std::to_string(first) + ": " + message.c_str());
}

// The stock filters' communicator. A program that does not use MPI has it started here.
inline MPI_Comm DefaultCommunicator()
{
  int started, level;
  MPI_Initialized(&started);
  if (!started)
  {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    std::atexit([] {
      int finished;
      MPI_Finalized(&finished);
      if (!finished)
        MPI_Finalize();
    });
  }
#ifdef INSITU_TUNE_TOOLKIT_HAS_MPI
  return INSITU_TUNE_DIY::mpi::mpi_cast(tk::cont::EnvironmentTracker::GetCommunicator().handle());
#else
  return MPI_COMM_WORLD;
#endif
}

struct LastingHook
{
  insitu_tune_hook* Hook = nullptr;
  int64_t Calls = 0;
  std::string LastSummary; // a filter may outlive its communicator

  std::string Summary() const
  {
    return this->Hook ? insitu_tune_hook_summary(this->Hook) : this->LastSummary;
  }

  void Close()
  {
    this->LastSummary = this->Summary();
    insitu_tune_hook_close(&this->Hook);
  }
};

using SharedHook = std::shared_ptr<LastingHook>;

// Returns the hook of these options on `comm`, which is closed when `comm` is freed. Collective.
// A new hook needs `steps`, but they do not tell hooks apart: one tuner serves any count of steps.
inline SharedHook FindHook(MPI_Comm comm,
                           const std::string& config,
                           const std::string& options,
                           tk::Id steps)
{
  struct Hooks
  {
    std::map<std::string, int> Numbers; // by the options; on rank 0, whose options count
    std::map<int, SharedHook> Made;     // by those numbers
  };
  static const int key = [] {
    int made;
    const auto close = [](MPI_Comm, int, void* value, void*) {
      for (auto& each : static_cast<Hooks*>(value)->Made)
        each.second->Close();
      delete static_cast<Hooks*>(value);
      return int(MPI_SUCCESS);
    };
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close, &made, nullptr);
    return made;
  }();
  Hooks* hooks;
  int exists, rank;
  MPI_Comm_get_attr(comm, key, &hooks, &exists);
  if (!exists)
    MPI_Comm_set_attr(comm, key, hooks = new Hooks);
  MPI_Comm_rank(comm, &rank);
  int number = 0;
  if (rank == 0)
    number = hooks->Numbers.emplace(config + '\0' + options, hooks->Numbers.size()).first->second;
  MPI_Bcast(&number, 1, MPI_INT, 0, comm);
  const SharedHook found = hooks->Made.emplace(number, std::make_shared<LastingHook>()).first->second;
  if (found->Hook)
    return found;
  const std::string all = options + "steps = " + std::to_string(steps);
  Check(insitu_tune_hook_create_with(comm, config.c_str(), all.c_str(), &found->Hook));
  return found;
}
}
}
