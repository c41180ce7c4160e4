"""A scikit-learn app of the Message API: unnamed arrays of float64."""

import warnings

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

server, client = ServerApp(), ClientApp()


def parts(message, context):
    model = LogisticRegression(max_iter=5, warm_start=True)
    model.classes_ = np.arange(3)
    model.coef_, model.intercept_ = message.content["arrays"].to_numpy_ndarrays()
    own = slice(context.node_config["partition-id"], None, context.node_config["num-partitions"])
    return model, *(column[own] for column in load_iris(return_X_y=True))


@server.main()
def main(grid, context):
    FedAvg().start(grid, ArrayRecord([np.zeros((3, 4)), np.zeros(3)]))


@client.train()
def train(message, context):
    model, inputs, labels = parts(message, context)
    with warnings.catch_warnings(action="ignore"):
        model.fit(inputs, labels)
    arrays = ArrayRecord([model.coef_, model.intercept_])
    content = {"arrays": arrays, "metrics": MetricRecord({"num-examples": len(labels)})}
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    model, inputs, labels = parts(message, context)
    metrics = MetricRecord({"accuracy": model.score(inputs, labels), "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
