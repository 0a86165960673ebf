"""Building components by type, and the built-in trainer."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from .. import _core
from .._arguments import as_text, wrong_type
from .._optimizers import Optimizer
from ._bridge import Bridge, BuiltInExecutor, as_component, as_object
from ._components import Transform
from ._values import as_mapping, plain


class ComponentResolver:
    """FLARE's form of a factory: a subclass overrides `resolve`, and is registered as the type.

    A factory is not told its component's name, so `comp_name` is the type too.
    """

    def __init__(self, comp_type: str, name: str, args: dict[str, Any] | None, obj_class: Any = None) -> None:
        self.comp_type, self.comp_name = comp_type, name
        self.comp_args, self.obj_class = args or {}, obj_class

    def resolve(self) -> Any:
        """The component."""
        return self.obj_class(**self.comp_args)


class Registry:
    """The types of component that a job may name: the built-in ones, and the app's.

    Args:
        types: The app's, as `add` takes them.
    """

    def __init__(self, types: Mapping[str, Callable[..., object]] | None = None) -> None:
        self._factories: dict[str, Callable[..., object]] = {}
        for type_name, factory in as_mapping("the registry", {} if types is None else types).items():
            self.add(type_name, factory)

    def add(self, type_name: str, factory: Callable[..., object]) -> None:
        """Adds a type, or replaces a built-in one.

        `factory`, usually a class, is called with the component's `args` as keywords, where each "@name" has
        become that component. What it gives plays the part that its methods show.
        """
        type_name = as_text("a type's name", type_name)
        if not callable(factory):
            raise wrong_type(f"the factory of {type_name!r}", "a class or a function", factory)
        bases = factory.__mro__ if isinstance(factory, type) else ()
        if any(base.__name__ == "ComponentResolver" for base in bases):
            factory = functools.partial(resolve, factory, type_name)
        self._factories[type_name] = factory

    def create(self, type_name: str, /, **args: object) -> Any:
        """Builds one, as in `create("Transform.Crop", padding=4)`. An argument may be a component."""
        return as_object(self._create(as_text("type_name", type_name), args))

    def _create(self, type_name: str, args: dict[str, object]) -> _core.Component:
        named: dict[str, _core.Component] = {}

        def reference(value: object) -> str:
            name = f"{type(value).__name__} {len(named) + 1}"
            named[name] = as_component(value)
            return f"@{name}"

        bridge = Bridge.for_call()
        return bridge.checked(self._native().create(bridge, type_name, plain("args", args, reference), named))

    def _native(self) -> _core.Registry:
        return _core.Registry.with_types(self._factories)


def resolve(resolver: Any, type_name: str, /, **args: object) -> object:
    return resolver(type_name, type_name, args).resolve()


class TrainerExecutor(BuiltInExecutor):
    """The built-in trainer, `Trainer.DLTrainer`, with the arguments of FLARE's `PTTrainer`.

        trainer = TrainerExecutor(epoch=2, lr=0.1)
        result = trainer.execute(DXO("model"), Context(model=model, data_source=(x, y)), Signal())

    The task's `params`, in its meta or its data, come before these arguments: `learning_rate`, `batch_size`
    and `num_epochs`. A task without weights starts from the model's own. One task runs at a time.

    Args:
        epoch: Passes over the data.
        lr: The learning rate; by default the optimiser's.
        loss_fn: A name such as "cross_entropy", in place of the model's loss.
        optimizer: Such as `redpoll.Adam()`; by default plain SGD.
        transforms: Applied to each batch, in order.
        batch_size: By default 10.
        result: "weights" gives kind "model", and "difference" kind "model_diff".
        shuffle: Arrays and PyTorch's data sets get a new order each epoch, unless this is False.
        drop_last: Leave out a short last batch.
    """

    def __init__(
        self,
        epoch: int | None = None,
        lr: float | None = None,
        loss_fn: str | object | None = None,
        optimizer: Optimizer | object | None = None,
        transforms: Sequence[Transform] | None = None,
        *,
        batch_size: int | None = None,
        result: Literal["weights", "difference"] = "weights",
        shuffle: bool | None = None,
        drop_last: bool | None = None,
    ) -> None:
        registry = Registry()
        if isinstance(loss_fn, str):
            loss_fn = registry.create(f"Loss.{_core.loss_named(as_text('loss_fn', loss_fn))}")
        elif callable(loss_fn):
            raise wrong_type("loss_fn", "a loss's name (any other goes into redpoll.export)", loss_fn)
        settings: dict[str, object] = {"shuffle": shuffle, "drop_last": drop_last}
        if isinstance(optimizer, Optimizer):  # the SDK has these two as the trainer's own
            settings |= {
                "proximal_mu": optimizer.proximal_mu or None,
                "max_gradient_norm": optimizer.max_gradient_norm,
            }
        parts = {"loss_fn": loss_fn, "optimizer": optimizer, "transforms": transforms}
        args = {"epoch": epoch, "lr": lr, "batch_size": batch_size, "result": result, **parts, **settings}
        given = {key: value for key, value in args.items() if value is not None}
        super().__init__(registry._create("Trainer.DLTrainer", given))
