"""One model under DistributedDataParallel, or alone. Each rank checks the others as it trains."""

import os
import signal

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from dflc_node import TorchTask


def gathered(site, value):
    values = [value] * site.processes
    if site.processes > 1:
        distributed.all_gather_object(values, value)
    return values


def make(site):
    distributed.init_process_group("gloo")
    assert (site.rank, site.processes) == (distributed.get_rank(), distributed.get_world_size())
    model = nn.Sequential(nn.Linear(4, 1))
    if site.processes > 1:
        model = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def train(model, turn):
        assert len(set(gathered(site, str([p.tolist() for p in model.parameters()])))) == 1
        assert len(set(gathered(site, torch.rand(4).sum().item()))) == site.processes
        if site.rank == 1 and turn.round == site.options.get("raises"):
            raise LookupError("rank one's own words")
        if site.rank == 1 and turn.round == site.options.get("dies"):
            os.kill(os.getpid(), signal.SIGKILL)
        for _ in range(10):
            x = torch.randn(32, 4)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x.sum(dim=1, keepdim=True)).backward()
            optimizer.step()
            if turn.expired():
                break
        if site.rank:  # this must not be sent
            next(model.parameters()).data += 1000

    def evaluate(model):
        return {"loss": (model(torch.eye(4)) - 1).square().mean(), "rank": site.rank}

    return TorchTask(model, train, evaluate)
