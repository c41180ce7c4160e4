"""A PyTorch app of the Message API, with a schedule, state, and an evaluation at the server."""

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg
from torch.nn.functional import cross_entropy

from .model import network, rows

server, client = ServerApp(), ClientApp()


class Halving(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        config["lr"] /= 2 if server_round > 1 else 1
        return super().configure_train(server_round, arrays, config, grid)


def loaded(arrays):
    model = network()
    model.load_state_dict(arrays.to_torch_state_dict())
    return model


def accuracy(arrays, seed):
    inputs, labels = rows(seed)
    return (loaded(arrays).eval()(inputs).argmax(dim=1) == labels).float().mean().item()


@server.main()
def main(grid, context):
    arrays, kind = ArrayRecord(network().state_dict()), context.run_config["strategy"]
    config = ConfigRecord({"lr": context.run_config["learning-rate"]})
    if kind == "loop":
        content = RecordDict(
            {"arrays": arrays, "config": ConfigRecord({**config, "server-round": 1})}
        )
        grid.send_and_receive([Message(content, node, "train") for node in grid.get_node_ids()])
    strategy = Halving(fraction_train=0.1, min_available_nodes=10)
    if kind == "noisy":
        strategy = DifferentialPrivacyServerSideFixedClipping(strategy, 1.0, 1.0, 2)
    strategy.start(
        grid,
        arrays,
        context.run_config["num-server-rounds"],
        train_config=config,
        evaluate_fn=lambda round, arrays: MetricRecord(
            {"round": round, "acc": accuracy(arrays, 99)}
        ),
    )
    raise AssertionError("dflc must not run what follows the rounds")


@client.train()
def train(message, context):
    model, config = loaded(message.content["arrays"]), message.content["config"]
    optimizer = torch.optim.SGD(model.parameters(), config["lr"])
    inputs, labels = rows(context.node_config["partition-id"])
    for batch in torch.randperm(len(labels)).split(20):
        optimizer.zero_grad()
        cross_entropy(model(inputs[batch]), labels[batch]).backward()
        optimizer.step()
    turns = context.state["seen"]["turns"] + 1 if "seen" in context.state else 1
    context.state["seen"] = MetricRecord({"turns": turns})
    told = {"lr": config["lr"], "round": config["server-round"], "turns": turns}
    told |= {"shelf": context.node_config.get("shelf", 0), "num-examples": len(labels)}
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord(told)}
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    found = accuracy(message.content["arrays"], 50 + context.node_config["partition-id"])
    metrics = MetricRecord({"eval_acc": found, "per_class": [0.5, 0.5], "num-examples": 400})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
