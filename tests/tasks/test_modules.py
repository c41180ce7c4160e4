"""Modules that are wrapped, scripted, or keep their state in unusual ways."""

import io
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from dflc_node import TorchTask, Turn
from dflc_node.aggregation.layout import Layout
from dflc_node.errors import DflcError

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def idle(*_):
    pass


def load_shifted(task, agreed=None):
    """Load a model whose every value is 5 more than at the start, and return a round's update."""
    layout = Layout.of((agreed or task).structure)
    model = layout.named(
        memoryview(bytearray(b"".join(map(bytes, layout.pack((agreed or task).initial)))))
    )
    for array in (*model.parameters.values(), *model.buffers.values()):
        array += 5
    task.join((agreed or task).structure, {})
    task.load(model)
    task.train(Turn(1), update := layout.named(np.zeros(layout.nbytes, np.uint8).data))
    return update


def names(tensors):
    return [tensor.name for tensor in tensors]


def copying(model):
    model.register_state_dict_post_hook(
        lambda _, state, *__: state.update({k: v.detach().clone() for k, v in state.items()})
    )
    return model


def scripted(model):
    torch.jit.save(torch.jit.script(model), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def compiled_inside(model):
    return nn.DataParallel(nn.Sequential(torch.compile(model[0], backend="eager")))


@pytest.mark.parametrize("change", [copying, scripted, nn.DataParallel, compiled_inside])
def test_a_site_may_change_its_module_and_still_trains_the_plain_one(change):
    plain = TorchTask(first := nn.Sequential(nn.Linear(2, 2)), idle)
    task = TorchTask(model := change(nn.Sequential(nn.Linear(2, 2))), idle)
    assert task.structure == plain.structure
    load_shifted(task, plain)
    assert next(model.parameters()).equal(first[0].weight + 5)


def test_a_genesis_that_has_a_wrapper_s_names_or_only_buffers_is_followed():
    task = TorchTask(model := nn.DataParallel(nn.Linear(2, 1, bias=False)), idle)
    stored = task.structure.renamed({"weight": "module.weight"})
    task.join(stored := stored._replace(parameters=(), buffers=stored.parameters), {})
    task.load(Layout.of(stored).named(np.float32([3, 4]).data.cast("B")))
    assert model.module.weight.tolist() == [[3, 4]]


class Scaled(nn.Linear):
    scale = 1.0

    def get_extra_state(self):
        return torch.tensor(self.scale)

    def set_extra_state(self, state):
        self.scale = float(state)


def test_extra_state_that_is_a_tensor_is_agreed():
    def train(model, _):
        model.scale *= 2

    assert load_shifted(TorchTask(Scaled(2, 2), train)).buffers == {"_extra_state": 12}


def test_a_state_dict_that_holds_what_the_model_does_not_is_refused():
    model = nn.Linear(2, 2)
    model.register_state_dict_post_hook(lambda _, state, *__: state.update(twice=state["bias"] * 2))
    with pytest.raises(DflcError, match="'twice', which is no parameter or buffer"):
        TorchTask(model, idle)


def test_a_buffer_may_be_shared_at_one_site_and_copied_at_another():
    def build(shared):
        model, mask = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), torch.ones(3)
        for part in model:
            part.register_buffer("mask", mask if shared else mask.clone())
        return model

    for shared in (True, False):
        load_shifted(TorchTask(model := build(not shared), idle), TorchTask(build(shared), idle))
        assert [part.mask.tolist() for part in model] == [[6] * 3] * 2


@pytest.mark.parametrize("copied", [True, False])
def test_a_teacher_travels_if_it_is_a_copy_or_is_named(copied):
    student = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2))
    teacher = deepcopy(student) if copied else nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2))
    pair = nn.ModuleDict({"student": student, "teacher": teacher.requires_grad_(False)})
    assert len(TorchTask(pair, idle).structure.frozen) == (0 if copied else 4)
    task = TorchTask(
        pair, lambda *_: teacher[1].weight.mul_(2), carry=() if copied else "teacher.*"
    )
    assert load_shifted(task).buffers["teacher.1.weight"].tolist() == [12, 12]


def test_an_error_about_a_shape_gives_both():
    def train(model, _):
        model.bias = nn.Parameter(torch.zeros(3))

    with pytest.raises(DflcError, match=r"\(3,\).*\(2,\)"):
        load_shifted(TorchTask(nn.Linear(2, 2), train))


def personal():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters())

    def train(model, _):
        model(torch.randn(8, 2)).pow(3).sum().backward()
        optimizer.step()

    return TorchTask(model, train, local=["1.*"], keep={"optimizer": optimizer}), model, optimizer


def test_local_tensors_and_kept_objects_are_saved_and_never_agreed(tmp_path):
    (task, model, _), (again, later, optimizer) = personal(), personal()
    assert task.structure.names == ["0.weight", "0.bias"]
    load_shifted(task)
    task.save(path := tmp_path / "kept.pt")
    again.restore(path)
    assert later[1].running_mean.equal(model[1].running_mean)
    assert optimizer.state[later[0].bias]["step"] == 1
    assert path.stat().st_mode & 0o077 == 0

    whole = path.read_bytes()
    place = whole.index(model[1].running_mean.numpy().tobytes())
    for damaged in (whole[:-50], whole[:place] + bytes(4) + whole[place + 4 :], b""):
        path.write_bytes(damaged)
        with pytest.raises(DflcError, match="is damaged"):
            again.restore(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"local": ["head.*"]}, "no tensor matches; they are called weight, bias"),
        ({"keep": {"count": 3}}, "'count', a int, which needs"),
        ({"keep": [3]}, "takes names and objects"),
    ],
)
def test_what_cannot_be_kept_is_refused(options, message):
    with pytest.raises(DflcError, match=message):
        TorchTask(nn.Linear(2, 2), idle, **options)
