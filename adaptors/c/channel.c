#define _GNU_SOURCE
#include "channel.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { TIMES = 1, LAST_WORD = 2 };

#ifndef RADIX
#define RADIX 16 /* of the tree, as in broadcast.py */
#endif

/* The figures of a rank and all ranks below it. */
typedef struct {
    part sum;
    double most_busy, busiest_rank;
    double uncollected; /* 1 if a rank failed without its children's figures */
} subtotal;

enum { DOUBLES = sizeof(subtotal) / sizeof(double) };

struct channel {
    channel *next; /* once it is closed */
    MPI_Comm comm;
    int rank, size, children;
    int peers;          /* rank 0 has a last word for each other rank, and they have one from it */
    MPI_Request *times; /* to the parent, then from each child */
    MPI_Request *words; /* one a peer, after `times` in one array */
    reply word;
    subtotal subtotals[]; /* in the order of `times` */
};

/* Closed channels whose buffers MPI may still use. */
static channel *closed;
static pthread_mutex_t closed_lock = PTHREAD_MUTEX_INITIALIZER;

static int checked(int mpi_status, reply *error)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (mpi_status == MPI_SUCCESS)
        return INSITU_TUNE_OK;
    MPI_Error_string(mpi_status, text, &length);
    return set_error(error, INSITU_TUNE_ERROR_MPI, "MPI failed: %s", text);
}

int mpi_is_running(void)
{
    int started = 0, finished = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    return started && !finished;
}

/* The two families' handles differ in type, so any call with one would crash. */
int cannot_use_mpi(reply *error)
{
    char version[8192] = ""; /* MPICH's limit: our own header's may be the lower one */
    int length;
    if (!mpi_is_running())
        return set_error(error, INSITU_TUNE_ERROR_MPI, "call MPI_Init before creating a tuner");
    MPI_Get_library_version(version, &length);
#ifdef OPEN_MPI
    const int other =
        strstr(version, "MPICH") || strstr(version, "MVAPICH") || strstr(version, "Intel(R) MPI");
#else
    /* A Fortran program's Open MPI may be loaded after our own MPI, and so not answer here. */
    if (dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world"))
        strcpy(version, "Open MPI");
    const int other = strstr(version, "Open MPI") != NULL;
#endif
    version[strcspn(version, ",\n")] = 0;
    return other ? set_error(error, INSITU_TUNE_ERROR_MPI,
                             "the program runs on %.80s, but insitu_tune was built with another "
                             "MPI; build it with --cmake-arg=-DMPI_C_COMPILER=...", version)
                 : INSITU_TUNE_OK;
}

/* The rank with its lowest nonzero digit, in base RADIX, set to zero. Not for rank 0. */
static int parent_of(int rank)
{
    int64_t span = RADIX;
    while (rank % span == 0)
        span *= RADIX;
    return (int)(rank - rank % span);
}

/* Children are counted from 0, in the order of their ranks. Returns 0 if there is no such child. */
static int child_of(const channel *self, int n)
{
    int64_t stride = 1;
    for (; n >= RADIX - 1; n -= RADIX - 1)
        stride *= RADIX;
    const int64_t child = self->rank + (n + 1) * stride;
    return self->rank % (stride * RADIX) == 0 && child < self->size ? (int)child : 0;
}

static int count_requests(const channel *self) { return 1 + self->children + self->peers; }

static channel *allocate(MPI_Comm comm)
{
    channel head = {.comm = comm}, *self;
    MPI_Comm_rank(comm, &head.rank);
    MPI_Comm_size(comm, &head.size);
    head.peers = head.rank ? 1 : head.size - 1;
    while (child_of(&head, head.children))
        ++head.children;
    const size_t edges = (size_t)head.children + 1, requests = (size_t)count_requests(&head);
    self = calloc(1, sizeof head + edges * sizeof(subtotal) + requests * sizeof(MPI_Request));
    if (!self)
        return NULL;
    *self = head;
    self->times = (MPI_Request *)(self->subtotals + edges);
    self->words = self->times + edges;
    for (size_t n = 0; n < requests; ++n)
        self->times[n] = MPI_REQUEST_NULL;
    return self;
}

int channel_open(MPI_Comm comm, int trouble, int *strict, channel **out, reply *error)
{
    int between_groups = 0;
    MPI_Comm own;
    if (comm == MPI_COMM_NULL || MPI_Comm_test_inter(comm, &between_groups) || between_groups)
        return set_error(error, INSITU_TUNE_ERROR_INPUT, "comm must be a group with this rank");
    if (checked(MPI_Comm_dup(comm, &own), error))
        return INSITU_TUNE_ERROR_MPI;
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    channel *self = allocate(own);
    int facts[2] = {self ? trouble : INSITU_TUNE_ERROR_MEMORY, self && !self->rank && *strict};
    int status = checked(MPI_Allreduce(MPI_IN_PLACE, facts, 2, MPI_INT, MPI_MAX, own), error);
    if (!status && facts[0])
        status = set_error(error, facts[0], "a rank has no %s for the tuner",
                           facts[0] == INSITU_TUNE_ERROR_MEMORY ? "memory" : "place");
    if (status) {
        MPI_Comm_free(&own);
        free(self);
        return status;
    }
    /* A network may connect two ranks at their first message, which needs both to call MPI. A rank
     * that has failed may never call it again, so the tree is used once now. */
    if (channel_report(self, &(part){0}, &(int){0}, 1, error)) {
        channel_close(self);
        return INSITU_TUNE_ERROR_MPI;
    }
    *strict = facts[1];
    *out = self;
    return INSITU_TUNE_OK;
}

int channel_rank(const channel *self) { return self->rank; }

int channel_size(const channel *self) { return self->size; }

static int wait_for(MPI_Request *requests, int count, reply *error)
{
    int status = INSITU_TUNE_OK;
    for (int n = 0; n < count; ++n)
        if (checked(MPI_Wait(&requests[n], MPI_STATUS_IGNORE), error))
            status = INSITU_TUNE_ERROR_MPI;
    return status;
}

int channel_announce(channel *self, reply *answer, reply *error)
{
    /* Past the barrier every rank has posted its part, so an abandoned cycle's can be finished. */
    const MPI_Comm comm = self->comm;
    const int failed =
        checked(MPI_Barrier(comm), error) || wait_for(self->times, 1 + self->children, error)
        || checked(MPI_Bcast(answer, offsetof(reply, message), MPI_BYTE, 0, comm), error)
        || (answer->status
            && checked(MPI_Bcast(answer->message, MESSAGE_SIZE, MPI_BYTE, 0, comm), error));
    return failed ? INSITU_TUNE_ERROR_MPI : INSITU_TUNE_OK;
}

/* The lowest rank wins a tie, if subtotals are added in the order of their ranks. */
static void add(subtotal *total, const subtotal *more)
{
    total->sum.seconds = fmax(total->sum.seconds, more->sum.seconds);
    total->sum.failed = fmax(total->sum.failed, more->sum.failed);
    total->uncollected = fmax(total->uncollected, more->uncollected);
    if (more->sum.work >= 0)
        total->sum.work = fmax(total->sum.work, 0) + more->sum.work;
    if (more->sum.idle >= 0)
        total->sum.idle = fmax(total->sum.idle, 0) + more->sum.idle;
    if (more->most_busy > total->most_busy) {
        total->most_busy = more->most_busy;
        total->busiest_rank = more->busiest_rank;
    }
}

int channel_report(channel *self, part *own, int *busiest, int wait, reply *error)
{
    subtotal *total = self->subtotals, *theirs = total + 1;
    MPI_Request *sent = self->times, *received = sent + 1;
    int status = INSITU_TUNE_OK;
    *total = (subtotal){*own, own->seconds - fmax(own->idle, 0), self->rank, 0};
    for (int n = 0; !status && n < self->children; ++n)
        status = checked(MPI_Irecv(&theirs[n], DOUBLES, MPI_DOUBLE, child_of(self, n), TIMES,
                                   self->comm, &received[n]), error);
    if (wait && !status && !(status = wait_for(received, self->children, error)))
        for (int n = 0; n < self->children; ++n)
            add(total, &theirs[n]);
    else if (self->children)
        total->sum.failed = total->uncollected = 1;
    *own = total->sum;
    *busiest = (int)total->busiest_rank;
    own->idle /= self->size;
    if (total->uncollected)
        own->work = INSITU_TUNE_NO_WORK;
    if (self->rank == 0)
        return status;
    /* Even after an error, since the parent is waiting. */
    const int posted =
        MPI_Isend(total, DOUBLES, MPI_DOUBLE, parent_of(self->rank), TIMES, self->comm, sent);
    return checked(posted, error) || (wait && wait_for(sent, 1, error)) ? INSITU_TUNE_ERROR_MPI
                                                                        : status;
}

int channel_last_word(channel *self, reply *answer, int wait, reply *error)
{
    int posted = MPI_SUCCESS;
    reply *word = &self->word;
    *word = *answer;
    if (self->rank)
        posted = MPI_Irecv(word, sizeof *word, MPI_BYTE, 0, LAST_WORD, self->comm, self->words);
    for (int rank = 1; !posted && self->rank == 0 && rank < self->size; ++rank)
        posted = MPI_Isend(word, sizeof *word, MPI_BYTE, rank, LAST_WORD, self->comm,
                           &self->words[rank - 1]);
    if (checked(posted, error) || (wait && wait_for(self->words, self->peers, error)))
        return INSITU_TUNE_ERROR_MPI;
    if (wait)
        *answer = *word;
    return INSITU_TUNE_OK;
}

static int is_finished(channel *self)
{
    int done = 1;
    for (int n = 0; done && n < count_requests(self); ++n)
        MPI_Test(&self->times[n], &done, MPI_STATUS_IGNORE);
    return done;
}

void channel_close(channel *self)
{
    if (!mpi_is_running()) {
        free(self);
        return;
    }
    MPI_Comm_free(&self->comm); /* MPI keeps it until its pending operations are done */
    pthread_mutex_lock(&closed_lock);
    self->next = closed;
    closed = self;
    for (channel **link = &closed, *each; (each = *link);) {
        if (is_finished(each)) {
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
    pthread_mutex_unlock(&closed_lock);
}
