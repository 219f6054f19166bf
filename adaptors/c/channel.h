/* All of the tuner's MPI, as in insitu_tune/runtime/broadcast.py: a broadcast before each cycle, and
 * the ranks' times up a k-nomial tree after it. A rank that has failed waits for no one: it tells its
 * parent at once, and leaves its children's messages to MPI.
 *
 * Only opening allocates, so no rank can drop out later for want of memory. Functions that take an
 * `error` return a status, and describe any failure there. */
#ifndef INSITU_TUNE_CHANNEL_H
#define INSITU_TUNE_CHANNEL_H

#include "reply.h"

typedef struct channel channel;

#pragma GCC visibility push(hidden)

int mpi_is_running(void);
int cannot_use_mpi(reply *error);

/* Fails on every rank if any passes a status as its `trouble`. All get rank 0's `strict`. */
int channel_open(MPI_Comm comm, int trouble, int *strict, channel **out, reply *error);
int channel_rank(const channel *self);
int channel_size(const channel *self);

/* Gives every rank rank 0's answer, at the same moment. The status is MPI's, not the answer's. */
int channel_announce(channel *self, reply *answer, reply *error);

/* Once after each announcement. With `wait`, rank 0's part becomes that of the whole job, with
 * the mean idle time, and `busiest` the rank that has the most time apart from its idle time.
 * Without `wait`, the part must be a failure. */
int channel_report(channel *self, part *own, int *busiest, int wait, reply *error);

/* Passes on rank 0's last answer. With `wait`, the others receive it in `answer`. It goes straight
 * to each rank: one that does not wait could not pass it down the tree. */
int channel_last_word(channel *self, reply *answer, int wait, reply *error);

/* Waits for no one. */
void channel_close(channel *self);

#pragma GCC visibility pop

#endif
