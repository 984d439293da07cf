"""Train low-rank adapters through peft, and save them both merged and apart."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ..runtime.errors import UserError, import_extra
from ..runtime.files import read_json
from ..runtime.slices import like, whole
from ..scoring.engine.models import save_model
from ..scoring.pins import Pin
from .params import TrainParams
from .weights import Weights

# A folder of its own: beside the merged weights, transformers would apply it to them a second time.
ADAPTER = "adapter"


class LoraWeights(Weights):
    def __init__(self, model: Any, tokenizer: Any, params: TrainParams, start: Pin) -> None:
        peft, lora = import_extra("peft", "lora"), params.lora
        targets = _targets(model, lora.targets)
        config = peft.LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha or 2 * int(lora.rank or 0),
            target_modules=list(targets),
            fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in targets.values()),
            task_type="CAUSAL_LM",
        )
        torch.manual_seed(params.seed % 2**63)
        self.wrapped = peft.get_peft_model(model, config).eval()  # it changes `model` in place
        self.config = self.wrapped.peft_config["default"]
        self.config.target_modules = sorted(self.config.target_modules)  # a set would be saved in a random order
        self.config.base_model_name_or_path = start.name.partition("@")[0] if start.commit else str(start.folder(True))
        self.config.revision = start.commit
        self.layers = {name: model.get_submodule(name) for name in targets}
        for layer in self.layers.values():
            layer.cast_input_dtype_enabled = False  # or each would widen a bf16 input, for autocast to narrow again
        super().__init__(model, tokenizer)

    @torch.no_grad()
    def write(self, folder: Path) -> None:
        # Into copies, because merging and unmerging would leave rounding errors in the frozen weights.
        state = {
            name.replace(".base_layer.", "."): value
            for name, value in self.model.state_dict().items()
            if name not in self.named
        }
        for name, layer in self.layers.items():
            state[f"{name}.weight"] = (layer.base_layer.weight + layer.get_delta_weight("default")).cpu()
        self.wrapped.save_pretrained(folder / ADAPTER, save_embedding_layers=False)
        (folder / ADAPTER / "README.md").unlink(missing_ok=True)  # a blank form
        save_model(self.model, self.tokenizer, folder, state)

    def read(self, folder: Path) -> Mapping[str, Tensor]:
        saved = load_file(folder / ADAPTER / "adapter_model.safetensors")
        return {name: saved[f"base_model.model.{name.replace('.default.', '.')}"] for name in self.named}

    @torch.no_grad()
    def take_over(self, folder: Path) -> None:
        """Go on with the adapter of the checkpoint that the model was loaded from, which is merged into it."""
        self.blend(folder, 1)
        for layer in self.layers.values():
            layer.base_layer.weight -= like(whole(layer.get_delta_weight("default")), layer.base_layer.weight)
        earlier = read_json(folder / ADAPTER / "adapter_config.json")
        self.config.base_model_name_or_path = earlier["base_model_name_or_path"]
        self.config.revision = earlier["revision"]


def _targets(model: Any, names: list[str]) -> dict[str, nn.Module]:
    """Never the output head: it is often the embedding too, and a merge into one would be undone on loading."""
    head = model.get_output_embeddings()
    layers = {name: each for name, each in model.named_modules() if type(each) in (nn.Linear, Conv1D) and each != head}
    kinds = sorted({name.rpartition(".")[2] for name in layers})
    if unknown := [name for name in names if name not in kinds]:
        raise UserError(f"train.lora.targets: {unknown[0]} is not a layer that can be adapted. Choose from {kinds}.")
    return {name: layer for name, layer in layers.items() if not names or name.rpartition(".")[2] in names}
