/* The calls of insitu_tune.h: rank 0 asks the decider, and the channel tells the others. */
#include "channel.h"
#include "decider.h"
#include "knobs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct insitu_tune_tuner {
    channel *channel;
    int strict, in_cycle, abandoned, warned_of_python, warned_of_time;
    part own; /* of the open cycle, so far */
    insitu_tune_settings baseline;
    decider *decider; /* on rank 0, if Python works */
    reply pending;    /* an error for a strict tuner's next broadcast */
    reply summary;
};

static const part fresh = {.work = -1, .idle = -1}, failure = {.work = -1, .failed = 1, .idle = -1};
_Thread_local reply latest;

const char *insitu_tune_message(void) { return latest.message; }

insitu_tune_options insitu_tune_default_options(void)
{
    return (insitu_tune_options){.model = "default", .oracle = 2, .learn = 1};
}

static int unusable(const insitu_tune_tuner *tuner)
{
    if (!tuner)
        return set_error(&latest, INSITU_TUNE_ERROR_INPUT, "the tuner is null, or closed");
    return mpi_is_running() ? 0 : set_error(&latest, INSITU_TUNE_ERROR_MPI, "MPI has finished");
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

/* Gives every rank rank 0's answer, and returns its status. */
static int announce(insitu_tune_tuner *tuner, reply *answer)
{
    if (channel_announce(tuner->channel, answer, &latest)) {
        answer->settings = tuner->baseline;
        return INSITU_TUNE_ERROR_MPI;
    }
    if (answer->status)
        latest = *answer;
    return (int)answer->status;
}

int insitu_tune_create(MPI_Comm comm, const insitu_tune_options *given, insitu_tune_tuner **out)
{
    const insitu_tune_options options = given ? *given : insitu_tune_default_options();
    insitu_tune_tuner own = {.strict = options.strict};
    reply answer = {0};
    if (out)
        *out = NULL;
    if (cannot_use_mpi(&latest))
        return INSITU_TUNE_ERROR_MPI;
    insitu_tune_tuner *tuner = malloc(sizeof *tuner);
    const int trouble = !out ? INSITU_TUNE_ERROR_INPUT : !tuner ? INSITU_TUNE_ERROR_MEMORY : 0;
    int status = channel_open(comm, trouble, &own.strict, &own.channel, &latest);
    if (!status && channel_rank(own.channel) == 0 && !find_baseline(&options, &answer)) {
        own.baseline = answer.settings;
        own.decider = decider_start(&options, channel_size(own.channel), &answer);
        survive(&own, &answer);
    }
    if (status || (status = announce(&own, &answer))) {
        if (own.decider)
            decider_close(own.decider, &answer);
        if (own.channel)
            channel_close(own.channel);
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
    const MPI_Comm in_c = cannot_use_mpi(&latest) ? MPI_COMM_NULL : MPI_Comm_f2c(comm);
    return insitu_tune_create(in_c, options, out);
}

static int end_cycle(insitu_tune_tuner *tuner, part own, int wait)
{
    tuner->in_cycle = 0;
    tuner->abandoned = !wait;
    int busiest;
    const int status = channel_report(tuner->channel, &own, &busiest, wait, &latest);
    if (tuner->decider) {
        reply answer = {0};
        decider_finish(tuner->decider, status ? &failure : &own, busiest, &answer);
        survive(tuner, &answer);
        if (answer.status)
            tuner->pending = answer;
    }
    return status;
}

int insitu_tune_abandon(insitu_tune_tuner *tuner)
{
    const int status = unusable(tuner);
    return status || !tuner->in_cycle ? status : end_cycle(tuner, failure, 0);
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
    tuner->own = fresh;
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

/* Marks the cycle as failed. An error on this rank alone would part it from the others. */
static void refuse_number(insitu_tune_tuner *tuner, const char *what)
{
    if (!tuner->warned_of_time++)
        fprintf(stderr, "insitu-tune: warning: a cycle's %s is not a number of use\n", what);
    tuner->own.failed = 1;
}

int insitu_tune_add_idle(insitu_tune_tuner *tuner, double seconds)
{
    const int status = unusable(tuner);
    if (status)
        return status;
    if (!tuner->in_cycle)
        return set_error(&latest, INSITU_TUNE_ERROR_INPUT, "add_idle must follow choose");
    if (is_finite(seconds) && seconds >= 0)
        tuner->own.idle = fmax(tuner->own.idle, 0) + seconds;
    else
        refuse_number(tuner, "idle time");
    return INSITU_TUNE_OK;
}

int insitu_tune_record(insitu_tune_tuner *tuner, double seconds, double work)
{
    const int status = unusable(tuner);
    if (status)
        return status;
    if (!tuner->in_cycle)
        return set_error(&latest, INSITU_TUNE_ERROR_INPUT, "record must follow choose");
    if (!(is_finite(seconds) && is_finite(work) && seconds >= 0))
        refuse_number(tuner, "time or work");
    if (tuner->own.failed)
        return end_cycle(tuner, failure, 1);
    return end_cycle(tuner, (part){seconds, work, 0, fmin(tuner->own.idle, seconds)}, 1);
}

const char *insitu_tune_summary(insitu_tune_tuner *tuner)
{
    if (!tuner || channel_rank(tuner->channel))
        return "";
    if (!tuner->decider)
        return "Nothing was tuned, since Python could not start.";
    decider_summary(tuner->decider, &tuner->summary);
    return tuner->summary.message;
}

/* Passes on a strict tuner's last error, since no later cycle will. */
static int last_word(insitu_tune_tuner *tuner, reply *answer)
{
    const int status = channel_last_word(tuner->channel, answer, !tuner->abandoned, &latest);
    if (status || tuner->abandoned || !answer->status)
        return status;
    latest = *answer;
    return (int)answer->status;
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
    channel_close(tuner->channel);
    free(tuner);
    *handle = NULL;
    return status;
}
