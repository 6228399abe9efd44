"""From a gene-expression matrix to an honestly evaluated, deployable classifier.

Each name is imported when it is first used, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray_micro.api import compare as compare
    from ray_micro.api import train as train
    from ray_micro.api import validate as validate
    from ray_micro.errors import InputError as InputError
    from ray_micro.estimators.pipeline import ExpressionClassifier as ExpressionClassifier
    from ray_micro.estimators.pipeline import ExpressionRegressor as ExpressionRegressor
    from ray_micro.estimators.pipeline import ExpressionSurvival as ExpressionSurvival
    from ray_micro.expression import Expression as Expression
    from ray_micro.methods.selection.swarm.rough_sets import dependency as dependency
    from ray_micro.methods.selection.swarm.rough_sets import reduct as reduct
    from ray_micro.model.serialization import load_model as load_model
    from ray_micro.readers import read_expression as read_expression
    from ray_micro.workflow.evaluate import evaluate as evaluate

# A literal, because a Ray job imports the source without installing the distribution's metadata.
__version__ = "0.1.0"

_MODULES = {
    "Expression": "expression",
    "ExpressionClassifier": "estimators.pipeline",
    "ExpressionRegressor": "estimators.pipeline",
    "ExpressionSurvival": "estimators.pipeline",
    "InputError": "errors",
    "compare": "api",
    "dependency": "methods.selection.swarm.rough_sets",
    "evaluate": "workflow.evaluate",
    "load_model": "model.serialization",
    "read_expression": "readers",
    "reduct": "methods.selection.swarm.rough_sets",
    "train": "api",
    "validate": "api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
