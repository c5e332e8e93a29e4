// An ordinary MPI program: adds up rank + 1, and counts the ranks on its node.
// With arguments `RANK abort STATUS`, `RANK exit STATUS` or `RANK raise
// SIGNAL`, that rank does so in the first generation, while the others wait for
// it.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int run(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  MPI_Comm node;
  int neighbours = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                      &node);
  MPI_Comm_size(node, &neighbours);
  MPI_Comm_free(&node);

  if (argc == 4 && atoi(argv[1]) == rank &&
      strcmp(getenv("MUSTER_GENERATION"), "1") == 0) {
    if (strcmp(argv[2], "abort") == 0) MPI_Abort(MPI_COMM_WORLD, atoi(argv[3]));
    if (strcmp(argv[2], "raise") == 0) raise(atoi(argv[3]));
    return atoi(argv[3]);
  }

  int sum = rank + 1;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("rank %d of %d, %d here, sum %d\n", rank, size, neighbours, sum);
  fflush(stdout);
  return MPI_Finalize();
}

// These two are for a caller that has loaded this as a library, and has called
// MPI_Init.
int barrier(void) { return MPI_Barrier(MPI_COMM_WORLD); }
int report(void) { return run(0, NULL); }

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  return run(argc, argv);
}
