"""The cpu kernel for a call with `courant`, stop conditions or curved coordinates."""

from insitu_tune.advection.integrate.parts import StepControl
from insitu_tune.advection.kernels.cpu.kernel import CpuKernel


class SplitStepKernel(CpuKernel):
    """See `Kernel`. It is compiled apart, so that a plain call pays for none of these."""

    _control = StepControl
