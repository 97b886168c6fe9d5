"""Measures what quantized weights gain and lose on the chat model of examples/llama.py: speed and perplexity.

    python benchmarks/weights.py [--threads N]

The first run downloads 270 MB of weights.
"""

import argparse
import itertools
import json
import runpy
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from measuring import finish, timed
from tokenizers import Tokenizer

import netwright as nw

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "llama.py"))
WIDE = "float32, held in 32 bits"
SPEED_TARGETS = {"8 bits": 2.0, "4 bits": 2.5}
KNOWN_TEXT = (  # Lincoln's Gettysburg Address, which is in the public domain, and which the model knows by heart
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in Liberty, "
    "and dedicated to the proposition that all men are created equal. Now we are engaged in a great civil war, testing "
    "whether that nation, or any nation so conceived and so dedicated, can long endure. We are met on a great "
    "battle-field of that war. We have come to dedicate a portion of that field, as a final resting place for those "
    "who here gave their lives that that nation might live. It is altogether fitting and proper that we should do "
    "this. But, in a larger sense, we can not dedicate, we can not consecrate, we can not hallow this ground. The "
    "brave men, living and dead, who struggled here, have consecrated it, far above our poor power to add or detract. "
    "The world will little note, nor long remember what we say here, but it can never forget what they did here. It is "
    "for us the living, rather, to be dedicated here to the unfinished work which they who fought here have thus far "
    "so nobly advanced. It is rather for us to be here dedicated to the great task remaining before us, that from "
    "these honored dead we take increased devotion to that cause for which they gave the last full measure of "
    "devotion, that we here highly resolve that these dead shall not have died in vain, that this nation, under God, "
    "shall have a new birth of freedom, and that government of the people, by the people, for the people, shall not "
    "perish from the earth."
)
NEW_TEXT = (
    "The village council met on Tuesday to discuss the repair of the old stone bridge, which has been closed since the "
    "floods in March. Several farmers said that the detour adds nearly an hour to their journey to market, and asked "
    "whether a temporary crossing could be built before the harvest. The engineer explained that the foundations were "
    "weaker than anyone had expected, and that the work would take at least another four months."
)


def fetch(name):
    return Path(hf_hub_download(EXAMPLE["REPOSITORY"], name))


def networks():
    """Yield each form of the model, with its name."""
    config, weights = (
        json.loads(fetch("config.json").read_bytes()),
        nw.read_weights(fetch("model.safetensors"), "float32"),
    )
    yield "float32", (network := EXAMPLE["llama"](config, weights))
    for bits in (8, 4):
        seconds, quantized = timed(nw.quantize_weights, network, bits)
        print(f"quantizing to {bits} bits takes {seconds:.1f} s")
        yield f"{bits} bits", quantized
    # The file has bfloat16 values, which CpuAcc holds in 16 bits. Changing their last bit makes it hold all 32.
    nudged = {name: np.nextafter(array, 2 * array) for name, array in weights.items()}
    yield WIDE, EXAMPLE["llama"](config, nudged)


def perplexity(model, tokens):
    model.reset_state()
    losses = []
    for token, following in itertools.pairwise(tokens):
        logits = model([token]).astype(np.float64)
        losses.append(np.log(np.exp(logits - logits.max()).sum()) + logits.max() - logits[following])
    return np.exp(np.mean(losses))


def seconds_a_token(model, tokens):
    """The median time of a step that follows a short prompt."""
    model.reset_state()
    model(tokens[:32])
    times = []
    for token in tokens[32:64]:
        start = time.perf_counter()
        model([token])
        times.append(time.perf_counter() - start)
    return np.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int)
    threads = parser.parse_args().threads
    tokenizer = Tokenizer.from_file(str(fetch("tokenizer.json")))
    texts = [tokenizer.encode(each).ids for each in (NEW_TEXT, KNOWN_TEXT)]
    models = {name: nw.compile(network, threads=threads) for name, network in networks()}
    rounds = [[seconds_a_token(model, texts[1]) for model in models.values()] for _ in range(5)]
    seconds = dict(zip(models, np.min(rounds, axis=0), strict=True))
    gains = {name: seconds["float32"] / each for name, each in seconds.items()}
    print(f"{'':26}{'ms a token':>12}{'speed':>8}{'against 32':>12}{'perplexity: new, known':>24}")
    for name, model in models.items():
        speeds = f"{gains[name]:8.2f}{seconds[WIDE] / seconds[name]:12.2f}"
        perplexities = "".join(f"{perplexity(model, tokens):12.2f}" for tokens in texts)
        print(f"{name:26}{1000 * seconds[name]:12.2f}{speeds}{perplexities}")
    missed = [name for name, target in SPEED_TARGETS.items() if gains[name] < target]
    finish([f"{name} is {gains[name]:.2f} times as fast as float32, not {SPEED_TARGETS[name]}" for name in missed])


if __name__ == "__main__":
    main()
