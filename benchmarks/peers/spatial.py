"""GPBoost's Gaussian process with Vecchia's approximation, as its documentation advises."""

import numpy as np
import pandas as pd
from scipy.linalg import qr


def predict_gpboost(task, thread_count=1):
    """Return the predictive mean and std, with a linear mean in the other columns."""
    import gpboost

    table = pd.concat([task.X, task.X_test])
    points = table.iloc[:, :2].to_numpy(float)
    if "coordinates" in task.settings:
        latitude, longitude = np.radians(points.T)
        points = np.column_stack(
            [
                np.cos(latitude) * np.cos(longitude),
                np.cos(latitude) * np.sin(longitude),
                np.sin(latitude),
            ]
        )
    points = (points - points.mean(axis=0)) / points.std(axis=0).max()
    design = table.iloc[:, 2:]
    if design.shape[1]:
        design = pd.get_dummies(
            design, columns=task.settings["categorical"], drop_first=True
        ).astype(float)
        design = ((design - design.mean()) / design.std()).fillna(0)
    design = np.column_stack([np.ones(len(table)), design])
    count = len(task.y)
    # GPBoost fails on dependent columns, such as the indicators of nested categories.
    triangle, order = qr(design[:count], mode="r", pivoting=True)
    design = design[:, np.sort(order[np.abs(np.diag(triangle)) > 1e-6])]
    model = gpboost.GPModel(
        gp_coords=points[:count],
        cov_function="exponential",
        gp_approx="vecchia",
        num_parallel_threads=thread_count,
    )
    model.fit(task.y, X=design[:count])
    result = model.predict(gp_coords_pred=points[count:], X_pred=design[count:], predict_var=True)
    return result["mu"], np.sqrt(result["var"])
