"""Nested searches as one would write them without marginbench: ``python search_peers.py TASK.json``.

It prints each table's accuracy on each outer fold. Two cores share the outer folds of all the tables.
"""

import json
import pkgutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import RandomizedSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler


def randomized(model: Pipeline, X: Any, y: Any, task: dict[str, Any], inner: Any, seed: int) -> Any:
    def distribution(values: Any) -> Any:
        if isinstance(values, list):
            return values
        if isinstance(values["low"], float):
            return stats.loguniform(values["low"], values["high"])
        # SciPy has no log-uniform whole numbers, so each is listed in proportion to its chance under Optuna.
        numbers = np.arange(values["low"], values["high"] + 1)
        return np.repeat(numbers, np.rint(100 * np.log((numbers + 0.5) / (numbers - 0.5))).astype(int)).tolist()

    space = {f"model__{name}": distribution(values) for name, values in task["space"].items()}
    return RandomizedSearchCV(model, space, n_iter=task["budget"], cv=inner, random_state=seed).fit(X, y)


def optuna_loop(model: Pipeline, X: Any, y: Any, task: dict[str, Any], inner: Any, seed: int) -> Any:
    import optuna

    def suggest(trial: optuna.Trial, name: str, values: Any) -> Any:
        if isinstance(values, list):
            return trial.suggest_categorical(name, values)
        return (trial.suggest_float if isinstance(values["low"], float) else trial.suggest_int)(name, **values)

    def objective(trial: optuna.Trial) -> float:
        settings = {f"model__{name}": suggest(trial, f"model__{name}", v) for name, v in task["space"].items()}
        return cross_val_score(clone(model).set_params(**settings), X, y, cv=inner).mean()

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=task["budget"])
    return model.set_params(**study.best_params).fit(X, y)


def outer_fold(X: Any, y: Any, train: Any, test: Any, task: dict[str, Any], seed: int) -> float:
    np.random.seed(seed)
    model = Pipeline([("scale", MinMaxScaler((-1, 1))), ("model", pkgutil.resolve_name(task["target"])())])
    inner = StratifiedKFold(task["inner_folds"], shuffle=True, random_state=task["inner_seed"])
    search = {"RandomizedSearchCV": randomized, "Optuna": optuna_loop}[task["peer"]]
    return search(model, X[train], y[train], task, inner, seed).score(X[test], y[test])


def main(task: dict[str, Any]) -> None:
    folds, outer = [], StratifiedKFold(task["folds"], shuffle=True, random_state=task["seed"])
    for path in task["paths"]:
        rows = pd.read_csv(path)
        X, y = rows.iloc[:, :-1].to_numpy(float), pd.factorize(rows.iloc[:, -1])[0]
        folds += [(X, y, train, test) for train, test in outer.split(X, y)]
    scores = Parallel(n_jobs=2)(
        delayed(outer_fold)(*fold, task, seed) for seed, fold in enumerate(folds, task["seed"] // 2)
    )
    print(json.dumps(np.reshape(scores, (len(task["paths"]), -1)).tolist()))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
