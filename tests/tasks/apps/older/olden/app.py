"""An app from before the Message API: `client_fn`, `server_fn` and lists of arrays."""

import numpy as np
from flwr.client import ClientApp, NumPyClient
from flwr.common import Context, ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg

FIRST = [np.full((2, 2), place, np.float32) for place in range(12)]


class Client(NumPyClient):
    def fit(self, arrays, config):
        return [array + config["step"] for array in arrays], 10, {"step": config["step"]}

    def evaluate(self, arrays, config):
        return float(arrays[0].mean()), 10, {"last": float(arrays[-1].mean()), "note": "text"}


class Founder(Client):
    def get_parameters(self, config):
        return FIRST


def client_fn(context: Context):
    return (Founder() if context.run_config["first"] == "client" else Client()).to_client()


def server_fn(context: Context):
    first = ndarrays_to_parameters(FIRST) if context.run_config["first"] == "server" else None
    strategy = FedAvg(initial_parameters=first, on_fit_config_fn=lambda round: {"step": round})
    rounds = ServerConfig(num_rounds=context.run_config["num-server-rounds"])
    return ServerAppComponents(strategy=strategy, config=rounds)


server, client = ServerApp(server_fn=server_fn), ClientApp(client_fn)
