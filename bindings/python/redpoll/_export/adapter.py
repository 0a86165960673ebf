"""What `Model.save_adapter` needs to know of a peft model; see src/host/interop/adapter.h."""

import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

ADAPTER_KEY = "peft.adapter"
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def describe_adapter(net: nn.Module, name_of: Callable[[Tensor], str | None]) -> dict[str, str]:
    """The model's metadata on it, if there is one. `name_of` gives the model's name for a module's tensor."""
    if "peft" not in sys.modules:
        return {}
    from peft import PeftModel
    from peft.tuners.tuners_utils import BaseTuner

    # However an adapter was added, the module that it was added to holds the configuration.
    holders = [
        one for one in net.modules() if vars(one).get("peft_config") and not isinstance(one, BaseTuner)
    ]
    if not holders and not any(isinstance(one, PeftModel) for one in net.modules()):
        return {}
    try:
        description = describe(holders, name_of)
    except Exception as error:  # peft may object in any way, which must not stop an export
        description = {"refusal": str(error)}
    return {ADAPTER_KEY: json.dumps(description, separators=(",", ":"), default=sorted)}


def describe(holders: list[Any], name_of: Callable[[Tensor], str | None]) -> dict[str, Any]:
    import peft

    configs = [(base, name, config) for base in holders for name, config in base.peft_config.items()]
    if len(configs) > 1:
        configs = [(base, name, config) for base, name, config in configs if is_active(base, name)]
    if len(configs) > 1:
        raise ValueError(f"it has {len(configs)} active adapters, and a folder holds one")
    if not configs or configs[0][2].peft_type != peft.PeftType.LORA:
        raise ValueError("its adapter is of another kind than LoRA")
    base, adapter_name, config = configs[0]
    saved = peft.get_peft_model_state_dict(
        base, base.state_dict(keep_vars=True), adapter_name, save_embedding_layers=False
    )
    tensors = {f"base_model.model.{key}": name_of(tensor) for key, tensor in saved.items()}
    if unknown := [key for key, name in tensors.items() if name is None]:
        raise ValueError(f"peft computes {unknown[0]!r} as it saves")
    settings = without_paths(config.to_dict()) | {"inference_mode": True}
    source = settings.get("base_model_name_or_path") or vars(base).get("name_or_path")
    is_hub_name = isinstance(source, str) and HUB_NAME.fullmatch(source) and not os.path.exists(source)
    settings["base_model_name_or_path"] = source if is_hub_name else None
    if config.task_type is None:
        kind = type(base)
        settings["auto_mapping"] = {"base_model_class": kind.__name__, "parent_library": kind.__module__}
    return {"config": json.loads(json.dumps(settings, default=sorted, allow_nan=False)), "tensors": tensors}


def is_active(base: nn.Module, name: str) -> bool:
    from peft.tuners.tuners_utils import BaseTunerLayer

    return any(isinstance(one, BaseTunerLayer) and name in one.active_adapters for one in base.modules())


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """Some ways to initialise LoRA name a cache on the exporting machine."""
    return {
        key: None if key.endswith("_file") else without_paths(value) if isinstance(value, dict) else value
        for key, value in settings.items()
    }
