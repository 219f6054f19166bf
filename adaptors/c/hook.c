/* The calls of insitu_tune/hook.h. Every rank runs insitu_tune/hooks/embedded.py, and after each
 * call the ranks agree here on its status. */
#include "channel.h"
#include "embedding.h"

#include <limits.h>
#include <stdlib.h>

#define INTERFACE_VERSION 1
#define ADDRESS(pointer) ((unsigned long long)(uintptr_t)(pointer))

struct insitu_tune_hook {
    MPI_Comm comm;
    python_object *python;
    int64_t last, next_due; /* the cycles after `last` and before `next_due` need no Python */
    int has_passed;         /* whether Python has not heard of `last` */
    const insitu_tune_result *result;
    reply summary;
};

/* Gives every rank the status and the message of the lowest rank that has an error. */
static int agree(MPI_Comm comm, reply *own)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    int failed[2] = {own->status ? rank : INT_MAX, own->status != 0};
    if (mpi_checked(MPI_Allreduce(MPI_IN_PLACE, failed, 2, MPI_INT, MPI_MIN, comm), &latest))
        return INSITU_TUNE_ERROR_MPI;
    if (failed[0] == INT_MAX)
        return INSITU_TUNE_OK;
    if (mpi_checked(MPI_Bcast(own, sizeof *own, MPI_BYTE, failed[0], comm), &latest))
        return INSITU_TUNE_ERROR_MPI;
    if (failed[1])
        return set_error(&latest, (int)own->status, "%s", own->message);
    return set_error(&latest, (int)own->status, "rank %d: %.480s", failed[0], own->message);
}

static int unusable(const insitu_tune_hook *hook)
{
    if (!hook)
        return set_error(&latest, INSITU_TUNE_ERROR_INPUT, "the hook is null, or closed");
    return mpi_is_running() ? 0 : set_error(&latest, INSITU_TUNE_ERROR_MPI, "MPI has finished");
}

/* Python has a communicator of its own, which it must free itself: its state is attached there. */
static void discard(python_object *python, MPI_Comm *comm)
{
    if (python)
        python_call(python, &(reply){0}, "free", "()");
    python_release(python);
    MPI_Comm_free(comm);
}

static int create(MPI_Comm comm, const char *config, const char *options, insitu_tune_hook **out)
{
    insitu_tune_hook own = {0};
    if (cannot_use_mpi(&latest) || duplicate_comm(comm, &own.comm, &latest))
        return (int)latest.status;
    reply answer = {0};
    insitu_tune_hook *hook = malloc(sizeof *hook);
    if (!out)
        set_error(&answer, INSITU_TUNE_ERROR_INPUT, "the place for the hook is null");
    else if (!hook)
        set_error(&answer, INSITU_TUNE_ERROR_MEMORY, "there is no memory for the hook");
    else /* This much makes no collective call, so a rank that fails strands no one. */
        own.python = python_create(&answer, "insitu_tune.hooks.embedded", "Hook", "(iK)",
                                   INTERFACE_VERSION, ADDRESS(PMPI_Init));
    int status = agree(own.comm, &answer);
    if (!status) {
        python_call(own.python, &answer, "open", "(iyy)", (int)MPI_Comm_c2f(own.comm), config,
                    options);
        status = agree(own.comm, &answer);
    }
    if (status) {
        discard(own.python, &own.comm);
        free(hook);
        return status;
    }
    *hook = own;
    *out = hook;
    return INSITU_TUNE_OK;
}

int insitu_tune_hook_create_with(MPI_Comm comm, const char *config, const char *options,
                                 insitu_tune_hook **out)
{
    signal_handlers handlers;
    if (out)
        *out = NULL;
    save_handlers(&handlers);
    const int status = create(comm, config, options, out);
    restore_handlers(&handlers);
    return status;
}

int insitu_tune_hook_create(MPI_Comm comm, const char *config, insitu_tune_hook **out)
{
    return insitu_tune_hook_create_with(comm, config, NULL, out);
}

/* For the Fortran module. */
int insitu_tune_hook_create_f(MPI_Fint comm, const char *config, const char *options,
                              insitu_tune_hook **out)
{
    const MPI_Comm in_c = cannot_use_mpi(&latest) ? MPI_COMM_NULL : MPI_Comm_f2c(comm);
    return insitu_tune_hook_create_with(in_c, config, options, out);
}

int insitu_tune_hook_set_seeds(insitu_tune_hook *hook, const double *positions, const int64_t *ids,
                               int64_t count)
{
    if (unusable(hook))
        return (int)latest.status;
    reply answer = {0};
    python_call(hook->python, &answer, "set_seeds", "(KKL)", ADDRESS(positions), ADDRESS(ids),
                (long long)count);
    return agree(hook->comm, &answer);
}

int insitu_tune_hook_set_steps(insitu_tune_hook *hook, int64_t steps, double step_size)
{
    if (unusable(hook))
        return (int)latest.status;
    reply answer = {0};
    python_call(hook->python, &answer, "set_steps", "(Ld)", (long long)steps, step_size);
    return agree(hook->comm, &answer);
}

int insitu_tune_hook_execute(insitu_tune_hook *hook, const insitu_tune_block *blocks, int count,
                             int64_t cycle, double time)
{
    if (unusable(hook))
        return (int)latest.status;
    hook->result = NULL;
    /* All ranks must stay out of Python, or none: so they compare their cycles first. */
    int64_t most[2] = {cycle, ~cycle};
    if (mpi_checked(MPI_Allreduce(MPI_IN_PLACE, most, 2, MPI_INT64_T, MPI_MAX, hook->comm), &latest))
        return INSITU_TUNE_ERROR_MPI;
    if (most[0] == ~most[1] && cycle >= 0 && hook->last <= cycle && cycle < hook->next_due) {
        hook->last = cycle;
        hook->has_passed = 1;
        return INSITU_TUNE_OK;
    }
    reply answer = {0};
    python_call(hook->python, &answer, "execute", "(KiLdL)", ADDRESS(blocks), count,
                (long long)cycle, time, (long long)(hook->has_passed ? hook->last : -1));
    const int status = agree(hook->comm, &answer);
    hook->last = most[0];
    hook->has_passed = 0;
    hook->next_due = status ? 0 : answer.next_due;
    hook->result = status ? NULL : answer.result;
    return status;
}

int insitu_tune_hook_checkpoint(insitu_tune_hook *hook)
{
    if (unusable(hook))
        return (int)latest.status;
    reply answer = {0};
    python_call(hook->python, &answer, "checkpoint", "()");
    return agree(hook->comm, &answer);
}

const insitu_tune_result *insitu_tune_hook_result(const insitu_tune_hook *hook)
{
    return hook ? hook->result : NULL;
}

int insitu_tune_hook_gather(insitu_tune_hook *hook)
{
    if (unusable(hook))
        return (int)latest.status;
    if (!hook->result)
        return INSITU_TUNE_OK;
    reply answer = {0};
    python_call(hook->python, &answer, "gather", "()");
    const int status = agree(hook->comm, &answer);
    hook->result = status ? NULL : answer.result;
    return status;
}

const char *insitu_tune_hook_summary(insitu_tune_hook *hook)
{
    if (!hook)
        return "";
    python_call(hook->python, &hook->summary, "summary", "()");
    return hook->summary.message;
}

int insitu_tune_hook_close(insitu_tune_hook **handle)
{
    insitu_tune_hook *hook = handle ? *handle : NULL;
    if (!hook)
        return INSITU_TUNE_OK;
    int status = unusable(hook); /* without MPI, Python's part is left; each cycle is on disk */
    if (!status) {
        reply answer = {0};
        python_call(hook->python, &answer, "close", "()");
        status = agree(hook->comm, &answer);
        discard(hook->python, &hook->comm);
    }
    free(hook);
    *handle = NULL;
    return status;
}
