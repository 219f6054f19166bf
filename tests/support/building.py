"""Build programs with the system's compilers, as a user would."""

from tests.support.jobs import run, succeeded

SYSTEM = {"PATH": "/usr/local/bin:/usr/bin:/bin"}  # not the mpich wheel, which has no Fortran


def build(source, folder, *prefixes):
    path = f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}"
    succeeded(run(["cmake", "-S", source, "-B", folder, path], SYSTEM))
    succeeded(run(["cmake", "--build", folder], SYSTEM, timeout=240))
    return folder
