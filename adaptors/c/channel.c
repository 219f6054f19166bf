#define _GNU_SOURCE
#include "channel.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { TIMES = 1, LAST_WORD = 2 };
enum { DOUBLES = sizeof(part) / sizeof(double) };

struct channel {
    channel *next; /* once it is closed */
    MPI_Comm comm;
    int rank, size;
    int peers; /* rank 0 has a message with each other rank, and they have one with it */
    MPI_Request *times, *words; /* one of each a peer, in one array */
    reply word;
    part parts[]; /* this rank's own, and on rank 0 the others' */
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

static channel *allocate(MPI_Comm comm)
{
    channel head = {.comm = comm}, *self;
    MPI_Comm_rank(comm, &head.rank);
    MPI_Comm_size(comm, &head.size);
    head.peers = head.rank ? 1 : head.size - 1;
    const size_t parts = (size_t)head.peers + 1, requests = 2 * (size_t)head.peers;
    if (!(self = calloc(1, sizeof head + parts * sizeof(part) + requests * sizeof(MPI_Request))))
        return NULL;
    *self = head;
    self->times = (MPI_Request *)(self->parts + parts);
    self->words = self->times + head.peers;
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
    *strict = facts[1];
    *out = self;
    return INSITU_TUNE_OK;
}

int channel_rank(const channel *self) { return self->rank; }

int channel_size(const channel *self) { return self->size; }

static int wait_for(const channel *self, MPI_Request *requests, reply *error)
{
    int status = INSITU_TUNE_OK;
    for (int n = 0; n < self->peers; ++n)
        if (checked(MPI_Wait(&requests[n], MPI_STATUS_IGNORE), error))
            status = INSITU_TUNE_ERROR_MPI;
    return status;
}

int channel_announce(channel *self, reply *answer, reply *error)
{
    /* Past the barrier every rank has posted its part, so an abandoned cycle's can be finished. */
    const MPI_Comm comm = self->comm;
    const int failed =
        checked(MPI_Barrier(comm), error) || wait_for(self, self->times, error)
        || checked(MPI_Bcast(answer, offsetof(reply, message), MPI_BYTE, 0, comm), error)
        || (answer->status
            && checked(MPI_Bcast(answer->message, MESSAGE_SIZE, MPI_BYTE, 0, comm), error));
    return failed ? INSITU_TUNE_ERROR_MPI : INSITU_TUNE_OK;
}

static double busy(const part *each) { return each->seconds - fmax(each->idle, 0); }

int channel_report(channel *self, part *own, int *busiest, int wait, reply *error)
{
    int posted = MPI_SUCCESS;
    self->parts[0] = *own;
    *busiest = 0;
    if (self->rank)
        posted = MPI_Isend(self->parts, DOUBLES, MPI_DOUBLE, 0, TIMES, self->comm, self->times);
    for (int rank = 1; !posted && self->rank == 0 && rank < self->size; ++rank)
        posted = MPI_Irecv(&self->parts[rank], DOUBLES, MPI_DOUBLE, rank, TIMES, self->comm,
                           &self->times[rank - 1]);
    if (checked(posted, error) || (wait && wait_for(self, self->times, error)))
        return INSITU_TUNE_ERROR_MPI;
    for (int rank = 1; wait && self->rank == 0 && rank < self->size; ++rank) {
        const part *theirs = &self->parts[rank];
        own->seconds = fmax(own->seconds, theirs->seconds);
        own->failed = fmax(own->failed, theirs->failed);
        if (theirs->work >= 0)
            own->work = fmax(own->work, 0) + theirs->work;
        if (theirs->idle >= 0)
            own->idle = fmax(own->idle, 0) + theirs->idle;
        if (busy(theirs) > busy(&self->parts[*busiest]))
            *busiest = rank;
    }
    own->idle /= self->size;
    return INSITU_TUNE_OK;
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
    if (checked(posted, error) || (wait && wait_for(self, self->words, error)))
        return INSITU_TUNE_ERROR_MPI;
    if (wait)
        *answer = *word;
    return INSITU_TUNE_OK;
}

static int is_finished(channel *self)
{
    int done = 1;
    for (int n = 0; done && n < 2 * self->peers; ++n)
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
