// What the toolkit's advection worklet needs in order to take only whole steps in a block.
//
// Left alone, it ends a block with a shortened step and stops a slow particle, and both
// would depend on the cut. Here it just stops, and the caller takes the next step.
#pragma once

#include "toolkit.h"

// Where a block lies. The toolkit sees coordinates from its lowest corner, so that float32
// is spent on the block and not on its distance from the origin.
struct Frame
{
  tk::Vec3f_64 Corner;
  tk::Vec3f_64 Extent; // 0 on the axis that a 2-D field lacks
  tk::Vec3f_64 Period; // 0 where the axis does not wrap

  // The image of the corner that `position` counts from.
  ON_DEVICE double CornerFor(double position, int axis) const
  {
    const double corner = this->Corner[axis], period = this->Period[axis];
    return period == 0 ? corner : corner + tk::Floor((position - corner) / period) * period;
  }
};

// The stock locators let NaN through, and then index the field with it.
template <typename Stock>
struct FiniteEvaluatorExec : Stock
{
  explicit FiniteEvaluatorExec(const Stock& stock)
    : Stock(stock)
  {
  }

  template <typename Point, typename Values>
  ON_DEVICE flow::GridEvaluatorStatus Evaluate(const Point& point,
                                               const tk::FloatDefault& time,
                                               Values& values) const
  {
    if (tk::IsFinite(point[0] + point[1] + point[2]))
      return Stock::Evaluate(point, time, values);
    flow::GridEvaluatorStatus status;
    status.SetFail();
    return status;
  }
};

struct FiniteEvaluator : tk::cont::ExecutionObjectBase
{
  using Field = flow::VelocityField<tk::cont::ArrayHandle<tk::Vec3f>>;
  flow::GridEvaluator<Field> Stock;

  auto PrepareForExecution(tk::cont::DeviceAdapterId device, tk::cont::Token& token) const
  {
    return FiniteEvaluatorExec<flow::ExecutionGridEvaluator<Field>>(
      this->Stock.PrepareForExecution(device, token));
  }
};

// The stock stepper samples from GetEvaluationPosition() and adds the step to GetPosition().
// With the latter at zero it returns the step itself, which float32 would lose in a sum.
struct RelativeParticle : tk::Particle
{
  tk::Vec3f InBlock;

  ON_DEVICE explicit RelativeParticle(const tk::Vec3f& inBlock)
    : tk::Particle(tk::Vec3f(0), 0)
    , InBlock(inBlock)
  {
  }

  ON_DEVICE tk::Vec3f GetEvaluationPosition(const tk::FloatDefault&) const { return this->InBlock; }
};

// The worklet's "integral curve". A particle's only state is its float64 position, so
// where a launch happens to end cannot change its path.
struct WholeStepsExec
{
  Frame Block;
  tk::cont::ArrayHandle<tk::Vec3f_64>::WritePortalType Positions;
  tk::cont::ArrayHandle<tk::Int64>::WritePortalType StepsLeft; // negated to stop a particle

  ON_DEVICE RelativeParticle GetParticle(tk::Id index) const
  {
    const tk::Vec3f_64 position = this->Positions.Get(index);
    tk::Vec3f local(0.5f);
    for (int axis = 0; axis < 3; ++axis)
      if (this->Block.Extent[axis] > 0)
        local[axis] = position[axis] - this->Block.CornerFor(position[axis], axis);
    return RelativeParticle(local);
  }

  ON_DEVICE void StepUpdate(tk::Id index,
                            const tk::Particle&,
                            tk::FloatDefault,
                            const tk::Vec3f& step) const
  {
    bool accepted = step != tk::Vec3f(0); // only the caller can tell a stall
    tk::Vec3f_64 position = this->Positions.Get(index);
    for (int axis = 0; axis < 3; ++axis)
      if (this->Block.Extent[axis] > 0)
      {
        const double corner = this->Block.CornerFor(position[axis], axis);
        position[axis] += step[axis];
        const double end = position[axis] - corner;
        accepted = accepted && end > 0 && end < this->Block.Extent[axis];
      }
    if (!accepted)
      return this->Stop(index);
    this->Positions.Set(index, position);
    this->StepsLeft.Set(index, this->StepsLeft.Get(index) - 1);
  }

  ON_DEVICE void StatusUpdate(tk::Id index, const flow::IntegratorStatus& status) const
  {
    if (status.CheckFail())
      this->Stop(index);
  }

  ON_DEVICE bool CanContinue(tk::Id index) const { return this->StepsLeft.Get(index) > 0; }
  ON_DEVICE void PreStepUpdate(tk::Id, const tk::Particle&) const {}

  // The worklet's last call for each particle.
  ON_DEVICE void UpdateTookSteps(tk::Id index, bool) const
  {
    this->StepsLeft.Set(index, -this->StepsLeft.Get(index));
  }

  ON_DEVICE void Stop(tk::Id index) const
  {
    this->StepsLeft.Set(index, -this->StepsLeft.Get(index));
  }
};

struct WholeSteps : tk::cont::ExecutionObjectBase
{
  Frame Block;
  tk::cont::ArrayHandle<tk::Vec3f_64> Positions;
  tk::cont::ArrayHandle<tk::Int64> StepsLeft;

  WholeStepsExec PrepareForExecution(tk::cont::DeviceAdapterId device, tk::cont::Token& token) const
  {
    return { this->Block,
             this->Positions.PrepareForInPlace(device, token),
             this->StepsLeft.PrepareForInPlace(device, token) };
  }
};
