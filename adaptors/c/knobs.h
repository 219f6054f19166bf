#ifndef INSITU_TUNE_KNOBS_H
#define INSITU_TUNE_KNOBS_H

#include "reply.h"

/* Checks the options, puts the baseline settings in `out`, and returns its status. */
__attribute__((visibility("hidden"))) int find_baseline(const insitu_tune_options *options,
                                                        reply *out);

#endif
