"""The contract between a model and the engine. docs/tasks.md explains it with an example."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Key

from train.common._errors import InputError
from train.task._batches import check_batch, repeated
from train.task._chunks import leading_size
from train.task._examples import EPOCHS, GivenExamples
from train.task._sites import Sites
from train.task._validation import VAL_LOSS, Validation

Batch = Any
"""A pytree of arrays whose first axis is the examples, or of their `jax.ShapeDtypeStruct`s."""

Vocabulary = Mapping[str, Any]
"""JSON values that give the weights their meaning, such as the list of classes or of words."""

Rows = Sequence[Mapping[str, str | Path]]
"""A table. Each row maps a column's title to text or an image file."""


class Run(Protocol):
    """What an evaluation or a prediction is given, to call its planned programs."""

    def __call__(self, name: str, batch: Batch, /) -> Any:
        """Runs the `Program` of that name on a batch of its shape, and returns NumPy arrays."""


@dataclass(frozen=True)
class Context:
    """What a model's functions receive beside the model and the batch."""

    sites: Sites
    """The marks for splits that the planner cannot prove. `train.Sites()` serves outside a run."""
    keys: Key[Array, " batch"]
    """One key per example, and the only source of randomness."""
    shared: Any = None
    """In a loss, the result of the stage's shared forward pass."""


@dataclass(frozen=True)
class Group:
    """The parameters that an NNX filter selects, and their optimiser.

    The optimiser sees a flat dict from path (`"decoder/0/kernel"`) to array. A group keeps its
    state through consecutive stages that use its name. `epoch_schedule` turns the epochs done
    so far, a fraction, into a factor on the update; `step_schedule` does so with the steps done.

    `clip_norm` first clips the norm of the group's whole gradient, and lets a step whose gradient
    is not finite be skipped before it changes a weight. `elementwise` has no effect, since the
    planner reads that from the optimiser's operations.
    """

    name: str
    parameters: nnx.filterlib.Filter
    optimizer: optax.GradientTransformation
    epoch_schedule: Callable[[Float[Array, ""]], ArrayLike] | None = None
    step_schedule: Callable[[Float[Array, ""]], ArrayLike] | None = None
    clip_norm: float | None = None
    elementwise: bool = False


@dataclass(frozen=True)
class Phase:
    """One loss and the groups that it updates. It sees the updates of the phases before it.

    `loss(model, batch, context)` returns a dict of `Term`s, a scalar, or a scalar and a dict of
    scalars to log.
    """

    loss: Callable[[Any, Batch, Context], Any]
    groups: Sequence[Group]


@dataclass(frozen=True)
class Stage:
    """What one step does, once `start` steps are done.

    `shared` runs on the weights as they were before the step. Every phase receives its result,
    and gradients flow back through it. Declaring `independent_examples`, that no example's loss
    depends on its neighbours in the batch, allows microbatches for losses that return `Term`s.
    `batch_shapes` replaces the task's own for a stage whose batches `Task.stage_data` changes.
    """

    name: str
    phases: Sequence[Phase]
    shared: Callable[[Any, Batch, Context], Any] | None = None
    start: int = 0
    independent_examples: bool = False
    batch_shapes: Sequence[Batch] | None = None


@dataclass(frozen=True)
class Program:
    """A computation without gradients, for evaluation or prediction, and its batch's shapes."""

    name: str
    function: Callable[[Any, Batch, Context], Any]
    batch: Batch
    caller_bytes: int = 0
    """What the code around it holds meanwhile, such as texts. On CPU, plans leave room for it."""


class Examples(Protocol):
    """Anything with a length that reads one example by its index. See `Data`."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Data:
    """An opened data set. The engine shuffles, repeats, augments and batches `train`.

    A split is anything with a length and an index. It may also have `digest(index)`, which gives
    text that stands for the example's content, whichever split holds it. `eval` then recognises
    more training examples, more quickly. Without that, the examples' arrays are hashed.
    """

    train: Examples
    """The training examples."""
    validation: Examples = ()
    """Scored at each evaluation, to choose the best weights."""
    test: Examples = ()
    """Scored only by `eval`, so that it decides nothing."""
    unsplit: Examples | None = None
    """Where `validation` was held out by the task, all examples in its form, for `eval --data`."""
    steps: int
    """Where a run stops when the user does not say."""
    augment: Callable[[Any, np.random.Generator], Any] | None = None
    """`augment(example, rng)` changes each training example, in the same way after a resume."""
    collate: Callable[[Sequence[Any]], Batch] | None = None
    """Joins examples into one of `Task.batch_shapes()`. The default stacks them."""
    reader_bytes: int = 0
    """The host memory that reading the largest example takes."""
    notes: Sequence[str] = ()
    """Sentences for the user, such as what was skipped."""
    sort_key: Callable[[Any], Any] | None = None
    """If given, `sorted_batches` batches at a time are sorted by it and cut anew, to pad less."""
    sorted_batches: int = 20
    """How many batches are sorted together."""
    config_values: Mapping[str, Any] = field(default_factory=dict)
    """The config keys that this data decides, such as the number of classes."""
    vocabulary: Vocabulary = field(default_factory=dict)
    """Stored with the run, and handed to `Task.with_vocabulary` from then on."""
    fingerprint: str | None = None
    """Changes when `train` does, so that a resume notices. Without it, some examples are hashed."""
    unfit_to_train: str | None = None
    """Why training must refuse this data, with the remedy. It can still be scored."""
    cache: Path | None = None
    """Set by the engine during training: a folder for what one evaluation keeps for the next."""


@dataclass(frozen=True)
class Evaluation:
    """Scores, and rows for the gallery."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    """Scores by name, for the log."""
    samples: Rows = ()
    """Each row maps a column's title to text or an image file."""
    tables: Mapping[str, Rows] = field(default_factory=dict)
    """Further parts of the page, by title. `eval` also prints those that are all text."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for `eval --json`, such as a confusion matrix."""
    best_metric: str | None = None
    """Names a metric, to keep the weights with its highest value."""
    second_metric: str | None = None
    """Decides in the same way where `best_metric` ties, or is zero on either side."""
    lower_is_better: bool = False
    """Keeps the weights with the lowest values of those two instead."""


@dataclass(frozen=True)
class Prediction:
    """Work on a user's files: the programs to plan first, and then the work itself.

    `write` returns how many results it wrote.
    """

    programs: Sequence[Program]
    write: Callable[[Run], int]
    reader_bytes: int = 0
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    """The results' names below the output, so that a name that is taken is refused at once."""


@dataclass(frozen=True)
class Predictor:
    """Work on inputs that are given in Python: the programs to plan first, and then the work.

    `results` returns one result for each input, in their order.
    """

    programs: Sequence[Program]
    results: Callable[[Run], list[Any]]
    reader_bytes: int = 0
    notes: Sequence[str] = ()


class Task(abc.ABC):
    """Everything that the engine knows about a model."""

    @abc.abstractmethod
    def model(self, rngs: nnx.Rngs) -> nnx.Module:
        """Builds every network. It is traced, so it must not read its arrays' values."""

    @abc.abstractmethod
    def batch_shapes(self) -> Sequence[Batch]:
        """Every shape that a training batch can have. Each is planned before step 1."""

    @abc.abstractmethod
    def stages(self) -> Sequence[Stage]:
        """The stages in order. The first starts at 0."""

    @abc.abstractmethod
    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        """Opens and checks the user's data, or the built-in sample if `source` is None."""

    def given_data(self, splits: Mapping[str, Any]) -> Data:
        """Opens data that is given in Python in place of a path.

        `splits` has some of `train`, `validation` and `test`, each as the user gave it. By default
        their examples must have the form of `batch_shapes`, and a run takes ten epochs.
        """
        opened = {name: GivenExamples(name, split) for name, split in splits.items()}
        shapes = self.batch_shapes()
        size = leading_size(shapes[0])
        for name, examples in opened.items():
            if len(examples):
                check_batch(repeated(examples[0], size), shapes, f"A batch of the {name} data")
        train = opened.get("train", ())
        return Data(
            train=train,
            validation=opened.get("validation", ()),
            test=opened.get("test", ()),
            steps=math.ceil(EPOCHS * len(train) / size),
        )

    def with_vocabulary(self, vocabulary: Vocabulary) -> Task:
        """This task, bound to a `Data.vocabulary`. Its `data` must then use that one."""
        return self

    def starting_from(self, vocabulary: Vocabulary) -> Task:
        """This task for a new run from weights with that vocabulary.

        Its `data` may give another one, and the weights are then matched by `labelled_axes`.
        """
        return self.with_vocabulary(vocabulary)

    def labelled_axes(self) -> Mapping[str, Mapping[int, Sequence[Hashable]]]:
        """By a variable's path and axis, what each position stands for, such as a word or a class.

        When a run starts from weights with another vocabulary, the positions are matched by these.
        """
        return {}

    def pretrained_variables(self) -> Mapping[str, Callable[[], np.ndarray]]:
        """By path, a loader for each variable that a new run on the user's data starts from.

        Fetch and check the file here. The loaders are called later, one at a time.
        """
        return {}

    def imported_variables(
        self, shapes: Mapping[str, tuple[int, ...]], read: Callable[[str], np.ndarray]
    ) -> Mapping[str, Callable[[], np.ndarray]]:
        """By path, a loader for each variable that another program's file of weights supplies.

        `shapes` lists the file's arrays by name: raise InputError here if they do not suit. The
        loaders are called later, one at a time, and `read` one each. Variables without a loader
        start as in a new run, and are zero in `eval` and `predict`.
        """
        raise InputError("This model takes only a workdir, or a file that `export` wrote.")

    def stage_data(self, stage: Stage, data: Data, run: Run, folder: Path) -> Data:
        """The data as `stage` reads it, such as a frozen encoder's features, cached in `folder`."""
        return data

    def evaluation_programs(self) -> Sequence[Program]:
        """The programs that `evaluate` and `stage_data` run. By default, those of `val_loss`."""
        validation = Validation(self)
        return [Program(name, validation.losses, b) for name, b in validation.batches().items()]

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        """Scores the model. Files go into `folder`, which is empty, and the engine moves them.

        By default it gives `val_loss`, and each term as `val_NAME`, over `data.validation`. With
        one phase, the lowest `val_loss` chooses the best weights.
        """
        validation = Validation(self)
        if not (len(data.validation) and validation.is_among(self.evaluation_programs())):
            return Evaluation()
        best_metric = VAL_LOSS if validation.has_one_loss else None
        scores = validation.scores(data, run)
        return Evaluation(scores, best_metric=best_metric, lower_is_better=True)

    def metric_names(self) -> Sequence[str] | None:
        """Every name that your own `evaluate` may log, or None if they are not known beforehand.

        A mistyped metric of a sweep or of early stopping is then refused before any training.
        """
        return None

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        """Opens and checks the files to predict from. Results will go into `output`.

        That is an empty folder, from which the engine moves them to the user's once all are whole.
        """
        raise InputError(f"{type(self).__name__} cannot predict: it defines no prediction().")

    def predictor(self, inputs: Sequence[Any]) -> Predictor:
        """Checks a list of arrays, files or sentences, which `train.load(...).predict` is given."""
        raise InputError(f"{type(self).__name__} cannot predict: it defines no predictor().")
