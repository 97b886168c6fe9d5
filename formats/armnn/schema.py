"""Declares the layout of an `.armnn` file, as of Arm NN's mainline of 2024. Older files use a part of it.

A table is its fields in slot order, each `name:type` or `name:type=default`. `[type]` is a vector, and a union takes
two slots, its tag first. The members of an enum or a union are numbered by position.
"""

import attrs

ROOT = "SerializedGraph"

_ENUMS = {
    "ActivationFunction": "Sigmoid TanH Linear ReLu BoundedReLu SoftReLu LeakyReLu Abs Sqrt Square Elu HardSwish Gelu",
    "ArgMinMaxFunction": "Min Max",
    "BinaryOperation": "Add Div Maximum Minimum Mul Sub SqDiff Power FloorDiv",
    "ComparisonOperation": "Equal Greater GreaterOrEqual Less LessOrEqual NotEqual",
    "DataLayout": "NHWC NCHW NDHWC NCDHW",
    "DataType": (
        "Float16 Float32 QuantisedAsymm8 Signed32 Boolean QuantisedSymm16 QAsymmU8 QSymmS16 QAsymmS8 QSymmS8 Signed64"
    ),
    "LayerType": (
        "Addition Input Multiplication Output Pooling2d Reshape Softmax Convolution2d DepthwiseConvolution2d "
        "Activation Permute FullyConnected Constant SpaceToBatchNd BatchToSpaceNd Division Minimum Equal Maximum "
        "Normalization Pad Rsqrt Floor BatchNormalization Greater ResizeBilinear Subtraction StridedSlice Gather Mean "
        "Merger L2Normalization Splitter DetectionPostProcess Lstm Quantize Dequantize Merge Switch Concat "
        "SpaceToDepth Prelu TransposeConvolution2d Resize Stack QuantizedLstm Abs ArgMinMax Slice DepthToSpace "
        "InstanceNormalization LogSoftmax Comparison StandIn ElementwiseUnary Transpose QLstm Fill Rank LogicalBinary "
        "Reduce Cast Shape UnidirectionalSequenceLstm ChannelShuffle Convolution3d Pooling3d GatherNd BatchMatMul "
        "ElementwiseBinary ReverseV2 Tile ScatterNd"
    ),
    "LogicalBinaryOperation": "LogicalAnd LogicalOr",
    "NormalizationAlgorithmChannel": "Across Within",
    "NormalizationAlgorithmMethod": "LocalBrightness LocalContrast",
    "OutputShapeRounding": "Floor Ceiling",
    "PaddingMethod": "IgnoreValue Exclude",
    "PaddingMode": "Constant Reflect Symmetric",
    "PoolingAlgorithm": "Max Average L2",
    "ReduceOperation": "Sum Max Mean Min Prod",
    "ResizeMethod": "NearestNeighbor Bilinear",
    "ScatterNdFunction": "Update Add Sub Max Min",
    "UnaryOperation": "Abs Rsqrt Sqrt Exp Neg LogicalNot Log Sin Ceil",
}
ENUMS = {name: tuple(members.split()) for name, members in _ENUMS.items()}

_KINDS = (
    "Activation Addition BatchToSpaceNd BatchNormalization Constant Convolution2d DepthwiseConvolution2d "
    "FullyConnected Input Multiplication Output Permute Pooling2d Reshape Softmax SpaceToBatchNd Division Minimum "
    "Equal Maximum Normalization Pad Rsqrt Floor Greater ResizeBilinear Subtraction StridedSlice Gather Mean Merger "
    "L2Normalization Splitter DetectionPostProcess Lstm QuantizedLstm Quantize Dequantize Merge Switch Concat "
    "SpaceToDepth Prelu TransposeConvolution2d Resize Stack Abs ArgMinMax Slice DepthToSpace InstanceNormalization "
    "LogSoftmax Comparison StandIn ElementwiseUnary Transpose QLstm Fill Rank LogicalBinary Reduce Cast Shape "
    "UnidirectionalSequenceLstm ChannelShuffle Convolution3d Pooling3d GatherNd BatchMatMul ElementwiseBinary "
    "ReverseV2 Tile ScatterNd"
)
LAYER_KINDS = tuple(_KINDS.split())
UNIONS = {
    "ConstTensorData": ("NONE", "ByteData", "ShortData", "IntData", "LongData"),
    "Layer": ("NONE", *(f"{kind}Layer" for kind in LAYER_KINDS)),
}
STRUCTS = {"Connection": "<II"}
"""The source layer's index and its output slot, as a `struct` format."""

_CONTAINERS = {
    "AnyLayer": "layer:Layer",
    "BindableLayerBase": "base:LayerBase layerBindingId:int32",
    "ByteData": "data:[int8]",
    "ConstTensor": "info:TensorInfo data:ConstTensorData",
    "FeatureCompatibilityVersions": "bindingIdsScheme:uint32 weightsLayoutScheme:uint32 constantTensorsAsInputs:uint32",
    "InputSlot": "index:uint32 connection:Connection isOverridden:bool overriddenTensorInfo:TensorInfo",
    "IntData": "data:[int32]",
    "LayerBase": "index:uint32 layerName:string layerType:LayerType inputSlots:[InputSlot] outputSlots:[OutputSlot]",
    "LongData": "data:[int64]",
    "OutputSlot": "index:uint32 tensorInfo:TensorInfo",
    "SerializedGraph": (
        "layers:[AnyLayer] inputIds:[int32] outputIds:[int32] featureVersions:FeatureCompatibilityVersions"
    ),
    "ShortData": "data:[int16]",
    "TensorInfo": (
        "dimensions:[uint32] dataType:DataType quantizationScale:float32=1 quantizationOffset:int32 "
        "quantizationScales:[float32] quantizationDim:uint32 dimensionality:uint32=1 dimensionSpecificity:[bool] "
        "isConstant:bool"
    ),
    "UintVector": "data:[uint32]",
}

_DESCRIPTORS = {
    "ActivationDescriptor": "activationFunction:ActivationFunction a:float32 b:float32",
    "ArgMinMaxDescriptor": "argMinMaxFunction:ArgMinMaxFunction axis:int32",
    "BatchMatMulDescriptor": (
        "transposeX:bool transposeY:bool adjointX:bool adjointY:bool dataLayoutX:DataLayout=NCHW "
        "dataLayoutY:DataLayout=NCHW"
    ),
    "BatchNormalizationDescriptor": "eps:float32 dataLayout:DataLayout",
    "BatchToSpaceNdDescriptor": "blockShape:[uint32] crops:[uint32] dataLayout:DataLayout",
    "ChannelShuffleDescriptor": "axis:uint32 numGroups:uint32",
    "ComparisonDescriptor": "operation:ComparisonOperation",
    "Convolution2dDescriptor": (
        "padLeft:uint32 padRight:uint32 padTop:uint32 padBottom:uint32 strideX:uint32 strideY:uint32 "
        "dilationX:uint32=1 dilationY:uint32=1 biasEnabled:bool dataLayout:DataLayout=NCHW"
    ),
    "Convolution3dDescriptor": (
        "padLeft:uint32 padRight:uint32 padTop:uint32 padBottom:uint32 padFront:uint32 padBack:uint32 strideX:uint32 "
        "strideY:uint32 strideZ:uint32 dilationX:uint32=1 dilationY:uint32=1 dilationZ:uint32=1 biasEnabled:bool "
        "dataLayout:DataLayout=NDHWC"
    ),
    "DepthToSpaceDescriptor": "blockSize:uint32 dataLayout:DataLayout",
    "DepthwiseConvolution2dDescriptor": (
        "padLeft:uint32 padRight:uint32 padTop:uint32 padBottom:uint32 strideX:uint32 strideY:uint32 "
        "dilationX:uint32=1 dilationY:uint32=1 biasEnabled:bool dataLayout:DataLayout=NCHW"
    ),
    "DetectionPostProcessDescriptor": (
        "maxDetections:uint32 maxClassesPerDetection:uint32 detectionsPerClass:uint32 nmsScoreThreshold:float32 "
        "nmsIouThreshold:float32 numClasses:uint32 useRegularNms:bool scaleX:float32 scaleY:float32 scaleW:float32 "
        "scaleH:float32"
    ),
    "ElementwiseBinaryDescriptor": "operation:BinaryOperation",
    "ElementwiseUnaryDescriptor": "operation:UnaryOperation",
    "FillDescriptor": "value:float32",
    "FullyConnectedDescriptor": "biasEnabled:bool transposeWeightsMatrix:bool constantWeights:bool=1",
    "GatherDescriptor": "axis:int32",
    "InstanceNormalizationDescriptor": "gamma:float32 beta:float32 eps:float32 dataLayout:DataLayout",
    "L2NormalizationDescriptor": "dataLayout:DataLayout=NCHW eps:float32=1e-12",
    "LogSoftmaxDescriptor": "beta:float32=1 axis:int32=-1",
    "LogicalBinaryDescriptor": "operation:LogicalBinaryOperation",
    "LstmDescriptor": (
        "activationFunc:uint32 clippingThresCell:float32 clippingThresProj:float32 cifgEnabled:bool=1 "
        "peepholeEnabled:bool projectionEnabled:bool layerNormEnabled:bool"
    ),
    "MeanDescriptor": "axis:[uint32] keepDims:bool",
    "NormalizationDescriptor": (
        "normChannelType:NormalizationAlgorithmChannel normMethodType:NormalizationAlgorithmMethod normSize:uint32 "
        "alpha:float32 beta:float32 k:float32 dataLayout:DataLayout=NCHW"
    ),
    "OriginsDescriptor": "concatAxis:uint32 numViews:uint32 numDimensions:uint32 viewOrigins:[UintVector]",
    "PadDescriptor": "padList:[uint32] padValue:float32 paddingMode:PaddingMode",
    "PermuteDescriptor": "dimMappings:[uint32]",
    "Pooling2dDescriptor": (
        "poolType:PoolingAlgorithm padLeft:uint32 padRight:uint32 padTop:uint32 padBottom:uint32 poolWidth:uint32 "
        "poolHeight:uint32 strideX:uint32 strideY:uint32 outputShapeRounding:OutputShapeRounding "
        "paddingMethod:PaddingMethod dataLayout:DataLayout"
    ),
    "Pooling3dDescriptor": (
        "poolType:PoolingAlgorithm padLeft:uint32 padRight:uint32 padTop:uint32 padBottom:uint32 padFront:uint32 "
        "padBack:uint32 poolWidth:uint32 poolHeight:uint32 poolDepth:uint32 strideX:uint32 strideY:uint32 "
        "strideZ:uint32 outputShapeRounding:OutputShapeRounding paddingMethod:PaddingMethod dataLayout:DataLayout"
    ),
    "QLstmDescriptor": (
        "cifgEnabled:bool=1 peepholeEnabled:bool projectionEnabled:bool layerNormEnabled:bool cellClip:float32 "
        "projectionClip:float32 inputIntermediateScale:float32 forgetIntermediateScale:float32 "
        "cellIntermediateScale:float32 outputIntermediateScale:float32 hiddenStateZeroPoint:int32 "
        "hiddenStateScale:float32"
    ),
    "ReduceDescriptor": "keepDims:bool axis:[uint32] reduceOperation:ReduceOperation",
    "ReshapeDescriptor": "targetShape:[uint32]",
    "ResizeBilinearDescriptor": (
        "targetWidth:uint32 targetHeight:uint32 dataLayout:DataLayout alignCorners:bool halfPixelCenters:bool"
    ),
    "ResizeDescriptor": (
        "targetHeight:uint32 targetWidth:uint32 method:ResizeMethod dataLayout:DataLayout alignCorners:bool "
        "halfPixelCenters:bool"
    ),
    "ScatterNdDescriptor": "m_Function:ScatterNdFunction m_InputEnabled:bool=1 m_Axis:int32 m_AxisEnabled:bool",
    "SliceDescriptor": "begin:[uint32] size:[uint32]",
    "SoftmaxDescriptor": "beta:float32 axis:int32=-1",
    "SpaceToBatchNdDescriptor": "blockShape:[uint32] padList:[uint32] dataLayout:DataLayout",
    "SpaceToDepthDescriptor": "blockSize:uint32 dataLayout:DataLayout",
    "StackDescriptor": "axis:uint32 numInputs:uint32 inputShape:[uint32]",
    "StandInDescriptor": "numInputs:uint32 numOutputs:uint32",
    "StridedSliceDescriptor": (
        "begin:[int32] end:[int32] stride:[int32] beginMask:int32 endMask:int32 shrinkAxisMask:int32 "
        "ellipsisMask:int32 newAxisMask:int32 dataLayout:DataLayout"
    ),
    "TileDescriptor": "m_Multiples:[uint32]",
    "TransposeConvolution2dDescriptor": (
        "padLeft:uint32 padRight:uint32 padTop:uint32 padBottom:uint32 strideX:uint32 strideY:uint32 biasEnabled:bool "
        "dataLayout:DataLayout=NCHW"
    ),
    "TransposeDescriptor": "dimMappings:[uint32]",
    "UnidirectionalSequenceLstmDescriptor": (
        "activationFunc:uint32 clippingThresCell:float32 clippingThresProj:float32 cifgEnabled:bool=1 "
        "peepholeEnabled:bool projectionEnabled:bool layerNormEnabled:bool timeMajor:bool"
    ),
    "ViewsDescriptor": "origins:OriginsDescriptor viewSizes:[UintVector] hasAxis:bool axis:int32",
}

# Any other layer is a LayerBase and, if one bears its name, a descriptor.
_IRREGULAR_LAYERS = {
    "BatchNormalization": (
        "base:LayerBase descriptor:BatchNormalizationDescriptor mean:ConstTensor variance:ConstTensor "
        "beta:ConstTensor gamma:ConstTensor"
    ),
    "Constant": "base:LayerBase input:ConstTensor",
    "Convolution2d": "base:LayerBase descriptor:Convolution2dDescriptor weights:ConstTensor biases:ConstTensor",
    "DepthwiseConvolution2d": (
        "base:LayerBase descriptor:DepthwiseConvolution2dDescriptor weights:ConstTensor biases:ConstTensor"
    ),
    "FullyConnected": "base:LayerBase descriptor:FullyConnectedDescriptor weights:ConstTensor biases:ConstTensor",
    "Input": "base:BindableLayerBase",
    "Output": "base:BindableLayerBase",
    "Merger": "base:LayerBase descriptor:OriginsDescriptor",
    "Splitter": "base:LayerBase descriptor:ViewsDescriptor",
    "DetectionPostProcess": "base:LayerBase descriptor:DetectionPostProcessDescriptor anchors:ConstTensor",
    "Lstm": "base:LayerBase descriptor:LstmDescriptor inputParams:LstmInputParams",
    "QuantizedLstm": "base:LayerBase inputParams:QuantizedLstmInputParams",
    "Concat": "base:LayerBase descriptor:OriginsDescriptor",
    "TransposeConvolution2d": (
        "base:LayerBase descriptor:TransposeConvolution2dDescriptor weights:ConstTensor biases:ConstTensor"
    ),
    "QLstm": "base:LayerBase descriptor:QLstmDescriptor inputParams:QLstmInputParams",
    "UnidirectionalSequenceLstm": (
        "base:LayerBase descriptor:UnidirectionalSequenceLstmDescriptor inputParams:LstmInputParams"
    ),
}

# Every field of these is a ConstTensor.
_TENSOR_TABLES = {
    "LstmInputParams": (
        "inputToForgetWeights inputToCellWeights inputToOutputWeights recurrentToForgetWeights recurrentToCellWeights "
        "recurrentToOutputWeights forgetGateBias cellBias outputGateBias inputToInputWeights recurrentToInputWeights "
        "cellToInputWeights inputGateBias projectionWeights projectionBias cellToForgetWeights cellToOutputWeights "
        "inputLayerNormWeights forgetLayerNormWeights cellLayerNormWeights outputLayerNormWeights"
    ),
    "QLstmInputParams": (
        "inputToForgetWeights inputToCellWeights inputToOutputWeights recurrentToForgetWeights recurrentToCellWeights "
        "recurrentToOutputWeights forgetGateBias cellBias outputGateBias inputToInputWeights recurrentToInputWeights "
        "inputGateBias projectionWeights projectionBias cellToInputWeights cellToForgetWeights cellToOutputWeights "
        "inputLayerNormWeights forgetLayerNormWeights cellLayerNormWeights outputLayerNormWeights"
    ),
    "QuantizedLstmInputParams": (
        "inputToInputWeights inputToForgetWeights inputToCellWeights inputToOutputWeights recurrentToInputWeights "
        "recurrentToForgetWeights recurrentToCellWeights recurrentToOutputWeights inputGateBias forgetGateBias "
        "cellBias outputGateBias"
    ),
}


@attrs.frozen
class Field:
    """One field of a table."""

    name: str
    slot: int
    type: str
    """A NumPy scalar type's name, "string", or the name of an enum, struct, table or union."""
    is_vector: bool
    default: float
    """What an absent scalar or enum holds."""

    @property
    def scalar_type(self) -> str:
        """How a scalar or an enum is stored."""
        return ("uint32" if self.type == "LayerType" else "int8") if self.type in ENUMS else self.type


def _fields(declaration: str) -> tuple[Field, ...]:
    fields, slot = [], 0
    for word in declaration.split():
        name, _, typed = word.partition(":")
        kind, _, stated = typed.partition("=")
        default = ENUMS[kind].index(stated) if stated and kind in ENUMS else float(stated or 0)
        fields.append(Field(name, slot, kind.strip("[]") or "ConstTensor", kind.startswith("["), default))
        slot += 2 if kind in UNIONS else 1
    return tuple(fields)


def _layer(kind: str) -> str:
    descriptor = f"descriptor:{kind}Descriptor" if f"{kind}Descriptor" in _DESCRIPTORS else ""
    return _IRREGULAR_LAYERS.get(kind, f"base:LayerBase {descriptor}")


_LAYERS = {f"{kind}Layer": _layer(kind) for kind in LAYER_KINDS}
TABLES = {name: _fields(fields) for name, fields in (_CONTAINERS | _DESCRIPTORS | _TENSOR_TABLES | _LAYERS).items()}
