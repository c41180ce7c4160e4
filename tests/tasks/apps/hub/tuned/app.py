"""A Hugging Face app of the Message API, which fine-tunes a whole model."""

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from transformers import AutoModelForSequenceClassification, AutoTokenizer

server, client = ServerApp(), ClientApp()
TEXTS = [f"The {thing} was {word}." for thing in ("film", "meal") for word in ("dire", "superb")]
LABELS = torch.tensor([0, 1, 0, 1])


def network(context):
    return AutoModelForSequenceClassification.from_pretrained(context.run_config["model-name"])


def parts(message, context):
    model = network(context)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    tokenizer = AutoTokenizer.from_pretrained(context.run_config["model-name"])
    return model, tokenizer(TEXTS, padding=True, return_tensors="pt")


@server.main()
def main(grid, context):
    FedAvg().start(grid, ArrayRecord(network(context).state_dict()))


@client.train()
def train(message, context):
    model, batch = parts(message, context)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-4)
    for _ in range(5):
        optimizer.zero_grad()
        model(**batch, labels=LABELS).loss.backward()
        optimizer.step()
    content = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": 4}),
    }
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    model, batch = parts(message, context)
    metrics = MetricRecord({"loss": model(**batch, labels=LABELS).loss.item(), "num-examples": 4})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
