/* The whole hook from C and C++: it tunes, advects, logs and writes. Include <insitu_tune.h>.
 *
 * All calls but insitu_tune_hook_result and _summary are collective, and return the same status on
 * every rank; insitu_tune_message() then gives the cause. None aborts, and after an error the hook
 * can be called again. */
#ifndef INSITU_TUNE_HOOK_H
#define INSITU_TUNE_HOOK_H

#include <mpi.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The types of an array's elements. */
enum {
    INSITU_TUNE_FLOAT32 = 1,
    INSITU_TUNE_FLOAT64 = 2,
    INSITU_TUNE_INT32 = 3,
    INSITU_TUNE_INT64 = 4,
    INSITU_TUNE_UINT8 = 5
};

/* The kinds of mesh. */
enum {
    INSITU_TUNE_GRID = 1, /* uniform or rectilinear, or a patch of an AMR mesh */
    INSITU_TUNE_CURVILINEAR = 2,
    INSITU_TUNE_UNSTRUCTURED = 3
};

/* The types of cell, with VTK's numbers and order of points. VTK's other numbers work too. */
enum {
    INSITU_TUNE_TRIANGLE = 5,
    INSITU_TUNE_POLYGON = 7,
    INSITU_TUNE_QUAD = 9,
    INSITU_TUNE_TETRA = 10,
    INSITU_TUNE_HEXAHEDRON = 12,
    INSITU_TUNE_WEDGE = 13,
    INSITU_TUNE_PYRAMID = 14,
    INSITU_TUNE_POLYHEDRON = 42 /* it lists each face's points, then INSITU_TUNE_END_OF_FACE */
};
enum { INSITU_TUNE_END_OF_FACE = -1 };

/* Why a particle ended. */
enum {
    INSITU_TUNE_DONE = 0,
    INSITU_TUNE_LEFT_DOMAIN = 1,
    INSITU_TUNE_STALLED = 2,
    INSITU_TUNE_INVALID = 3,
    INSITU_TUNE_OUTSIDE = 4,
    INSITU_TUNE_STOPPED = 5
};

#define INSITU_TUNE_DENSE INT64_MIN /* as a stride: the values are packed, with i fastest */

typedef struct insitu_tune_hook insitu_tune_hook;

enum { INSITU_TUNE_MOST_SCALARS = 8 };

/* A scalar of a block, in host memory, for the options `sample` and `stop`. */
typedef struct {
    char name[64];
    const void *values;
    int32_t type, on_cells; /* these and `strides` mean what a block's do for its velocity */
    int64_t strides[3];
    int64_t shape[3]; /* optional, as a check: its count of values along each axis */
} insitu_tune_scalar;

/* One piece of this rank's mesh. Its arrays are read in place, and only during the call.
 * Start from insitu_tune_default_block(). Later releases may add members at the end; `size` tells
 * them which members a program was built with.
 *
 * In a curvilinear or unstructured block, `coords` are the first point's x, y and z, as `velocity`
 * are the first value's components; in 2-D the third may be NULL. An unstructured block has one
 * axis: set only points[0], strides[0] and coords_strides[0]. */
typedef struct {
    int64_t size; /* of this struct, as the program was compiled */
    int32_t kind; /* default INSITU_TUNE_GRID */
    int32_t type; /* of the velocity: INSITU_TUNE_FLOAT32, or by default INSITU_TUNE_FLOAT64 */

    int64_t points[3];    /* along x, y and z, ghosts included; 1 along z in 2-D */
    double origin[3];     /* the first point, ghosts included; default 0 */
    double spacing[3];    /* default 1 */
    const void *coords[3]; /* in place of origin and spacing: each axis's points, packed, in
                            * host memory */
    int32_t coords_type;  /* default INSITU_TUNE_FLOAT64 */

    int32_t on_cells;        /* there is a value a cell, so one fewer than points along each axis */
    const void *velocity[3]; /* each component's first value; in 2-D the third may be NULL */
    int64_t strides[3];      /* elements from a value to the next along x, y and z */
    int64_t ghosts[3][2];    /* the layers of values, low and high, that are never read */
    const uint8_t *ghost_cells; /* in place of `ghosts`, a flag a cell, packed: 1 is a ghost, and 2
                                 * a hole, which an INSITU_TUNE_GRID cannot have inside it */
    int64_t on_device;       /* the velocity is in a CUDA device's memory; for kernel = "cuda" */

    int64_t level;             /* of a grid in an AMR mesh: 0 is the coarsest */
    int64_t coords_strides[3]; /* as `strides`, for curvilinear and unstructured points */

    /* The cells of an unstructured block. These arrays are packed. */
    int64_t cell_count;
    int32_t cell_type;         /* of all cells, such as INSITU_TUNE_TETRA */
    int32_t cell_types_type;   /* default INSITU_TUNE_UINT8, or INSITU_TUNE_INT32 or _INT64 */
    const void *cell_types;    /* in place of cell_type: a type a cell */
    const void *connectivity;  /* the numbers of each cell's points, cell after cell */
    int64_t connectivity_size; /* how many numbers that is in all */
    const void *offsets;       /* where each cell starts in `connectivity`, and where the last ends:
                                * from 0 or first_index; NULL if all cells are equally long */
    int32_t index_type;        /* of connectivity and offsets: INSITU_TUNE_INT64, default _INT32 */
    int32_t first_index;       /* the first point's number: 1, or by default 0 */

    int64_t velocity_shape[3]; /* optional, as a check: the count of values along each axis */

    insitu_tune_scalar scalars[INSITU_TUNE_MOST_SCALARS]; /* see insitu_tune_set_scalar */
} insitu_tune_block;

static inline insitu_tune_block insitu_tune_default_block(void)
{
    insitu_tune_block block;
    memset(&block, 0, sizeof block);
    block.size = sizeof block;
    block.kind = INSITU_TUNE_GRID;
    block.type = block.coords_type = INSITU_TUNE_FLOAT64;
    block.cell_types_type = INSITU_TUNE_UINT8;
    block.index_type = INSITU_TUNE_INT32;
    for (int axis = 0; axis < 3; ++axis) {
        block.points[axis] = 1;
        block.spacing[axis] = 1;
        block.strides[axis] = block.coords_strides[axis] = INSITU_TUNE_DENSE;
    }
    return block;
}

/* Gives a block a scalar, in place of any of that name. The scalar is packed, and has the type and
 * the on_cells that the velocity has now. Returns the scalar, so that you can change those members;
 * or NULL if the block has no room, or if the name is too long. */
static inline insitu_tune_scalar *insitu_tune_set_scalar(insitu_tune_block *block, const char *name,
                                                         const void *values)
{
    for (int n = 0; n < INSITU_TUNE_MOST_SCALARS; ++n) {
        insitu_tune_scalar *scalar = &block->scalars[n];
        if ((scalar->name[0] && strcmp(scalar->name, name)) || strlen(name) >= sizeof scalar->name)
            continue;
        memset(scalar, 0, sizeof *scalar);
        memcpy(scalar->name, name, strlen(name));
        scalar->values = values;
        scalar->type = block->type;
        scalar->on_cells = block->on_cells;
        scalar->strides[0] = scalar->strides[1] = scalar->strides[2] = INSITU_TUNE_DENSE;
        return scalar;
    }
    return NULL;
}

/* This rank's part of a cycle's result. A position is three doubles. An array that was not
 * computed is NULL, and its count is 0. Only the hook makes one. Later releases may add members at
 * the end. */
typedef struct {
    /* The particles that ended on this rank, or the tracers that are here, in no set order. */
    int64_t count;
    const int64_t *ids;
    const double *positions;
    const int64_t *steps;
    const uint8_t *status;

    /* Whole paths, sorted by id. Path n has the points from path_offsets[n] up to the next's.
     * For a Poincare section, each line's crossings stand in for its path. */
    int64_t path_count;
    const int64_t *path_ids, *path_offsets;
    const double *path_positions, *path_times;
    const uint8_t *path_status;

    /* A tile of the FTLE lattice, with i fastest. Its point i is at
     * ftle_origin + (ftle_first + i) * ftle_spacing. Neighbouring tiles share a face. */
    int64_t ftle_points[3], ftle_first[3];
    double ftle_origin[3], ftle_spacing[3];
    const double *ftle;

    /* For each name of the option `sample` in turn: a value for each particle, and a value for each
     * point of the paths. */
    int64_t sample_count;
    const double *samples, *path_samples;
} insitu_tune_result;

/* Starts Python on every rank, and reads the hook's TOML file; rank 0's `config` counts.
 * On failure `*hook` is NULL on every rank. Calls with a NULL hook return an error at once. */
int insitu_tune_hook_create(MPI_Comm comm, const char *config, insitu_tune_hook **hook);

/* As insitu_tune_hook_create, with `options` as TOML text that overrides the file. Either
 * `config` or `options` may be NULL. */
int insitu_tune_hook_create_with(MPI_Comm comm, const char *config, const char *options,
                                 insitu_tune_hook **hook);

/* Replaces the file's seeds with a copy of each rank's own, which may lie anywhere. Without `ids`
 * they are numbered from 0, rank after rank; paths need distinct ids. Tracers start again from
 * them when next due. */
int insitu_tune_hook_set_seeds(insitu_tune_hook *hook, const double *positions, const int64_t *ids,
                               int64_t count);

/* Replaces the file's `steps` and `step_size`, except for tracers. Rank 0's values count. */
int insitu_tune_hook_set_steps(insitu_tune_hook *hook, int64_t steps, double step_size);

/* Call it in every cycle. It reads the blocks only if the cycle is due. A rank may have none. */
int insitu_tune_hook_execute(insitu_tune_hook *hook, const insitu_tune_block *blocks, int count,
                             int64_t cycle, double time);

/* Writes the tracers, as of the last due cycle, into the folder that the option `checkpoint` names.
 * A restarted job's first execute goes on from there, on any ranks. If the write fails, that is a
 * warning, unless `strict` is set. */
int insitu_tune_hook_checkpoint(insitu_tune_hook *hook);

/* The latest execute's result, or on every rank NULL if it gave none. The hook owns it, until the
 * next execute, gather or close. */
const insitu_tune_result *insitu_tune_hook_result(const insitu_tune_hook *hook);

/* Moves the whole of the latest result, if there is one, to rank 0, sorted by id. */
int insitu_tune_hook_gather(insitu_tune_hook *hook);

/* On rank 0, a sentence on the time that tuning has saved; elsewhere "". The hook owns it. */
const char *insitu_tune_hook_summary(insitu_tune_hook *hook);

/* Call it before MPI_Finalize. It frees the hook, and sets `*hook` to NULL. */
int insitu_tune_hook_close(insitu_tune_hook **hook);

#ifdef __cplusplus
}
#endif

#endif
