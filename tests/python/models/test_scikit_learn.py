"""scikit-learn's models, converted by skl2onnx, against ONNX Runtime."""

import warnings

import numpy as np
import onnxruntime
import pytest

import headrace

skl2onnx = pytest.importorskip("skl2onnx")

from sklearn import (  # noqa: E402
    compose,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.cluster import KMeans  # noqa: E402
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

FEATURES, CLASSES = datasets.load_wine(return_X_y=True)
FEATURES = preprocessing.scale(FEATURES).astype(np.float32)
TARGETS = {
    "names": np.array(["barolo", "grignolino", "barbera"])[CLASSES],
    "binary": 3 + 4 * (CLASSES == 1),
}

CLASSIFIERS = [
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(11),
    ensemble.ExtraTreesClassifier(11),
    ensemble.GradientBoostingClassifier(n_estimators=9),
    ensemble.AdaBoostClassifier(n_estimators=5),
    linear_model.LogisticRegression(),
    linear_model.SGDClassifier(loss="log_loss"),
    linear_model.RidgeClassifier(),
    naive_bayes.GaussianNB(),
    neighbors.KNeighborsClassifier(),
    neural_network.MLPClassifier(8, max_iter=20),
    svm.LinearSVC(),
    svm.SVC(probability=True),
    svm.SVC(kernel="poly"),
    svm.NuSVC(kernel="sigmoid"),
    make_pipeline(
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        decomposition.PCA(4),
        preprocessing.Normalizer(),
        svm.SVC(kernel="linear"),
    ),
]
OTHERS = [
    ensemble.RandomForestRegressor(9),
    ensemble.GradientBoostingRegressor(n_estimators=9),
    ensemble.IsolationForest(n_estimators=3),
    linear_model.Ridge(),
    neighbors.KNeighborsRegressor(),
    svm.SVR(),
    svm.OneClassSVM(),
    KMeans(3),
    preprocessing.Binarizer(threshold=0.3),
    preprocessing.KBinsDiscretizer(encode="onehot-dense"),
    preprocessing.Normalizer("l1"),
    preprocessing.PolynomialFeatures(),
    preprocessing.RobustScaler(),
]


def as_table(output):
    """A list of dicts as their keys and an array."""
    if not isinstance(output, list):
        return None, output
    return [sorted(row) for row in output], np.array(
        [[row[k] for k in sorted(row)] for row in output]
    )


def check(provider, estimator, x, y=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.random.seed(0)
        model = skl2onnx.to_onnx(estimator.fit(x, y), x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    # ONNX Runtime's StringNormalizer needs its locale to be installed.
    for node in model.graph.node:
        if node.op_type == "StringNormalizer":
            node.attribute.add(name="locale", s=b"C.UTF-8", type=3)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    options = {"use_tf32": 0} if provider == "CUDAExecutionProvider" else {}
    session = headrace.InferenceSession(model.SerializeToString(), providers=[(provider, options)])
    assert [y.type for y in session.get_outputs()] == [y.type for y in peer.get_outputs()]
    for rows in (x, x[:1], x[3:14]):
        for ours, theirs in zip(
            session.run(None, {"X": rows}), peer.run(None, {"X": rows}), strict=True
        ):
            (keys, got), (wanted_keys, want) = as_table(ours), as_table(theirs)
            assert keys == wanted_keys
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)
            else:
                np.testing.assert_array_equal(got, want, strict=True)


def name_of(estimator):
    return type(estimator).__name__


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=name_of)
def test_classifier(provider, estimator, target):
    check(provider, estimator, FEATURES, TARGETS[target])


@pytest.mark.parametrize("estimator", OTHERS, ids=name_of)
def test_regressor_or_transformer(provider, estimator):
    check(provider, estimator, FEATURES, FEATURES[:, 0] + CLASSES)


def test_missing_values(provider):
    x = np.where(np.random.RandomState(0).rand(*FEATURES.shape) < 0.2, np.nan, FEATURES)
    check(provider, make_pipeline(impute.SimpleImputer(), linear_model.Ridge()), x, CLASSES)
    check(provider, ensemble.RandomForestRegressor(9), x, CLASSES)


def test_columns_of_categories(provider):
    x = np.array(["red", "white", "rosé"], object)[
        np.random.RandomState(0).randint(3, size=(178, 2))
    ]
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), [0]), (preprocessing.OrdinalEncoder(), [1])
    )
    check(provider, make_pipeline(columns, linear_model.LogisticRegression()), x, TARGETS["names"])


@pytest.mark.parametrize(
    "vectorizer", [TfidfVectorizer(ngram_range=(1, 2)), CountVectorizer(binary=True)], ids=name_of
)
def test_text(provider, vectorizer):
    lines = np.array(
        [line for line in datasets.load_wine().DESCR.splitlines() if len(line) > 20], object
    )
    check(
        provider,
        make_pipeline(vectorizer, naive_bayes.MultinomialNB()),
        lines,
        np.arange(len(lines)) % 3,
    )
