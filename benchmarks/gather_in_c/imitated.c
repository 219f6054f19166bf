/* Usage: imitated RANKS SEED. The C side of benchmarks/gather.py, which describes the imitation.
 * It includes the library's channel.c, whose calls that name a rank come here. */
#define _GNU_SOURCE
#include <mpi.h>

static int playing, played_rank, played_size;
static MPI_Comm inside, outside;

#define MPI_Comm_rank(comm, rank) (*(rank) = played_rank)
#define MPI_Comm_size(comm, size) (*(size) = played_size)
#define MPI_Irecv(buffer, count, type, source, tag, comm, request)                                \
    (playing ? PMPI_Irecv(buffer, count, type, 0, source, inside, request) : MPI_SUCCESS)
#define MPI_Isend(buffer, count, type, destination, tag, comm, request)                           \
    (playing ? PMPI_Isend(buffer, count, type, 0, destination, outside, request) : MPI_SUCCESS)
#include "channel.c"

/* The message that a rank has sent. */
typedef struct {
    double values[32], chain_seconds;
    int count, next; /* the next sender to the same rank, or 0 */
} letter;

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_SELF, &inside);
    MPI_Comm_dup(MPI_COMM_SELF, &outside);
    const int ranks = played_size = atoi(argv[1]);
    srand(atoi(argv[2]));
    letter *letters = calloc(ranks, sizeof *letters);
    int *first = calloc(ranks, sizeof *first), *senders = calloc(ranks, sizeof *senders);
    MPI_Request *requests = calloc(ranks, sizeof *requests);
    reply *words = calloc(ranks, sizeof *words), error;
    channel *self = NULL;
    part own = {0};
    double seconds = 0;
    int most = 0, busiest = 0, strict = 0, found;
    for (int rank = ranks - 1; rank >= 0; --rank) {
        letter *out = &letters[rank];
        int count = 0;
        if (self)
            channel_close(self);
        played_rank = rank;
        playing = 0;
        if (channel_open(MPI_COMM_SELF, 0, &strict, &self, &error))
            return 1;
        playing = 1;
        for (int sender = first[rank]; sender; sender = letters[sender].next, ++count) {
            const int place = rand() % (count + 1);
            senders[count] = senders[place];
            senders[place] = sender;
            out->chain_seconds = fmax(out->chain_seconds, letters[sender].chain_seconds);
        }
        for (int n = 0; n < count; ++n) {
            const letter *in = &letters[senders[n]];
            PMPI_Isend(in->values, in->count, MPI_DOUBLE, 0, senders[n], inside, &requests[n]);
        }
        MPI_Iprobe(0, 0, inside, &found, MPI_STATUS_IGNORE); /* lets MPI queue them */
        MPI_Request sent = MPI_REQUEST_NULL;
        if (rank)
            PMPI_Irecv(out->values, 32, MPI_DOUBLE, 0, MPI_ANY_TAG, outside, &sent);
        own = (part){2 + rank * 37 % 1009 / 1024.0, rank, 0, rank * 11 % 64 / 64.0};
        const double started = MPI_Wtime();
        if (channel_report(self, &own, &busiest, 1, &error))
            return 1;
        seconds = MPI_Wtime() - started;
        out->chain_seconds += seconds;
        for (int n = 0; n < count; ++n)
            MPI_Wait(&requests[n], MPI_STATUS_IGNORE);
        most = count > most ? count : most;
        if (rank) {
            MPI_Status status;
            MPI_Wait(&sent, &status);
            MPI_Get_count(&status, MPI_DOUBLE, &out->count);
            out->next = first[status.MPI_TAG];
            first[status.MPI_TAG] = rank;
        }
    }
    for (int rank = 1; rank < ranks; ++rank)
        PMPI_Irecv(&words[rank], sizeof(reply), MPI_BYTE, 0, rank, outside, &requests[rank]);
    const double started = MPI_Wtime();
    if (channel_last_word(self, &words[0], 1, &error))
        return 1;
    const double closing = MPI_Wtime() - started;
    for (int rank = 1; rank < ranks; ++rank)
        MPI_Wait(&requests[rank], MPI_STATUS_IGNORE);
    channel_close(self);
    printf("%g %g %d %g %.17g %.17g %.17g %d\n", seconds, letters[0].chain_seconds, most, closing,
           own.seconds, own.work, own.idle, busiest);
    return MPI_Finalize();
}
