/* Usage: in_c SCENARIO [MODEL]. It checks the tuner's promises, and exits with 1 if one fails. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <insitu_tune.h>
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(truth)                                                                             \
    if (!(truth)) {                                                                              \
        fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #truth, insitu_tune_message());          \
        MPI_Abort(MPI_COMM_WORLD, 1);                                                            \
    }

static const insitu_tune_workload workload = {10000, 1000, INSITU_TUNE_REGION, "é", "lines", 0};
static const int64_t batches[] = {500, 0, 100}, threads[] = {1, 2, 4};
static const insitu_tune_knob knobs[] = {{"threads", threads, 3}, {"batch_size", batches, 3}};
static int rank, starved;

/* While a rank is starved, the library's own allocations fail there. */
static int is_refused(const void *caller)
{
    Dl_info place;
    return starved && dladdr(caller, &place) && strstr(place.dli_fname, "libinsitu_tune");
}

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);

void *malloc(size_t size)
{
    return is_refused(__builtin_return_address(0)) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return is_refused(__builtin_return_address(0)) ? NULL : __libc_calloc(count, size);
}

static insitu_tune_options logged(const char *model)
{
    insitu_tune_options options = insitu_tune_default_options();
    options.model = model;
    options.log = "cycles.jsonl";
    options.knobs = knobs;
    options.knob_count = 2;
    return options;
}

/* Returns the last cycle's settings. Batches of 100 on 4 threads are best. */
static insitu_tune_settings cycles(insitu_tune_tuner *tuner, int count)
{
    insitu_tune_settings settings, theirs;
    for (int cycle = 0; cycle < count; ++cycle) {
        CHECK(insitu_tune_choose(tuner, rank ? NULL : &workload, &settings) == INSITU_TUNE_OK);
        theirs = settings;
        MPI_Bcast(&theirs, sizeof theirs, MPI_BYTE, 0, MPI_COMM_WORLD);
        CHECK(!memcmp(&theirs, &settings, sizeof theirs));
        const double seconds = (settings.batch_size == 100 ? 0.5 : 1) * (1 + 1.0 / settings.extra[0]);
        CHECK(insitu_tune_record(tuner, rank ? seconds : 0.1, 10) == INSITU_TUNE_OK);
    }
    return settings;
}

static void learns(const char *model)
{
    struct sigaction before[32], after;
    for (int n = 1; n < 32; ++n)
        sigaction(n, NULL, &before[n]);
    const int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;
    feenableexcept(traps);
    const insitu_tune_options options = logged(model);
    insitu_tune_tuner *tuner;
    for (int run = 0; run < 2; ++run) {
        CHECK(insitu_tune_create(MPI_COMM_WORLD, &options, &tuner) == INSITU_TUNE_OK);
        const insitu_tune_settings last = cycles(tuner, run ? 1 : 60);
        if (run && rank == 0)
            printf("%d %d\n", (int)last.batch_size, (int)last.extra[0]);
        if (!run && rank == 0)
            puts(insitu_tune_summary(tuner));
        CHECK(!insitu_tune_close(&tuner) && !tuner && !insitu_tune_close(&tuner));
    }
    CHECK(fegetexcept() == traps);
    fedisableexcept(traps);
    for (int n = 1; n < 32; ++n)
        CHECK(!sigaction(n, NULL, &after) && after.sa_handler == before[n].sa_handler);
}

static void strict(const char *model)
{
    insitu_tune_options options = logged(model);
    insitu_tune_tuner *tuner;
    insitu_tune_settings settings;
    options.strict = rank == 0;
    options.log = "/dev/full";
    int status = insitu_tune_create(MPI_COMM_WORLD, &options, &tuner);
    if (!status) {
        cycles(tuner, 1);
        status = insitu_tune_close(&tuner);
    }
    printf("%d %s\n", status, insitu_tune_message());
    CHECK(insitu_tune_choose(tuner, &workload, &settings) == INSITU_TUNE_ERROR_INPUT);
    CHECK(settings.batch_size == 0 && settings.delay_send == 1);
}

/* One rank gives up and closes, while the others are still inside the cycle. */
static void abandons(int culprit)
{
    insitu_tune_options options = logged(NULL);
    insitu_tune_tuner *tuner;
    insitu_tune_settings settings;
    options.strict = 1;
    CHECK(!insitu_tune_create(MPI_COMM_WORLD, &options, &tuner));
    CHECK(insitu_tune_record(tuner, 1, 1) == INSITU_TUNE_ERROR_INPUT);
    CHECK(!insitu_tune_choose(tuner, &workload, &settings));
    CHECK(!insitu_tune_record(tuner, rank ? NAN : 1, INSITU_TUNE_NO_WORK));
    CHECK(!insitu_tune_choose(tuner, &workload, &settings));
    if (rank == culprit) {
        CHECK(!insitu_tune_abandon(tuner) && !insitu_tune_close(&tuner));
        fclose(fopen("left", "w"));
        return;
    }
    while (access("left", F_OK))
        usleep(1000);
    CHECK(!insitu_tune_record(tuner, 1, 1) && !insitu_tune_close(&tuner));
}

/* Each rank in turn gives up, and goes on. In the next cycle it is the slowest and the busiest. */
static void take_turns(void)
{
    const insitu_tune_options options = logged(NULL);
    insitu_tune_tuner *tuner;
    insitu_tune_settings settings;
    int size;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(!insitu_tune_create(MPI_COMM_WORLD, &options, &tuner));
    for (int culprit = 0; culprit < size; ++culprit) {
        CHECK(!insitu_tune_choose(tuner, &workload, &settings));
        CHECK(!(rank == culprit ? insitu_tune_abandon(tuner) : insitu_tune_record(tuner, 9, 1)));
        CHECK(!insitu_tune_choose(tuner, &workload, &settings));
        CHECK(rank != culprit || !insitu_tune_add_idle(tuner, 1));
        /* The later ranks are as busy, and only odd ranks give their work. */
        const double seconds = rank == culprit ? 4 : rank > culprit ? 3 : 2;
        CHECK(!insitu_tune_record(tuner, seconds, rank % 2 ? rank : INSITU_TUNE_NO_WORK));
    }
    CHECK(!insitu_tune_close(&tuner));
}

static void waits(void)
{
    const insitu_tune_options options = logged(NULL);
    const double idle[][2] = {{1, 0}, {-1, 0.5}, {-1, -1}, {9, 0}, {0, NAN}}; /* -1: not given */
    insitu_tune_tuner *tuner;
    insitu_tune_settings settings;
    CHECK(!insitu_tune_create(MPI_COMM_WORLD, &options, &tuner));
    CHECK(insitu_tune_add_idle(tuner, 1) == INSITU_TUNE_ERROR_INPUT);
    for (int cycle = 0; cycle < 5; ++cycle) {
        CHECK(!insitu_tune_choose(tuner, &workload, &settings));
        for (int half = 0; half < 2 && idle[cycle][rank] != -1; ++half)
            CHECK(!insitu_tune_add_idle(tuner, idle[cycle][rank] / 2));
        CHECK(!insitu_tune_record(tuner, 2, INSITU_TUNE_NO_WORK));
    }
    CHECK(!insitu_tune_close(&tuner) && insitu_tune_add_idle(tuner, 1) == INSITU_TUNE_ERROR_INPUT);
}

static void misused(void)
{
    insitu_tune_options options = logged(NULL);
    insitu_tune_tuner *tuner;
    const insitu_tune_knob empty = {"threads", NULL, 0};
    CHECK(insitu_tune_create(MPI_COMM_NULL, NULL, &tuner) == INSITU_TUNE_ERROR_INPUT);
    CHECK(insitu_tune_create(MPI_COMM_WORLD, NULL, rank ? NULL : &tuner) == INSITU_TUNE_ERROR_INPUT);
    options.knobs = &empty;
    options.knob_count = 1;
    CHECK(insitu_tune_create(MPI_COMM_WORLD, &options, &tuner) == INSITU_TUNE_ERROR_INPUT);
    CHECK(!tuner && strstr(insitu_tune_message(), "'threads' needs a value"));
}

static void starves(void)
{
    insitu_tune_options options = logged(NULL);
    insitu_tune_tuner *tuner;
    insitu_tune_settings settings;
    options.strict = 1;
    starved = rank == 1;
    CHECK(insitu_tune_create(MPI_COMM_WORLD, &options, &tuner) == INSITU_TUNE_ERROR_MEMORY);
    starved = 0;
    CHECK(!insitu_tune_create(MPI_COMM_WORLD, &options, &tuner));
    starved = 1;
    for (int culprit = 0; culprit < 2; ++culprit) {
        CHECK(!insitu_tune_choose(tuner, &workload, &settings));
        CHECK(!(rank == culprit ? insitu_tune_abandon(tuner) : insitu_tune_record(tuner, 9, 9)));
        cycles(tuner, 1);
    }
    CHECK(!insitu_tune_close(&tuner));
}

/* For a host that has Python running already. */
int hosted(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    learns(NULL);
    return MPI_Finalize();
}

int main(int argc, char **argv)
{
    insitu_tune_tuner *early;
    if (insitu_tune_create(MPI_COMM_WORLD, NULL, &early) != INSITU_TUNE_ERROR_MPI)
        return 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "learns"))
        learns(argv[2]);
    else if (!strcmp(argv[1], "strict"))
        strict(argv[2]);
    else if (!strcmp(argv[1], "abandons"))
        abandons(atoi(argv[2]));
    else if (!strcmp(argv[1], "starves"))
        starves();
    else if (!strcmp(argv[1], "take_turns"))
        take_turns();
    else if (!strcmp(argv[1], "waits"))
        waits();
    else
        misused();
    CHECK(rank == 0 || !dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
    CHECK(!strcmp(setlocale(LC_CTYPE, NULL), "C"));
    return MPI_Finalize();
}
