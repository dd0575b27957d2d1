"""One of two ranks of a few steps of DistributedDataParallel. It checks each step's gradients
against those of both ranks' batches, computed here with no communication.

Usage: train.py RANK MEETING_FILE
"""

import copy
import sys

import torch
import torch.distributed

RANKS = 2
STEPS = 5
WIDTH = 2048  # The gradients are 32 MiB, which is more than one bucket.


def batch(rank: int, step: int, device: torch.device) -> torch.Tensor:
    generator = torch.Generator().manual_seed(RANKS * step + rank)
    return torch.randn(64, WIDTH, generator=generator).to(device)


def train(rank: int, meeting_file: str, backend: str, device: torch.device) -> None:
    torch.distributed.init_process_group(backend, f"file://{meeting_file}", rank=rank,
                                         world_size=RANKS)
    torch.manual_seed(rank)  # The ranks start from rank 0's weights only if its broadcast works.
    layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH)
    model = torch.nn.Sequential(*layers).to(device)
    alone = copy.deepcopy(model)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.SGD(parallel.parameters(), lr=1e-3)
    for step in range(STEPS):
        alone.load_state_dict(model.state_dict())
        alone.zero_grad()
        for each in range(RANKS):
            (alone(batch(each, step, device)).square().sum() / RANKS).backward()
        optimiser.zero_grad()
        parallel(batch(rank, step, device)).square().sum().backward()
        for ours, expected in zip(model.parameters(), alone.parameters()):
            torch.testing.assert_close(ours.grad, expected.grad, rtol=1e-4, atol=1e-4)
        optimiser.step()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    own_rank = int(sys.argv[1])
    torch.cuda.set_device(own_rank % torch.cuda.device_count())
    train(own_rank, sys.argv[2], "nccl", torch.device("cuda"))
