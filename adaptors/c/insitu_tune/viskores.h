// insitu_tune::ParticleAdvection and insitu_tune::Streamline stand where the flow filters of those
// names stood, in Viskores 1.x or VTK-m 2.x. They run tuned POD on the hook's engine.
//
// Execute is collective. If it fails on any rank, every rank throws an ErrorFilterExecution.
#pragma once

#include "viskores/blocks.h"
#include "viskores/hooks.h"
#include "viskores/output.h"

#include <cstdio>
#include <locale>
#include <sstream>
#include <type_traits>

namespace insitu_tune
{
// The base of the two filters. It inherits the stock filters' setters, and adds the ones below.
class FlowFilter : public tk::filter::flow::FilterParticleAdvection
{
public:
  // Default: the toolkit's communicator, or the world if the toolkit has no MPI.
  void SetCommunicator(MPI_Comm comm) { this->Comm = comm; }

  // A TOML file of the hook's options. Default: INSITU_TUNE_CONFIG's, if that is set.
  void SetConfig(const std::string& path) { this->Config = path; }

  // One of the hook's options, as in ("kernel", "viskores"), ("log", "none") or ("threads", 4).
  void SetOption(const std::string& name, const std::string& text)
  {
    std::string& quoted = this->Options[name] = "\"";
    for (const unsigned char letter : text)
    {
      char code[8];
      std::snprintf(code, sizeof code, "\\u%04x", letter);
      const bool plain = letter >= ' ' && letter != '"' && letter != '\\' && letter != 127;
      quoted += plain ? std::string(1, char(letter)) : std::string(code);
    }
    quoted += '"';
  }

  template <typename T, typename = std::enable_if_t<std::is_arithmetic<T>::value>>
  void SetOption(const std::string& name, T number)
  {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    text.precision(17);
    text << std::boolalpha << number;
    this->Options[name] = text.str();
  }

  // After Execute, on rank 0: a sentence on the time that tuning has saved.
  std::string GetSummary() const { return this->Lasting ? this->Lasting->Summary() : ""; }

protected:
  using Output = tk::cont::DataSet(const insitu_tune_result&, const detail::Seeds&);

  FlowFilter(const char* compute, Output* output)
    : MakeOutput(output)
  {
    this->SetOption("compute", compute);
    if (const char* path = std::getenv("INSITU_TUNE_CONFIG"))
      this->Config = path;
  }

private:
  Output* MakeOutput;
  MPI_Comm Comm = MPI_COMM_NULL;
  std::string Config;
  std::map<std::string, std::string> Options; // as TOML
  detail::SharedHook Lasting;

  tk::cont::DataSet DoExecute(const tk::cont::DataSet& input) override
  {
    return this->Advect(tk::cont::PartitionedDataSet(input));
  }

  tk::cont::PartitionedDataSet DoExecutePartitions(
    const tk::cont::PartitionedDataSet& input) override
  {
    const tk::cont::DataSet output = this->Advect(input);
    return output.GetNumberOfPoints() ? tk::cont::PartitionedDataSet(output)
                                      : tk::cont::PartitionedDataSet();
  }

  tk::cont::DataSet Advect(const tk::cont::PartitionedDataSet& input)
  {
    const MPI_Comm comm = this->Comm == MPI_COMM_NULL ? detail::DefaultCommunicator() : this->Comm;
    detail::Blocks blocks;
    tk::cont::ArrayHandle<tk::Particle> given;
    std::string failure;
    try
    {
      this->Read(input, blocks, given);
    }
    catch (const tk::cont::Error& error)
    {
      failure = error.GetMessage(); // what() adds a stack trace
    }
    catch (const std::exception& error)
    {
      failure = error.what();
    }
    detail::ThrowTogether(comm, failure);

    const detail::Seeds seeds(comm, given, blocks);
    this->Lasting = detail::FindHook(comm, this->Config, this->Toml(), this->NumberOfSteps);
    insitu_tune_hook* hook = this->Lasting->Hook;
    const int64_t cycle = this->Lasting->Calls++;
    detail::Check(insitu_tune_hook_set_steps(hook, this->NumberOfSteps, this->StepSize));
    detail::Check(insitu_tune_hook_set_seeds(
      hook, seeds.Positions.data(), seeds.Numbers.data(), seeds.Numbers.size()));
    detail::Check(insitu_tune_hook_execute(
      hook, blocks.List.data(), int(blocks.List.size()), cycle, double(cycle)));
    const insitu_tune_result* result = insitu_tune_hook_result(hook);
    if (!result)
      throw Error("insitu-tune: this call has no result, because of the option budget or "
                  "time_limit, or for lack of memory");
    return this->MakeOutput(*result, seeds);
  }

  // Checks this rank's input. It makes no collective call.
  void Read(const tk::cont::PartitionedDataSet& input,
            detail::Blocks& blocks,
            tk::cont::ArrayHandle<tk::Particle>& seeds) const
  {
    if (this->SolverType != tk::filter::flow::IntegrationSolverType::RK4_TYPE)
      throw Error("the only solver is RK4");
    if (this->NumberOfSteps == 0)
      throw Error("Number of steps not specified.");
    if (this->StepSize == 0)
      throw Error("Step size not specified.");
    if (this->Seeds.IsValid() && !this->Seeds.IsType<tk::cont::ArrayHandle<tk::Particle>>())
      throw Error("the seeds must be Particles");
    if (this->Seeds.IsValid())
      this->Seeds.AsArrayHandle(seeds);
    const auto portal = seeds.ReadPortal();
    for (tk::Id n = 0; n < portal.GetNumberOfValues(); ++n)
      if (portal.Get(n).GetNumberOfSteps())
        throw Error("a seed has taken steps already; make new Particles from the positions");
    for (const std::string name : { "steps", "step_size", "every" })
      if (this->Options.count(name))
        throw Error("the filter sets the option " + name + " itself");
    for (const tk::cont::DataSet& data : input)
      if (data.GetNumberOfCells())
        blocks.Add(data, this->GetActiveCoordinateSystemIndex(), this->GetFieldFromDataSet(data));
  }

  std::string Toml() const
  {
    auto options = this->Options;
    options["every"] = "1";
    if (this->Config.empty())
      options.emplace("log", "\"cycles.jsonl\"");
    std::string text;
    for (const auto& each : options)
      text += each.first + " = " + each.second + "\n";
    return text;
  }
};

// Returns a vertex for each particle that ended on this rank, with "ids", "steps" and "status".
class ParticleAdvection : public FlowFilter
{
public:
  ParticleAdvection()
    : FlowFilter("ends", detail::EndPoints)
  {
  }
};

// Returns whole polylines, shared out among the ranks, with "ids" and "status" on the cells.
class Streamline : public FlowFilter
{
public:
  Streamline()
    : FlowFilter("streamlines", detail::Polylines)
  {
  }
};
}
