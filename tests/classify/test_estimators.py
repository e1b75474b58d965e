import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import guess_solo
from guess_solo import ImageClassifier, ImageFeatures
from guess_solo.errors import InputError


@pytest.fixture
def X(images):
    return sorted(map(str, images.glob("val/*/*")), key=lambda path: Path(path).name)


@pytest.fixture
def y(X):
    return [Path(path).parent.name for path in X]


def test_it_answers_as_the_runs_classifier_would_and_leaves_that_alone(run, X, y):
    fitted = ImageClassifier(run).fit(X[:9], y[:9])
    assert not (run / "classifier.pt").exists()
    expected = guess_solo.load(run).fit((X[:9], y[:9])).predict(X)
    np.testing.assert_allclose(fitted.predict_proba(X), expected.probabilities, atol=1e-5)
    assert pickle.loads(pickle.dumps(fitted)).predict(X).tolist() == y


def test_scikit_learns_tools_take_it(run, X, y):
    model = ImageClassifier(run, ["ensemble.size=1"])
    assert is_classifier(model) and clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert cross_val_score(make_pipeline(FunctionTransformer(), model), X, y, cv=3).min() == 1
    search = GridSearchCV(model, {"overrides": [(), ["evaluation.classifier=ridge"]]}, cv=2)
    assert search.set_params(scoring="neg_log_loss").fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize(
    "names", [(10, 2, 0), (2.0, 10.0, 1.0), (True, False, False), ("b ", "10", "2"), (-2, -1, 0)]
)
@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical])
def test_labels_come_back_as_they_were_given(run, X, names, form):
    y = [names[index % 3] for index in range(len(X))]
    fitted = ImageClassifier(run, ["ensemble.size=1"]).fit(X, form(y))
    assert fitted.classes_.tolist() == sorted(set(names))
    answers = fitted.predict(X)
    assert answers.tolist() == y and answers.dtype == np.array(y).dtype
    assert fitted.classes_[fitted.predict_proba(X).argmax(axis=1)].tolist() == y


def test_labels_mean_what_they_would_in_a_table(run, X, y):
    model = ImageClassifier(run, ["ensemble.size=1"])
    assert model.fit(X, [*y[:-3], None, np.nan, "unlabelled"]).predict(X).tolist() == y
    with pytest.raises(InputError, match="is -1 a class"):
        model.fit(X, [-1, 0, 1] * 6)
    literal = ImageClassifier(run, ["data.literal=true"])
    assert literal.fit(X, [-1, 0, 1] * 6).classes_.tolist() == [-1, 0, 1]


def test_several_labels_an_image(run, X):
    flags = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 1]] * 6)
    np.testing.assert_array_equal(ImageClassifier(run).fit(X, flags).predict(X), flags)
    texts = ["a;c", "b", "c"] * 6
    assert ImageClassifier(run).fit(X, texts).predict(X).tolist() == texts


def test_features_have_a_row_for_each_entry_in_any_form(run, X):
    X = [*X[:5], X[0]]
    features = ImageFeatures(run)
    expected = guess_solo.load(run).embed(X).embeddings
    pictures = [Image.open(path) for path in X]
    series = pd.Series(X, index=range(9, 3, -1))
    for given in (X, np.array(X), series, series.to_frame("photo"), pictures, np.stack(pictures)):
        np.testing.assert_allclose(features.fit_transform(given), expected, atol=1e-5)
    assert features.set_output(transform="pandas").transform(X).shape == expected.shape


@pytest.mark.parametrize("count", [1, 3, 4])
def test_a_few_grey_images_are_not_one_of_colours(run, count):
    assert len(ImageFeatures(run).transform(np.zeros((count, 16, 16), np.uint8))) == count


def test_an_unreadable_image_shifts_no_row(run, X, tmp_path):
    (tmp_path / "broken.png").write_text("junk")
    with pytest.raises(InputError, match=r"broken\.png"):
        ImageFeatures(run).transform([*X, tmp_path / "broken.png"])


def test_a_number_as_the_label(run):
    levels = np.random.default_rng(0).uniform(30, 220, 40)
    pictures = [Image.new("RGB", (16, 16), (round(level), 80, 80)) for level in levels]
    model = make_pipeline(ImageFeatures(run), StandardScaler(), RidgeCV())
    assert cross_val_score(model, pictures, levels, cv=3).min() > 0.9
