"""`nw.export`: what the object file and the header promise to a C program. tests/cpu/test_boards.py has the kernels."""

import os
import subprocess
import sys

import attrs
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu import CpuWorkload, KernelSpec
from support.commands import fail, report, succeed
from support.exported import ARMV7, BASELINE, DOT_PRODUCTS, HOST, STRICT, call, results, runs
from support.networks import normal

WEIGHTS, X = normal(24, 16), normal(3, 16, seed=1)
each_board = pytest.mark.parametrize("board", [HOST, BASELINE, ARMV7], ids=str)


def dense(weights=WEIGHTS):
    return nw.trace(lambda x: L.relu(L.fully_connected(x, weights)), x=nw.TensorInfo((3, 16)))


def indexed():
    def model(x, ids):
        return L.softmax(L.gather(x @ WEIGHTS.T, ids)), ids // ids[0]

    return nw.trace(model, x=nw.TensorInfo((3, 16)), ids=nw.TensorInfo((2,), "int64"))


def printed_by(folder, source, *objects, compiler=("gcc", "-std=c99")):
    (folder / "main.c").write_text(source)
    call(*compiler, *STRICT, "main.c", "-x", "none", *objects, "-lm", "-pthread", cwd=folder)
    return call("./a.out", cwd=folder)


@each_board
def test_a_c_program_gets_the_results(board, tmp_path):
    (found,) = results(dense(), board, tmp_path, {"x": X})
    np.testing.assert_allclose(found, np.maximum(X @ WEIGHTS.T, 0), atol=1e-5)


def test_inputs_constants_and_one_tensor_twice_are_outputs_too(tmp_path):
    network = nw.INetwork()
    x, _ = network.add_input("x", nw.TensorInfo((3, 16))), network.add_input("unread", nw.TensorInfo((2,), "int8"))
    offset = network.add_input("offset", nw.TensorInfo(()), default=np.float32(2))
    outputs = x, L.transpose(network.add_constant(WEIGHTS), (1, 0)), (y := x + offset), y, x[:0], x[1:]
    for number, output in enumerate(outputs):
        network.add_output(f"y{number}", output)
    found = results(network, HOST, tmp_path, {"x": X, "unread": [0, 0]})
    np.testing.assert_equal(found, [X, WEIGHTS.T, X + 2, X + 2, X[:0], X[1:]])


def test_a_network_without_inputs(tmp_path):
    network = nw.INetwork()
    network.add_output("y", network.add_constant(np.float32([1, 2])) * 2)
    np.testing.assert_equal(results(network, HOST, tmp_path, {}), [[2, 4]])


@each_board
def test_an_error_gives_its_code_and_leaves_the_outputs(board, tmp_path):
    ids = [1, 2], [1, 3], [1, 2**32], [1, -(2**63)], [0, 1], [-1, 2]
    found = runs(indexed(), board, tmp_path, *({"x": X, "ids": each} for each in ids))
    assert [status for status, _ in found] == [0, 1, 1, 1, 2, 0]
    assert [outputs[1].tolist() for _, outputs in found] == [[1, 2]] * 5 + [[1, -2]]


@each_board
def test_the_caller_owns_the_state_and_a_failed_run_leaves_it(board, tmp_path):
    network = nw.INetwork()
    index = network.add_input("index", nw.TensorInfo((), "int32"))
    total = L.read_state(network.add_constant(np.float32([100, 200])), "total")
    count = L.read_state(network.add_constant(np.int8(0)), "count")
    L.write_state(count, L.cast(L.cast(count, "int32") + 1, "int8"))
    L.write_state(total, total + L.gather(np.float32([1, 10]), index))
    network.add_output("total", total)
    network.add_output("count", count)
    found = runs(network, board, tmp_path, *({"index": each} for each in (0, 1, 7, 0)))
    assert [(status, a.tolist(), b.item()) for status, (a, b) in found] == [
        (0, [100, 200], 0),
        (0, [101, 201], 1),
        (1, [101, 201], 1),
        (0, [111, 211], 2),
    ]


@each_board
def test_the_object_is_position_independent_and_read_only_and_needs_little(board, tmp_path):
    nw.export(indexed(), tmp_path / "net.o", triple=board.triple, cpu=board.cpu)
    call(board.compiler, "-shared", "-Wl,-z,text,--no-undefined,--fatal-warnings", "net.o", "-lm", cwd=tmp_path)
    symbols = [line.split()[-2:] for line in call("nm", "net.o", cwd=tmp_path).decode().splitlines()]
    assert [name for kind, name in symbols if kind.isupper() and kind != "U"] == ["net_run"]
    assert all(name in ("memcpy", "memset") or name.startswith("__aeabi_") for kind, name in symbols if kind == "U")
    _, data, bss, *_ = call("size", "net.o", cwd=tmp_path).splitlines()[1].split()
    assert (data, bss) == (b"0", b"0")


def test_models_link_together_and_threads_share_one(tmp_path):
    nw.export(dense(), tmp_path / "first.o")
    nw.export(dense(-WEIGHTS), tmp_path / "2nd model.o")
    source = """
        #include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include "first.h"
        #include "2nd model.h"
        static float x[4][3 * 16], y[4][3 * 24];
        static void *work(void *given) {
            size_t n = (size_t)given;
            const void *inputs[] = {x[n]};
            void *outputs[] = {y[n]};
            char *memory = malloc(FIRST_WORKSPACE_BYTES + MODEL_2ND_MODEL_WORKSPACE_BYTES + 4);
            for (int i = 0; i < 3 * 16; i++) x[n][i] = n + 1.0f;
            for (int i = 0; i < 20000; i++) (n ? first_run : model_2nd_model_run)(inputs, outputs, memory + n);
            return memory;
        }
        int main(void) {
            pthread_t threads[4];
            for (size_t n = 0; n < 4; n++) pthread_create(threads + n, NULL, work, (void *)n);
            for (size_t n = 0; n < 4; n++) pthread_join(threads[n], NULL);
            return !fwrite(y, sizeof y, 1, stdout);
        }
    """
    found = np.frombuffer(printed_by(tmp_path, source, "first.o", "2nd model.o"), np.float32).reshape(4, 3, 24)
    np.testing.assert_allclose(found[:, 2], np.maximum(np.outer([-1, 2, 3, 4], WEIGHTS.sum(1)), 0), atol=1e-4)


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99"), ("g++", "-std=c++11", "-x", "c++")], ids=["C", "C++"])
def test_the_header_describes_the_tensors_and_names_stay_text(compiler, tmp_path):
    name, network = 'a "b" \\ */ ??/ é1\n#error {p} %s', nw.INetwork()
    x = network.add_input(name, nw.TensorInfo((2, 3), "int8", nw.Quantization(0.1, -7)))
    by_row = nw.Quantization([1e-20, 3], [4, 5], axis=1)
    network.add_output("y", network.add_constant(nw.ConstTensor(np.zeros((1, 2), np.uint8), by_row)))
    network.add_output("z", L.dequantize(x).sum())
    nw.export(network, tmp_path / "模型.o")
    source = r"""
        #include <stdio.h>
        #include "模型.h"
        #include "模型.h"
        static void show(const u6a21u578b_tensor *t) {
            printf("%s|%s|%d|", t->name, t->type, (int)t->bytes);
            for (size_t i = 0; i < t->rank; i++) printf("%d,", (int)t->shape[i]);
            for (size_t i = 0; i < t->scale_count; i++) printf(" %.6g/%d", t->scales[i], (int)t->zero_points[i]);
            printf("|%d;", (int)t->scale_axis);
        }
        int main(int count, char **arguments) {
            show(u6a21u578b_inputs), show(u6a21u578b_outputs), show(u6a21u578b_outputs + U6A21U578B_OUTPUT_COUNT - 1);
            return count > 1 ? u6a21u578b_run(NULL, NULL, arguments) : U6A21U578B_OK;
        }
    """
    assert printed_by(tmp_path, source, "模型.o", compiler=compiler).decode() == (
        f"{name}|int8|6|2,3, 0.1/-7|0;y|uint8|2|1,2, 1e-20/4 3/5|1;z|float32|4||0;"
    )


@pytest.mark.slow
def test_the_same_network_gives_the_same_bytes_in_any_process(tmp_path):
    def model(x):
        x = L.relu(L.convolution2d(x, normal(19, 3, 3, 19), normal(19), padding=1))
        return L.depthwise_convolution2d(x, normal(1, 3, 3, 19)).reshape(1, -1)[:, :45] @ normal(45, 7)

    network = nw.trace(model, x=nw.TensorInfo((1, 12, 12, 19)))
    nw.save(network, tmp_path / "float.nw")
    nw.save(nw.quantize(network, normal(4, 1, 12, 12, 19)), tmp_path / "int8.nw")
    script = "import netwright as nw\nfor n in ('float', 'int8'): nw.export(nw.load(f'../{n}.nw'), f'{n}.o')"
    for seed in "12":
        (tmp_path / seed).mkdir()
        changed = {"PYTHONHASHSEED": seed, "MALLOC_PERTURB_": seed}  # glibc then fills new memory with that
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path / seed, env=os.environ | changed, check=True)
    for name in ("float.o", "float.h", "int8.o", "int8.h"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


@pytest.mark.parametrize(
    ("triple", "cpu", "disassembler", "has", "lacks"),
    [
        ("x86_64-linux-gnu", None, "x86_64-linux-gnu", "pmaddwd", "ymm"),
        ("x86_64-linux-gnu", "haswell", "x86_64-linux-gnu", "ymm", "vpdp"),
        ("x86_64-linux-gnu", "znver4", "x86_64-linux-gnu", "vpdpbusd", "pmaddwd"),
        ("aarch64-linux-gnu", None, "aarch64-linux-gnu", "smlal", "sdot"),
        (DOT_PRODUCTS.triple, DOT_PRODUCTS.cpu, "aarch64-linux-gnu", "sdot", "smlal"),
        ("arm-linux-gnueabihf", None, "arm-linux-gnueabihf", "vmlal", "vfma"),
    ],
)
def test_the_instructions_follow_the_processor(triple, cpu, disassembler, has, lacks, tmp_path):
    nw.export(nw.quantize(dense(), [X]), tmp_path / "m.o", triple=triple, cpu=cpu)
    instructions = call(f"{disassembler}-objdump", "-d", "m.o", cwd=tmp_path).decode()
    assert has in instructions and lacks not in instructions


@pytest.mark.parametrize(
    ("triple", "start"),
    [
        ("arm-none-linux-gnueabihf", b"\x7fELF\x01"),
        ("aarch64-none-elf", b"\x7fELF\x02"),
        ("arm64-apple-macos14", b"\xcf\xfa\xed\xfe"),
        ("x86_64-pc-windows-msvc", b"\x64\x86"),
    ],
)
def test_each_system_gets_its_kind_of_object_file(triple, start, tmp_path):
    assert nw.export(dense(), tmp_path / "m.o", triple=triple).object_file.read_bytes().startswith(start)


def test_a_quantized_layer_without_an_integer_kernel_computes_in_floats(tmp_path):
    result = nw.Requantization(nw.Quantization(1 / 200, 0), rounding="half_even")
    info = nw.TensorInfo((1, 3), "uint8", nw.Quantization(0.5, 0))
    network = nw.trace(lambda x: L.softmax(x, requantize=result, name="last"), x=info)
    with pytest.warns(nw.RoundingWarning, match="(?s)compute in floats.*'last'"):
        (found,) = results(network, HOST, tmp_path, {"x": [[0, 2, 4]]})
    np.testing.assert_array_equal(found[0], np.round(200 * np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()))


def test_equal_weights_are_stored_once(tmp_path):
    def model(x):
        return L.fully_connected(L.fully_connected(x, big), big.copy())

    big = normal(256, 256)
    written = nw.export(nw.trace(model, x=nw.TensorInfo((1, 256))), tmp_path / "m.o", optimize=False)
    assert big.nbytes <= written.weight_bytes < 1.1 * big.nbytes
    assert 0 < written.object_file.stat().st_size - written.weight_bytes - written.code_bytes < 4096


@attrs.frozen
class Accumulate(KernelSpec):
    cost = 1

    def emit(self, k):
        for _ in k.tasks(1):
            k.buffer(0).store(k.buffer(0).load(1) + k.buffer(1).load(1), 1)


class OwnArrays(CpuWorkload):
    def calls(self):
        own = np.float32([0, 5])
        yield Accumulate(), [own, self.input(0)]
        yield Accumulate(), [own[:1], own[1:]]
        yield Accumulate(), [self.input(0), own]


class InPython(OwnArrays):
    def execute(self):
        raise AssertionError


def with_workload(kind):
    class Mine(nw.Exporter):
        def create_workload(self, factory, layer, data):
            return kind(data, factory)

    return Mine


def test_a_user_s_workload_may_write_to_arrays_of_its_own(tmp_path):
    class Doubled(OwnArrays):
        def calls(self):
            yield from super().calls()
            yield Copy(), [self.output, self.input(0)]

    @attrs.frozen
    class Copy(Accumulate):
        def emit(self, k):
            for _ in k.tasks(1):
                k.buffer(0).store(k.buffer(1).load(1), 1)

    network = nw.trace(L.relu, input=nw.TensorInfo((1,)))
    found = runs(network, HOST, tmp_path, {"input": [1]}, {"input": [2]}, exporter=with_workload(Doubled))
    assert [outputs[0].item() for _, outputs in found] == [7, 9]
    with pytest.raises(nw.UnsupportedError, match="InPython, runs Python"):
        network.execute_strategy(with_workload(InPython)(tmp_path / "other.o"))


def test_one_error_lists_every_layer_that_cannot_go_and_nothing_is_written(tmp_path):
    def model(x):
        return L.apply(L.NonZeroDescriptor(), x, name="found"), L.asin(x, name="angle"), x + 1

    (tmp_path / "m.o").write_text("old")
    with pytest.raises(nw.UnsupportedError, match=r"(?s)2 layer\(s\) cannot be exported.*'found'.*'angle'"):
        nw.export(nw.trace(model, x=nw.TensorInfo((4,))), tmp_path / "m.o")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"m.o": "old"}


def test_an_object_is_not_replaced_without_its_header(tmp_path):
    (tmp_path / "m.h").mkdir()
    with pytest.raises(nw.FileError, match=r"m\.h"):
        nw.export(dense(), tmp_path / "m.o")
    assert [each.name for each in tmp_path.iterdir()] == ["m.h"]


def test_a_header_of_the_user_s_own_is_not_replaced(tmp_path):
    for _ in range(2):
        nw.export(dense(), tmp_path / "m.o")
    (tmp_path / "m.h").write_text("int mine;")
    with pytest.raises(nw.NetwrightError, match=r"m\.h: would be replaced"):
        nw.export(dense(), tmp_path / "m.o")
    assert (tmp_path / "m.h").read_text() == "int mine;"


def growing():
    network = nw.INetwork()
    past = L.read_state(network.add_constant(np.zeros(0, "f")), "cache", growing={0: "past"})
    L.write_state(past, present := L.concat([past, network.add_input("x", nw.TensorInfo((1,)))], 0))
    network.add_output("y", present.sum())
    return network


@pytest.mark.parametrize(
    ("network", "name", "options", "message"),
    [
        (nw.trace(L.relu, input=nw.TensorInfo(("n", 2))), "m.o", {}, "shapes must be fixed, but the input 'input'"),
        (growing(), "m.o", {}, "the variable 'cache' grows"),
        (dense(), "m.h", {}, r"end its name in \.o"),
        (dense(), "missing/m.o", {}, "cannot be written"),
        (dense(), "m.o", {"triple": "riscv64-linux-gnu"}, "no kernels for 'riscv64"),
        (dense(), "m.o", {"triple": "thumbv7em-none-eabi"}, "tflite-micro"),
        (dense(), "m.o", {"triple": "armv7-pc-windows-msvc"}, "no kernels for"),
        (dense(), "m.o", {"triple": "arm-none-eabi"}, "needs a `cpu` with NEON"),
        (dense(), "m.o", {"triple": "aarch64_be-linux-gnu"}, "no kernels for"),
        (dense(), "m.o", {"triple": "x86_64-linux-gnu", "cpu": "cortex-a53"}, "no processor 'cortex-a53'"),
        (dense(), "m.o", {"triple": "aarch64-linux-gnu", "cpu": "cortex-a766"}, "such as 'cortex-a53'"),
        (dense(), "m.o", {"triple": ARMV7.triple, "cpu": "cortex-r5"}, "no processor 'cortex-r5' with vectors"),
        (dense(), "m.o", {"cpu": '*/ "'}, "as Clang takes it"),
    ],
)
def test_what_cannot_be_exported_is_refused(network, name, options, message, tmp_path):
    with pytest.raises(nw.NetwrightError, match=message):
        nw.export(network, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_the_command_fixes_sizes_and_prints_what_it_wrote(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nw.save(nw.trace(lambda x: x @ WEIGHTS.T, x=nw.TensorInfo(("batch", 16))), "m.nw")
    assert "--dim" in fail("export", "m.nw", "m.o")
    arguments = "export", "m.nw", "m.o", "--dim", "batch=3", "--triple", BASELINE.triple
    found, text = report(*arguments), "\n".join(succeed(*arguments))
    assert f"M_WORKSPACE_BYTES {found['workspace_bytes']}\n" in (tmp_path / "m.h").read_text()
    assert found["weight_bytes"] >= WEIGHTS.nbytes and found["prefix"] == "m"
    assert all(f"{found[f'{part}_bytes']:,}" in text for part in ("code", "weight", "workspace"))
