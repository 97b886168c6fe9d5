"""Build a Llama-style chat model from its safetensors, and print its answer as it is generated.

    pip install ".[examples]"    # in your clone of Netwright
    python examples/llama.py "Why is the sky blue?"
    python examples/llama.py "Why is the sky blue?" --bits 8

The first run downloads 270 MB of weights.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import netwright as nw
from netwright import layers as L

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def llama(config, weights):
    """A network from the next tokens to the scores of the one after them. Earlier tokens are in its state."""
    extras = [key for key in ("rope_scaling", "attention_bias", "mlp_bias") if config.get(key)]
    nw.require(config["model_type"] == "llama" and not extras, "this example builds a Llama with no biases or scaling")
    size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    network = nw.INetwork("llama")

    def dense(x, path):
        return L.fully_connected(x, weights[f"{path}.weight"], name=path.split(".")[-1])

    def normalize(x, path):
        return L.rms_normalization(x, weights[f"{path}.weight"], epsilon=config["rms_norm_eps"], name="norm")

    def cached(x, variable, change=lambda x, start: x):
        """Append to a cache of [1, heads, past, size], and return all of it."""
        empty = network.add_constant(np.zeros((1, x.shape[1], 0, size), np.float32))
        past = L.read_state(empty, variable, growing={2: "past"})
        present = np.concatenate([past, change(x, past.shape[2])], axis=2)
        L.write_state(past, present)
        return present

    def rotated(x, start):
        positions = np.arange(start, start + x.shape[2], like=x)
        return L.rotary_embedding(x, positions, base=config["rope_theta"])

    def attention(x, path):
        _, length, _ = x.shape
        q, k, v = (dense(x, f"{path}.{each}_proj").reshape(1, length, -1, size).swapaxes(1, 2) for each in "qkv")
        k, v = cached(k, "keys", rotated), cached(v, "values")
        mixed = L.attention(rotated(q, k.shape[2] - length), k, v, causal=True, align_to_end=True)
        return dense(mixed.swapaxes(1, 2).reshape(1, length, -1), f"{path}.o_proj")

    def mlp(x, path):
        return dense(L.swish(dense(x, f"{path}.gate_proj")) * dense(x, f"{path}.up_proj"), f"{path}.down_proj")

    embeddings = network.add_constant(weights["model.embed_tokens.weight"], name="embeddings")
    x = embeddings[network.add_input("tokens", nw.TensorInfo(("length",), "int64"))][None]
    for index in range(config["num_hidden_layers"]):
        path = f"model.layers.{index}"
        with network.scope(f"block{index}"):
            with network.scope("attention"):
                x = x + attention(normalize(x, f"{path}.input_layernorm"), f"{path}.self_attn")
            with network.scope("mlp"):
                x = x + mlp(normalize(x, f"{path}.post_attention_layernorm"), f"{path}.mlp")
    last = normalize(x[0, -1], "model.norm")
    network.add_output("logits", L.fully_connected(last, weights.get("lm_head.weight", embeddings), name="head"))
    return network


def generate(model, tokens, ends, most):
    """Yield the likeliest next token, again and again."""
    for _ in range(most):
        tokens = [int(model(tokens).argmax())]
        if tokens[0] in ends:
            return
        yield tokens[0]


def main():
    parser = argparse.ArgumentParser(description="Answer a question with a small language model.")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the most that the answer may have")
    parser.add_argument("--bits", type=int, choices=(8, 4), help="quantize the weights, which makes it faster")
    parser.add_argument("--weights", type=Path, help="a folder with the model's files, for offline use")
    parser.add_argument("--save", type=Path, help="also write the network to this file")
    arguments = parser.parse_args()

    def fetch(name):
        return arguments.weights / name if arguments.weights else Path(hf_hub_download(REPOSITORY, name))

    try:
        config = json.loads(fetch("config.json").read_bytes())
        tokenizer = Tokenizer.from_buffer(fetch("tokenizer.json").read_bytes())
        network = llama(config, nw.read_weights(fetch("model.safetensors"), "float32"))
        if arguments.bits:
            network = nw.quantize_weights(network, arguments.bits)
        if arguments.save:
            nw.save(network, arguments.save)
    except (OSError, ValueError, nw.NetwrightError) as error:
        parser.exit(1, f"error: {error}\n")

    prompt, text = tokenizer.encode(CHAT.format(arguments.question)).ids, DecodeStream(skip_special_tokens=True)
    for token in generate(nw.compile(network), prompt, np.ravel(config["eos_token_id"]), arguments.tokens):
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
