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
LONGEST_SIDE = 12_288
Side = Annotated[int, Field(ge=32, le=LONGEST_SIDE)]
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
    """Short sides at test. By default the middle training one, or with `crop` all of them."""
    long_side_limit: Side | Auto = 1000
    """No resized image is longer than this. `auto` follows the shapes of the images."""
    reference_side: PositiveInt | Auto | None = None
    """Every image gets the zoom that one of this short side would. `auto` sets it if objects keep their pixel size."""
    crop: Side | None = None
    """Train on square crops of this side, cut after resizing, instead of on whole images."""
    scale_jitter: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Training sizes vary at random by up to this fraction."""
    flip: bool | Auto = "auto"
    """Mirror half of the training images. `auto` does, unless some classes are mirror images of each other."""

    @property
    def tested_short_sides(self) -> list[int]:
        sides = sorted(resolved(self.short_sides))
        return self.test_short_sides or (sides if self.crop else [sides[len(sides) // 2]])


class ProposalsConfig(Section):
    method: Literal["selective_search", "dense", "both", "file", "learned"] = "selective_search"
    """Where proposals come from. `both` joins selective search and dense boxes; `learned` trains a head for them."""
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

    @property
    def learned(self) -> bool:
        """Whether the network makes its own."""
        return self.method == "learned"


class PoolerConfig(Section):
    kind: Literal["max", "align", "pyramid", "warp"] = "max"
    """RoI max pooling, RoI align, SPPnet's pyramid, or R-CNN's warped crops."""
    size: Annotated[int, Field(ge=1, le=28)] = 7
    """The side of the pooled grid."""
    coarse_size: Annotated[int, Field(ge=0, le=7)] = 0
    """With the `fusion` neck: the side of a second grid, on the wide map of stride 16, which tells classes apart."""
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
    origin: Literal["roi", "cells"] = "roi"
    """Under max pooling, boxes are regressed from the RoI, as in the paper, or from the cells that pooling read."""
    class_specific: bool = True
    """One box for each class, or one for all."""


class ModelConfig(Section):
    backbone: str = "vgg16"
    """The name of a timm model."""
    weights: str = "pretrained"
    """`pretrained` (timm's, downloaded once), the path of a local weights file, or `random`."""
    detail_backbone: str | None = None
    """With the `fusion` neck: a convolutional timm model whose finer maps join the backbone's."""
    detail_frozen_stages: NonNegativeInt | Literal["all"] = "all"
    """How many of its first stages don't train. With `all` its maps are cached, and end at stride 8 instead of 16."""
    detail_weights: str = "pretrained"
    """Its weights: `pretrained`, or the path of a local file. They are random if `weights` are."""
    frozen_stages: NonNegativeInt | Literal["all"] = 2
    """How many of the backbone's first stages don't train. 2 is VGG16's conv1 and conv2, or a ResNet up to layer1."""
    stride: PositiveInt | Auto = 16
    """The backbone's last stride, or with `fusion` a ViT's pixels a patch. `auto` is 32 on large images, else 16."""
    joined_depths: PositiveInt = 1
    """Join the channels of this many evenly spaced maps of that stride, where there are several, as in a ViT."""
    neck: Literal["none", "projection", "fpn", "fusion"] = "none"
    """What trains between backbone and pooler: nothing, a 1×1 projection, FPN, or `best`'s light pyramid."""
    neck_width: PositiveInt = 256
    """The neck's channels."""
    pooler: PoolerConfig = Field(default_factory=PoolerConfig)
    head_convolutions: Annotated[int, Field(ge=0, multiple_of=2)] = 0
    """3×3 convolutions on each RoI's pooled grid, before the fully connected layers."""
    head_width: PositiveInt | None = None
    """The width of the two fully connected layers. By default VGG's own pretrained ones, and 1024 for others."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Dropout after each fully connected layer."""
    stages: Annotated[list[StageConfig], Field(min_length=1, max_length=4)] = Field(
        default_factory=lambda: [StageConfig()]
    )
    """One stage is Fast R-CNN; more are a cascade."""
    iou_scores: bool = False
    """Train a foreground RoI's score towards its refined box's IoU instead of 1, so that tight boxes rank first."""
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
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    """The optimiser. `muon` leaves biases, norms and output layers to AdamW."""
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
    """A checkpoint to fine-tune. Its network, classes and data carry over, and `lr` is lowered unless you set it."""
    transfer: bool = False
    """With `init_from`: take only the weights, for another task. It is so whenever no class is in common."""
    feature_cache_gb: NonNegativeFloat = 0.0
    """Room for the frozen layers' outputs, on disk or on the GPU. Past it they are recomputed, alike."""
    workers: NonNegativeInt | None = None
    """Threads that load images. By default, chosen from the device and the cores."""


class InferenceConfig(Section):
    score_threshold: Fraction = 0.001
    """Detections below this score are dropped before NMS."""
    nms_iou: Fraction = 0.3
    """The IoU of per-class NMS."""
    soft_nms_sigma: PositiveFloat | None = None
    """After NMS, soft-NMS: a box's score falls by exp(−IoU² / sigma) for each better box of its class."""
    voting_iou: OpenFraction | None = None
    """Box voting: a detection's box becomes the weighted mean of the boxes that overlap it by more than this."""
    max_detections: PositiveInt | Auto = "auto"
    """The most detections an image. `auto` is `usual_detections`, or twice as many as score 0.2 if that is more."""
    usual_detections: PositiveInt = 100
    """How many `max_detections=auto` keeps on an image that isn't crowded."""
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
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda`, `cuda:N` or `mps`. `auto` is CUDA where there is a GPU that works."""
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
        learned = self.proposals.learned
        if tested and not tested[0] <= tested[-1] <= stages:
            raise ValueError(f"test.stages must rise and stay within the model's {stages} stage(s)")
        if stages > 1 and self.model.box.weight == 0:
            raise ValueError("a cascade needs refined boxes: set model.box.weight above 0")
        if self.model.pooler.kind == "warp" and (self.model.neck in ("fpn", "fusion") or learned):
            raise ValueError("model.pooler.kind=warp pools one map: use model.neck=none, and no learned proposals")
        if self.sampling.background_iou >= min(self.model.stages[0].iou):
            raise ValueError("sampling.background_iou must be below the first of model.stages' iou")
        if self.model.box.targets != "deltas" and self.model.box.standardise == "fixed":
            raise ValueError("fixed stds suit only deltas: set model.box.standardise to measured or off")
        if learned and self.model.box.standardise == "measured":
            raise ValueError("learned proposals can't be measured before training: set model.box.standardise=fixed")
        if self.model.neck == "fusion" and self.model.stride not in (16, 32, "auto"):
            raise ValueError("model.neck=fusion needs a model.stride of 16 or 32")
        if self.model.head_convolutions and self.model.pooler.kind == "pyramid":
            raise ValueError("model.head_convolutions need one grid: set them to 0 with model.pooler.kind=pyramid")
        if (self.proposals.method == "file") != bool(self.proposals.train_file or self.proposals.val_file):
            raise ValueError("proposals.method=file and proposals.train_file or .val_file must be set together")
        return self


def resolved[Item](value: Item | Auto) -> Item:
    """A setting once `auto` has been derived from the data, which happens before anything is built."""
    assert not isinstance(value, str)
    return value
