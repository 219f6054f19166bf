"""A stand-in for NVIDIA's driver library. All of numba-cuda and cuda-python above it is real.

Its GPUs' memory is host memory that only the driver's calls can touch. A launch runs the LLVM code
that numba-cuda gave to NVVM, on the processor, one thread after another, with the parameters as
they were packed. It traps on an address that is the host's. The cubin is built, but never run.
"""

import ctypes
import gc
import mmap
import os
import re
import sys
import traceback
from collections import Counter
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_char_p, c_int, c_uint, c_uint64, c_void_p
from functools import cached_property

import llvmlite.binding as llvm

from tests.support.jobs import job_command, run, succeeded

# cuda-python finds every function through this one.
_LIBRARY = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **function) { *function = find(name); return 0; }
"""
_FUNCTION = CFUNCTYPE(c_int, *[c_uint64] * 6)
_INVALID_VALUE, _OUT_OF_MEMORY, _NO_DEVICE = 1, 2, 100
_CAPABILITY = {75: 8, 76: 0}  # the attributes for its major and minor number
_DEVICE_ORDINAL = 9
_FIRST_CONTEXT, _SPACE = 1000, 1 << 32
_GRID = "ctaid", "tid", "nctaid", "ntid"
_LIBDEVICE = {"fabs": "fabs", "fmin": "minnum", "fmax": "maxnum"}
_POINTER_FROM_ADDRESS = r"(?m)^ *%\S+ = inttoptr (i64 %\S+) to"
_libc = ctypes.CDLL(None)


def build(folder):
    """Return the path of the library that `FakeDriver` stands behind."""
    source, library = folder / "driver.c", folder / "libcuda.so.1"
    source.write_text(_LIBRARY)
    succeeded(run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, source]))
    return library


def on_fake_gpus(library, function, *arguments, ranks=1, gpus=2, env=None):
    """Call `function(comm, driver, *arguments)` on every rank of a new job, which must succeed."""
    env = {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": "", **(env or {})}
    command = job_command(ranks, _rank, library, gpus, function, arguments)
    return succeeded(run(command, env))


def _rank(comm, library, gpus, function, arguments):
    """It skips Python's exit, after which cuda-python would call the driver."""
    from mpi4py import MPI

    try:
        function(comm, FakeDriver(library, gpus), *arguments)
    except BaseException:
        traceback.print_exc()
        comm.Abort(1)
    MPI.Finalize()
    sys.stdout.flush()
    os._exit(0)


def _put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def _int(register):
    return c_int(register).value


class FakeDriver:
    """Make it before numba's CUDA is imported.

    Attributes:
        calls: How often each of the driver's functions was called.
        launches: The `Kernel` of each launch.
        kernels: Those that were loaded.
        allocations: The size and the GPU of each that is live, by its address.
        contexts: The stack of current contexts, as numbers of GPUs.
        capacity: The bytes that can be allocated.
    """

    def __init__(self, library, gpus=2):
        self.calls, self.launches, self.kernels = Counter(), [], []
        self.allocations, self.contexts, self.capacity = {}, [], _SPACE
        self._gpus, self._functions = gpus, []
        self._memory = mmap.mmap(-1, _SPACE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._start = self._end = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._protect(0)
        self._finder = CFUNCTYPE(c_void_p, c_char_p)(self._find)
        slot = c_void_p.in_dll(ctypes.CDLL(str(library)), "find")
        slot.value = ctypes.cast(self._finder, c_void_p).value

    def _find(self, name):
        name = name.decode()

        def call(*registers):
            self.calls[name] += 1
            try:
                method = getattr(self, name)
                return method(*registers[: method.__code__.co_argcount - 1]) or 0
            except BaseException:  # it cannot pass through C
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)

        self._functions.append(_FUNCTION(call))
        return ctypes.cast(self._functions[-1], c_void_p).value

    def _protect(self, access):
        self._access = access
        assert _libc.mprotect(c_void_p(self._start), c_uint64(_SPACE), access) == 0

    @contextmanager
    def _on_gpu(self):
        before = self._access  # the garbage collector can free memory in mid-launch
        self._protect(mmap.PROT_READ | mmap.PROT_WRITE)
        yield
        self._protect(before)

    def _gpu_of(self, address, size=1):
        for start, (length, gpu) in self.allocations.items():
            if start <= address and address + size <= start + length:
                return gpu
        return None

    def _copy(self, target, source, size, *on_gpu):
        assert all(self._gpu_of(address, size) == self.contexts[-1] for address in on_gpu)
        with self._on_gpu():
            ctypes.memmove(target, source, size)

    def cuInit(self):
        return 0 if self._gpus else _NO_DEVICE

    def cuDriverGetVersion(self, version):
        from cuda.bindings import driver

        _put(version, driver.CUDA_VERSION, c_int)

    def cuDeviceGetCount(self, count):
        _put(count, self._gpus, c_int)

    def cuDeviceGet(self, device, number):
        _put(device, _int(number), c_int)

    def cuDeviceGetAttribute(self, value, attribute):
        _put(value, _CAPABILITY[_int(attribute)], c_int)

    def cuDeviceGetName(self, name):
        ctypes.memmove(name, b"fake\0", 5)

    def cuDeviceGetUuid(self, uuid):
        ctypes.memset(uuid, 0, 16)

    def cuDevicePrimaryCtxRetain(self, context, device):
        _put(context, _FIRST_CONTEXT + _int(device))

    def cuCtxGetCurrent(self, context):
        _put(context, _FIRST_CONTEXT + self.contexts[-1] if self.contexts else 0)

    def cuCtxSetCurrent(self, context):
        self.contexts[-1:] = [context - _FIRST_CONTEXT] if context else []

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context - _FIRST_CONTEXT)

    def cuCtxPopCurrent(self, context):
        popped = self.contexts.pop()
        if context:
            _put(context, _FIRST_CONTEXT + popped)

    def cuCtxGetDevice(self, device):
        _put(device, self.contexts[-1], c_int)

    def cuCtxSynchronize(self):
        assert self.contexts

    def cuMemGetInfo(self, free, total):
        _put(free, _SPACE)
        _put(total, _SPACE)

    def cuMemAlloc(self, address, size):
        if size + sum(length for length, _ in self.allocations.values()) > self.capacity:
            return _OUT_OF_MEMORY
        if not size:
            return _INVALID_VALUE
        start, self._end = self._end, self._end + size + -size % 256 + 256
        self.allocations[start] = size, self.contexts[-1]
        with self._on_gpu():
            ctypes.memset(start, 0xFF, self._end - start)
        return _put(address, start)

    def cuMemFree(self, address):
        size, _ = self.allocations.pop(address)
        with self._on_gpu():
            assert ctypes.string_at(address + size, 256) == b"\xff" * 256, "written past its end"
            ctypes.memset(address, 0xFF, size)

    def cuMemcpyHtoD(self, target, source, size):
        self._copy(target, source, size, target)

    def cuMemcpyDtoH(self, target, source, size):
        self._copy(target, source, size, source)

    def cuMemcpyDtoD(self, target, source, size):
        self._copy(target, source, size, target, source)

    def cuPointerGetAttribute(self, value, attribute, address):
        assert _int(attribute) == _DEVICE_ORDINAL
        gpu = self._gpu_of(address)
        return _INVALID_VALUE if gpu is None else _put(value, gpu, c_int)

    def cuLibraryLoadData(self, library, code):
        assert ctypes.string_at(code, 4) == b"\x7fELF"
        _put(library, len(self.kernels) + 1)

    def cuLibraryGetKernel(self, kernel, _library, name):
        self.kernels.append(Kernel(ctypes.string_at(name).decode(), self._start))
        _put(kernel, len(self.kernels))

    def cuKernelGetAttribute(self, value):
        _put(value, 0, c_int)

    def cuLaunchKernelEx(self, configuration, kernel, parameters):
        blocks, *rest = (c_uint * 6).from_address(configuration)
        threads = rest.pop(2)
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            return _INVALID_VALUE
        assert rest == [1] * 4
        assert self.contexts
        self.launches.append(self.kernels[kernel - 1])
        with self._on_gpu():
            return self.launches[-1].run(blocks, threads, parameters)


class Kernel:
    """A kernel's LLVM code, compiled for the processor.

    Attributes:
        name: That of its Python function.
        parameters: How many it takes.
    """

    def __init__(self, symbol, memory):
        from numba.cuda.codegen import CUDACodeLibrary

        libraries = (each for each in gc.get_objects() if type(each) is CUDACodeLibrary)
        library = next(each for each in libraries if each._entry_name == symbol)
        self.name, self.ptx = library.name, library.get_asm_str()
        self.parameters = len(set(re.findall(rf"{symbol}_param_\d+", self.ptx)))
        self._symbol, self._sources, self._memory = symbol, library.llvm_strs, memory

    def run(self, blocks, threads, parameters):
        grid = CFUNCTYPE(None, c_uint64, c_int, c_int)(self._engine.get_function_address("run"))
        grid(parameters, blocks, threads)

    @cached_property
    def _engine(self):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        module = llvm.parse_assembly("")
        for source in self._sources:
            source = re.sub(r"(?m)^(target |!nvvm|@.?llvm\.used).*", "", source)
            source = re.sub(_POINTER_FROM_ADDRESS, r"call void @check(\1) \g<0>", source)
            source = source.replace("llvm.nvvm.read.ptx.sreg.", "").replace("linkonce_odr", "weak")
            for theirs, ours in _LIBDEVICE.items():
                source = source.replace(f'"__nv_{theirs}"', f'"llvm.{ours}.f64"')
            module.link_in(llvm.parse_assembly(f"{source}\ndeclare void @check(i64)"))
        arguments = module.get_function(self._symbol).arguments
        kinds = [re.sub(r"^ptr$", "i8*", str(argument.type)) for argument in arguments]
        module.link_in(llvm.parse_assembly(_grid_code(self._symbol, kinds, self._memory)))
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine


def _grid_code(symbol, kinds, memory):
    """`run` calls the kernel for each thread, last to first, since a GPU promises no order."""
    registers = "\n".join(
        f"@{name} = global i32 0"
        f"  define i32 @{name}.x() {{ %v = load i32, i32* @{name}  ret i32 %v }}"
        for name in _GRID
    )
    unpacking = "\n".join(
        f"%slot{n} = getelementptr i64, i64* %parameters, i64 {n}"
        f"  %address{n} = load i64, i64* %slot{n}  %at{n} = inttoptr i64 %address{n} to {kind}*"
        f"  %v{n} = load {kind}, {kind}* %at{n}"
        for n, kind in enumerate(kinds)
    )
    return f"""
    {registers}
    declare void @{symbol}({", ".join(kinds)})
    define void @run(i64* %parameters, i32 %nctaid, i32 %ntid) {{
      start:
        {unpacking}
        %all = mul i32 %nctaid, %ntid
        br label %thread
      thread:
        %left = phi i32 [%all, %start], [%number, %thread]
        %number = sub i32 %left, 1
        %ctaid = udiv i32 %number, %ntid
        %tid = urem i32 %number, %ntid
        {" ".join(f"store i32 %{name}, i32* @{name}" for name in _GRID)}
        call void @{symbol}({", ".join(f"{kind} %v{n}" for n, kind in enumerate(kinds))})
        %more = icmp ne i32 %number, 0
        br i1 %more, label %thread, label %end
      end:
        ret void
    }}
    declare void @llvm.trap()
    define void @check(i64 %address) {{
        %offset = sub i64 %address, {memory}
        %inside = icmp ult i64 %offset, {_SPACE}
        br i1 %inside, label %good, label %bad
      bad:
        call void @llvm.trap()
        unreachable
      good:
        ret void
    }}"""
