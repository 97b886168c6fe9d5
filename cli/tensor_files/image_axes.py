"""Works out which axes of an input hold an image's rows, columns and channels."""

from netwright import layers as L
from netwright.core import OutputSlot, Shape, Trait, dims
from netwright.layers import DataLayout

_ORDERS = {2: ("HW",), 3: ("HWC", "CHW", "NHW"), 4: ("NHWC", "NCHW")}
_TRANSPOSED_FROM = {(0, 2, 3, 1): DataLayout.NCHW, (0, 3, 1, 2): DataLayout.NHWC}


def layout_read_by(tensor: OutputSlot) -> DataLayout | None:
    """Return the layout in which the first layer that has one reads `tensor`, looking through elementwise layers."""
    waiting, seen = [tensor], {tensor}
    for slot in waiting:
        for reader in slot.consumers:
            descriptor = reader.layer.descriptor
            if isinstance(layout := getattr(descriptor, "layout", None), DataLayout):
                return layout
            if isinstance(descriptor, L.TransposeDescriptor) and descriptor.permutation in _TRANSPOSED_FROM:
                return _TRANSPOSED_FROM[descriptor.permutation]
            if Trait.ELEMENTWISE in descriptor.traits:
                waiting += (results := set(reader.layer.outputs) - seen)
                seen |= results
    return None


def likeliest_orders(shape: Shape, layout: DataLayout | None) -> list[str]:
    """List the orders of axes, such as "NCHW", that suit `shape` best: none for no image, several if in doubt."""

    def likelihood(order: str) -> tuple[bool, ...]:
        sizes = dict(zip(order, shape, strict=True))
        channels = sizes.get("C")
        name = "".join(dims.names_in(channels or 0)).lower()
        return (
            isinstance(channels, int),
            order == "NHW" and isinstance(sizes["H"], int) and isinstance(sizes["W"], int),
            layout is not None and order == layout.name,
            channels == 3 or name == "c" or "channel" in name,
            channels == 1,
        )

    def fits(order: str) -> bool:
        channels = shape[order.index("C")] if "C" in order else 1
        return not isinstance(channels, int) or 1 <= channels <= 4

    orders = [order for order in _ORDERS.get(len(shape), ()) if fits(order)]
    return [order for order in orders if likelihood(order) == max(map(likelihood, orders))]
