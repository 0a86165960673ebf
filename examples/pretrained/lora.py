"""Federated LoRA for a language model whose frozen weights are int8. The result is an adapter for peft.

Each device has some passages of Python's language reference. It needs transformers and peft.
"""

import argparse
import pydoc_data.topics

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import redpoll


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--frozen", default="int8", help="or float32, bfloat16 or int4")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--out", default="adapter", help="the adapter's folder")
    options = parser.parse_args()

    torch.manual_seed(0)
    text = "\n".join(pydoc_data.topics.topics.values())
    tokens = AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids
    passages = torch.tensor(tokens[: 176 * 64]).view(-1, 64)
    training, held_out = passages[:160], passages[160:]

    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])
    net = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(options.model), lora)
    model = redpoll.export(net, {"input_ids": training[:2], "labels": training[:2]}, frozen=options.frozen)

    job = {
        "local": {"batch_size": 4, "optimizer": "adamw", "learning_rate": 1e-3},
        "federation": {"rounds": options.rounds, "concurrency": 2},
        "simulation": {"devices": 20},
    }
    result = redpoll.simulate(
        job, model=model, data=(training, training), evaluation_data=(held_out, held_out), progress=True
    )
    result.model.save_adapter(options.out)

    base = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    with torch.no_grad():
        loss = peft.PeftModel.from_pretrained(base, options.out)(input_ids=held_out, labels=held_out).loss
    print(f"before:     loss {result.metrics[0].loss:.4f}")
    print(f"after:      loss {result.loss:.4f}")
    print(f"with peft:  loss {loss:.4f}, on the original weights")
    print(f"an update:  {result.bytes_up // result.updates} bytes")


if __name__ == "__main__":
    main()
