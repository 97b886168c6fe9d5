import attrs
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import start


def test_descriptors_are_frozen_values_with_normalized_fields():
    loose = L.Convolution2dDescriptor(strides=[np.int64(2), 2], padding="same", layout="nchw")
    exact = L.Convolution2dDescriptor(strides=(2, 2), padding=L.AutoPadding.SAME, layout=nw.DataLayout.NCHW)
    assert loose == exact
    assert len({loose, exact}) == 1
    assert loose.with_changes(groups=2).groups == 2
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        loose.groups = 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"strides": (1.5, 1)}, r"strides must be \(int, ...\)"),
        ({"layout": "CHWN"}, "layout: 'CHWN' is not a DataLayout; choose from NHWC, NCHW"),
        ({"groups": "2"}, "groups must be int"),
        ({"stride": 2}, "no field .* 'stride'"),
    ],
)
def test_a_wrong_field_is_named(fields, cause):
    with pytest.raises(nw.NetwrightError, match=cause):
        L.Convolution2dDescriptor().with_changes(**fields)


def test_slots_come_from_the_signature_of_the_rule():
    @nw.layer_type("tests.Blend")
    class Blend(nw.BaseDescriptor):
        def infer(self, image, mask=None, *extras):
            return image

    _, x = start(2)
    layer = L.apply(Blend(), x, None, x, x).layer
    assert layer.inputs.names == ("image", "mask", "extras_0", "extras_1")
    assert [slot.is_optional for slot in layer.inputs] == [False, True, False, False]
    assert layer.name == "blend#1"
    assert nw.layer_types()["tests.Blend"] is Blend


def test_declarations_that_could_not_be_saved_are_refused():
    with pytest.raises(nw.NetwrightError, match="needs a namespace"):
        nw.layer_type("Swish")(type("Swish", (nw.BaseDescriptor,), {}))
    with pytest.raises(nw.NetwrightError, match="pass arrays as inputs"):
        nw.layer_type()(type("Table", (nw.BaseDescriptor,), {"__annotations__": {"table": np.ndarray}}))
    nw.layer_type("tests.Taken")(type("First", (nw.BaseDescriptor,), {}))
    with pytest.raises(nw.NetwrightError, match="is already"):
        nw.layer_type("tests.Taken")(type("Second", (nw.BaseDescriptor,), {}))


def test_a_deprecated_call_works_and_names_its_replacement_at_the_callers_line():
    @nw.deprecated(replacement="`twice`", since="0.2")
    def double(value):
        return 2 * value

    with pytest.warns(nw.NetwrightDeprecationWarning, match="double is deprecated since .* 0.2; use `twice`") as caught:
        assert double(4) == 8
    assert caught[0].filename == __file__


def test_a_descriptor_shows_its_fields_as_attrs_would():
    @nw.layer_type()
    class Shown(nw.BaseDescriptor):
        name: str = "a"
        mask: int = attrs.field(default=255, repr=hex)
        table: tuple[int, ...] = attrs.field(default=(), repr=False)

    assert repr(Shown()) == "Shown(name='a', mask=0xff)"
