"""How often a model trained on a phantom finds a structure that has been taken out.

python benchmarks/absent.py RUN [RUN …]
"""

import argparse

import numpy as np

import tomo_jax
from tomo_jax.data.phantom import PhantomImage

_SEEDS = range(800, 850)  # Of the test split.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="trained on one phantom, from c1 to c2")
    models = [*map(tomo_jax.load, parser.parse_args().runs)]
    card, rates = models[0].card, []
    print(f"Percent of {len(_SEEDS)} images:", *(model.card.method for model in models))
    for name in card.classes:
        images = [PhantomImage(card.task, "c2", seed, without=name).read() for seed in _SEEDS]
        found = ([name in result.names for result in model.predict(images)] for model in models)
        rates.append([100 * np.mean(each) for each in found])
        print(f"{name:6}", *(f"{rate:6.1f}" for rate in rates[-1]))
    print("mean  ", *(f"{rate:6.1f}" for rate in np.mean(rates, axis=0)))


if __name__ == "__main__":
    main()
