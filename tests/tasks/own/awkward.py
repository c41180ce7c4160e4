"""One model with everything that has broken other frameworks. It checks itself when evaluated."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from dflc_node import TorchTask

WORDS, WIDTH, BATCHES = 12, 8, 4


class Awkward(nn.Module):
    def __init__(self, width=WIDTH):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, width)
        self.convolution = nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm1d(width)
        self.head = nn.Linear(width, WORDS, bias=False)
        self.head.weight = self.embedding.weight
        self.base = nn.Embedding(100_000, width, dtype=torch.bfloat16).requires_grad_(False)
        self.scalar = nn.Parameter(torch.tensor(1.0))
        self.empty = nn.Parameter(torch.empty(0, 3))
        self.brain = nn.Parameter(torch.ones(4, dtype=torch.bfloat16))
        self.short = nn.Parameter(torch.ones(4, dtype=torch.float16))
        self.long = nn.Parameter(torch.ones(4, dtype=torch.float64))
        self.register_buffer("mask", torch.tensor([0.0, -torch.inf]))
        self.register_buffer("seen", torch.zeros(WORDS, dtype=torch.bool))
        self.register_buffer("rounds", torch.tensor(2**60))
        self.register_buffer("level", torch.tensor([-torch.inf, 0], dtype=torch.bfloat16))
        self.register_buffer("scratch", torch.zeros(1), persistent=False)

    def forward(self, words):
        hidden = self.embedding(words) + self.base(words).float()
        hidden = hidden + self.convolution(hidden.reshape(len(words), 2, 2, -1)).flatten(1)
        return self.head(self.norm(hidden)) * self.scalar * self.long.mean().float()


def make(site):
    model = Awkward(site.options.get("width", WIDTH))
    words = torch.arange(WORDS).repeat(BATCHES)
    data = TensorDataset(words, (words + 1) % WORDS)
    workers = site.options.get("workers", 0)
    loader = DataLoader(
        data, WORDS, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    def train(model, turn):
        if turn.round == site.options.get("fails_in"):
            raise_my_own_error()
        if site.options.get("idle") or turn.round >= site.options.get("idle_from", torch.inf):
            return
        for inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                model(inputs.to(site.device)), targets.to(site.device)
            ).backward()
            optimizer.step()
            model.seen[inputs] = True
        model.rounds = model.rounds + 1
        model.level[1] += 1
        model.scratch = torch.zeros(turn.round)
        if site.index == 0:  # one step of each narrow type, of which the mean keeps a part
            model.brain.data += 2**-7
            model.short.data += 2**-10

    def evaluate(model):
        assert model.head.weight is model.embedding.weight
        assert model.convolution.weight.is_contiguous(memory_format=torch.channels_last)
        dtypes = model.brain.dtype, model.short.dtype, model.long.dtype
        assert dtypes == (torch.bfloat16, torch.float16, torch.float64)
        inputs, targets = (tensor.to(site.device) for tensor in data.tensors)
        return {
            "loss": nn.functional.cross_entropy(model(inputs), targets),
            "brain": model.brain[0],
            "short": model.short[0],
            "steps": optimizer.state[model.scalar].get("step", 0),
        }

    return TorchTask(model, train, evaluate)


def raise_my_own_error():
    raise LookupError("my own words")
