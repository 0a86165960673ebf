"""A plain `nn.Sequential` as one jitted JAX step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from torch import nn

Weights = dict[str, Any]


def apply_layer(name: str, layer: nn.Module, weights: Weights, x: Any) -> Any:
    """Images have their channels last, as XLA prefers on a CPU."""
    if isinstance(layer, nn.Linear):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]
    if isinstance(layer, nn.Conv2d):
        padding = [(size, size) for size in layer.padding]
        layouts = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(
            x, weights[f"{name}.weight"], layer.stride, padding, dimension_numbers=layouts
        )
        return y + weights[f"{name}.bias"]
    if isinstance(layer, nn.MaxPool2d):
        window = (1, layer.kernel_size, layer.kernel_size, 1)
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
    if isinstance(layer, nn.ReLU):
        return jax.nn.relu(x)
    if isinstance(layer, nn.Flatten):
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    raise NotImplementedError(f"there is no JAX version of {type(layer).__name__}")


class JaxTrainer:
    def __init__(self, net: nn.Module, learning_rate: float, momentum: float) -> None:
        self._weights = {
            name: jnp.array(value.detach().permute((2, 3, 1, 0)).numpy())
            if value.dim() == 4
            else jnp.array(value.detach().t().numpy())
            for name, value in net.named_parameters()
        }
        self._velocity = jax.tree.map(jnp.zeros_like, self._weights)

        def loss_of(weights: Weights, x: Any, labels: Any) -> Any:
            x = x.transpose(0, 2, 3, 1)
            for name, layer in net.named_children():
                x = apply_layer(name, layer, weights, x)
            return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()

        def step(weights: Weights, velocity: Weights, x: Any, labels: Any) -> tuple[Weights, Weights, Any]:
            loss, gradients = jax.value_and_grad(loss_of)(weights, x, labels)
            velocity = jax.tree.map(lambda v, g: momentum * v + g, velocity, gradients)
            return jax.tree.map(lambda w, v: w - learning_rate * v, weights, velocity), velocity, loss

        self._step: Callable[..., Any] = jax.jit(step, donate_argnums=(0, 1))

    def step(self, x: Any, labels: Any) -> Any:
        self._weights, self._velocity, loss = self._step(self._weights, self._velocity, x, labels)
        return loss

    def state_dict(self) -> Weights:
        """In PyTorch's layout."""
        return {
            name: jax.device_get(value.transpose(3, 2, 0, 1) if value.ndim == 4 else value.T).copy()
            for name, value in self._weights.items()
        }
