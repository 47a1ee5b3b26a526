"""The regressors that a user would pick instead, each with its defaults on one thread."""

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder


def predict_catboost(task, thread_count=1):
    """Default CatBoost, told which columns are categories."""
    import catboost

    categorical = task.settings["categorical"]
    train, test = (
        X.assign(**{name: X[name].astype(str).fillna("") for name in categorical})
        for X in (task.X, task.X_test)
    )
    model = catboost.CatBoostRegressor(
        cat_features=categorical, thread_count=thread_count, verbose=0, allow_writing_files=False
    )
    return model.fit(train, task.y).predict(test)


def predict_lightgbm(task):
    """Default LightGBM, told which columns are categories."""
    from lightgbm import LGBMRegressor

    table = _convert_categories(task)
    count = len(task.y)
    return LGBMRegressor(n_jobs=1, verbose=-1).fit(table[:count], task.y).predict(table[count:])


def predict_forest(task):
    """The default random forest, with each level replaced by its cross-fitted mean target."""
    encoder = make_column_transformer(
        (
            TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=0)),
            task.settings["categorical"],
        ),
        remainder="passthrough",
    )
    model = make_pipeline(encoder, RandomForestRegressor(random_state=0))
    return model.fit(task.X, task.y).predict(task.X_test)


def _convert_categories(task):
    table = pd.concat([task.X, task.X_test])
    return table.astype(dict.fromkeys(task.settings["categorical"], "category"))
