/* Calls into Python that leave the simulation's process as it was. */
#ifndef INSITU_TUNE_EMBEDDING_H
#define INSITU_TUNE_EMBEDDING_H

#include "reply.h"

#include <signal.h>

typedef struct python_object python_object;

/* Python's signal module takes SIGINT when it is imported, whatever it was told at start. */
typedef struct {
    struct sigaction actions[NSIG];
    int known[NSIG];
} signal_handlers;

#pragma GCC visibility push(hidden)

/* Starts Python if need be, and calls a module's class. Returns NULL if it sets an `error`.
 * A `format` is that of Py_BuildValue, for a tuple. */
python_object *python_create(reply *error, const char *module, const char *name,
                             const char *format, ...);

/* Calls a method that returns a packed reply. */
void python_call(python_object *self, reply *out, const char *name, const char *format, ...);

void python_release(python_object *self);

void save_handlers(signal_handlers *saved);
void restore_handlers(const signal_handlers *saved);

#pragma GCC visibility pop

#endif
