/* Rank 0's calls into the Python decider, insitu_tune/runtime/embedded.py. */
#ifndef INSITU_TUNE_DECIDER_H
#define INSITU_TUNE_DECIDER_H

#include "embedding.h"

typedef python_object decider;

#pragma GCC visibility push(hidden)

/* Returns NULL if `out` has an error. */
decider *decider_start(const insitu_tune_options *options, int ranks, reply *out);
void decider_choose(decider *self, const insitu_tune_workload *workload, reply *out);
void decider_finish(decider *self, const part *job, int busiest, reply *out);
void decider_summary(decider *self, reply *out);
void decider_close(decider *self, reply *out);

#pragma GCC visibility pop

#endif
