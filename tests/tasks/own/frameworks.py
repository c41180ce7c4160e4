"""Trainers that set up DistributedDataParallel themselves. Each checks that its ranks kept step."""

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, TensorDataset

from dflc_node import TorchTask


def check_in_step(site, model):
    if site.processes > 1:
        sums = [None] * site.processes
        distributed.all_gather_object(sums, sum(p.sum().item() for p in model.parameters()))
        assert len(set(sums)) == 1


def lightning(site):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(10, 2)

        def training_step(self, batch, _):
            return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.3)

    x = torch.randn(500, 10)
    y = (x.sum(dim=1) > 0).long()

    def train(model, turn):
        trainer = lightning.Trainer(
            max_epochs=1,
            accelerator="cpu",
            devices=site.options.get("devices", site.processes),
            strategy="ddp",
            barebones=True,
        )
        trainer.fit(model, DataLoader(TensorDataset(x, y), 25))
        check_in_step(site, model)

    return TorchTask(Module(), train, lambda m: {"loss": m.training_step((x, y), 0)})


def hugging_face(site):
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = BertForSequenceClassification(BertConfig(vocab_size=8, num_hidden_layers=1, **sizes))
    words = torch.randint(8, (256, 4))
    labels = words[:, 0] % 2
    rows = [{"input_ids": w, "labels": label} for w, label in zip(words, labels, strict=True)]

    def train(model, turn):
        arguments = TrainingArguments(
            site.options["output"],
            num_train_epochs=1,
            learning_rate=0.01,
            use_cpu=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            seed=int(turn.entropy.generate_state(1)[0]),
        )
        Trainer(model, arguments, train_dataset=rows).train()
        check_in_step(site, model)

    return TorchTask(model, train, lambda m: {"loss": m(words, labels=labels).loss})
