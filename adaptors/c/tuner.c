/* The tuner's MPI, as in insitu_tune/runtime/channel.py: a broadcast before each cycle, and each
 * rank's time straight to rank 0 after it, so that a rank which has failed need wait for no one. */
#define _GNU_SOURCE
#include "decider.h"
#include "knobs.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIMES = 1, LAST_WORD = 2 };

typedef struct {
    double seconds, work, failed;
} part;

/* Messages with their buffers, which must outlive a call that does not wait for them. */
typedef struct mail {
    struct mail *next;
    int count;
    MPI_Request *requests;
    part *parts;
    reply word;
} mail;

struct insitu_tune_tuner {
    MPI_Comm comm;
    int rank, size, strict;
    int in_cycle, abandoned, warned_of_python, warned_of_time;
    insitu_tune_settings baseline;
    decider *decider; /* on rank 0, if Python works */
    reply pending;    /* an error for a strict tuner's next broadcast */
    reply summary;
};

static _Thread_local reply latest;
static mail *unwatched;
static pthread_mutex_t unwatched_lock = PTHREAD_MUTEX_INITIALIZER;

const char *insitu_tune_message(void) { return latest.message; }

insitu_tune_options insitu_tune_default_options(void)
{
    return (insitu_tune_options){.model = "default", .oracle = 2, .learn = 1};
}

static int checked(int mpi_status)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (mpi_status == MPI_SUCCESS)
        return INSITU_TUNE_OK;
    MPI_Error_string(mpi_status, text, &length);
    return set_error(&latest, INSITU_TUNE_ERROR_MPI, "MPI failed: %s", text);
}

static int mpi_is_running(void)
{
    int started = 0, finished = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    return started && !finished;
}

/* The two families' handles differ in type, so any call with one would crash. */
static int cannot_use_mpi(void)
{
    char version[8192] = "";
    int length;
    if (!mpi_is_running())
        return set_error(&latest, INSITU_TUNE_ERROR_MPI, "call MPI_Init before creating a tuner");
    MPI_Get_library_version(version, &length);
#ifdef OPEN_MPI
    const int other = strstr(version, "MPICH") || strstr(version, "Intel(R) MPI");
#else
    /* A Fortran program's Open MPI may be loaded after our own MPI, and so not answer here. */
    if (dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world"))
        strcpy(version, "Open MPI");
    const int other = strstr(version, "Open MPI") != NULL;
#endif
    version[strcspn(version, ",\n")] = 0;
    return other ? set_error(&latest, INSITU_TUNE_ERROR_MPI,
                             "the program runs on %.80s, but insitu_tune was built with another "
                             "MPI; build it with --cmake-arg=-DMPI_C_COMPILER=...", version)
                 : INSITU_TUNE_OK;
}

static int unusable(const insitu_tune_tuner *tuner)
{
    if (!tuner)
        return set_error(&latest, INSITU_TUNE_ERROR_INPUT, "the tuner is null, or closed");
    return mpi_is_running() ? 0 : set_error(&latest, INSITU_TUNE_ERROR_MPI, "MPI has finished");
}

/* Rank 0 has one message with each other rank, and they have one with it. */
static mail *new_mail(const insitu_tune_tuner *tuner)
{
    const size_t count = tuner->rank ? 1 : (size_t)tuner->size - 1;
    mail *post = calloc(1, sizeof *post + (count + 1) * (sizeof(part) + sizeof(MPI_Request)));
    if (!post) {
        set_error(&latest, INSITU_TUNE_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    post->count = (int)count;
    post->parts = (part *)(post + 1);
    post->requests = (MPI_Request *)(post->parts + count + 1);
    for (size_t n = 0; n < count; ++n)
        post->requests[n] = MPI_REQUEST_NULL;
    return post;
}

/* Keeps `post`, if any, until MPI is done with it; and frees what it is done with. */
static void leave_unwatched(mail *post)
{
    pthread_mutex_lock(&unwatched_lock);
    if (post) {
        post->next = unwatched;
        unwatched = post;
    }
    for (mail **link = &unwatched; (post = *link);) {
        int done = 1;
        for (int n = 0; done && n < post->count; ++n)
            MPI_Test(&post->requests[n], &done, MPI_STATUS_IGNORE);
        if (done) {
            *link = post->next;
            free(post);
        } else {
            link = &post->next;
        }
    }
    pthread_mutex_unlock(&unwatched_lock);
}

static int wait_for(mail *post)
{
    int status = INSITU_TUNE_OK;
    for (int n = 0; n < post->count; ++n)
        status = checked(MPI_Wait(&post->requests[n], MPI_STATUS_IGNORE)) ? INSITU_TUNE_ERROR_MPI
                                                                          : status;
    return status;
}

/* Deals with rank 0's own failure to reach Python. Python warns of the model and the log. */
static void survive(insitu_tune_tuner *tuner, reply *answer)
{
    if (answer->status != INSITU_TUNE_ERROR_PYTHON)
        return;
    answer->settings = tuner->baseline;
    if (tuner->strict)
        return;
    if (!tuner->warned_of_python++)
        fprintf(stderr, "insitu-tune: warning: %s; running with the baseline settings\n",
                answer->message);
    answer->status = INSITU_TUNE_OK;
}

/* Gives every rank rank 0's answer, at the same moment, and returns its status. */
static int announce(insitu_tune_tuner *tuner, reply *answer)
{
    if (checked(MPI_Barrier(tuner->comm))
        || checked(MPI_Bcast(answer, offsetof(reply, message), MPI_BYTE, 0, tuner->comm))
        || (answer->status
            && checked(MPI_Bcast(answer->message, MESSAGE_SIZE, MPI_BYTE, 0, tuner->comm)))) {
        answer->settings = tuner->baseline;
        return INSITU_TUNE_ERROR_MPI;
    }
    leave_unwatched(NULL);
    if (answer->status)
        latest = *answer;
    return (int)answer->status;
}

int insitu_tune_create(MPI_Comm comm, const insitu_tune_options *given, insitu_tune_tuner **out)
{
    const insitu_tune_options options = given ? *given : insitu_tune_default_options();
    insitu_tune_tuner own = {.strict = options.strict}, *tuner;
    int between_groups = 0;
    if (out)
        *out = NULL;
    if (cannot_use_mpi())
        return INSITU_TUNE_ERROR_MPI;
    if (comm == MPI_COMM_NULL || MPI_Comm_test_inter(comm, &between_groups) || between_groups)
        return set_error(&latest, INSITU_TUNE_ERROR_INPUT, "comm must be a group with this rank");
    if (checked(MPI_Comm_dup(comm, &own.comm)))
        return INSITU_TUNE_ERROR_MPI;
    MPI_Comm_set_errhandler(own.comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(own.comm, &own.rank);
    MPI_Comm_size(own.comm, &own.size);

    tuner = out ? malloc(sizeof *tuner) : NULL;
    int facts[2] = {!tuner, own.rank == 0 && own.strict};
    int status = checked(MPI_Allreduce(MPI_IN_PLACE, facts, 2, MPI_INT, MPI_MAX, own.comm));
    own.strict = facts[1];
    reply answer = {0};
    if (facts[0]) {
        set_error(&answer, INSITU_TUNE_ERROR_INPUT, "a rank has no place to put the tuner");
    } else if (!status && own.rank == 0 && !find_baseline(&options, &answer)) {
        own.baseline = answer.settings;
        own.decider = decider_start(&options, own.size, &answer);
        survive(&own, &answer);
    }
    if (status || (status = announce(&own, &answer))) {
        if (own.decider)
            decider_close(own.decider, &answer);
        MPI_Comm_free(&own.comm);
        free(tuner);
        return status;
    }
    own.baseline = answer.settings;
    *tuner = own;
    *out = tuner;
    return INSITU_TUNE_OK;
}

/* For the Fortran module. */
int insitu_tune_create_f(MPI_Fint comm, const insitu_tune_options *options, insitu_tune_tuner **out)
{
    return insitu_tune_create(cannot_use_mpi() ? MPI_COMM_NULL : MPI_Comm_f2c(comm), options, out);
}

static int end_cycle(insitu_tune_tuner *tuner, part own, int wait)
{
    mail *post = new_mail(tuner);
    if (!post)
        return INSITU_TUNE_ERROR_MEMORY;
    tuner->in_cycle = 0;
    tuner->abandoned = !wait;
    post->parts[0] = own;
    if (tuner->rank)
        MPI_Isend(post->parts, 3, MPI_DOUBLE, 0, TIMES, tuner->comm, post->requests);
    for (int rank = 1; tuner->rank == 0 && rank < tuner->size; ++rank)
        MPI_Irecv(&post->parts[rank], 3, MPI_DOUBLE, rank, TIMES, tuner->comm,
                  &post->requests[rank - 1]);
    const int status = wait ? wait_for(post) : INSITU_TUNE_OK;
    for (int rank = 1; wait && tuner->rank == 0 && rank < tuner->size; ++rank) {
        const part *theirs = &post->parts[rank];
        own.seconds = fmax(own.seconds, theirs->seconds);
        own.failed = fmax(own.failed, theirs->failed);
        if (theirs->work >= 0)
            own.work = fmax(own.work, 0) + theirs->work;
    }
    leave_unwatched(post);
    if (tuner->decider) {
        reply answer = {0};
        decider_finish(tuner->decider, own.seconds, own.work, own.failed != 0 || status, &answer);
        survive(tuner, &answer);
        if (answer.status)
            tuner->pending = answer;
    }
    return status;
}

int insitu_tune_abandon(insitu_tune_tuner *tuner)
{
    const int status = unusable(tuner);
    return status || !tuner->in_cycle ? status : end_cycle(tuner, (part){0, -1, 1}, 0);
}

int insitu_tune_choose(insitu_tune_tuner *tuner, const insitu_tune_workload *workload,
                       insitu_tune_settings *settings)
{
    if (settings)
        *settings = tuner ? tuner->baseline : (insitu_tune_settings){.delay_send = 1};
    int status = unusable(tuner);
    if (status)
        return status;
    insitu_tune_abandon(tuner);
    reply answer = {.settings = tuner->baseline};
    if (tuner->decider) {
        decider_choose(tuner->decider, workload, &answer);
        survive(tuner, &answer);
    }
    if (tuner->pending.status)
        set_error(&answer, (int)tuner->pending.status, "%s", tuner->pending.message);
    tuner->pending.status = INSITU_TUNE_OK;
    status = announce(tuner, &answer);
    tuner->in_cycle = 1;
    tuner->abandoned = 0;
    if (!settings)
        return set_error(&latest, INSITU_TUNE_ERROR_INPUT, "settings is null");
    *settings = answer.settings;
    return status;
}

/* By its bits: comparing a NaN would spring the simulation's floating-point trap. */
static int is_finite(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 52 & 0x7ff) != 0x7ff;
}

int insitu_tune_record(insitu_tune_tuner *tuner, double seconds, double work)
{
    const int status = unusable(tuner);
    if (status)
        return status;
    if (!tuner->in_cycle)
        return set_error(&latest, INSITU_TUNE_ERROR_INPUT, "record must follow choose");
    if (is_finite(seconds) && is_finite(work) && seconds >= 0)
        return end_cycle(tuner, (part){seconds, work, 0}, 1);
    /* An error on this rank alone would part it from the others. */
    if (!tuner->warned_of_time++)
        fprintf(stderr, "insitu-tune: warning: a cycle's time or work is not a number of use\n");
    return end_cycle(tuner, (part){0, -1, 1}, 1);
}

const char *insitu_tune_summary(insitu_tune_tuner *tuner)
{
    if (!tuner || tuner->rank)
        return "";
    if (!tuner->decider)
        return "Nothing was tuned, since Python could not start.";
    decider_summary(tuner->decider, &tuner->summary);
    return tuner->summary.message;
}

/* Passes on a strict tuner's last error, since no later cycle will. */
static int last_word(insitu_tune_tuner *tuner, const reply *answer)
{
    mail *post = new_mail(tuner);
    if (!post)
        return INSITU_TUNE_ERROR_MEMORY;
    post->word = *answer;
    if (tuner->rank)
        MPI_Irecv(&post->word, sizeof(reply), MPI_BYTE, 0, LAST_WORD, tuner->comm, post->requests);
    for (int rank = 1; tuner->rank == 0 && rank < tuner->size; ++rank)
        MPI_Isend(&post->word, sizeof(reply), MPI_BYTE, rank, LAST_WORD, tuner->comm,
                  &post->requests[rank - 1]);
    int status = tuner->abandoned ? INSITU_TUNE_OK : wait_for(post);
    if (!status && !tuner->abandoned && post->word.status)
        status = (int)(latest = post->word).status;
    leave_unwatched(post);
    return status;
}

int insitu_tune_close(insitu_tune_tuner **handle)
{
    insitu_tune_tuner *tuner = handle ? *handle : NULL;
    if (!tuner)
        return INSITU_TUNE_OK;
    const int running = mpi_is_running();
    int status = running ? insitu_tune_abandon(tuner) : INSITU_TUNE_OK;
    reply answer = {0};
    if (tuner->decider) {
        decider_close(tuner->decider, &answer);
        survive(tuner, &answer);
    }
    if (running && tuner->strict)
        status = last_word(tuner, tuner->pending.status ? &tuner->pending : &answer);
    if (running)
        MPI_Comm_free(&tuner->comm);
    free(tuner);
    *handle = NULL;
    return status;
}
