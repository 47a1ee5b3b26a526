import numpy as np

import sharpfit


def test_samples_match_the_library_for_a_seed(run_command, sales):
    run_command("density sales.csv --columns price,lat --model m.npz")
    draws = run_command("sample m.npz -n 200 --seed 3").table
    assert list(draws.columns) == ["price", "lat"]
    np.testing.assert_allclose(draws, sharpfit.load("m.npz").sample(200, random_state=3))


def test_layer_of_draws_needs_both_coordinates(run_command, run_failing_command, sales):
    run_command("density sales.csv --lat lat --lon lon --model m.npz")
    message = run_failing_command("sample m.npz -n 5 --given lat=50 -o draws.gpkg")
    assert "needs both coordinates of a map; the draws have the columns lon" in message


def test_regression_model_is_rejected(run_failing_command, sales):
    sharpfit.save(sharpfit.KNNFusedLasso(3, 1).fit(sales[["area"]], sales["price"]), "knn.npz")
    assert "only a density" in run_failing_command("sample knn.npz -n 5")
