from contextlib import contextmanager
from types import SimpleNamespace

from mulligan.nn import devices


def test_cuda_graph_function_executes_once_per_call(monkeypatch):
    """Uses a fake `torch.cuda` that, like the real one, executes nothing during capture."""
    executed, captured, contexts = [], [], ["stream"]

    @contextmanager
    def enter_context(name):
        contexts.append(name)
        yield
        contexts.pop()

    stream = SimpleNamespace(wait_stream=lambda other: None)
    cuda = SimpleNamespace(
        CUDAGraph=lambda: SimpleNamespace(replay=lambda: executed.extend(captured)),
        Stream=lambda: stream,
        current_stream=lambda: stream,
        stream=lambda side: enter_context("side stream"),
        graph=lambda graph: enter_context("graph"),
    )
    monkeypatch.setattr(devices, "torch", SimpleNamespace(cuda=cuda))
    function = devices.CudaGraphFunction(
        lambda: (captured if contexts[-1] == "graph" else executed).append(contexts[-1])
    )
    for _ in range(5):
        function()
    assert executed == ["side stream"] * 3 + ["graph"] * 2
