"""An Opacus app of the Message API. Its accountant lives in `context.state`."""

import json

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from torch.utils.data import DataLoader, TensorDataset

server, client = ServerApp(), ClientApp()


def parts(message, context):
    model = torch.nn.Linear(10, 2)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    generator = torch.Generator().manual_seed(context.node_config["partition-id"])
    inputs = torch.randn(1000, 10, generator=generator)
    return model, inputs, (inputs.sum(dim=1) > 0).long()


@server.main()
def main(grid, context):
    FedAvg().start(grid, ArrayRecord(torch.nn.Linear(10, 2).state_dict()))


@client.train()
def train(message, context):
    from opacus import PrivacyEngine

    model, inputs, labels = parts(message, context)
    engine = PrivacyEngine(accountant="rdp")
    if "privacy" in context.state:
        engine.accountant.history = json.loads(context.state["privacy"]["history"])
    wrapped, optimizer, loader = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.5),
        data_loader=DataLoader(TensorDataset(inputs, labels), batch_size=100),
        noise_multiplier=context.run_config["noise"],
        max_grad_norm=1.0,
    )
    for batch, truth in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(wrapped(batch), truth).backward()
        optimizer.step()
    context.state["privacy"] = ConfigRecord({"history": json.dumps(engine.accountant.history)})
    metrics = MetricRecord({"epsilon": float(engine.get_epsilon(1e-5)), "num-examples": 1000})
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    model, inputs, labels = parts(message, context)
    accuracy = (model(inputs).argmax(dim=1) == labels).float().mean().item()
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": 1000})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
