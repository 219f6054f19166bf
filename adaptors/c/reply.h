/* What Python tells C, and the ranks each other. insitu_tune/core/c_reply.py packs a reply alike. */
#ifndef INSITU_TUNE_REPLY_H
#define INSITU_TUNE_REPLY_H

#include "insitu_tune.h"

#include <stdarg.h>
#include <stdio.h>

#define MESSAGE_SIZE 512

typedef struct {
    int64_t status;
    union {
        insitu_tune_settings settings; /* from the tuner */
        struct {                       /* from the hook */
            int64_t next_due; /* the cycles until this one are not due; 0 if that is not known */
            const insitu_tune_result *result;
        };
    };
    char message[MESSAGE_SIZE];
} reply;

/* One rank's part of a cycle. Negative work or idle time is none. */
typedef struct {
    double seconds, work, failed, idle;
} part;

/* Why this thread's latest failed call failed. */
extern __attribute__((visibility("hidden"))) _Thread_local reply latest;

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
