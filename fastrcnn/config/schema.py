"""Every setting, with its type and default. The defaults are the Fast R-CNN paper's."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Item = TypeVar("Item")
Auto = Literal["auto"]
Fraction = Annotated[float, Field(ge=0, le=1)]
OpenFraction = Annotated[float, Field(gt=0, lt=1)]
Side = Annotated[int, Field(ge=32, le=8192)]
OneOrMore = Annotated[list[Item], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
Sides = Annotated[OneOrMore[Side], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class SourceConfig(Section):
    path: Path
    """A VOC split file, a COCO `.json`, a YOLO `data.yaml`, CVAT's XML, or a folder of labels or images."""
    images: Path | None = None
    """The image folder, where it can't be found from the labels."""
    format: Literal["voc", "coco", "yolo", "cvat", "labelme"] | None = None
    """The format, where the path doesn't tell."""
    split: str | None = None
    """The split to take from a YOLO `data.yaml`, CVAT's XML or an export's top folder."""

    @model_validator(mode="before")
    @classmethod
    def from_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | Path) else value


class DataConfig(Section):
    train: OneOrMore[SourceConfig] | None = None
    """Training labels: a path, the long form `{path, images, format, split}`, or a list of them to join."""
    val: OneOrMore[SourceConfig] | None = None
    """Validation labels, in the same forms. Without them, a seeded part of `train` is held out."""
    classes: Annotated[OneOrMore[str], Field(min_length=1)] | None = None
    """The classes to detect. By default, all those in the training labels."""
    held_out_fraction: OpenFraction = 0.15
    """The part of `train` held out when there is no `val`, or for early stopping."""
    train_on_difficult: bool = False
    """Train on VOC's `difficult` objects as on any other, as the paper does. Otherwise they are ignored."""


class ImagesConfig(Section):
    short_sides: Sides | Auto = [600]
    """Each training image is resized to one of these short sides. `auto` follows the size of the objects."""
    test_short_sides: Sides | None = None
    """Short sides at test, where each RoI takes the one that suits its size. By default, the middle training one."""
    long_side_limit: Side = 1000
    """No resized image is longer than this."""
    scale_jitter: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Training sizes vary at random by up to this fraction."""
    flip: bool = True
    """Mirror half of the training images."""

    @property
    def tested_short_sides(self) -> list[int]:
        sides = sorted(settled(self.short_sides))
        return self.test_short_sides or [sides[len(sides) // 2]]


class ProposalsConfig(Section):
    method: Literal["selective_search", "dense", "both", "file"] = "selective_search"
    """Where proposals come from. `both` joins selective search and dense boxes."""
    mode: Literal["fast", "quality"] = "fast"
    """Selective search's mode."""
    limit: PositiveInt = 2000
    """The most boxes an image from selective search or a file."""
    working_side: Side | Auto = 400
    """Selective search sees the image at this long side at most. `auto` follows the size of the objects."""
    min_side: NonNegativeFloat | Auto = 8.0
    """Selective search drops narrower boxes, in working pixels. `auto` follows the size of the objects."""
    dense_count: PositiveInt | Auto = 10_000
    """About how many dense sliding-window boxes an image. `auto` follows the size of the objects."""
    dense_shapes: list[tuple[PositiveFloat, PositiveFloat]] | Auto | None = None
    """Widths and heights of dense boxes over the image's long side. `auto` fits them to the labels; none is a grid."""
    train_file: OneOrMore[Path] | None = None
    """With method `file`: proposals for `data.train`, one file for each joined set or one for all."""
    val_file: OneOrMore[Path] | None = None
    """With method `file`: proposals for `data.val`."""


class PoolerConfig(Section):
    kind: Literal["max", "align", "pyramid", "warp"] = "max"
    """RoI max pooling, RoI align, SPPnet's pyramid, or R-CNN's warped crops."""
    size: Annotated[int, Field(ge=1, le=28)] = 7
    """The side of the pooled grid."""
    context: NonNegativeFloat = 0.0
    """Boxes grow by this fraction of their size before pooling."""
    warp_side: Side = 224
    """The side of R-CNN's crops."""


class StageConfig(Section):
    iou: Annotated[OneOrMore[OpenFraction], Field(min_length=1)] = [0.5]
    """RoIs with at least this IoU are foreground. Several values give one classifier each: the integral loss."""
    stds: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Fixed standard deviations of the box targets. By default 0.1, 0.1, 0.2, 0.2 over the stage's number."""


class BoxConfig(Section):
    loss: Literal["smooth_l1", "l2", "iou", "giou"] = "smooth_l1"
    """The box loss."""
    weight: NonNegativeFloat = 1.0
    """The box loss's weight. At 0 only the class loss trains, and boxes are not regressed."""
    targets: Literal["deltas", "absolute", "normalised"] = "deltas"
    """R-CNN's deltas, or corner offsets in pixels or over the image's size."""
    standardise: Literal["off", "fixed", "measured"] = "fixed"
    """Targets are left alone, divided by the stage's `stds`, or standardised for each class from the data."""
    class_specific: bool = True
    """One box for each class, or one for all."""


class ModelConfig(Section):
    backbone: str = "vgg16"
    """The name of a timm model."""
    weights: str = "pretrained"
    """`pretrained` (timm's, downloaded once), the path of a local weights file, or `random`."""
    frozen_stages: NonNegativeInt | Literal["all"] = 2
    """How many of the backbone's first stages don't train. 2 is VGG16's conv1 and conv2, or a ResNet up to layer1."""
    stride: PositiveInt = 16
    """RoIs are pooled from the backbone's last map of at most this stride."""
    joined_depths: PositiveInt = 1
    """Join the channels of this many evenly spaced maps of that stride, where there are several, as in a ViT."""
    neck: Literal["none", "projection", "fpn"] = "none"
    """What trains between backbone and pooler: nothing, a 1×1 projection, or a feature pyramid."""
    neck_width: PositiveInt = 256
    """The neck's channels."""
    pooler: PoolerConfig = Field(default_factory=PoolerConfig)
    head_width: PositiveInt | None = None
    """The width of the two fully connected layers. By default VGG's own pretrained ones, and 1024 for others."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Dropout after each fully connected layer."""
    stages: Annotated[list[StageConfig], Field(min_length=1, max_length=4)] = Field(
        default_factory=lambda: [StageConfig()]
    )
    """One stage is Fast R-CNN; more are a cascade."""
    box: BoxConfig = Field(default_factory=BoxConfig)


class SamplingConfig(Section):
    rois_per_image: PositiveInt | Auto = 64
    """RoIs sampled from each training image. `auto` follows the number of objects."""
    foreground_fraction: OpenFraction = 0.25
    """At most this part of them is foreground."""
    background_iou: Fraction = 0.1
    """Background RoIs overlap an object by at least this. An image without objects gives any of its proposals."""
    far_background_fraction: Fraction = 0.0
    """This part of the background comes from below `background_iou` instead."""
    hard_examples: PositiveInt | None = None
    """Hard example mining: of each image's sampled RoIs, train only on so many of the hardest."""


class TrainConfig(Section):
    steps: PositiveInt | Auto = 40_000
    """Training steps. `auto` is `auto_epochs` passes over the data, within `auto_steps_range`."""
    auto_epochs: PositiveFloat = 6
    """Passes over the data when `steps` is `auto`."""
    auto_steps_range: tuple[PositiveInt, PositiveInt] = (800, 40_000)
    """The fewest and most steps that `auto` gives."""
    images_per_step: PositiveInt = 2
    """Images a step, over all processes. It is rounded up to a multiple of their number."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """The optimiser."""
    lr: PositiveFloat = 0.001
    """The peak learning rate."""
    backbone_lr_scale: PositiveFloat = 1.0
    """The backbone's pretrained layers learn at this fraction of `lr`."""
    bias_lr_scale: PositiveFloat = 2.0
    """Biases learn this many times faster, and don't decay."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum, or AdamW's first beta."""
    weight_decay: NonNegativeFloat = 0.0005
    """Weight decay."""
    clip_norm: PositiveFloat | None = None
    """Longer gradients are scaled to this norm."""
    schedule: Literal["step", "cosine"] = "step"
    """The learning rate falls tenfold at `lr_drops`, or along a cosine to zero."""
    lr_drops: OneOrMore[Fraction] = [0.75]
    """When the step schedule drops, as fractions of `steps`."""
    warmup: Fraction = 0.0
    """The learning rate rises linearly over this fraction of `steps`."""
    validations: PositiveInt = 4
    """How many times the run is validated, evenly spaced, the last at its end."""
    patience: PositiveInt | None = None
    """Stop after this many validations without a gain on a held-out slice of `data.train`."""
    checkpoint_every: PositiveInt = 1000
    """Steps between saves of `last.pt`."""
    log_every: PositiveInt = 20
    """Steps between points on the curves."""
    init_from: Path | None = None
    """A checkpoint to fine-tune. Classes are matched by name, and new ones start afresh."""
    feature_cache_gb: NonNegativeFloat = 0.0
    """Room for the frozen layers' outputs, up to half of the free memory. Past it they are recomputed, alike."""
    workers: NonNegativeInt | None = None
    """Threads that load images. By default, chosen from the device and the cores."""


class InferenceConfig(Section):
    score_threshold: Fraction = 0.001
    """Detections below this score are dropped before NMS."""
    nms_iou: Fraction = 0.3
    """The IoU of per-class NMS."""
    soft_nms_sigma: PositiveFloat | None = None
    """After NMS, soft-NMS: a box's score falls by exp(−IoU² / sigma) for each better box of its class."""
    max_detections: PositiveInt | Auto = "auto"
    """The most detections an image. `auto` is 100, or twice the objects of the fullest labelled image if more."""
    regress: bool = True
    """Apply the box regressor. Otherwise the proposals themselves are scored."""
    stages: Annotated[OneOrMore[PositiveInt], Field(min_length=1, max_length=2)] | None = None
    """A cascade's stage, or first and last stage, whose scores are averaged. By default all."""
    iterations: PositiveInt = 1
    """How many times the last stage is applied: iterative regression."""
    prune_below: Fraction = 0.0
    """Between stages, drop RoIs whose best class scores less than this."""


class Config(Section):
    output_dir: Path | None = None
    """The run folder. By default a new one under `runs/`."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the weights, the order of the data, the sampling and the held-out split."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` is CUDA where there is one."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 where the hardware has it, fp16 on older GPUs, else fp32."""
    data: DataConfig = Field(default_factory=DataConfig)
    images: ImagesConfig = Field(default_factory=ImagesConfig)
    proposals: ProposalsConfig = Field(default_factory=ProposalsConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    sampling: SamplingConfig = Field(default_factory=SamplingConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    test: InferenceConfig = Field(default_factory=InferenceConfig)

    @model_validator(mode="after")
    def check_combinations(self) -> Self:
        stages, tested = len(self.model.stages), self.test.stages
        if tested and not tested[0] <= tested[-1] <= stages:
            raise ValueError(f"test.stages must rise and stay within the model's {stages} stage(s)")
        if stages > 1 and self.model.box.weight == 0:
            raise ValueError("a cascade needs refined boxes: set model.box.weight above 0")
        if self.model.pooler.kind == "warp" and self.model.neck == "fpn":
            raise ValueError("model.pooler.kind=warp pools one map: set model.neck to none or projection")
        if self.sampling.background_iou >= min(self.model.stages[0].iou):
            raise ValueError("sampling.background_iou must be below the first of model.stages' iou")
        if self.model.box.targets != "deltas" and self.model.box.standardise == "fixed":
            raise ValueError("fixed stds suit only deltas: set model.box.standardise to measured or off")
        if (self.proposals.method == "file") != bool(self.proposals.train_file or self.proposals.val_file):
            raise ValueError("proposals.method=file and proposals.train_file or .val_file must be set together")
        return self


def settled(value: Item | Auto) -> Item:
    """A setting once `auto` has been derived from the data, which happens before anything is built."""
    assert not isinstance(value, str)
    return value
