"""``mlp``: scikit-learn's multilayer perceptron with one hidden layer, class-balanced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field, PositiveFloat

from ray_micro.arrays import Floats, Ints
from ray_micro.methods.classes import compute_balanced_weights
from ray_micro.methods.classifiers.linear import Linear
from ray_micro.methods.classifiers.sklearn_context import use_sklearn_fit_settings
from ray_micro.methods.projection.pca import GramProducts
from ray_micro.methods.steps import Classifier, Grid

type _LayerTransform = Callable[[Floats, Floats], tuple[Floats, Floats]]

_MAX_FEATURES_PER_SAMPLE = 2  # a wider matrix is fitted in the sample subspace


@dataclass(frozen=True)
class MlpPredictor:
    """The two layers of a fitted ReLU network."""

    hidden: Linear  # its class axis indexes the hidden units
    output: Linear

    def compute_scores(self, X: Floats) -> Floats:
        """Return the output layer's logits for `X`."""
        activations = np.maximum(self.hidden.compute_scores(X), 0)
        logits: Floats = np.einsum("nsh,hsk->nsk", activations, self.output.weights)
        return logits + self.output.bias


class Mlp(Classifier):
    """A neural network with `hidden` units in one layer, and the L2 penalty `alpha`."""

    name = "mlp"
    title = "a multilayer perceptron"
    tuned = "alpha"
    supports_sample_subspace = True
    alpha: Grid[PositiveFloat] = (1.0,)
    hidden: int = Field(default=32, ge=2, le=4096)
    iterations: int = Field(default=100, ge=1, le=100_000)

    def fit(self, X: Floats, y: Ints, grid: Sequence[float], seed: int) -> MlpPredictor:
        from sklearn.neural_network import MLPClassifier

        features, restore_layer = _project_to_sample_subspace(X)
        with use_sklearn_fit_settings():
            networks = [
                MLPClassifier(
                    (self.hidden,),
                    solver="lbfgs",
                    alpha=alpha,
                    max_iter=self.iterations,
                    random_state=seed,
                ).fit(features, y, sample_weight=compute_balanced_weights(y))
                for alpha in grid
            ]
        hidden_layers = [restore_layer(mlp.coefs_[0], mlp.intercepts_[0]) for mlp in networks]
        output_layers = [(mlp.coefs_[1], mlp.intercepts_[1]) for mlp in networks]
        return MlpPredictor(Linear.stack(hidden_layers), Linear.stack(output_layers))


def _project_to_sample_subspace(X: Floats) -> tuple[Floats, _LayerTransform]:
    """Return fewer features for a wide `X`, and a function that maps a layer on them back to `X`.

    An L2 penalty is rotation-invariant, so the optimum is unchanged.
    """
    if X.shape[1] <= _MAX_FEATURES_PER_SAMPLE * len(X):
        return X, lambda weights, bias: (weights.copy(), bias.copy())
    components = GramProducts(X @ X.T).compute_components(np.arange(len(X)), len(X))

    def restore_layer(weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
        # The columns of `dual_weights` sum to 0, which centers `X`.
        weights = X.T @ (components.dual_weights @ weights)
        return weights, bias - X.mean(axis=0) @ weights

    return components.scores, restore_layer
