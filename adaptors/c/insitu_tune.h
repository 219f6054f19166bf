/* insitu-tune from C and C++. The tuner, below, chooses the settings of your own advection. The
 * hook, in insitu_tune/hook.h, advects too.
 *
 * All calls but insitu_tune_add_idle, _summary and _message are collective, and rank 0's
 * options and workloads count. None aborts. If Python, the model or the log fails, rank 0 warns
 * once and every rank still gets settings; with `strict`, every rank gets the status too. */
#ifndef INSITU_TUNE_H
#define INSITU_TUNE_H

#include <mpi.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    INSITU_TUNE_OK = 0,
    INSITU_TUNE_ERROR_INPUT = 1,
    INSITU_TUNE_ERROR_MODEL = 2,
    INSITU_TUNE_ERROR_LOG = 3,
    INSITU_TUNE_ERROR_PYTHON = 4,
    INSITU_TUNE_ERROR_MPI = 5,
    INSITU_TUNE_ERROR_MEMORY = 6,
    INSITU_TUNE_ERROR_ADVECTION = 7 /* the hook's: a rank failed, or the time limit was passed */
};

#define INSITU_TUNE_WHOLE 0
#define INSITU_TUNE_REGION 1
#define INSITU_TUNE_NO_WORK (-1.0)
#define INSITU_TUNE_MAX_EXTRA 8

typedef struct insitu_tune_tuner insitu_tune_tuner;

/* A setting to tune, and the values that it may take: "batch_size", "delay_send", "launch_size"
 * or one of your own. Those three may list none, to leave their values to the tuner. */
typedef struct {
    const char *name;
    const int64_t *values;
    int count;
} insitu_tune_knob;

typedef struct {
    const char *model;  /* "default", a path, or NULL for none */
    const char *log;    /* the cycle log's path, or NULL */
    const char *kernel; /* labels what is being tuned, or NULL */
    const insitu_tune_knob *knobs; /* without any: batch size and delay send */
    int knob_count;
    int oracle; /* 1 or 2 */
    int learn;
    int strict;
    int seed;
} insitu_tune_options;

typedef struct {
    int64_t particles; /* the job's total */
    int64_t steps;
    int seeding;            /* INSITU_TUNE_WHOLE or INSITU_TUNE_REGION */
    const char *flow_field; /* or NULL */
    const char *name;       /* tells apart the hooks of one job, or NULL */
    double imbalance;       /* the fullest rank's seeds over the mean; 0 is unknown */
} insitu_tune_workload;

typedef struct {
    int64_t batch_size;  /* the most steps a particle takes in one launch; 0 is all */
    int64_t delay_send;  /* 1 or 0 */
    int64_t launch_size; /* the most particles in one launch; 0 is all */
    int64_t extra[INSITU_TUNE_MAX_EXTRA]; /* your own knobs, in the order that you gave them */
} insitu_tune_settings;

/* The shipped model, Oracle II, learning, and no log. */
insitu_tune_options insitu_tune_default_options(void);

/* `options` may be NULL. On failure `*tuner` is NULL, on every rank. */
int insitu_tune_create(MPI_Comm comm, const insitu_tune_options *options,
                       insitu_tune_tuner **tuner);

/* Starts a cycle, on all ranks at once. `settings` are fit to run with whatever the status. */
int insitu_tune_choose(insitu_tune_tuner *tuner, const insitu_tune_workload *workload,
                       insitu_tune_settings *settings);

/* Optional, between choose and record: adds to the time in which this rank waited for others. */
int insitu_tune_add_idle(insitu_tune_tuner *tuner, double seconds);

/* Ends the cycle with this rank's time, and its share of the work or INSITU_TUNE_NO_WORK. */
int insitu_tune_record(insitu_tune_tuner *tuner, double seconds, double work);

/* In place of record, on a rank whose advection failed. It waits for no one, nor does a close
 * that follows. Leaving a cycle without record does the same. */
int insitu_tune_abandon(insitu_tune_tuner *tuner);

/* On rank 0, a sentence on the time that tuning has saved; elsewhere "". The tuner owns it. */
const char *insitu_tune_summary(insitu_tune_tuner *tuner);

/* Frees the tuner, and sets `*tuner` to NULL. Closing that again does nothing. */
int insitu_tune_close(insitu_tune_tuner **tuner);

/* Why this thread's latest failed call failed. */
const char *insitu_tune_message(void);

#ifdef __cplusplus
}
#endif

#include "insitu_tune/hook.h"

#endif
