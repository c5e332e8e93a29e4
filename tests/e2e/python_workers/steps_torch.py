"""muster.steps on PyTorch's tensors and objects, in one process."""

import copy
import warnings

import muster
import torch
from checks import raises
from round_trips import headers, restore, run_checks, save
from torch import nn

warnings.filterwarnings("error", module="muster")


def raw(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    flat = torch.empty(plain.numel(), dtype=plain.dtype).copy_(plain.reshape(-1))
    return tensor.dtype, tensor.shape, flat.view(torch.uint8).tolist() if len(flat) else []


def check_tensors():
    grid = torch.arange(1.0, 25).reshape(4, 6)
    names = "bool int8 int16 int64 float16 bfloat16 float64 complex64 complex128 float8_e4m3fn"
    names += " float8_e5m2fnuz uint16"
    saved = {
        name: grid[0, :3].to(getattr(torch, name)) for name in names.split() if hasattr(torch, name)
    }
    saved.update(
        transposed=grid.t(),
        strided=grid.bfloat16()[::2, 1::2],
        scalar=torch.tensor(2.5),
        empty=torch.zeros(0, 3),
        conjugate=torch.tensor([1 + 2j]).conj(),
        channels_last=torch.rand(2, 3, 2, 2).to(memory_format=torch.channels_last),
        parameter=nn.Parameter(grid.clone().t()),
    )
    folder = save(saved)
    live = {name: torch.zeros_like(value) for name, value in saved.items()}
    live["parameter"] = nn.Parameter(live["parameter"])
    for result in (restore(live, folder), muster.load(folder)):
        for name, value in saved.items():
            assert raw(result[name]) == raw(value), name
    widths = {"I16": 2, "BF16": 2, "F32": 4, "F64": 8, "I64": 8, "C64": 8}
    for header in headers(folder):
        for entry in header.values():
            assert entry["data_offsets"][0] % widths.get(entry["dtype"], 1) == 0


class Model(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(5, width), nn.BatchNorm1d(width)
        self.head = nn.Linear(width, 5, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("mask", torch.rand(20_000))
        self.calls = []

    def forward(self, tokens):
        self.calls.append(len(tokens))
        return self.head(nn.functional.dropout(self.norm(self.embedding(tokens))))

    def get_extra_state(self):
        return torch.tensor(self.calls)

    def set_extra_state(self, calls):
        self.calls = calls.tolist()


def train(total, folder, seed, wrap=lambda model: model):
    torch.manual_seed(seed)
    model, generator = Model(), torch.Generator().manual_seed(seed)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 4])
    state = {"model": wrap(model), "rest": (optimizer, scheduler, generator)}
    scaler = None
    if hasattr(torch.amp, "GradScaler"):
        scaler = state["scaler"] = torch.amp.GradScaler("cpu", 3.0, growth_interval=2)
    for _ in muster.steps(total, state, folder):
        optimizer.zero_grad()
        loss = model(torch.randint(5, (8,), generator=generator)).square().mean()
        (scaler.scale(loss) if scaler else loss).backward()
        (scaler.step(optimizer), scaler.update()) if scaler else optimizer.step()
        scheduler.step()
    return [*map(raw, model.state_dict().values()), scaler and scaler.get_scale()]


def check_training_continues_bit_for_bit():
    train(3, "resumed", seed=1)
    assert train(6, "resumed", seed=2) == train(6, "undisturbed", seed=1)


def check_names_do_not_depend_on_torch_compile():
    if hasattr(torch, "compile") and torch.__version__ >= "2.6":
        train(3, "compiled", seed=1, wrap=lambda model: torch.compile(model, backend="eager"))
        assert train(6, "compiled", seed=2) == train(6, "undisturbed", seed=1)


def check_the_parts():
    train(1, "parts", seed=1)
    rank, arrays, shared = sorted(
        map(set, headers("parts")), key=lambda names: (".structure" not in names, len(names))
    )
    assert arrays == {"model/mask"} and "model/norm.running_mean" in rank
    assert {name for name in shared if not name.startswith("rest/0/state/")} == {
        "model/embedding.weight",
        "model/norm.weight",
        "model/norm.bias",
    }
    Model().load_state_dict(muster.load("parts")["model"])


def check_a_module_with_its_own_state_dict():
    class Adapter(nn.Linear):
        def state_dict(self):
            return {"bias": self.bias.detach()}

    saved = Adapter(2, 2)
    folder = save({"model": saved})
    assert raw(restore({"model": Adapter(2, 2)}, folder)["model"].bias) == raw(saved.bias)
    assert ["model/bias"] in map(list, headers(folder))


def check_lazy_modules_and_sparse_tensors():
    saved = {"model": nn.Linear(3, 2), "other": {"sparse": torch.eye(2).to_sparse()}}
    live = restore({"model": nn.LazyLinear(2), "other": {}}, save(saved))
    assert raw(live["model"].weight) == raw(saved["model"].weight)
    assert live["other"]["sparse"].to_dense().equal(torch.eye(2))


def check_a_changed_model_is_refused_untouched():
    def make(model, parameters=None):
        optimizer = torch.optim.SGD(parameters or model.parameters(), 0.1)
        return {"first": torch.rand(1), "model": model, "optimizer": optimizer}

    folder = save(make(nn.Linear(2, 3)))
    model = nn.Linear(2, 3)
    for state, message in [
        (make(nn.Linear(4, 3)), r"model/weight was float32 of shape \(3, 2\), .* \(3, 4\)"),
        (make(nn.Linear(2, 3).double()), "model/weight was float32 .* now float64"),
        (make(nn.Sequential(model)), "no longer has 'weight', 'bias', and now also has '0.weight'"),
        (make(model, [model.bias]), "optimizer had 2 parameters, and now has 1"),
        (make(model, [model.bias, model.weight]), r"parameter 0 of optimizer had shape \(3, 2\)"),
        (make(model, [{"params": each} for each in model.parameters()]), r"groups of \[2\]"),
    ]:
        before = copy.deepcopy([state["first"], *state["model"].parameters()])
        with raises(muster.InvalidStateError, message):
            muster.steps(1, state, folder)
        assert all(map(torch.equal, before, [state["first"], *state["model"].parameters()]))


def check_what_cannot_be_restored_is_refused():
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for value, message in [
        (model.state_dict(), "Pass the object itself"),
        (optimizer.state_dict(), "Pass the object itself"),
        (torch.optim.lr_scheduler.StepLR(optimizer, 1).state_dict(), "Pass the object itself"),
        (model.parameters(), "Pass the model"),
        (torch.utils.data.DataLoader([1]), "StatefulDataLoader"),
        (torch.ones(1).expand(3), "expanded"),
        (nn.Linear(1, 1, device="meta"), "x/weight in state is on the meta device"),
    ]:
        with raises(muster.InvalidArgumentError, message):
            save({"x": value})
    with raises(muster.InvalidArgumentError, "not the result of state_dict"):
        save(model.state_dict())


run_checks()
