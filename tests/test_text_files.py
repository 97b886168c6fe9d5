import re
from pathlib import Path

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.cli.tensor_files.text import read_text
from support.commands import fail, read, reading, save_identity, succeed, warnings_of

ROWS = nw.TensorInfo(("batch", 3))
QUANTIZED = nw.TensorInfo((4,), "uint8", nw.Quantization(0.5, 10))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="x.txt"):
    Path(name).write_bytes(text.encode())
    return name


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 3 4 0.25 600",
        "1.5\n-2\n3\n4\n0.25\n600\n",
        "1.5,-2,3\r\n4,0.25,600\r\n",
        "\ufeff1.5;-2;3\r4;0.25;600",
        "1.5\t-2\t3\t\n4\t0.25\t600\t\n\n",
        "1.5, -2, 3, 4,\n0.25, 600,\n",
        "1.5,-2,3,,\n,,,,\n4,0.25,600,,\n",
        ",1.5,-2,3\n,4,0.25,600\n",
        "  +1.5   \N{MINUS SIGN}2.   3\n  4   .25   6E+02\n",
        '"1.5","-2","3"\n"4","0.25","600"\n',
        "[[1.5, -2, 3], [4, 0.25, 600]]",
        "[[1.5,-2,3],\n [4,0.25,600]]",
        "# x y z\n1.5 -2 3  # first\n4 0.25 600\n",
        "Export 2024\nsep=;\nx1;x2;x3\n1.5;-2;3\n4;0.25;600\n",
        "[[1.5 -2\n  3]\n [4 0.25\n  600]]",
        "{1.5, -2,\n 3, 4,\n 0.25, 600,}",
        "1.5, -2,\n3, 4,\n0.25, 600\n",
        "1.5 | -2 | 3\n4 | 0.25 | 600",
    ],
)
def test_numbers_as_people_save_them(text):
    assert read(saved(text), ROWS).tolist() == [[1.5, -2, 3], [4, 0.25, 600]]


def test_a_skipped_heading_is_reported():
    assert "line 1 is skipped as a heading: 'a,b,c'" in warnings_of(*reading(saved("a,b,c\n1,2,3", "X.CSV"), ROWS))
    assert "line 1 is read as data" in warnings_of(*reading(saved("0,1,2\n1.0,2.5,3.0"), ROWS))


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1;2;3\n4;0,25;6", "line 2: '0,25' could be"),
        ("1,5 2,5 3,5", "line 1: '1,5' could be"),
        ("1,5\t2\t3", "line 1: '1,5' could be"),
        ("1,5, 2,5, 3,5", "line 1: '1,5' could be"),
        ("1,5\n2,5\n3,5\n", "line 1: '1,5' could be"),
        ("1\n2\n3,5\n", "line 3: '3,5' could be"),
        ('"1,5","2,5","3,5"', "line 1: '1,5' could be"),
        ("1,234.5 2 3", "line 1: '1,234.5' could be"),
        ("1.234,5;2;3", "line 1: '1.234,5' could be"),
        ("1 234;2;3", "line 1: '1 234' could be"),
        ("1\xa0234 2 3", "is not a number"),
        ("1,2,3\n4,,6", "line 2: column 2 is empty"),
        ("1,2,3\n,5,6", "line 2: column 1 is empty"),
        ("1\t2\t3\n4\t5\t", "line 2: column 3 is empty"),
        (",a,b,c\n0,1,2,3\n1,1,2,3\n2,1,2,3", "row numbers"),
        ("1 2 3\n4 five 6", "line 2: 'five' is not a number"),
        ("1.O 2 3\n4 5 6", "line 1: '1.O' is not a number"),
        ("NA 2 3\n4 5 6", "line 1: 'NA' is not a number"),
        ("#DIV/0!,2,3\n4,5,6", "line 1: '#DIV/0!' is not a number"),
        ("n/a\n1\n2\n3", "line 1: 'n/a' is not a number"),
        ("a,b,c\n1,2,\n4,5,\n7,8,", "line 2: column 3 is empty"),
        ('""\n1\n2\n3', "line 1: column 1 is empty"),
        ("1 2 1e39", "line 1: '1e39' is too large"),
        ("1 2 3 4", "holds 4 numbers, but the input 'x' is float32[batch, 3], which takes a multiple of 3"),
        ("", "holds 0 numbers"),
    ],
)
def test_what_is_in_doubt_is_refused(text, expected):
    message = fail(*reading(saved(text), ROWS))
    assert message.startswith("error: x.txt: ")
    assert expected in message


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        (
            "1.5,2\n3,4.5\n5,6",
            ("n", 3),
            "line 1: the table has 3 row(s) of 2 column(s), but the input 'x' is float32[n",
        ),
        ("1 2\n3 4", ("n", 3), "which takes rows of 3; add or remove columns"),
        ("1 2 3 4 5 6\n1 2 3 4 5 6", ("n", 3), "of 6 column(s)"),
        ("1.5,2,\n3,4,\n5,6,\n", ("n", 3), "of 2 column(s)"),
        ("[[1, 2], [3, 4], [5, 6]]", ("n", 3), "of 2 column(s)"),
        ("1 2\n3 4\n5 6", (2, 3), "transpose the table"),
        ("1 2 3\n4 5 6", (3, "n"), "transpose the table"),
        ("1 2\n3 4", ("n", 1), "rows of 1"),
        ("1 2\n3 4", ("n", 4), "rows of 4"),
        ("1 2 3 4\n" * 3, ("n", 2, 3), "rows of 3 or 6"),
        ("1 2 3\n4 5\n6 7 8 9", ("n", 3), "line 2: has 2 column(s), but line 1 has 3"),
        ("1;2;3;4\n5;6", (2, 3), "line 2: has 2 column(s), but line 1 has 4"),
        ("a,b,c,d,e,f\n1,2,3,4,5,6", ("n", 3), "1 row(s) of 6 column(s)"),
        ("price\n1\n2\n3\n4\n5\n6", ("n", 3), "6 row(s) of 1 column(s)"),
        ("id value\n1 2.5\n2 3.5", ("n",), "2 row(s) of 2 column(s)"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*skipped as a heading")
def test_a_table_with_other_columns_is_refused(text, shape, expected):
    with pytest.raises(nw.FileError, match=re.escape(expected)):
        read_text(Path(saved(text, "x.csv")), "x", nw.TensorInfo(shape), quantize=False)


@pytest.mark.parametrize(
    ("columns", "heading", "shape"),
    [
        (3, "", ("n", 2, 3)),
        (6, "a b c d e f", ("n", 2, 3)),
        (3, "", (1, 4, 3, 1)),
        (4, "", (3, "n")),
        (4, "", (1, 12)),
        (5, "", (12,)),
        (1, "", ("n", 3)),
        (1, "value", ("n", 1)),
        (1, "value", ("n",)),
        (1, "Input", (2, 2, 3)),
        (12, "Two words", ("n", 3)),
    ],
)
def test_tables_and_lists_that_fit(columns, heading, shape):
    lines = [" ".join(map(str, range(12)[start : start + columns])) for start in range(0, 12, columns)]
    assert read(saved("\n".join([heading, *lines])), nw.TensorInfo(shape)).ravel().tolist() == list(range(12))


def test_other_encodings_are_refused():
    Path("x.txt").write_text("1 2 3", "utf-16")
    assert "is not UTF-8" in fail(*reading("x.txt", ROWS))


def test_commas_separate_where_only_that_fills_the_input():
    assert read(saved("1,5\n2,5"), ROWS.with_shape(("batch", 2)), "--dim", "batch=2").tolist() == [[1, 5], [2, 5]]
    assert read(saved("1,5\n2,5"), nw.TensorInfo(("n",), "int32")).tolist() == [1, 5, 2, 5]
    assert read(saved("101,202,303"), nw.TensorInfo((1, "n"), "int32")).tolist() == [[101, 202, 303]]
    assert "'1,500'" in fail(*reading(saved("7\n1,500"), nw.TensorInfo(("n",), "int32")))


def test_one_size_is_inferred_and_the_others_are_given():
    info, file = nw.TensorInfo(("batch", "length")), saved("1 2 3 4 5 6")
    assert "--dim" in fail(*reading(file, info))
    assert read(file, info, "--dim", "batch=2").shape == (2, 3)
    assert read(file, info, "--shape", "3,2").shape == (3, 2)
    assert "which takes 4" in fail(*reading(file, info, "--shape", "2,2"))
    assert read(saved("7"), nw.TensorInfo(())).tolist() == 7


def test_files_share_named_sizes_and_each_output_can_have_a_file():
    network = nw.INetwork()
    a, b = network.add_input("a", nw.TensorInfo(("n", "m"))), network.add_input("b", nw.TensorInfo(("n", 1)))
    network.add_output("sum", a + b)
    network.add_output("sum=a", L.relu(a))
    nw.save(network, "two.nw")
    command = "run", "two.nw", "-i", saved("1 2 3 4.5", "a.dat"), "-i", saved("10 20", "b")
    succeed(*command, "-o", "sum=s.csv", "-o", "sum=a=a.TSV")
    assert (Path("s.csv").read_text(), Path("a.TSV").read_text()) == ("11.0,12.0\n23.0,24.5\n", "1.0\t2.0\n3.0\t4.5\n")
    assert "NAME=FILE" in fail(*command, "-o", "both.txt")
    assert "given twice" in fail(*command, "-o", "sum=s.csv", "-o", "sum=a=./s.csv")


def test_integers_are_exact():
    assert read(saved(f"{2**63 - 1} 1e3 -2.0"), nw.TensorInfo((3,), "int64")).tolist() == [2**63 - 1, 1000, -2]
    assert read(saved("TRUE,false,1"), nw.TensorInfo((3,), "bool")).tolist() == [True, False, True]
    for value in ("1.5", "128", "nan", "-inf", "1e999999999"):
        assert f"{value!r} is not a whole number" in fail(*reading(saved(value), nw.TensorInfo((1,), "int8")))


def test_quantizing_and_dequantizing():
    assert read(saved("0 1 2 255"), QUANTIZED).tolist() == [0, 1, 2, 255]
    assert "--quantize" in fail(*reading(saved("-1 0.25 1.2 3"), QUANTIZED))
    np.save("x.npy", [-1, 0.25, 1.2, 3])
    for file in ("x.txt", "x.npy"):
        assert read(file, QUANTIZED, "-q").tolist() == [8, 11, 12, 16]
    assert read("x.txt", QUANTIZED, "-q", "--dequantize").tolist() == [-1, 0.5, 1, 3]
    assert "1 of 4 values lie beyond" in warnings_of(*reading(saved("0 0 0 200"), QUANTIZED, "-q"))


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("suffix", [".txt", ".csv", ".tsv"])
@pytest.mark.parametrize("data_type", nw.DataType)
def test_every_type_survives_text(data_type, suffix):
    info = nw.TensorInfo((None, 2, 2), data_type)
    save_identity("same.nw", info)
    succeed("run", "same.nw", "--backends", "CpuRef", "--shape", "5,2,2", "-o", "first.npy", "-o", f"first{suffix}")
    np.testing.assert_array_equal(read(f"first{suffix}", info), np.load("first.npy"), strict=True)
