"""Networks to draw, and what an SVG file of one says."""

import xml.etree.ElementTree as ET

import numpy as np

import netwright as nw
from netwright import layers as L

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = {  # each name, and how it reads in a picture
    **{
        name: name
        for name in (
            'say "hi" \\',
            "</script><script>hit=1</script>",
            "<img src=x onerror=hit=1>",
            "<!-- ]]> &amp; &lt &#1; 'a'",
            "a -> b; } \\N \\l {x|y}",
            "$title ${data} $$",
            "größe/層 😀",
        )
    },
    "nul\0 bell\a\nline": "nul\\x00 bell\\x07\\nline",
    "\ufffe\u2028\u202e": "\\ufffe\\u2028\\u202e",
}


def block():
    network = nw.INetwork("block")
    image = network.add_input("image", nw.TensorInfo((1, 8, 8, 4)))
    x = L.convolution2d(image, np.arange(144.0).reshape(4, 3, 3, 4), padding="same", name="conv")
    x = L.batch_normalization(x, *np.ones((4, 4)), name="norm")
    network.add_output("y", L.softmax(L.add(x, image, name="skip"), name="soft"))
    return network


def awkward():
    network = nw.INetwork("</title><script>hit=1</script>\0")
    x = network.add_input("x", nw.TensorInfo(('<b>"\\', 2)))
    for name in AWKWARD:
        x = L.relu(x, name=name)
    network.add_output("y", x)
    return network


def branching():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2,)))
    flag = network.add_input("flag", nw.TensorInfo((), nw.DataType.BOOL))
    then, otherwise = lambda x: L.relu(x, name="up"), lambda x: L.sigmoid(x, name="down")
    (y,) = L.if_else(flag, then, otherwise, [x], name="choose")
    network.add_output("y", y)
    return network


def stack(blocks):
    """Blocks of five layers with two inner scopes, which all read one mask, in a scope that holds everything."""
    network = nw.INetwork()
    x, mask = (network.add_input(name, nw.TensorInfo((1, 2))) for name in ("x", "mask"))
    for index in range(blocks):
        with network.scope("model"), network.scope(f"block{index}"):
            with network.scope("left"):
                left = L.relu(L.fully_connected(x, np.eye(2), name="dense"), name="act")
            with network.scope("right"):
                right = L.tanh(L.add(x, mask, name="masked"), name="act")
            x = L.add(left, right, name="sum")
    network.add_output("y", x)
    return network


def tangled():
    """Data leaves scope a and comes back. Scope c holds an If, one of whose bodies holds a scope."""
    network = nw.INetwork()
    first = L.relu(network.add_input("x", nw.TensorInfo((2,))), name="a/first")
    x = L.add(first, L.tanh(L.tanh(first, name="b/first"), name="b/second"), name="a/second")
    flag = network.add_input("flag", nw.TensorInfo((), nw.DataType.BOOL))
    (y,) = L.if_else(flag, lambda x: L.relu(L.tanh(x, name="d/up"), name="d/on"), L.sigmoid, [x], name="c/choose")
    network.add_output("y", L.relu(y, name="c/last"))
    return network


def awkward_scopes():
    """A scope of two layers for each awkward name, and the titles that they should have."""
    network = nw.INetwork()
    x = first = network.add_input("x", nw.TensorInfo((2,)))
    for index, name in enumerate(AWKWARD):
        inner = L.relu(x)
        x = L.add(inner, first, name=name)
        inner.layer.metadata["scope"] = x.layer.metadata["scope"] = f"{index}{name}"
    network.add_output("y", x)
    return network, [f"{index}{shown}" for index, shown in enumerate(AWKWARD.values())]


def boxes(path, kind="node"):
    """By the path of a layer, or of a scope: the lines of text, the legend's label, and (left, top, right, bottom)."""
    root, found = ET.parse(path).getroot(), []
    legend = {
        key.get("fill"): label.text
        for group in root.iter(f"{SVG}g")
        for key, label in zip(group, list(group)[1:], strict=False)
        if key.get("class") == "key"
    }

    def walk(group, x, y):
        right, down = map(float, group.get("transform", "translate(0 0)")[10:-1].split())
        x, y = x + right, y + down
        if group.get("class") == kind:
            title, rect, *lines = group
            place = x, y, x + float(rect.get("width")), y + float(rect.get("height"))
            found.append((title.text, ([line.text for line in lines], legend[rect.get("fill")], place)))
        for child in group.findall(f"{SVG}g"):
            walk(child, x, y)

    walk(root, 0, 0)
    return dict(found)


def colors(path):
    return {name: color for name, (_, color, _) in boxes(path).items()}
