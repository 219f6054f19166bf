/* Runs the hook on a cut of one flow, whose arithmetic is exact. Usage: hook LAYOUT [FAULT].
 * The layout "meshes" runs a linear flow through each other kind of mesh instead.
 * Rank 0 prints each result, gathered. Every rank prints each error. */
#define _GNU_SOURCE
#include <fenv.h>
#include <insitu_tune.h>
#include <math.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

/* Built programs depend on these. A block may grow only if the library still takes this size. */
_Static_assert(sizeof(insitu_tune_scalar) == 128, "a scalar is frozen");
_Static_assert(offsetof(insitu_tune_block, scalars) == 344, "a block's members are frozen");
_Static_assert(sizeof(insitu_tune_block) == 1368, "see _struct_at in c_blocks.py");
_Static_assert(offsetof(insitu_tune_result, path_samples) == 208, "a result's members are frozen");

enum { NX = 8, NY = 13, NZ = 9 }; /* a block's cells along x; the points along y and z */
static int rank, ranks;
static const char *layout, *fault = "";
static insitu_tune_hook *hook;

static int is(const char *word) { return strstr(layout, word) != NULL; }

static int at_fault(const char *word) { return rank == ranks - 1 && !strcmp(fault, word); }

static int report(const char *call, int status)
{
    if (status)
        printf("error %s %d %s\n", call, status, insitu_tune_message());
    fflush(stdout);
    return status;
}

/* There are two blocks a rank, along x. Ghosts hold NaN. */
static insitu_tune_block make_block(int number, int cycle)
{
    insitu_tune_block block = insitu_tune_default_block();
    const int ghosts = is("ghosts"), cells = is("cells"), single = is("single");
    const int first[3] = {number * NX - ghosts, -ghosts, -ghosts};
    const int points[3] = {NX + 1 + 2 * ghosts, NY + 2 * ghosts, NZ + 2 * ghosts};
    int n[3];
    for (int a = 0; a < 3; ++a) {
        block.points[a] = points[a];
        n[a] = points[a] - cells;
        block.origin[a] = first[a] / 8.0;
        block.spacing[a] = 1 / 8.0;
        block.ghosts[a][0] = block.ghosts[a][1] = ghosts;
        double *line = malloc(points[a] * sizeof *line);
        for (int i = 0; i < points[a]; ++i)
            line[i] = (first[a] + i) / 8.0;
        block.coords[a] = is("coords") ? line : NULL;
    }
    const int count = n[0] * n[1] * n[2], width = single ? 4 : 8;
    int strides[3] = {1, n[0], n[0] * n[1]}, apart = count;
    if (is("interleaved")) { /* with k fastest, and a fourth variable */
        strides[2] = 4, strides[1] = 4 * n[2], strides[0] = 4 * n[2] * n[1], apart = 1;
        for (int a = 0; a < 3; ++a)
            block.strides[a] = strides[a];
    }
    char *values = malloc(4 * count * width);
    for (int m = 0; m < count; ++m) {
        const int at[3] = {m % n[0], m / n[0] % n[1], m / n[0] / n[1]};
        double x[3];
        int is_ghost = 0, place = 0;
        for (int a = 0; a < 3; ++a) {
            x[a] = (first[a] + at[a] + cells / 2.0) / 8;
            is_ghost |= at[a] < ghosts || at[a] >= n[a] - ghosts;
            place += at[a] * strides[a];
        }
        const double v[3] = {(0.75 - x[1]) * 4, (x[0] - 2) * x[2], (cycle - 4) / 64.0};
        for (int c = 0; c < 3; ++c)
            if (single)
                ((float *)values)[place + c * apart] = is_ghost ? NAN : (float)v[c];
            else
                ((double *)values)[place + c * apart] = is_ghost ? NAN : v[c];
    }
    for (int c = 0; c < 3; ++c)
        block.velocity[c] = values + c * apart * width;
    block.type = single ? INSITU_TUNE_FLOAT32 : INSITU_TUNE_FLOAT64;
    block.on_cells = cells;
    insitu_tune_set_scalar(&block, "u", NULL);
    memcpy(insitu_tune_set_scalar(&block, "u", values)->strides, block.strides, sizeof block.strides);
    return block;
}

static void spoil(insitu_tune_block *block)
{
    if (at_fault("null"))
        block->velocity[2] = NULL;
    if (at_fault("unmapped"))
        block->velocity[0] = (void *)4096;
    if (at_fault("stride"))
        block->strides[0] = 1, block->strides[1] = 0, block->strides[2] = 1000;
    if (at_fault("type"))
        block->type = 9;
    if (at_fault("zeroed"))
        memset(block, 0, sizeof *block);
    if (at_fault("device"))
        block->on_device = 1;
}

static void print_doubles(const char *name, int cycle, const double *values, int64_t count)
{
    printf("%s %d", name, cycle);
    for (int64_t n = 0; n < count; ++n)
        printf(" %.17g", values[n]);
    puts("");
}

static void print_result(int cycle)
{
    const insitu_tune_result *r = insitu_tune_hook_result(hook);
    if (!r)
        return;
    int64_t count = r->count;
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    report("gather", insitu_tune_hook_gather(hook));
    r = insitu_tune_hook_result(hook);
    if (r->count != (rank ? 0 : count))
        MPI_Abort(MPI_COMM_WORLD, 3);
    if (r->count) {
        printf("ids %d", cycle);
        for (int64_t n = 0; n < r->count; ++n)
            printf(" %lld %lld %d", (long long)r->ids[n], (long long)r->steps[n], r->status[n]);
        puts("");
        print_doubles("ends", cycle, r->positions, 3 * r->count);
    }
    if (r->path_count)
        print_doubles("paths", cycle, r->path_positions, 3 * r->path_offsets[r->path_count]);
    if (r->count && r->sample_count)
        print_doubles("samples", cycle, r->samples, r->sample_count * r->count);
    if (r->path_count && r->sample_count)
        print_doubles("along", cycle, r->path_samples,
                      r->sample_count * r->path_offsets[r->path_count]);
    if (r->ftle)
        print_doubles("ftle", cycle, r->ftle,
                      r->ftle_points[0] * r->ftle_points[1] * r->ftle_points[2]);
}

static void run(int cycle)
{
    insitu_tune_block blocks[2] = {make_block(2 * rank, cycle), make_block(2 * rank + 1, cycle)};
    if (cycle == 0)
        spoil(&blocks[1]);
    const int lost = cycle == 0 && at_fault("blocks");
    const int said = at_fault("silent") ? 0 : cycle == 0 && at_fault("cycle") ? -1 : cycle;
    report("execute", insitu_tune_hook_execute(hook, lost ? NULL : blocks, 2, said, cycle / 8.0));
    print_result(cycle);
}

static void run_alone(const insitu_tune_block *blocks, int count)
{
    const double seed[] = {1, 0.75, 0.5};
    report("close", insitu_tune_hook_close(&hook));
    report("create", insitu_tune_hook_create(MPI_COMM_WORLD, "hook.toml", &hook));
    report("seeds", insitu_tune_hook_set_seeds(hook, seed, NULL, rank));
    report("execute", insitu_tune_hook_execute(hook, blocks, count, 0, 0));
    print_result(0);
}

enum { SIDE = 5, POINTS = SIDE * SIDE * SIDE, CUBES = (SIDE - 1) * (SIDE - 1) * (SIDE - 1) };
typedef struct {
    double x[3], v[3];
} node;

/* Fills a lattice, and returns it as a uniform grid. */
static insitu_tune_block lattice(node *nodes, double x, double y, double spacing, double warp)
{
    insitu_tune_block block = insitu_tune_default_block();
    block.origin[0] = x, block.origin[1] = y;
    for (int n = 0; n < POINTS; ++n) {
        const double a = x + n % SIDE * spacing, b = y + n / SIDE % SIDE * spacing;
        const double c = n / SIDE / SIDE * spacing, p = a + warp * b * c, q = b + warp * a * c / 4;
        nodes[n] = (node){{p, q, c}, {(0.75 - q) * 4, (p - 2) / 4, 0.0625}};
    }
    for (int a = 0; a < 3; ++a) {
        block.points[a] = SIDE;
        block.spacing[a] = spacing;
        block.velocity[a] = &nodes->v[a];
        block.strides[a] = a ? SIDE * block.strides[a - 1] : 6;
    }
    return block;
}

static void run_meshes(void)
{
    node coarse[POINTS], fine[POINTS];
    insitu_tune_block levels[] = {lattice(coarse, 2 * rank, 0, 0.5, 0),
                                  lattice(fine, 1 + rank, 0, 0.25, 0)};
    levels[1].level = 1;
    run_alone(levels, 2);

    insitu_tune_block block = lattice(coarse, 2 * rank, 0, 0.5, 0.125);
    block.kind = INSITU_TUNE_CURVILINEAR;
    for (int a = 0; a < 3; ++a) {
        block.coords[a] = &coarse->x[a];
        block.coords_strides[a] = block.strides[a];
        block.velocity_shape[a] = SIDE;
    }
    run_alone(&block, 1);

    /* Rank 0 has hexahedra. On rank 1 every other cell is a polyhedron of the same shape. */
    lattice(coarse, 2 * rank, 0, 0.5, 0);
    const char *faces = "0321-4567-0154-1265-2376-3047-";
    const int corners[] = {0, 1, 1 + SIDE, SIDE};
    int64_t connectivity[30 * CUBES], offsets[CUBES + 1] = {0};
    uint8_t types[CUBES];
    for (int n = 0; n < CUBES; ++n) {
        const int first = n % 4 + n / 4 % 4 * SIDE + n / 16 * SIDE * SIDE;
        types[n] = rank && n % 2 ? INSITU_TUNE_POLYHEDRON : INSITU_TUNE_HEXAHEDRON;
        offsets[n + 1] = offsets[n];
        for (const char *c = rank && n % 2 ? faces : "01234567"; *c; ++c)
            connectivity[offsets[n + 1]++] =
                *c == '-' ? INSITU_TUNE_END_OF_FACE
                          : first + corners[(*c - '0') % 4] + (*c > '3') * SIDE * SIDE;
    }
    block.kind = INSITU_TUNE_UNSTRUCTURED;
    for (int a = 0; a < 3; ++a)
        block.points[a] = block.velocity_shape[a] = a ? 1 : POINTS;
    block.cell_count = CUBES;
    block.cell_type = rank ? 0 : INSITU_TUNE_HEXAHEDRON;
    block.cell_types = rank ? types : NULL;
    block.offsets = rank ? offsets : NULL;
    block.connectivity = connectivity;
    block.connectivity_size = offsets[CUBES];
    block.index_type = INSITU_TUNE_INT64;
    run_alone(&block, 1);

    block.connectivity = rank ? NULL : connectivity;
    run_alone(&block, 1);
    block.connectivity = connectivity;
    connectivity[0] = rank * 777;
    run_alone(&block, 1);
}

static void ignore(int number) { (void)number; }

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    setvbuf(stdout, NULL, _IOFBF, 1 << 20);
    signal(SIGINT, ignore);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    layout = argv[1];
    fault = argc > 2 ? argv[2] : "";
    if (rank == ranks - 1 && argc > 3)
        setenv(argv[2], argv[3], 1);
    report("create", insitu_tune_hook_create(MPI_COMM_WORLD, "hook.toml",
                                             at_fault("place") ? NULL : &hook));
    if (hook && is("seeds")) {
        const double seeds[] = {2.5 - rank, 0.75, 0.5, 0.25 + rank / 8.0, 0.5, 0.75, 99, 0, 0};
        const int64_t ids[] = {30 - rank, 20 - rank, 10 - rank};
        if (at_fault("seeds") || (!rank && !strcmp(fault, "seeds")))
            report("seeds", insitu_tune_hook_set_seeds(hook, rank ? NULL : seeds, ids, 3));
        report("seeds", insitu_tune_hook_set_seeds(hook, seeds, ids, 3));
    }
    if (hook && is("steps"))
        report("steps", insitu_tune_hook_set_steps(hook, 7, -0.0625));
    const int cycles[] = {0, 1, 2, 3, 4, 5, 6, 4, 5, 9}; /* it rolls back once, and leaps once */
    if (is("meshes"))
        run_meshes();
    for (int n = is("restarts") ? 9 : 0; hook && !is("meshes") && n < 10; ++n)
        run(cycles[n]);
    if (is("restarts"))
        report("checkpoint", insitu_tune_hook_checkpoint(hook));
    if (hook && !rank)
        printf("summary %s\n", insitu_tune_hook_summary(hook));
    report("close", insitu_tune_hook_close(&hook));

    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    const int as_it_was = signal(SIGINT, SIG_DFL) == ignore && fegetexcept() & FE_INVALID &&
                          handler == MPI_ERRORS_ARE_FATAL;
    const int refused = insitu_tune_hook_execute(hook, NULL, 0, 0, 0) == INSITU_TUNE_ERROR_INPUT;
    fedisableexcept(FE_ALL_EXCEPT);
    MPI_Finalize();
    return !(as_it_was && refused);
}
