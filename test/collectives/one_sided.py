"""MPI's one-sided operations between all ranks, with every result checked. It needs mpi4py."""

from array import array

from mpi4py import MPI

ROUNDS = 100
WORDS = 8192  # Of each put.
WORD_BYTES = 8
COUNTER, SUM, SWAPPED, DATA = range(4)  # Places in each rank's window.

world = MPI.COMM_WORLD
rank, ranks = world.Get_rank(), world.Get_size()
right = (rank + 1) % ranks
window = MPI.Win.Allocate((DATA + WORDS) * WORD_BYTES, WORD_BYTES, comm=world)
own = memoryview(window.tomemory()).cast("q")
own[:] = array("q", bytes(own.nbytes))
world.Barrier()

tickets = []
window.Lock_all()
for turn in range(ROUNDS):
    ticket, before = array("q", [-1]), array("q", [-1])
    one, expected, next_turn = array("q", [1]), array("q", [turn]), array("q", [turn + 1])
    written = array("q", range(rank * turn, rank * turn + WORDS))
    window.Put(written, right, DATA)
    window.Fetch_and_op(one, ticket, 0, COUNTER, MPI.SUM)
    window.Accumulate(next_turn, right, SUM, MPI.SUM)
    window.Compare_and_swap(next_turn, expected, before, right, SWAPPED)
    window.Flush_all()
    read = array("q", bytes(WORDS * WORD_BYTES))
    window.Get(read, right, DATA)
    window.Flush(right)
    assert before == expected and read == written
    tickets += ticket
window.Unlock_all()

assert sorted(world.allreduce(tickets)) == list(range(ranks * ROUNDS))
window.Lock(rank)
assert (own[SUM], own[SWAPPED]) == (ROUNDS * (ROUNDS + 1) // 2, ROUNDS)
window.Unlock(rank)
window.Free()
print(f"rank {rank} is right")
