/* What the ranks tell each other. insitu_tune/runtime/embedded.py packs a reply in the same way. */
#ifndef INSITU_TUNE_REPLY_H
#define INSITU_TUNE_REPLY_H

#include "insitu_tune.h"

#include <stdarg.h>
#include <stdio.h>

#define MESSAGE_SIZE 512

typedef struct {
    int64_t status;
    insitu_tune_settings settings;
    char message[MESSAGE_SIZE];
} reply;

/* One rank's part of a cycle. Negative work or idle time is none. */
typedef struct {
    double seconds, work, failed, idle;
} part;

/* Sets the status and the message, and returns the status. */
__attribute__((format(printf, 3, 4)))
static inline int set_error(reply *out, int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out->message, sizeof out->message, format, arguments);
    va_end(arguments);
    out->status = status;
    return status;
}

#endif
