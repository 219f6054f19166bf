"""Load a shared library, even if it needs a newer libstdc++ than this process has.

numpy loads the system's libstdc++, and conda's libraries need their own. A link namespace
of its own (glibc's `dlmopen`) lets a process hold both.
"""

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_long, c_uint, c_void_p

_NEW_NAMESPACE = -1  # LM_ID_NEWLM
_ASK_NAMESPACE = 1  # RTLD_DI_LMID
_KEYS_LENT = 12


def load_library(path: str) -> ctypes.CDLL:
    """Load as usual, or else in a new link namespace. Raise `OSError` if neither works."""
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        if "version `" in str(error) and (library := _load_in_new_namespace(path)):
            return library
        raise


def _load_in_new_namespace(path: str) -> ctypes.CDLL | None:
    process = ctypes.CDLL(None)
    if not hasattr(process, "dlmopen"):
        return None
    dlmopen = ctypes.CFUNCTYPE(c_void_p, c_long, c_char_p, c_int)(("dlmopen", process))
    namespace = c_long()
    threads = dlmopen(_NEW_NAMESPACE, b"libpthread.so.0", os.RTLD_NOW)
    if not threads or process.dlinfo(c_void_p(threads), _ASK_NAMESPACE, byref(namespace)):
        return None
    _lend_thread_keys(process, ctypes.CDLL("libpthread.so.0", handle=threads))
    handle = dlmopen(namespace.value, os.fsencode(path), os.RTLD_NOW)
    return ctypes.CDLL(path, handle=handle) if handle else None


def _lend_thread_keys(ours: ctypes.CDLL, theirs: ctypes.CDLL) -> None:
    """Let the namespace's libc use only the pthread keys that we reserve in our libc.

    Each libc numbers thread-specific keys from 0, but a thread has one set of slots, so
    the library would otherwise overwrite Python's and MPI's values.
    """
    key = c_uint()
    lent: list[int] = []
    while len(lent) < _KEYS_LENT and not ours.pthread_key_create(byref(key), None):
        lent.append(key.value)
    while not theirs.pthread_key_create(byref(key), None):
        pass
    for number in lent:
        theirs.pthread_key_delete(number)
